"""SciPy's `Rotation`, for one rotation at a time."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, refuse, unsupported


def _one(numbers: Any, size: int) -> Any:
    if np.shape(numbers) != (size,):
        refuse("makes a Rotation of several at once")
    return np.array(numbers, float)


def _product(p: Any, q: Any) -> Any:
    vector = p[3] * q[:3] + q[3] * p[:3] + np.cross(p[:3], q[:3])
    return np.append(vector, p[3] * q[3] - p[:3] @ q[:3])


def from_quat(quat: Any, *, scalar_first: bool = False) -> "Rotation":
    own = np.roll(_one(quat, 4), -1) if scalar_first else _one(quat, 4)
    size = np.linalg.norm(own)
    if not size > 0:
        raise ValueError("found zero norm quaternions")
    return Rotation(own / size)


def identity() -> "Rotation":
    return Rotation(np.array([0.0, 0.0, 0.0, 1.0]))


def from_rotvec(rotvec: Any, degrees: bool = False) -> "Rotation":
    vector = np.radians(_one(rotvec, 3)) if degrees else _one(rotvec, 3)
    angle = np.linalg.norm(vector)
    scale = 0.5 if angle < 1e-8 else np.sin(angle / 2) / angle
    return Rotation(np.append(scale * vector, np.cos(angle / 2)))


def from_euler(seq: str, angles: Any, degrees: bool = False) -> "Rotation":
    if (len(seq) == 1 and np.ndim(angles)) or not (seq.isupper() or seq.islower()):
        refuse("makes a Rotation of several at once")
    given = _one(np.atleast_1d(angles), len(seq))
    halves, quat = (np.radians(given) if degrees else given) / 2, identity().quat
    for nth, axis in enumerate(["xyz".index(name) for name in seq.lower()]):
        turn = np.append(np.eye(3)[axis] * np.sin(halves[nth]), np.cos(halves[nth]))
        quat = _product(quat, turn) if seq.isupper() else _product(turn, quat)
    return Rotation(quat)


class Rotation:
    """`quat` has the length 1, and its scalar part comes last."""

    def __init__(self, quat: Any) -> None:
        self.quat = quat

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of a Rotation")

    def __mul__(self, other: Any) -> "Rotation":
        return from_quat(_product(self.quat, other.as_quat()))

    def inv(self) -> "Rotation":
        return Rotation(self.quat * np.array([-1, -1, -1, 1]))

    def as_quat(self, *, scalar_first: bool = False) -> Any:
        return np.roll(self.quat, 1) if scalar_first else self.quat.copy()

    def as_matrix(self) -> Any:
        (x, y, z, w), vector = self.quat, self.quat[:3]
        cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]], float)
        return (w * w - vector @ vector) * np.eye(3) + 2 * np.outer(vector, vector) + 2 * w * cross

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        return np.asarray(vectors, float) @ (self.as_matrix() if inverse else self.as_matrix().T)

    def magnitude(self) -> Any:
        return 2 * np.arctan2(np.linalg.norm(self.quat[:3]), np.abs(self.quat[3]))

    def as_rotvec(self, degrees: bool = False) -> Any:
        expect(self.quat[3] != 0, "takes the rotation vector of half a turn")
        angle = self.magnitude()
        scale = 2.0 if angle < 1e-8 else angle / np.sin(angle / 2)
        vector = scale * np.sign(self.quat[3]) * self.quat[:3]
        return np.degrees(vector) if degrees else vector

    def as_euler(self, seq: str, degrees: bool = False) -> Any:
        if sorted(seq) not in (["x", "y", "z"], ["X", "Y", "Z"]):
            refuse(f"takes the Euler angles {seq}")
        i, j, k = ("xyz".index(name) for name in (seq.lower() if seq.isupper() else seq[::-1]))
        m, sign = self.as_matrix(), 1 if (j - i) % 3 == 1 else -1
        cosine = np.hypot(m[i, i], m[i, j])
        expect(cosine > 1e-6, "takes Euler angles in gimbal lock")
        sines = sign * np.array([-m[j, k], m[i, k], -m[i, j]])
        angles = np.arctan2(sines, np.array([m[k, k], cosine, m[i, i]]))
        angles = angles if seq.isupper() else angles[::-1].copy()
        return np.degrees(angles) if degrees else angles
