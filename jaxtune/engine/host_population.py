"""A population whose training environments are stepped on the host, by the workers."""

from typing import Any

import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.engine.host_rollout import RESTARTED, RESTED, STEPPED, news_shape, underway_shapes
from jaxtune.engine.member import Member
from jaxtune.engine.population import Population, Values
from jaxtune.envs.host.vector import TRAINING, StepBatch, StepResult, VectorEnv, seeds_for


class HostPopulation(Population):
    """Environments there cannot be copied or saved, so clones and loaded members start anew."""

    def _make_environments(self) -> np.ndarray:
        """A member whose own fail observes zeros."""
        workload, n = self.program.workload, len(self.steps)
        assert self._workers is not None
        self._bank = VectorEnv(self._workers, workload.env, n, workload.n_envs, resets=True)
        self._news = np.zeros((n, *news_shape(workload).shape), np.float32)
        self._underway: PyTree = None
        self._must_restart = np.ones(n, bool)
        while self._must_restart.any():
            self._restart(self._must_restart.copy())
        like: Any = workload.first_obs_shape
        obs = StepBatch.of(self._news[..., :-1]).first_obs
        return obs.reshape(-1, *like.shape).astype(like.dtype)

    def close(self) -> None:
        self._bank.close()
        self._underway = None
        super().close()

    def clone(self, donors: np.ndarray, values: Values, updates: np.ndarray) -> None:
        super().clone(donors, values, updates)
        self._restart_later(donors != np.arange(len(donors)))

    def load(self, which: np.ndarray, saved: Member) -> None:
        super().load(which, saved)
        self._restart_later(which)

    @property
    def seconds_on_host(self) -> tuple[float, float]:
        return self._bank.seconds, super().seconds_on_host[1]

    def time_environments(self) -> float:
        """Nothing is estimated, as `seconds_on_host` is measured."""
        return 0.0

    def _train(self, quota: np.ndarray) -> None:
        try:
            self._step_until_updated(self.slots.by_member(quota))
        finally:  # an interrupt only drops the rollouts under way
            self._write_dropped()

    def _step_until_updated(self, updates: np.ndarray) -> None:
        n_steps, t = self._rollout // self.program.workload.n_envs, np.zeros_like(updates)
        while (going := (updates > 0) & ~self.dropped).any():
            if (restarting := going & self._must_restart).any():
                self._restart(restarting)
                t[restarting] = 0
                continue
            actions = self._exchange()
            is_wild = going & ~np.isfinite(actions.reshape(len(actions), -1)).all(axis=1)
            self.dropped = self.dropped | is_wild
            going &= ~is_wild
            t += self._hear(going, self._bank.step(self._copies(going), actions), STEPPED)
            if (is_full := going & (t == n_steps)).any():
                self._exchange()
                self._digest(is_full)
                updates, t[is_full] = updates - is_full, 0

    def _exchange(self) -> np.ndarray:
        """Tell the devices the news, and return the next actions."""
        if self._underway is None:
            self._underway = self.slots.zeros(underway_shapes(self.program.workload))
        self.members, self._underway, actions = self.program.phases.exchange(
            self._shared,
            self.members,
            self._underway,
            self._traced,
            self._news[self.slots.member_in],
        )
        self._news[..., -1] = RESTED
        return np.asarray(actions)[self.slots.of_member]

    def _digest(self, ready: np.ndarray) -> None:
        self.members, self._underway = self.program.phases.train(
            self._shared, self.members, self._underway, self._traced, self.slots.workload(ready)
        )
        dropped_here = self.dropped
        self._read_progress()
        self.dropped = self.dropped | dropped_here

    def _restart_later(self, members: np.ndarray) -> None:
        """Between rollouts, when members may also have changed their slots."""
        self._must_restart |= members
        self._underway = None

    def _restart(self, members: np.ndarray) -> None:
        seeds = np.zeros(self._bank.shape, np.uint32)
        seeds[members] = seeds_for(self._streams(TRAINING)[members], seeds.shape[1])
        self._must_restart &= ~members
        self._hear(members, self._bank.start(self._copies(members), seeds), RESTARTED)

    def _copies(self, members: np.ndarray) -> np.ndarray:
        return np.broadcast_to(members[:, None], self._bank.shape)

    def _hear(self, asked: np.ndarray, answer: StepResult, event: int) -> np.ndarray:
        """Note an answer for the next exchange, and return the members that gave one."""
        heard = asked & ~answer.lost
        self._news[heard, :, :-1], self._news[heard, :, -1] = answer.rows[heard], event
        self._must_restart |= answer.lost
        self._must_restart[list(answer.failures)] = False
        self._fail(answer.failures)
        return heard
