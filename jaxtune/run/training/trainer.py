"""Training a plan's cohorts, each as a population in its compiled program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import asdict
from functools import cache, partial

import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import backend, distributed
from jaxtune.engine.evaluate import EpisodeStats
from jaxtune.envs.episodes import TwinEnv
from jaxtune.run.checkpointer import ON_A_TWIN, Checkpointer
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Agent, Play, Shift, Trainer
from jaxtune.run.training.originals import Originals
from jaxtune.run.training.players import Players
from jaxtune.run.training.programs import Programs
from jaxtune.run.training.saved_agent import SavedAgent
from jaxtune.run.training.shift import EngineShift, saved_members
from jaxtune.setup.plan import ByCohort, Plan


class EngineTrainer(Trainer):
    def __init__(self, plan: Plan) -> None:
        self.plan, self._programs = plan, Programs(plan)
        workload = plan.cohorts[0].workload
        scored_on = [group.envs.scoring.env for group in plan.spec.groups]
        wins = ["win_rate"] if any(env.has_winner for env in scored_on) else []
        self.metrics = [*wins, "train_return", *plan.loss_names, "cut_episodes"]
        self.costs, self.hardware = plan.costs, backend.describe(plan.devices)
        self.notes = {"algo": as_data(plan.spec.experiment.algo), **workload.env.as_data()}
        self.notes[ON_A_TWIN] = sum(isinstance(env, TwinEnv) for env in scored_on)
        self._agents: dict[Agent, SavedAgent] = {}
        self._originals = cache(partial(Originals, run=plan.spec.experiment.run))

    def running(self, check_interrupts: Callable[[], None]) -> AbstractContextManager[None]:
        return self._programs.running(check_interrupts)

    def _by_cohort(self, state: RunState, trials: Sequence[int]) -> ByCohort:
        return self.plan.by_cohort(trials, state.draws.configs, state.job.seeds)

    def _cohorts_of(self, state: RunState, rows: np.ndarray) -> ByCohort:
        whole_trials = self._by_cohort(state, state.members.trials_of(rows))
        found = {cohort: its[np.isin(its, rows)] for cohort, its in whole_trials.items()}
        return {cohort: its for cohort, its in found.items() if len(its)}

    def shifts(self, state: RunState, trials: Sequence[int]) -> list[np.ndarray]:
        shifts = self.plan.shifts_of(self._by_cohort(state, trials))
        return [np.concatenate([*shift.values()]) for shift in shifts]

    def is_compiled(self, state: RunState, rows: np.ndarray) -> bool:
        return self._cohorts_of(state, rows).keys() <= self._programs.compiled.keys()

    def compile(self, state: RunState, rows: np.ndarray) -> None:
        for cohort in self._cohorts_of(state, rows):
            self._programs.of(cohort)

    def start(self, state: RunState, rows: np.ndarray, saved: Checkpointer | None) -> Shift:
        return EngineShift(self.plan, self._programs, state, self._cohorts_of(state, rows), saved)

    def check_saved(self, state: RunState, saved: Checkpointer) -> None:
        for cohort, rows in self._by_cohort(state, range(len(state.draws.configs))).items():
            for _ in saved_members(saved, cohort, rows[state.has_work_left[rows]]):
                pass

    def has_new_episodes(self, agent: Agent) -> bool:
        (cohort,) = self._cohorts_of(agent.state, np.array([agent.row]))
        return not cohort.workload.scoring.env.remembers_episodes

    @contextmanager
    def playing(self, agents: Sequence[Agent]) -> Iterator[Play]:
        for agent in sorted(agents, key=lambda x: x.state.members.kept_in[x.row]):
            self._saved(agent)  # in this order, each checkpoint is read once
        with closing(Players([*map(self._saved, agents)], self._programs)) as players:
            yield players.play

    def _saved(self, agent: Agent) -> SavedAgent:
        if agent not in self._agents:
            (cohort,) = self._cohorts_of(agent.state, np.array([agent.row]))
            self._agents[agent] = SavedAgent.of(agent, cohort)
        return self._agents[agent]

    def confirm(self, agents: Sequence[Agent]) -> None:
        with distributed.together():
            for agent in agents if self.plan.spec.origin["twins"] else ():
                saved = self._saved(agent)
                self._originals(saved.cohort).confirm(saved, agent.row)

    def play_original(self, agent: Agent, batches: int, episodes: int) -> EpisodeStats | None:
        (cohort,) = self._cohorts_of(agent.state, np.array([agent.row]))
        if not isinstance(cohort.workload.scoring.env, TwinEnv):
            return None
        with distributed.together():
            saved = self._saved(agent)
            return self._originals(saved.cohort).play(saved, batches, episodes)

    def summary(self, state: RunState) -> JsonObject:
        plan, members = self.plan, state.members
        workload = plan.cohorts[0].workload
        begun = members.trials_of(np.flatnonzero((members.steps > 0) | members.dropped))
        return {
            "env_on_host": any(cohort.blueprint.driver.on_host for cohort in plan.cohorts),
            "env_limit": None if members.tasks.are_named else workload.scoring.env.max_steps,
            "programs": len(self._by_cohort(state, begun)),
            **plan.hardware.summary(plan.devices),
            "layout": [
                {"structure": as_data(cohort.structure), "members": cohort.size}
                | ({"tasks": list(cohort.tasks)} if members.tasks.are_named else {})
                | asdict(cohort.layout)
                | {"tile": cohort.workload.loops.tile}
                for cohort in plan.cohorts
            ],
            "shifts": sum(len(self.shifts(state, wave)) for wave in state.drawn_waves),
        }
