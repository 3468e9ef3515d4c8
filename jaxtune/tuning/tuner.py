"""The one loop: advance the population, score it, schedule, record."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import numpy as np

from jaxtune.engine import backend
from jaxtune.engine.program import Program
from jaxtune.envs.host.workers import Workers
from jaxtune.errors import StorageError, warn
from jaxtune.parsing import to_seconds
from jaxtune.report.progress import Display
from jaxtune.store.folder import RunFolder, stored_status
from jaxtune.tuning.cohorts import Cohort
from jaxtune.tuning.environments import workers_for
from jaxtune.tuning.interrupts import Interrupted, held_interrupts
from jaxtune.tuning.keeper import Keeper
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.recorder import Recorder
from jaxtune.tuning.rounds import Rounds
from jaxtune.tuning.scoring import scores_of
from jaxtune.tuning.squad import Squad
from jaxtune.tuning.study import Part, Study


def run_study(study: Study, out: RunFolder, display: Display) -> None:
    """Run a study, or carry it on from the folder's newest checkpoint."""
    backend.cache_compiled_programs()
    ledger = Ledger(study)
    with held_interrupts() as check_interrupts, closing(Keeper(study, ledger, out.path)) as keeper:
        if _is_complete(study, ledger, out):
            return
        recorder = Recorder(study, ledger, out, display)
        try:
            work = study.cohorts[0].work
            with closing(workers_for(study.experiment.run, work.env, work.scoring.env)) as workers:
                Tuner(study, ledger, keeper, recorder, workers, check_interrupts).run()
        except BaseException as cause:
            with suppress(StorageError):
                recorder.write("interrupted" if isinstance(cause, KeyboardInterrupt) else "failed")
            raise
        recorder.write("failed" if np.isnan(ledger.score).all() else "finished")
        check_interrupts()


def _is_complete(study: Study, ledger: Ledger, out: RunFolder) -> bool:
    """Then the folder is left alone, so that it still names the machine that made its results."""
    stored = study.stored
    return (
        stored is not None
        and not ledger.has_work_left.any()
        and stored_status(out.path) == "finished"
        and stored["experiment"]["total_steps"] == study.experiment.total_steps
    )


def _import_what_the_end_needs() -> None:
    for slow in ("orbax.checkpoint", "pandas"):
        importlib.import_module(slow)


def _on_different_devices(squads: list[Squad]) -> list[list[Squad]]:
    batches: list[list[Squad]] = []
    for squad in squads:
        if not batches or squad.cohort.first_device < batches[-1][-1].cohort.devices.stop:
            batches.append([])
        batches[-1].append(squad)
    return batches


