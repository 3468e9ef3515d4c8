"""A plan's compiled programs, and the worker processes that step any Python environments."""

from collections.abc import Callable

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
from jaxtune.setup.plan import Plan
from jaxtune.task.environments import workers_for


class Programs:
    """What timing, tuning, validation and the play-off share. Programs outlast `close`."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._has_warned_of_cuts = plan, False
        self.compiled: dict[Cohort, Program] = {}
        self._compiled_rollouts = {cohort: CompiledRollout() for cohort in plan.cohorts}

    def open(self, check_interrupts: Callable[[], None]) -> None:
        self.check_interrupts, workload = check_interrupts, self._plan.cohorts[0].workload
        run, envs = self._plan.spec.experiment.run, (workload.env, workload.scoring.env)
        self._workers = workers_for(run, *envs, between_calls=check_interrupts)

    def close(self) -> None:
        self._workers.close()

    def of(self, cohort: Cohort, meanwhile: Callable[[], None] = lambda: None) -> Program:
        if cohort not in self.compiled:
            self.check_interrupts()
            program = self._plan.program_for(cohort)
            program.compile(meanwhile=meanwhile)
            self.compiled[cohort] = program
        return self.compiled[cohort]

    def rollout_for(self, cohort: Cohort) -> Rollout:
        workload = cohort.workload
        if not isinstance(workload.env, HostEnv):
            return self._compiled_rollouts[cohort]
        shape, is_apart = (cohort.plan.slots, workload.n_envs), workload.on_accelerator
        envs = VectorEnv(self._workers, workload.env, shape, resets=True, has_the_cores=is_apart)
        return HostRollout(workload, envs)

    def evaluator_for(self, cohort: Cohort) -> Evaluator:
        if cohort.workload.scoring.env.on_host:
            return HostEvaluator(
                EvalLoop.of(cohort.workload, None), cohort.plan.slots, self._workers
            )
        return CompiledEvaluator(cohort.plan, self.check_interrupts)

    def warn_of_cut_episodes(self) -> None:
        if not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            warn(
                f"evaluation episodes were cut short at {self._plan.costs.episode_limit:,} steps; "
                "metrics.csv counts them as cut_episodes. Raise eval.max_steps to see them end."
            )
