"""The one loop: advance the population, score it, schedule, record."""

import importlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from jaxtune.config.distributions import import_optuna
from jaxtune.config.space import Config, SearchSpace
from jaxtune.core.errors import warn
from jaxtune.engine import distributed
from jaxtune.engine.program import Program
from jaxtune.engine.scoring import scores_of
from jaxtune.envs.host.workers import Workers
from jaxtune.run.callbacks import Callbacks
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.interrupts import Interrupted
from jaxtune.run.prepare.cohorts import Cohort
from jaxtune.run.prepare.manifest import draws_as_data, use_draws
from jaxtune.run.prepare.study import Part, Study
from jaxtune.run.rounds import Rounds
from jaxtune.run.shift import Squad
from jaxtune.run.state import RunState
from jaxtune.run.tables import TableWriter
from jaxtune.search.waves import next_wave


@dataclass
class Session:
    """What tuning and validating share, for as long as this process runs them.

    `check_interrupts` raises Interrupted, so it is called only where the run can be saved.
    """

    recorder: TableWriter
    watchers: Callbacks
    workers: Workers
    check_interrupts: Callable[[], None]
    is_out_of_time: Callable[[], bool]
    programs: dict[Cohort, Program] = field(default_factory=dict)
    env_seconds_per_step: dict[Cohort, float] = field(default_factory=dict)
    has_warned_of_cuts: bool = False


def _import_what_the_end_needs() -> None:
    for slow in ("orbax.checkpoint", "pandas"):
        importlib.import_module(slow)
    import_optuna()


def _as_the_lead_drew(space: SearchSpace, configs: list[Config]) -> list[Config]:
    """Another kind of CPU might round a search's sums differently."""
    drawn = distributed.all_gather(draws_as_data(space, configs))[0]
    use_draws(configs, space, drawn)
    return configs


def _on_different_devices(squads: list[Squad]) -> list[list[Squad]]:
    batches: list[list[Squad]] = []
    for squad in squads:
        if not batches or squad.cohort.first_device < batches[-1][-1].cohort.devices.stop:
            batches.append([])
        batches[-1].append(squad)
    return batches


