"""Training a population whose environments are stepped on the host, by the worker processes."""

import numpy as np

from jaxtune.engine import host_steps
from jaxtune.engine.host_steps import RESTARTED, RESTED, STEPPED, RolloutState
from jaxtune.engine.member import Workload
from jaxtune.engine.population import EncodedHparams, Population, Rollout
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.vector import TRAINING, StepResult, VectorEnv, seeds_for
from jaxtune.envs.host.worker import StepBatch


class HostRollout(Rollout):
    """Alternates between a compiled call that acts for all members, and a step of `envs`.

    Such environments cannot be copied or saved, so clones and loaded members start new episodes.
    """

    def __init__(self, workload: Workload, envs: VectorEnv) -> None:
        self._workload, self._envs = workload, envs
        self._rows = np.zeros((*envs.shape, envs.row_size), np.float32)
        self._events = np.full(envs.shape[0], RESTED)
        self._must_restart = np.ones(envs.shape[0], bool)
        self._state: RolloutState | None = None
        self._arguments: list[dict[str, object]] = [{}] * envs.shape[0]

    def set_values(self, values: EncodedHparams) -> None:
        assert isinstance(self._workload.env, HostEnv)
        before, self._arguments = self._arguments, self._workload.env.arguments_for(values)
        self._must_restart |= [a != b for a, b in zip(before, self._arguments, strict=True)]

    def start(self, population: Population) -> np.ndarray:
        """A member whose environments fail observes zeros."""
        while self._must_restart.any():
            self._reset(population, self._must_restart.copy())
        return StepBatch.of(self._rows).first_obs

    def restart(self, members: np.ndarray) -> None:
        self._must_restart |= members
        self._state = None  # members may have changed their slots, and no rollout is under way

    def take_seconds(self) -> float:
        return self._envs.take_seconds()

    def close(self) -> None:
        self._envs.close()
        self._state = None

    def train(self, population: Population, quota: np.ndarray) -> None:
        """An interrupt costs only the rollouts under way."""
        updates = population.slots.by_member(quota)
        t = np.zeros_like(updates)
        while (going := (updates > 0) & ~population.dropped).any():
            if (restarting := going & self._must_restart).any():
                self._reset(population, restarting)
                t[restarting] = 0
                continue
            actions = self._act(population)
            is_finite = np.isfinite(actions.reshape(len(actions), -1)).all(axis=1)
            population.drop(going & ~is_finite)
            going &= is_finite
            t += self._note(population, going, self._envs.step(going, actions), STEPPED)
            if (is_full := going & (t == population.n_steps)).any():
                self._act(population)  # which records the last step
                ready = population.slots.spread(is_full)
                self._state = population.learn("update", self._state, ready)
                population.read_progress()
                updates, t[is_full] = updates - is_full, 0

    def _act(self, population: Population) -> np.ndarray:
        """Send the latest step to the devices, and return the next actions."""
        slots = population.slots
        if self._state is None:
            self._state = slots.zeros(host_steps.training_shapes(self._workload)[0])
        flagged = host_steps.with_flags(self._rows, self._events)[slots.member_in]
        self._state, actions = population.call("act", self._state, flagged)
        self._events[:] = RESTED
        return np.asarray(actions)[slots.of_member]

    def _reset(self, population: Population, members: np.ndarray) -> None:
        seeds = np.zeros(self._envs.shape, np.uint32)
        seeds[members] = seeds_for(population.streams(TRAINING)[members], seeds.shape[1])
        self._must_restart &= ~members
        started = self._envs.reset(members, seeds, self._arguments)
        self._note(population, members, started, RESTARTED)

    def _note(
        self, population: Population, asked: np.ndarray, result: StepResult, event: int
    ) -> np.ndarray:
        """Keep a result for the next `_act`, and return the members that have one."""
        answered = asked & ~result.lost
        self._rows[answered], self._events[answered] = result.rows[answered], event
        self._must_restart |= result.lost
        self._must_restart[list(result.failures)] = False
        population.fail(result.failures)
        return answered
