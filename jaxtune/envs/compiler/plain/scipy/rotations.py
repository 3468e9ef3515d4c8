"""SciPy's `Rotation`. The last axis has the numbers of one, and any before it has several."""

from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, refuse, unsupported


def _given(numbers: Any, size: int) -> Any:
    if np.shape(numbers)[-1:] != (size,):
        raise ValueError("the numbers of a rotation have the wrong shape")
    return np.array(numbers, float)


def _size(vectors: Any) -> Any:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _product(p: Any, q: Any) -> Any:
    u, a, v, b = p[..., :3], p[..., 3:], q[..., :3], q[..., 3:]
    scalar = a * b - (u * v).sum(axis=-1, keepdims=True)
    return np.concatenate([a * v + b * u + np.cross(u, v), scalar], -1)


def from_quat(quat: Any, *, scalar_first: bool = False) -> "Rotation":
    own = np.roll(_given(quat, 4), -1, -1) if scalar_first else _given(quat, 4)
    if not np.all(_size(own) > 0):
        raise ValueError("found zero norm quaternions")
    return Rotation(own / _size(own))


def identity() -> "Rotation":
    return Rotation(np.array([0.0, 0.0, 0.0, 1.0]))


def from_rotvec(rotvec: Any, degrees: bool = False) -> "Rotation":
    vector = np.radians(_given(rotvec, 3)) if degrees else _given(rotvec, 3)
    angle = _size(vector)
    scale = np.where(angle < 1e-8, 0.5, np.sin(angle / 2) / angle)
    return Rotation(np.concatenate([scale * vector, np.cos(angle / 2)], -1))


def from_matrix(matrix: Any) -> "Rotation":
    """Each row of `multiples` is one of the quaternion, and the longest has the most digits."""
    m = _given(matrix, 3)
    if m.shape != (3, 3):
        refuse("makes a Rotation of several matrices")
    is_rotation = np.allclose(m @ m.T, np.eye(3), 0, 1e-6) and np.cross(m[0], m[1]) @ m[2] > 0
    expect(is_rotation, "makes a Rotation of a matrix that is not orthogonal")
    axis, trace = (m - m.T)[[2, 0, 1], [1, 2, 0]], np.trace(m)
    top = np.column_stack([m + m.T + (1 - trace) * np.eye(3), axis])
    multiples = np.vstack([top, np.append(axis, 1 + trace)])
    return from_quat(multiples[np.argmax(np.append(np.diag(m), trace))])


@native
def _shape_of_rotations(seq: str, shape: Any) -> Any:
    """It depends on SciPy's version, for angles about one axis."""
    from scipy.spatial import transform

    return transform.Rotation.from_euler(seq, np.zeros(shape)).as_quat().shape[:-1]


def from_euler(seq: str, angles: Any, degrees: bool = False) -> "Rotation":
    shape = _shape_of_rotations(seq, np.shape(angles))
    given = np.array(angles, float).reshape((*shape, len(seq)))
    halves, quat = (np.radians(given) if degrees else given) / 2, identity().quat
    for nth, axis in enumerate(["xyz".index(name) for name in seq.lower()]):
        half = halves[..., nth : nth + 1]
        turn = np.eye(4)[axis] * np.sin(half) + np.eye(4)[3] * np.cos(half)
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

    def __getitem__(self, index: Any) -> "Rotation":
        return Rotation(self.quat[index, :].copy())

    def inv(self) -> "Rotation":
        return Rotation(self.quat * np.array([-1, -1, -1, 1]))

    def as_quat(self, *, scalar_first: bool = False) -> Any:
        return np.roll(self.quat, 1, -1) if scalar_first else self.quat.copy()

    def as_matrix(self) -> Any:
        row, column = self.quat[..., None, :3], self.quat[..., :3, None]
        w, square = self.quat[..., None, 3:], (row * row).sum(axis=-1, keepdims=True)
        return (w * w - square) * np.eye(3) + 2 * row * column + 2 * w * np.cross(np.eye(3), row)

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        matrix = (self.inv() if inverse else self).as_matrix()
        return (matrix * _given(vectors, 3)[..., None, :]).sum(axis=-1)

    def magnitude(self) -> Any:
        return 2 * np.arctan2(np.linalg.norm(self.quat[..., :3], axis=-1), abs(self.quat[..., 3]))

    def as_rotvec(self, degrees: bool = False) -> Any:
        expect(self.quat[..., 3:].all(), "takes the rotation vector of half a turn")
        angle = np.asarray(self.magnitude())[..., None]
        scale = np.where(angle < 1e-8, 2.0, angle / np.sin(angle / 2))
        vector = scale * np.sign(self.quat[..., 3:]) * self.quat[..., :3]
        return np.degrees(vector) if degrees else vector

    def as_euler(self, seq: str, degrees: bool = False) -> Any:
        if sorted(seq) not in (["x", "y", "z"], ["X", "Y", "Z"]):
            refuse(f"takes the Euler angles {seq}")
        i, j, k = ("xyz".index(name) for name in (seq.lower() if seq.isupper() else seq[::-1]))
        m, sign = np.moveaxis(self.as_matrix(), (-2, -1), (0, 1)), 1 if (j - i) % 3 == 1 else -1
        cosine = np.hypot(m[i, i], m[i, j])
        expect(np.all(cosine > 1e-6), "takes Euler angles in gimbal lock")
        sines = sign * np.stack([-m[j, k], m[i, k], -m[i, j]], -1)
        angles = np.arctan2(sines, np.stack([m[k, k], cosine, m[i, i]], -1))
        angles = angles if seq.isupper() else angles[..., ::-1].copy()
        return np.degrees(angles) if degrees else angles
