"""Training a population whose environments are stepped on the host, by the worker processes."""

import math
import time

import numpy as np

from jaxtune.core.data_files import check_data
from jaxtune.engine.hosted.steps import RESTED, STARTED, STEPPED, RolloutState
from jaxtune.engine.population import EncodedHparams, Population, Rollout
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.faults import MOST_IN_A_ROW, STEPS_OF_PROGRESS, another_seed
from jaxtune.envs.host.vector import TRAINING, VectorEnv, seeds_for


class HostRollout(Rollout):
    """Acts and learns for the members whose environments have answered, while the others' step.

    Such environments cannot be copied or saved, so clones and loaded members start new episodes.
    So does a member that has lost a copy with its worker, and it takes its rollout again.
    `envs`, and all arrays here, have a row for each slot.
    """

    pins_members = True

    def __init__(self, env: HostEnv, envs: VectorEnv, shapes: RolloutState) -> None:
        self._env, self._envs, self._shapes = env, envs, shapes
        self._events = np.full(envs.shape[0], RESTED)  # of the latest call, until it is recorded
        self._must_restart = np.ones(envs.shape[0], bool)
        self._state: RolloutState | None = None
        self._arguments: list[dict[str, object]] = [{}] * envs.shape[0]
        self._seconds_to_update = 0.0
        # The tries that each has used up without progress, and its steps since the last.
        self._tries, self._steps_since = np.zeros((2, envs.shape[0]), int)

    def set_values(self, values: EncodedHparams) -> None:
        before, self._arguments = self._arguments, self._env.arguments_for(values)
        self._must_restart |= [a != b for a, b in zip(before, self._arguments, strict=True)]

    def start(self, population: Population) -> np.ndarray:
        """A member whose environments fail observes zeros."""
        self._must_restart &= population.slots.spread(np.ones(len(population.steps), bool))
        while self._must_restart.any() or self._envs.busy.any():
            self._reset(population, self._must_restart.copy())
            self._receive(population)
        return population.slots.by_member(self._envs.rows)

    def restart(self, slots: np.ndarray) -> None:
        self._must_restart |= slots
        self._tries[slots] = 0

    def take_seconds(self) -> float:
        return self._envs.take_seconds()

    def close(self) -> None:
        self._envs.close()
        self._state = None

    def train(self, population: Population, quota: np.ndarray) -> None:
        """An interrupt costs only the rollouts under way."""
        envs, member_in = self._envs, population.slots.member_in
        updates, t, n_steps = quota.copy(), np.zeros_like(quota), population.n_steps[member_in]
        update_by = math.inf
        while (going := (updates > 0) & ~population.dropped[member_in]).any() or envs.busy.any():
            if (restarting := going & self._must_restart & ~envs.busy).any():
                self._reset(population, restarting)
                t[restarting] = 0
            idle = going & ~envs.busy
            if (stepping := idle & (t < n_steps)).any():
                self._step(population, stepping)
            # An update takes about as long for few members as for many. So the first to be ready
            # wait for the others, but for no longer than an update takes.
            if (is_full := idle & (t == n_steps)).any():
                update_by = min(update_by, time.perf_counter() + self._seconds_to_update)
                if not envs.busy.any() or time.perf_counter() >= update_by:
                    self._update(population, is_full)
                    updates, t[is_full], update_by = updates - is_full, 0, math.inf
                    continue
            fresh = self._receive(population, update_by - time.perf_counter())
            t += fresh & (self._events == STEPPED)
        check_data()

    def _act(self, population: Population) -> np.ndarray:
        """Record the steps that have been answered, and return everyone's next actions."""
        envs = self._envs
        if self._state is None:
            self._state = population.slots.zeros(self._shapes)
        envs.step.flag[:, 0, 0] = np.where(envs.busy, RESTED, self._events)
        self._state, actions = population.call("act", self._state, envs.rows)
        self._events[~envs.busy] = RESTED
        return np.asarray(actions).reshape(envs.actions.shape)

    def _step(self, population: Population, slots: np.ndarray) -> None:
        envs, actions = self._envs, self._act(population)
        if actions.dtype.kind == "f":
            is_finite = np.isfinite(actions.reshape(len(actions), -1)).all(axis=1)
            population.drop(population.slots.by_member(slots & ~is_finite))
            slots = slots & is_finite
        envs.actions[slots], self._events[slots] = actions[slots], STEPPED
        envs.send(steps=np.broadcast_to(slots[:, None], envs.shape))

    def _update(self, population: Population, slots: np.ndarray) -> None:
        if (self._events[slots] != RESTED).any():
            self._act(population)  # which records the last step
        self._tries[slots & (self._steps_since >= STEPS_OF_PROGRESS)] = 0
        started = time.perf_counter()
        self._state = population.learn("update", self._state, slots)
        population.read_progress()
        self._seconds_to_update = time.perf_counter() - started

    def _reset(self, population: Population, slots: np.ndarray) -> None:
        envs, seeds = self._envs, np.zeros(self._envs.shape, np.uint32)
        streams = population.streams(TRAINING)[population.slots.member_in]
        seeds[slots] = seeds_for(streams[slots], seeds.shape[1])
        for slot in np.flatnonzero(slots & (self._tries > 0)):
            seeds[slot] = [another_seed(x, int(self._tries[slot])) for x in seeds[slot].tolist()]
        self._must_restart &= ~slots
        self._events[slots] = STARTED
        envs.send(None, np.broadcast_to(slots[:, None], envs.shape), seeds, self._arguments)

    def _receive(self, population: Population, seconds: float = math.inf) -> np.ndarray:
        """The slots whose rows are news."""
        fresh, lost, failures, faults = self._envs.receive(seconds)
        self._steps_since += fresh
        if lost.any():
            for slot, fault in {slot: x for (slot, _), x in faults.items() if x.cost}.items():
                self._tries[slot], self._steps_since[slot] = self._tries[slot] + fault.cost, 0
                if self._tries[slot] >= MOST_IN_A_ROW:
                    failures.setdefault(slot, fault.reason)
            self._events[lost] = RESTED
            self._must_restart |= lost
            self._must_restart[list(failures)] = False
            population.fail(
                {int(population.slots.member_in[x]): why for x, why in failures.items()}
            )
        return fresh
