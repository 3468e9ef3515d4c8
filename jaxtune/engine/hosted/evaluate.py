"""Playing whole episodes in environments on the host, a few at a time for each member."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np

from jaxtune.core.data_files import check_data
from jaxtune.engine.evaluate import EpisodeStats, EvalPolicy
from jaxtune.engine.hosted.steps import RESTED, STARTED, STEPPED, PolicyState, evaluation_shapes
from jaxtune.engine.population import Evaluator, Failures, Population
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.faults import MOST_IN_A_ROW, Cause, Fault, another_seed
from jaxtune.envs.host.vector import EVALUATING, VectorEnv, seeds_for
from jaxtune.envs.host.workers import Workers

Predict = Callable[[PolicyState, np.ndarray], tuple[PolicyState, jax.Array, jax.Array]]
"""`steps.predict`, compiled and given its agents."""

_NONE = -1


class _Episodes:
    """All slots' episodes. A copy whose episode ends takes its member's next one.

    Attributes:
        playing: [slots, width], each copy's episode, or _NONE.
        is_new: [slots, width], where that is just starting.
        is_lost: [slots, width], where it must start again.
        seeds, returns, lengths, cut: [slots, episodes].
        info: [slots, episodes, info keys].
    """

    def __init__(self, envs: VectorEnv, seeds: np.ndarray, limit: int) -> None:
        self._step, self._count, self._limit = envs.step, seeds.shape[1], limit
        self.playing, self.seeds = np.full(envs.shape, _NONE), seeds
        self.is_new, self.is_lost = np.zeros((2, *envs.shape), bool)
        self._begun, self._own_faults, self._own_deaths = np.zeros((3, envs.shape[0]), int)
        self._tries, self._has_died = np.zeros(seeds.shape, int), np.zeros(seeds.shape, bool)
        self.returns, self.lengths, self.cut = np.zeros((3, *seeds.shape))
        self._last_info, self.info = envs.info, np.zeros((*seeds.shape, envs.info.shape[-1]))

    def play_again(self, slot: int, copy: int, fault: Fault) -> bool:
        """Have a copy's episode start again. Returns False if its member has failed instead.

        It has also if its policy seems to cause many faults, as the episodes that are left would
        flatter it. No worker can replay a death to tell, so that gets the same seed once more.
        """
        episode = slot, self.playing[slot, copy]
        self.is_lost[slot, copy], self.returns[episode], self.lengths[episode] = True, 0, 0
        self._tries[episode] += fault.cost
        if is_a_death := fault.cause in (Cause.DIED, Cause.HUNG):
            self._own_deaths[slot] += self._has_died[episode]
        if fault.cost:
            self._has_died[episode] = is_a_death and not self._has_died[episode]
            if not self._has_died[episode]:
                self.seeds[episode] = another_seed(int(self.seeds[episode]), 1)
        self._own_faults[slot] += fault.cause == Cause.ACTIONS
        return (
            self._tries[episode] < MOST_IN_A_ROW
            and self._own_faults[slot] <= self._count // 10
            and self._own_deaths[slot] <= max(self._count // 4, 2)
        )

    def take_next(self, slots: np.ndarray) -> np.ndarray:
        """Give the free copies of `slots` new episodes, and return all that must start one."""
        free = slots[:, None] & (self.playing == _NONE)
        numbers = self._begun[:, None] + free.cumsum(axis=1) - 1
        starts = free & (numbers < self._count)
        self.playing[starts] = numbers[starts]
        self._begun += starts.sum(axis=1)
        starts |= slots[:, None] & self.is_lost
        self.is_new[slots], self.is_lost[slots] = starts[slots], False
        return starts

    def under_way(self, slots: np.ndarray) -> np.ndarray:
        return slots[:, None] & (self.playing != _NONE) & ~self.is_lost

    @property
    def at_the_limit(self) -> np.ndarray:
        """[slots, width]: the copies whose next steps must be their episodes' last."""
        return np.take_along_axis(self.lengths, self.playing, axis=1) + 1 >= self._limit

    def note_step(self, slots: np.ndarray) -> None:
        step, stepped = self._step, self.under_way(slots) & ~self.is_new
        places = np.nonzero(stepped)[0], self.playing[stepped]
        has_ended = step.terminated[stepped, 0] + step.truncated[stepped, 0] > 0
        self.returns[places] += step.score[stepped, 0]
        self.lengths[places] += 1
        self.info[places], self.cut[places] = self._last_info[stepped], ~has_ended
        is_over = has_ended | (self.lengths[places] >= self._limit)
        self.playing[stepped] = np.where(is_over, _NONE, places[1])


