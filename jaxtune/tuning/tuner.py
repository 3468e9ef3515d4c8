"""The one loop: advance the population, score it, record."""

import time
from collections.abc import Callable

import numpy as np

from jaxtune.engine import backend
from jaxtune.engine.program import Program
from jaxtune.errors import warn
from jaxtune.parsing import to_seconds
from jaxtune.report.progress import Display
from jaxtune.store.folder import RunFolder
from jaxtune.store.tables import Row
from jaxtune.tuning.cohorts import Cohort
from jaxtune.tuning.interrupts import held_interrupts
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.recorder import Recorder
from jaxtune.tuning.scoring import scores_of
from jaxtune.tuning.squad import Squad
from jaxtune.tuning.study import Part, Study


def run_study(study: Study, folder: RunFolder, display: Display) -> None:
    backend.cache_compiled_programs()
    ledger = Ledger(study)
    with held_interrupts() as check_interrupts:
        recorder = Recorder(study, ledger, folder, display)
        status = "failed"
        try:
            Tuner(study, ledger, recorder, check_interrupts).run()
            status = "finished" if ledger.best() else "failed"
        except KeyboardInterrupt:
            status = "interrupted"
            raise
        finally:
            recorder.write(status)


class Tuner:
    def __init__(
        self, study: Study, ledger: Ledger, recorder: Recorder, check_interrupts: Callable[[], None]
    ) -> None:
        self._study, self._ledger, self._recorder = study, ledger, recorder
        self._experiment = study.experiment
        self._check_interrupts = check_interrupts
        self._programs: dict[Cohort, Program] = {}
        limit = self._experiment.stop.time
        self._deadline = time.monotonic() + (to_seconds(limit) if limit else np.inf)
        self._has_warned_of_cuts = False

    def run(self) -> None:
        for wave in self._study.waves:
            self._run_wave(wave)
            if self._should_stop():
                break
        self._ledger.status[self._ledger.status == "running"] = "stopped"
        self._recorder.show("done")

    def _run_wave(self, wave: list[Part]) -> None:
        # A finished cohort's program goes, as its members do when this returns.
        self._programs = {c: p for c, p in self._programs.items() if c in dict(wave)}
        squads = [self._start(part) for part in wave]
        while any(squad.is_training for squad in squads):
            self._advance(squads)
            self._recorder.record([row for squad in squads for row in self._score(squad)])
            if self._should_stop():
                return

    def _start(self, part: Part) -> Squad:
        cohort = part.cohort
        if cohort not in self._programs:
            self._check_interrupts()
            self._recorder.show("compiling")
            with self._recorder.timing("compile"):
                self._programs[cohort] = Program(cohort.work, cohort.plan, self._study.devices)
                self._programs[cohort].compile()
            self._recorder.programs += 1
        with self._recorder.timing("train"):
            return Squad(self._study, self._programs[cohort], part.members)

    def _advance(self, squads: list[Squad]) -> None:
        """Train every member up to its next evaluation, or until time is up."""
        while training := [squad for squad in squads if squad.is_training]:
            for squad in training:
                self._check_interrupts()
                with self._recorder.timing("train"):
                    squad.train_a_moment()
                self._note_progress(squad)
                self._recorder.show("training")
            if time.monotonic() > self._deadline:
                return

    def _score(self, squad: Squad) -> list[Row]:
        wanted, ledger = squad.unscored, self._ledger
        if not wanted.any():
            return []
        with self._recorder.timing("eval"):
            evaluation = squad.population.evaluate(wanted, self._check_interrupts)
        squad.scored_at = squad.population.steps
        ledger.score[squad.members[wanted]] = scores_of(evaluation.played, self._experiment.eval)[
            wanted
        ]
        self._note_progress(squad)
        rows = np.flatnonzero(wanted & ~squad.population.diverged)
        if evaluation.played.cut[rows].any() and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            warn(
                f"evaluation episodes were cut short at {self._experiment.eval.max_steps:,} steps; "
                "metrics.csv counts them as cut_episodes. Raise eval.max_steps to see them end."
            )
        return [ledger.metrics(squad.members[row], evaluation, row) for row in rows.tolist()]

    def _note_progress(self, squad: Squad) -> None:
        ledger, members, population = self._ledger, squad.members, squad.population
        ledger.steps[members], ledger.set_at[members] = population.steps, squad.set_at
        ledger.score[members[population.diverged]] = np.nan
        ledger.status[members] = np.select(
            [
                population.diverged,
                squad.scored_at >= self._experiment.total_steps,
                population.steps > 0,
            ],
            ["diverged", "finished", "running"],
            default="pending",
        )

    def _should_stop(self) -> bool:
        if time.monotonic() > self._deadline:
            return True
        goal, standings = self._experiment.stop.score, self._ledger.standings()
        if goal is None:
            return False
        scores = standings.score[standings.is_whole]
        return bool(
            (scores >= goal if self._experiment.eval.mode == "max" else scores <= goal).any()
        )
