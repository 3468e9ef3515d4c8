"""Playing saved agents on the same episodes, for a play-off."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from jaxtune.engine.population import Evaluator
from jaxtune.engine.same_episodes import play_same_episodes
from jaxtune.run.trainer import Agent, Played
from jaxtune.run.training.programs import Programs
from jaxtune.run.training.shift import saved_members
from jaxtune.setup.cohorts import Cohort
from jaxtune.space.hparam_table import HparamTable


class Players:
    def __init__(self, agents: Sequence[Agent], cohorts: list[Cohort], programs: Programs) -> None:
        """`cohorts` has each agent's."""
        self._agents, self._cohorts, self._programs = agents, cohorts, programs
        self._evaluators: dict[Cohort, Evaluator] = {}
        self._saved = {}
        # In the order of their checkpoints, each of which is then read once.
        for nth in np.argsort([x.state.members.kept_in[x.row] for x in agents]).tolist():
            _, checkpointer, row = agents[nth]
            ((_, self._saved[nth]),) = saved_members(checkpointer, cohorts[nth], np.array([row]))

    def play(self, agents: Sequence[int], batches: range) -> Iterator[Played]:
        job = self._agents[0].state.job
        for cohort in dict.fromkeys(self._cohorts[agent] for agent in agents):
            places = np.flatnonzero([self._cohorts[agent] is cohort for agent in agents])
            its = [agents[place] for place in places.tolist()]
            saved = jax.tree.map(lambda *x: np.concatenate(x), *(self._saved[x] for x in its))
            if cohort not in self._evaluators:
                self._evaluators[cohort] = self._programs.evaluator_for(cohort)
            playing = self._programs.of(cohort), self._evaluators[cohort], saved, self._hparams(its)
            for rows, played, stats in play_same_episodes(
                *playing, batches, job.seed, job.total_steps
            ):
                self._programs.check_interrupts()
                yield Played(places[rows], played, stats, np.asarray(stats.agent_is_finite))

    def _hparams(self, agents: list[int]) -> dict[str, np.ndarray]:
        """As their last updates had them."""
        chosen = [self._agents[agent] for agent in agents]
        configs = [x.state.config_of(x.row) for x in chosen]
        steps = np.array([x.state.members.set_at[x.row] for x in chosen])
        return HparamTable(chosen[0].state.job.space.declared, configs).values_at(steps)

    def close(self) -> None:
        for evaluator in self._evaluators.values():
            evaluator.close()