class HostEvaluator(Evaluator):
    pins_members = True

    def __init__(self, policy: EvalPolicy, env: HostEnv, slots: int, workers: Workers) -> None:
        self._scoring = scoring = policy.scoring
        self._state_shapes, rows = evaluation_shapes(policy, env)
        shape, info_keys = (slots, rows.shape[0]), scoring.info_keys
        self._make = partial(VectorEnv, workers, env, shape, resets=False, info_keys=info_keys)
        self._envs, self._are_used = self._make(), False
        # So that all are scored on the same episodes. A simulator's own process is too slow for it.
        self._needs_new_copies = env.remembers_episodes and env.shares_workers

    def take_seconds(self) -> float:
        return self._envs.take_seconds()

    def close(self) -> None:
        self._envs.close()

    def evaluate(
        self, population: Population, wanted: np.ndarray, common: np.ndarray | None = None
    ) -> tuple[EpisodeStats, Failures]:
        arguments = population.shared, population.to_evaluate(common), population.traced
        predict = partial(population.program.phase("predict"), *arguments)
        if common is None:
            streams = population.streams(EVALUATING)
        else:
            streams = np.column_stack([common, np.full(len(common), EVALUATING)])
        return self.play(predict, population.slots, streams, wanted)

    def play(
        self, predict: Predict, slots: Slots, streams: np.ndarray, wanted: np.ndarray
    ) -> tuple[EpisodeStats, Failures]:
        """The episodes of the `wanted` members, whose seeds follow from their `streams`."""
        if self._needs_new_copies and self._are_used:
            self._envs.close()
            self._envs = self._make()
        self._are_used = True
        envs, scoring, state = self._envs, self._scoring, slots.zeros(self._state_shapes)
        seeds = seeds_for(streams, scoring.episodes)[slots.member_in]
        episodes = _Episodes(envs, seeds, scoring.max_steps)
        failures: Failures = {}
        ready, is_finite = slots.spread(wanted), np.ones(envs.shape[0], bool)
        while ready.any() or envs.busy.any():
            if (steps := episodes.under_way(ready)).any():
                flags = np.where(episodes.is_new, STARTED + episodes.playing, STEPPED)
                envs.step.flag[:, :, 0] = np.where(steps, flags, RESTED)
                state, *answer = predict(state, envs.rows)
                actions, agent_is_finite = map(np.asarray, answer)
                actions = actions.reshape(envs.actions.shape)
                is_wild = steps & ~np.isfinite(actions.reshape(*envs.shape, -1)).all(axis=2)
                is_finite &= ~ready | (agent_is_finite & ~is_wild.any(axis=1))
                ready, steps = ready & is_finite, steps & is_finite[:, None]
                envs.actions[steps] = actions[steps]
            starts, cuts = episodes.take_next(ready), steps & episodes.at_the_limit
            own_seeds = np.take_along_axis(episodes.seeds, episodes.playing, axis=1)
            envs.send(steps, starts if starts.any() else None, own_seeds, cuts=cuts)
            ready, lost, _, faults = envs.receive()
            for (slot, copy), fault in faults.items():
                if not episodes.play_again(slot, copy, fault) and fault.cost:
                    failures[int(slots.member_in[slot])], lost[slot] = fault.reason, False
            ready |= lost
            episodes.note_step(ready)
        check_data()
        found = episodes.returns, episodes.lengths.astype(np.int64), episodes.cut > 0, is_finite
        info = {key: episodes.info[..., nth] for nth, key in enumerate(scoring.info_keys)}
        return slots.by_member(EpisodeStats(*found, info)), failures
