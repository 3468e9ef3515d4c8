"""A plan's compiled programs, and the worker processes that step any Python environments."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from jaxtune.core.errors import warn
from jaxtune.engine.population import Evaluator, Rollout
from jaxtune.engine.program import Program
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.plan import Plan
from jaxtune.task.environments import workers_for


class Programs:
    """What timing, tuning, validation and the play-off share. Programs outlast `running`."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._has_warned_of_cuts = plan, False
        self.compiled: dict[Cohort, Program] = {}

    @contextmanager
    def running(self, check_interrupts: Callable[[], None]) -> Iterator[None]:
        self.check_interrupts, run = check_interrupts, self._plan.spec.experiment.run
        workloads = [cohort.workload for cohort in self._plan.cohorts]
        envs = [env for each in workloads for env in (each.env, each.scoring.env)]
        self._workers = workers_for(run, *envs, between_calls=check_interrupts)
        with closing(self._workers):
            yield

    def of(self, cohort: Cohort) -> Program:
        if cohort not in self.compiled:
            self.check_interrupts()
            program = self._plan.program_for(cohort)
            program.compile(meanwhile=_import_what_the_end_needs)
            self.compiled[cohort] = program
        return self.compiled[cohort]

    def rollout_for(self, cohort: Cohort) -> Rollout:
        return cohort.blueprint.driver.rollout(self.of(cohort), self._workers)

    def evaluator_for(self, cohort: Cohort) -> Evaluator:
        driver = cohort.blueprint.scoring_driver
        return driver.evaluator(self.of(cohort), self._workers, self.check_interrupts)

    def warn_of_cut_episodes(self, cohort: Cohort) -> None:
        if not self._has_warned_of_cuts:
            self._has_warned_of_cuts, limit = True, cohort.workload.scoring.max_steps
            warn(
                f"evaluation episodes were cut short at {limit:,} steps; "
                "metrics.csv counts them as cut_episodes. Raise eval.max_steps to see them end."
            )


def _import_what_the_end_needs() -> None:
    for slow in ("orbax.checkpoint", "pandas"):
        importlib.import_module(slow)
