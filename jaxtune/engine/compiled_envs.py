"""Training and evaluating a population whose environments are compiled into its program."""

import time
from collections.abc import Callable

import jax
import numpy as np

from jaxtune.core.errors import not_finite
from jaxtune.core.types import Array
from jaxtune.engine.devices import distributed
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent
from jaxtune.engine.lanes import Iterations
from jaxtune.engine.layout import VMAP, Plan
from jaxtune.engine.member import PlayedEnv, is_stuck
from jaxtune.engine.pacing import Pacer
from jaxtune.engine.population import Evaluator, Failures, Population, Rollout
from jaxtune.engine.rollout import TIMED_STEPS_PER_CHUNK
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.masks import no_legal_action
from jaxtune.envs.spaces import Box

_SECONDS_TIMING_ENVIRONMENTS = 0.004
_MOST_STEPS_TIMED = 2**24


class CompiledRollout(Rollout):
    """Runs many updates in one call. It serves one program's populations, one after another.

    Attributes:
        iterations: of all calls so far, which shows how much of the work was padding.
    """

    def __init__(self) -> None:
        self.iterations = Iterations()
        self._seconds_per_step: float | None = None
        self._steps = 0

    def train(self, population: Population, quota: np.ndarray) -> None:
        before, were_dropped = population.steps.sum(), population.dropped
        made = population.learn("train", distributed.put(quota, population.program.by_member))
        population.read_progress()
        _blame_the_environment(population, population.dropped & ~were_dropped)
        made = Iterations(*distributed.fetch(made).sum(axis=0).tolist())
        self.iterations = self.iterations.plus(made)
        self._steps += int(population.steps.sum() - before)

    def take_seconds(self) -> float:
        """An estimate, as the environments are stepped inside the training program."""
        steps, self._steps = self._steps, 0
        return steps * (self._seconds_per_step or 0.0)

    def measure(self, population: Population) -> None:
        if self._seconds_per_step is None:
            self._seconds_per_step = time_environments(population)


def _blame_the_environment(population: Population, diverged: np.ndarray) -> None:
    """Fail the members that have just diverged, if their environments hold what is not finite.

    Continuous actions could have put that there, so they leave the blame with the learner.
    """
    env = population.program.workload.env
    if not diverged.any() or isinstance(env.spaces.action, Box):
        return
    episodes, tally = population.members.episodes, population.members.tally
    if episodes.mask is not None:
        stuck = diverged & is_stuck(
            env, episodes._replace(mask=population.slots.fetch(episodes.mask))
        )
        population.fail(_without_an_action(env, stuck))
        diverged = diverged & ~stuck
    for name, held in [
        ("observation", [episodes.obs]),
        ("reward", [episodes.reward_sum, tally.reward_sum]),
    ]:
        columns = [x.reshape(len(x), -1) for x in population.slots.fetch(held)]
        is_wild = diverged & ~np.isfinite(np.hstack(columns)).all(axis=1)
        population.fail(dict.fromkeys(np.flatnonzero(is_wild).tolist(), not_finite(name)))
        diverged = diverged & ~is_wild


def _without_an_action(env: PlayedEnv, members: Array) -> Failures:
    assert not isinstance(env, HostEnv)
    return dict.fromkeys(np.flatnonzero(members).tolist(), f"{no_legal_action(env.name)}\n")


def time_environments(population: Population) -> float:
    """The seconds that the environments alone take, for each step of one member."""
    program, plan = population.program, population.program.plan
    steps = TIMED_STEPS_PER_CHUNK if plan.name == VMAP else 2
    arguments = population.shared, population.members, population.traced

    def once(steps: int) -> float:
        counts = population.slots.put(np.full(len(population.steps), steps, np.int32))
        started = time.perf_counter()
        stepped = program.phases["environments"](*arguments, counts)
        jax.block_until_ready(stepped)
        return distributed.agree(time.perf_counter() - started)

    def seconds(steps: int) -> float:
        """The best of three, since whatever delays one is multiplied by all the run's steps."""
        return min(once(steps) for _ in range(3))

    # On a busy machine, even a call that does nothing waits for a core.
    enough = max(_SECONDS_TIMING_ENVIRONMENTS, 5 * seconds(0))
    while (best := seconds(steps)) < enough:
        if steps >= _MOST_STEPS_TIMED:  # XLA has found that a step does nothing
            break
        steps *= 4
    return best / (steps * plan.devices * plan.act_width * program.workload.n_envs)


class CompiledEvaluator(Evaluator):
    """Plays as many members in a call as take about two seconds.

    `between_calls` may raise to give up.
    """

    def __init__(self, plan: Plan, between_calls: Callable[[], None] = lambda: None) -> None:
        self._pacer, self._between_calls = Pacer(plan), between_calls

    def evaluate(self, population: Population, wanted: np.ndarray) -> tuple[EpisodeStats, Failures]:
        program, slots = population.program, population.slots
        arguments = population.shared, EvalAgent.of(population.members), population.traced
        owed, steps = slots.spread(wanted.astype(int)), population.steps[slots.member_in]
        stats = None
        while owed.any():
            self._between_calls()
            started = time.perf_counter()
            now = self._pacer.next_quota(owed, steps, np.ones_like(owed)) > 0
            some = program.phases["evaluate"](*arguments, distributed.put(now, program.by_member))
            stats = _merged(now, distributed.fetch(some), stats)
            owed[now] = 0
            self._pacer.took(distributed.agree(time.perf_counter() - started))
        found = slots.by_member(stats)
        if found.stuck is None:
            return found, {}
        return found, _without_an_action(program.workload.scoring.env, wanted & found.stuck.any(1))


def _merged(now: np.ndarray, new: EpisodeStats, so_far: EpisodeStats | None) -> EpisodeStats:
    if so_far is None:
        return jax.tree.map(np.array, new)
    for kept, column in zip(jax.tree.leaves(so_far), jax.tree.leaves(new), strict=True):
        kept[now] = column[now]
    return so_far
