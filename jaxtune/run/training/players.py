"""A play-off: saved agents play the same episodes, in the program that scored them in training."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxtune.engine.population import Evaluator, Population, Rollout
from jaxtune.run.trainer import Played
from jaxtune.run.training.programs import Programs
from jaxtune.run.training.saved_agent import SavedAgent
from jaxtune.setup.cohorts import Cohort

# In place of a trial's number in the random stream, so that no member has met these episodes.
_STREAM = 2**32 - 2


class Players:
    def __init__(self, agents: Sequence[SavedAgent], programs: Programs) -> None:
        self._agents, self._programs = agents, programs
        self._evaluators: dict[Cohort, Evaluator] = {}

    def play(self, agents: Sequence[int], batches: range) -> Iterator[Played]:
        for cohort in dict.fromkeys(self._agents[agent].cohort for agent in agents):
            its = np.flatnonzero([self._agents[agent].cohort is cohort for agent in agents])
            slots = cohort.layout.slots
            for some in np.split(its, range(slots, len(its), slots)):
                yield from self._play_together(cohort, agents, some, batches)

    def _play_together(
        self, cohort: Cohort, agents: Sequence[int], some: np.ndarray, batches: range
    ) -> Iterator[Played]:
        """`some` places in `agents`, as a population that is freed before the next is loaded."""
        # Slots that would stand empty hold copies, which play other batches.
        copies = min(cohort.layout.slots // len(some), len(batches))
        places, batch = np.tile(some, copies), np.arange(copies).repeat(len(some))
        population = self._population(cohort, [agents[place] for place in places.tolist()])
        while (wanted := batch < len(batches)).any():
            # An evaluation's episodes follow from the member's key and its count of steps.
            population.set_steps(batches.start + batch)
            stats, failures = population.evaluator.evaluate(population, wanted)
            is_sound = stats.agent_is_finite & ~np.isin(np.arange(len(places)), [*failures])
            self._programs.check_interrupts()
            played = places, batch, stats, is_sound
            yield Played(*jax.tree.map(lambda x, at=wanted: x[at], played))
            batch = batch + copies

    def _population(self, cohort: Cohort, agents: list[int]) -> Population:
        """With one key for all, and the hyperparameters of their last updates."""
        rows = [(self._agents[x].member, self._agents[x].values) for x in agents]
        saved, values = jax.tree.map(lambda *x: np.concatenate(x), *rows)
        job = self._agents[0].job
        identity = np.array([job.seed, _STREAM, 0])
        if cohort not in self._evaluators:
            self._evaluators[cohort] = self._programs.evaluator_for(cohort)
        population = Population(
            self._programs.of(cohort),
            Rollout(),
            self._evaluators[cohort],
            np.tile(identity, (len(agents), 1)),
            values,
            self._agents[agents[0]].total_steps,
            np.ones((len(agents), 1)),
            will_load=True,
        )
        saved.eval_key[:] = np.random.SeedSequence(identity).generate_state(saved.eval_key[0].size)
        population.load(np.ones(len(agents), bool), saved)
        return population

    def close(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.close()
