"""Calling the training program of a population in JAX environments."""

import time

import jax
import numpy as np

from jaxtune.core.errors import not_finite
from jaxtune.core.types import Array
from jaxtune.engine.devices import distributed
from jaxtune.engine.lanes import Iterations
from jaxtune.engine.member import is_stuck
from jaxtune.engine.population import Failures, Population, Rollout
from jaxtune.envs.episodes import CompiledEnv
from jaxtune.envs.masks import no_legal_action
from jaxtune.envs.spaces import Box

_SECONDS_TIMING_ENVIRONMENTS = 0.004
_MOST_STEPS_TIMED = 2**24


class CompiledRollout(Rollout):
    """Runs many updates in one call. A cohort's populations share it, so only the first is timed.

    Attributes:
        iterations: of all calls so far, which shows how much of the work was padding.
    """

    def __init__(self, env: CompiledEnv) -> None:
        self._env = env
        self.iterations = Iterations()
        self._steps, self._seconds_per_step = 0, 0.0

    def train(self, population: Population, quota: np.ndarray) -> None:
        before, were_dropped = population.steps.sum(), population.dropped
        made = population.learn("train", distributed.put(quota, population.program.by_member))
        population.read_progress()
        if (faults := population.members.episodes.fault) is not None:
            self._env.stop_at_faults(population.slots.fetch(faults)[~population.dropped])
        _blame_the_environment(self._env, population, population.dropped & ~were_dropped)
        made = Iterations(*distributed.fetch(made).sum(axis=0).tolist())
        self.iterations = self.iterations.plus(made)
        self._steps += int(population.steps.sum() - before)

    def take_seconds(self) -> float:
        """An estimate, as the environments are stepped inside the training program."""
        steps, self._steps = self._steps, 0
        return steps * self._seconds_per_step

    def measure(self, population: Population) -> None:
        self._seconds_per_step = self._seconds_per_step or time_environments(population)


def _blame_the_environment(env: CompiledEnv, population: Population, diverged: np.ndarray) -> None:
    """Fail the members that have just diverged, if their environments hold what is not finite.

    Continuous actions could have put that there, so they leave the blame with the learner.
    """
    if not diverged.any() or isinstance(env.spaces.action, Box):
        return
    episodes, tally = population.members.episodes, population.members.tally
    if episodes.mask is not None:
        stuck = diverged & is_stuck(
            env, episodes._replace(mask=population.slots.fetch(episodes.mask))
        )
        population.fail(without_an_action(env, stuck))
        diverged = diverged & ~stuck
    for name, held in [
        ("observation", [episodes.obs]),
        ("reward", [episodes.reward_sum, tally.reward_sum]),
    ]:
        columns = [x.reshape(len(x), -1) for x in population.slots.fetch(held)]
        is_wild = diverged & ~np.isfinite(np.hstack(columns)).all(axis=1)
        population.fail(dict.fromkeys(np.flatnonzero(is_wild).tolist(), not_finite(name)))
        diverged = diverged & ~is_wild


def without_an_action(env: CompiledEnv, members: Array) -> Failures:
    return dict.fromkeys(np.flatnonzero(members).tolist(), f"{no_legal_action(env.name)}\n")


def time_environments(population: Population) -> float:
    """The seconds that the environments alone take, for each step of one member."""
    program, layout = population.program, population.program.layout
    steps = program.strategy.fewest_repeats
    arguments = population.shared, population.members, population.traced

    def once(steps: int) -> float:
        counts = population.slots.put(np.full(len(population.steps), steps, np.int32))
        started = time.perf_counter()
        stepped = program.phase("environments")(*arguments, counts)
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
    return best / (steps * layout.devices * layout.act_width * program.workload.n_envs)
