"""Linear systems of `scipy.signal` in state-space form, discretized by a zero-order hold."""

from typing import Any

import numpy as np
from scipy.linalg import expm

from jaxtune.envs.compiler.plain.hooks import refuse, unsupported


def cont2discrete(system: Any, dt: float, method: str = "zoh") -> tuple[Any, ...]:
    if method != "zoh" or not isinstance(system, (tuple, list)) or len(system) != 4:
        refuse("discretizes a computed system", "Give its four matrices, and the method zoh.")
    a, b, c, d = system
    top, states = np.hstack([a, b]), a.shape[0]
    whole = expm(dt * np.vstack([top, np.zeros((b.shape[1], top.shape[1]))]))
    return whole[:states, :states].copy(), whole[:states, states:].copy(), c, d, dt


class StateSpace:
    def __init__(self, a: Any, b: Any, c: Any, d: Any, /, *, dt: float | None = None) -> None:
        if any(np.ndim(matrix) != 2 for matrix in (a, b, c, d)):
            refuse("makes a StateSpace of what are no matrices", "Give each two dimensions.")
        self.A, self.B, self.C, self.D = np.asarray(a), np.asarray(b), np.asarray(c), np.asarray(d)
        self.dt = dt

    def __getattr__(self, name: str) -> Any:
        return unsupported(f"uses the {name} of a StateSpace")

    def to_discrete(self, dt: float, method: str = "zoh") -> "StateSpace":
        if self.dt is not None:
            refuse("discretizes a discrete system")
        a, b, c, d, _ = cont2discrete((self.A, self.B, self.C, self.D), dt, method)
        return StateSpace(a, b, c, d, dt=dt)
