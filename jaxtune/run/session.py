"""What tuning and validation share, for as long as this process runs them."""

import importlib
from collections.abc import Callable, Mapping

from jaxtune.core.errors import warn
from jaxtune.engine.compiled_envs import CompiledEvaluator, CompiledRollout
from jaxtune.engine.evaluate import EvalLoop
from jaxtune.engine.hosted.evaluate import HostEvaluator
from jaxtune.engine.hosted.rollout import HostRollout
from jaxtune.engine.population import Evaluator, Rollout
from jaxtune.engine.program import Program
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.vector import VectorEnv
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.study import Study
from jaxtune.space.distributions import import_optuna
from jaxtune.task.environments import workers_for


class Session:
    """The compiled programs, and the worker processes that step any environments on the host.

    `check_interrupts` raises Interrupted, so it is called only where the run can be saved. Every
    process must call it at the same points.
    """

    def __init__(
        self,
        study: Study,
        check_interrupts: Callable[[], None],
        programs: Mapping[Cohort, Program] | None = None,
    ) -> None:
        self._study, self.check_interrupts = study, check_interrupts
        self.programs = dict(programs or {})
        self._compiled_rollouts = {cohort: CompiledRollout() for cohort in study.cohorts}
        envs = study.env, study.scoring.env
        self._workers = workers_for(study.experiment.run, *envs, between_calls=check_interrupts)
        self._has_warned_of_cuts = False

    def compile(self, cohort: Cohort) -> None:
        self.programs[cohort] = self._study.program_for(cohort)
        self.programs[cohort].compile(meanwhile=_import_what_the_end_needs)

    def rollout_for(self, cohort: Cohort) -> Rollout:
        workload = cohort.workload
        if not isinstance(workload.env, HostEnv):
            return self._compiled_rollouts[cohort]
        shape, is_apart = (cohort.plan.slots, workload.n_envs), workload.on_accelerator
        envs = VectorEnv(self._workers, workload.env, shape, resets=True, has_the_cores=is_apart)
        return HostRollout(workload, envs)

    def evaluator_for(self, cohort: Cohort) -> Evaluator:
        if self._study.scoring.env.on_host:
            return HostEvaluator(
                EvalLoop.of(cohort.workload, None), cohort.plan.slots, self._workers
            )
        return CompiledEvaluator(cohort.plan, self.check_interrupts)

    def warn_of_cut_episodes(self) -> None:
        if not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            warn(
                f"evaluation episodes were cut short at {self._study.scoring.max_steps:,} steps; "
                "metrics.csv counts them as cut_episodes. Raise eval.max_steps to see them end."
            )

    def close(self) -> None:
        self._workers.close()


def _import_what_the_end_needs() -> None:
    for slow in ("orbax.checkpoint", "pandas"):
        importlib.import_module(slow)
    import_optuna()
