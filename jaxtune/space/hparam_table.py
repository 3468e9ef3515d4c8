"""Members' hyperparameters as arrays, at any step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.core.hyperparameters import Hyperparameter, rollout_length
from jaxtune.space.forms import Schedule, value_at
from jaxtune.space.search_space import Config

NEVER = np.iinfo(np.int64).max


class _Scheduled(NamedTuple):
    name: str
    members: np.ndarray
    starts: np.ndarray
    values: np.ndarray


class HparamTable:
    """Encodes configs, and follows their schedules. All arrays have a row for each config."""

    def __init__(self, declared: Mapping[str, Hyperparameter], configs: Sequence[Config]) -> None:
        self._n_envs = np.array([config["n_envs"] for config in configs], np.int64)
        self._length = rollout_length(declared)
        self._at_start: dict[str, np.ndarray] = {}
        self._scheduled: list[_Scheduled] = []
        for name, declaration in declared.items():
            if declaration.kind == "structure":
                continue
            forms = [config[name] for config in configs]
            self._at_start[name] = np.array([declaration.encode(value_at(f, 0)) for f in forms])
            followers = defaultdict(list)
            for member, form in enumerate(forms):
                if isinstance(form, Schedule):
                    followers[id(form)].append(member)
            for members in followers.values():
                points = forms[members[0]].points
                values = np.array([declaration.encode(value) for value in points.values()])
                starts = np.array([*points])
                self._scheduled.append(_Scheduled(name, np.array(members), starts, values))

    def values_at(self, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Encoded values for the rollouts that start at `steps`."""
        values = {name: column.copy() for name, column in self._at_start.items()}
        for name, members, starts, listed in self._scheduled:
            values[name][members] = listed[starts.searchsorted(steps[members], "right") - 1]
        return values

    def next_change(self, steps: np.ndarray) -> np.ndarray:
        change = np.full(len(steps), NEVER)
        for _, members, starts, _ in self._scheduled:
            upcoming = np.append(starts, NEVER)[starts.searchsorted(steps[members], "right")]
            change[members] = np.minimum(change[members], upcoming)
        return change

    def forecast(self, steps: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where members at `steps` stop on their way to `targets`, and after how many updates."""
        updates = np.zeros_like(steps)
        while (steps < targets).any():
            rollout = self.values_at(steps)[self._length] * self._n_envs
            distance = np.minimum(targets, self.next_change(steps)) - steps
            more = ceil_div(np.maximum(distance, 0), rollout)
            steps, updates = steps + more * rollout, updates + more
        return steps, updates