class Tuner:
    """`check_interrupts` raises Interrupted, so it is called only where the run can be saved."""

    def __init__(
        self,
        study: Study,
        ledger: Ledger,
        keeper: Keeper,
        recorder: Recorder,
        workers: Workers,
        check_interrupts: Callable[[], None],
    ) -> None:
        self._study, self._experiment, self._ledger = study, study.experiment, ledger
        self._keeper, self._recorder, self._check_interrupts = keeper, recorder, check_interrupts
        self._workers = workers
        self._programs: dict[Cohort, Program] = {}
        self._has_warned_of_cuts = False

    def run(self) -> None:
        try:
            for wave in self._study.waves:
                has_work = any(self._ledger.has_work_left[part.members].any() for part in wave)
                if has_work and not self._should_stop():
                    self._run_wave(wave)
        finally:
            with self._ledger.timing("save"):
                self._keeper.wait()
        self._recorder.show("done")

    def _run_wave(self, wave: list[Part]) -> None:
        # A finished cohort's program goes, as its members do when this returns.
        self._programs = {c: p for c, p in self._programs.items() if c in dict(wave)}
        squads = [self._start(part) for part in wave]
        with self._ledger.timing("compile"):
            scheduled = squads if self._experiment.scheduler else []
            rounds = [Rounds(self._study, self._ledger, squad) for squad in scheduled]
        for squad in squads:
            self._keeper.restore(squad)
            squad.note_progress()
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
                if self._should_stop():
                    return
            elif ledger.meeting_point < self._experiment.total_steps and not ledger.diverged.all():
                with ledger.timing("train", "schedule"):
                    for of_one_cohort in rounds:
                        of_one_cohort.hold()
                ledger.rounds_held += 1
            else:
                return

    def _start(self, part: Part) -> Squad:
        cohort, ledger = part.cohort, self._ledger
        if cohort not in self._programs:
            self._check_interrupts()
            self._recorder.show("compiling")
            with ledger.timing("compile"):
                clones = self._experiment.scheduler is not None
                program = Program(
                    cohort.work, cohort.plan, self._study.devices[cohort.first_device :], clones
                )
                program.compile(meanwhile=_import_what_the_end_needs)
            self._programs[cohort] = program
            ledger.built.add(int(cohort.members[0]))
        with ledger.timing("train"):
            squad = Squad(self._study, ledger, self._programs[cohort], part, self._workers)
        if not cohort.work.env.on_host:
            squad.env_seconds_per_step = squad.population.time_environments()
        return squad

    def _advance(self, squads: list[Squad]) -> None:
        """Train every member up to its next evaluation, or until time is up."""
        while training := [squad for squad in squads if squad.is_training]:
            for together in _on_different_devices(training):
                self._check_interrupts()
                with self._ledger.timing("train"), ExitStack() as under_way:
                    for squad in together:
                        under_way.enter_context(squad.training())
                self._recorder.show("training")
            if self._keeper.is_due():
                self._save(squads)
            if self._is_out_of_time():
                return

    def _score(self, squads: list[Squad]) -> None:
        ledger = self._ledger
        due = [(squad, squad.unscored) for squad in squads if squad.unscored.any()]
        # All play before anything is recorded, so that an interrupt leaves no half of a stretch.
        with ledger.timing("eval"):
            played = [s.population.evaluate(wanted, self._check_interrupts) for s, wanted in due]
        for (squad, wanted), evaluation in zip(due, played, strict=True):
            squad.population.settle(wanted, evaluation)
            members = squad.members[wanted]
            ledger.score[members] = scores_of(evaluation.played, self._experiment.eval)[wanted]
            if ledger.has_wins:
                ledger.win_rate[members] = evaluation.played.won.mean(axis=1)[wanted]
            ledger.scored_at[members] = ledger.steps[members]
            squad.note_progress()
            rows = np.flatnonzero(wanted & ~squad.population.diverged)
            ledger.add_metrics(squad.members, rows, evaluation)
            if evaluation.played.cut[rows].any():
                self._warn_of_cuts()

    def _warn_of_cuts(self) -> None:
        if not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            warn(
                f"evaluation episodes were cut short at {self._experiment.eval.max_steps:,} steps; "
                "metrics.csv counts them as cut_episodes. Raise eval.max_steps to see them end."
            )

    def _save(self, squads: list[Squad]) -> None:
        with self._ledger.timing("save"):
            self._keeper.save(squads)

    def _is_out_of_time(self) -> bool:
        limit = self._experiment.stop.time
        return limit is not None and self._ledger.elapsed > to_seconds(limit)

    def _should_stop(self) -> bool:
        """Never while a member that has trained awaits its score, nor before any has one."""
        ledger, goal = self._ledger, self._experiment.stop.score
        if (
            np.isnan(ledger.score).all()
            or ((ledger.steps > ledger.scored_at) & ~ledger.diverged).any()
        ):
            return False
        standings = ledger.standings()
        sign = 1 if self._experiment.eval.mode == "max" else -1
        scores = standings.score[standings.is_whole]
        return self._is_out_of_time() or (goal is not None and (sign * scores >= sign * goal).any())