class Loop:
    def __init__(
        self, study: Study, ledger: RunState, keeper: Checkpointer, sitting: Session
    ) -> None:
        self._study, self._experiment, self._ledger = study, study.experiment, ledger
        self._keeper, self._sitting, self._recorder = keeper, sitting, sitting.recorder
        self._check_interrupts = sitting.check_interrupts

    def run(self) -> None:
        try:
            for trials in self._study.waves:
                if self._should_stop():
                    break
                self._draw(trials)
                self._run_wave(trials)
        except Interrupted:
            self._finish_saving()
            raise
        self._finish_saving()

    def _finish_saving(self) -> None:
        with self._ledger.timing("save"):
            self._keeper.wait()

    def _draw(self, trials: range) -> None:
        """Let the search learn from the trials before these."""
        study, experiment, start = self._study, self._experiment, trials.start
        if study.n_drawn < trials.stop:
            with self._ledger.timing("search"):
                tried = study.configs[:start], self._ledger.ranking().rank[:start]
                new = next_wave(
                    experiment.search, study.space, experiment.seed, *tried, len(trials)
                )
            new = _as_the_lead_drew(study.space, new)
            study.configs[study.n_drawn : trials.stop] = new[study.n_drawn - start :]
            study.n_drawn = trials.stop
            self._recorder.write_manifest()

    def _run_wave(self, trials: Sequence[int]) -> None:
        """From rung to rung. Survivors come back from their checkpoint, packed together."""
        study, ledger, seeds = self._study, self._ledger, self._experiment.seeds
        while trials := [trial for trial in trials if not ledger.stopped[trial * seeds]]:
            for shift in study.shifts_of(trials):
                members = np.concatenate([part.members for part in shift])
                is_short = ledger.scored_at < study.rungs[ledger.rung]
                if (is_short & ledger.has_work_left)[members].any() and not self._should_stop():
                    self._run_shift(shift)
            if ledger.rung[trials[0] * seeds] == len(study.rungs) - 1 or self._should_stop():
                return
            ledger.cut(trials)

    def _run_shift(self, shift: list[Part]) -> None:
        self._ledger.retrained = []  # more training may make other leaders
        squads = [self._start(part) for part in shift]
        with self._ledger.timing("compile"):
            scheduled = squads if self._experiment.pbt else []
            rounds = [Rounds(self._study, self._ledger, squad) for squad in scheduled]
        for squad in squads:
            self._keeper.restore(squad)
            self._time_environments(squad)
        try:
            self._train(squads, rounds)
        except Interrupted:
            self._save(squads)
            raise
        self._save(squads)
        for squad in squads:
            squad.population.close()

    def _train(self, squads: list[Squad], rounds: list[Rounds]) -> None:
        ledger = self._ledger
        while True:
            if any(squad.is_training or squad.unscored.any() for squad in squads):
                self._advance(squads)
                self._score(squads)
                self._recorder.write_if_due()
                self._show_watchers(squads)
                if self._should_stop():
                    return
            elif ledger.meeting_point < self._experiment.total_steps and not ledger.dropped.all():
                with ledger.timing("train", "schedule"):
                    for of_one_cohort in rounds:
                        of_one_cohort.hold()
                ledger.rounds_held += 1
            else:
                return

    def _start(self, part: Part) -> Squad:
        cohort, ledger = part.cohort, self._ledger
        if cohort not in self._sitting.programs:
            self._check_interrupts()
            self._recorder.show("compiling")
            with ledger.timing("compile"):
                devices, run = self._study.devices[cohort.first_device :], self._experiment.run
                clones = self._experiment.pbt is not None
                program = Program(cohort.workload, cohort.plan, devices, clones, run.deterministic)
                program.compile(meanwhile=_import_what_the_end_needs)
            self._sitting.programs[cohort] = program
            ledger.built.add(self._study.cohorts.index(cohort))
        with ledger.timing("train", "init"):
            return Squad(
                self._study, ledger, self._sitting.programs[cohort], part, self._sitting.workers
            )

    def _time_environments(self, squad: Squad) -> None:
        timed, cohort = self._sitting.env_seconds_per_step, squad.cohort
        if cohort not in timed:
            timed[cohort] = squad.population.time_environments()
        squad.env_seconds_per_step = timed[cohort]

    def _advance(self, squads: list[Squad]) -> None:
        """Train every member up to its next evaluation, or until time is up."""
        while training := [squad for squad in squads if squad.is_training]:
            for together in _on_different_devices(training):
                self._check_interrupts()
                self._train_side_by_side(together)
                self._recorder.show("training")
            if self._keeper.is_due():
                self._save(squads)
            if self._sitting.is_out_of_time():
                break

    def _train_side_by_side(self, squads: list[Squad]) -> None:
        """In a thread each, as a call may return only when it is done. Workers serve only one."""
        try:
            with self._ledger.timing("train"):
                if len(squads) == 1 or squads[0].cohort.workload.env.on_host:
                    for squad in squads:
                        squad.train()
                else:
                    with ThreadPoolExecutor(len(squads)) as threads:
                        list(threads.map(Squad.train, squads))
        finally:
            for squad in squads:
                squad.note_progress()

    def _score(self, squads: list[Squad]) -> None:
        ledger = self._ledger
        due = [(squad, squad.unscored) for squad in squads if squad.unscored.any()]
        # All play before anything is recorded, so that an interrupt leaves no half of a stretch.
        with ledger.timing("eval"):
            stats = [s.population.evaluate(wanted, self._check_interrupts) for s, wanted in due]
        for (squad, wanted), evaluation in zip(due, stats, strict=True):
            squad.population.settle(wanted, evaluation)
            members = squad.members[wanted]
            ledger.score[members] = scores_of(evaluation.stats, self._experiment.eval)[wanted]
            if ledger.has_wins:
                ledger.win_rate[members] = evaluation.stats.won.mean(axis=1)[wanted]
            ledger.scored_at[members] = ledger.steps[members]
            squad.note_progress()
            rows = np.flatnonzero(wanted & ~squad.population.dropped)
            ledger.add_metrics(squad.members, rows, evaluation)
            if evaluation.stats.cut[rows].any():
                self._warn_of_cuts()

    def _show_watchers(self, squads: list[Squad]) -> None:
        try:
            self._sitting.watchers.show_new_rows()
        except Exception:
            if distributed.size() == 1:  # a fault in a callback should cost no training
                self._save(squads)
            raise

    def _warn_of_cuts(self) -> None:
        if not self._sitting.has_warned_of_cuts:
            self._sitting.has_warned_of_cuts = True
            warn(
                f"evaluation episodes were cut short at {self._experiment.eval.max_steps:,} steps; "
                "metrics.csv counts them as cut_episodes. Raise eval.max_steps to see them end."
            )

    def _save(self, squads: list[Squad]) -> None:
        with self._ledger.timing("save"):
            self._keeper.save(squads)

    def _should_stop(self) -> bool:
        """Never while a member that has trained awaits its score, nor before any has trained."""
        ledger, goal = self._ledger, self._experiment.stop.score
        awaits_score = (ledger.steps > ledger.scored_at) & ~ledger.dropped
        has_outcome = ~np.isnan(ledger.score) | ledger.dropped
        if not has_outcome.any() or awaits_score.any():
            return False
        if self._sitting.watchers.want_to_stop or self._sitting.is_out_of_time():
            return True
        if goal is None:
            return False
        ranking, sign = ledger.ranking(), self._experiment.eval.sign
        return bool((sign * ranking.score[ranking.is_whole] >= sign * goal).any())
