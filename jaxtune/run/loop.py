"""The one loop: sample, train, evaluate, record, schedule."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from jaxtune.engine.devices import distributed
from jaxtune.run import choices
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.interrupts import Interrupted
from jaxtune.run.progress import Progress
from jaxtune.run.session import Session
from jaxtune.run.shift import Shift, on_different_devices
from jaxtune.run.state import RunState
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.study import ShiftMembers


class Loop:
    """Takes a study from where its run state stands to its end. Every process runs it alike.

    Args:
        is_late: whether time is up, by this process's clock.
        record: is called after each evaluation, and returns whether the run should stop.
        record_draws: is called after a wave has been drawn.
    """

    def __init__(
        self,
        state: RunState,
        session: Session,
        checkpointer: Checkpointer,
        progress: Progress,
        is_late: Callable[[], bool],
        record: Callable[[], bool] = lambda: False,
        record_draws: Callable[[], None] = lambda: None,
    ) -> None:
        self._study, self._state, self._session = state.study, state, session
        self._checkpointer, self._progress = checkpointer, progress
        self._is_late, self._record, self._record_draws = is_late, record, record_draws
        self._timing = state.timers.timing
        self._loaded: Shift | None = None
        self.was_asked_to_stop = self._is_out_of_time = self._must_save = False

    def run(self, waves: int | None = None) -> None:
        """Through all the study's waves, or the first so many."""
        try:
            self._run(self._study.waves[:waves])
        except Interrupted:
            self._finish()
            raise
        self._finish()

    def _run(self, waves: list[range]) -> None:
        self._agree()
        for wave in waves:
            if self.should_stop():
                return
            self._sample(wave)
            if len(self._state.draws.configs) < wave.stop:  # the sampler has ended the search
                self.was_asked_to_stop = True
                return
            while True:
                for members in self._shifts_with_work(wave):
                    self._load(members)
                    while self._shift.has_work:
                        self._train()
                        self._shift.evaluate()
                        with self._saving_on_error():
                            self.was_asked_to_stop |= self._record()
                        self._agree()
                        if self.should_stop():
                            return
                if not choices.is_round_due(self._study, self._state, wave):
                    break
                self._schedule(wave)

    @property
    def was_cut_short(self) -> bool:
        return self._is_out_of_time and bool(self._state.has_work_left.any())

    def _sample(self, wave: range) -> None:
        if len(self._state.draws.configs) < wave.stop:
            self._unload()
            with self._timing("search"), self._saving_on_error():
                self._state.record_draws(choices.draw_wave(self._study, self._state, wave))
            self._record_draws()

    def _shifts_with_work(self, wave: range) -> Iterator[ShiftMembers]:
        """Stopped trials are left out, so that the survivors are packed together."""
        state = self._state
        trials = choices.survivors(self._study, state, wave)
        for shift in self._study.shifts_of(trials, state.draws.configs):
            is_short = state.has_work_left & (state.scored_at < state.goals)
            if any(is_short[members].any() for members in shift.values()):
                yield shift

    def _train(self) -> None:
        """Up to each member's next evaluation, or until time is up."""
        self._state.forget_validation()  # more training may make other leaders
        while training := self._shift.training():
            for cohorts in on_different_devices(training):
                self._session.check_interrupts()
                self._shift.train(cohorts)
                self._progress.show("training")
            self._agree()
            if self._must_save:
                self._save()
            if self._is_out_of_time:
                return

    def _schedule(self, wave: range) -> None:
        study, state = self._study, self._state
        if not study.scheduler.clones:
            with self._saving_on_error():
                choices.stop_trials(study, state, wave)
            return
        (everyone,) = study.shifts_of(wave, state.draws.configs)
        self._load(everyone)  # which a run that resumes at a round has not done yet
        with self._timing("train", "schedule"):
            with self._saving_on_error():
                donors = choices.choose_copies(study, state, everyone)
            self._shift.clone(donors)

    def _agree(self) -> None:
        """Settle among the processes what their clocks and the lead's callbacks say."""
        flags = [self._is_late(), self.was_asked_to_stop, not self._checkpointer.is_due()]
        self._is_out_of_time, self.was_asked_to_stop, can_wait = distributed.in_any_process(flags)
        self._must_save = not can_wait

    def should_stop(self) -> bool:
        """Never while a member that has trained awaits its score, nor before any has trained."""
        state, experiment = self._state, self._study.experiment
        has_outcome = ~np.isnan(state.score) | state.dropped
        if not has_outcome.any() or state.awaits_score.any():
            return False
        if self.was_asked_to_stop or self._is_out_of_time:
            return True
        if experiment.stop.score is None:
            return False
        return bool(state.has_reached_stop_score(state.ranking()).any())

    # One shift is on the devices at a time. It is saved as it makes way for the next.

    @property
    def _shift(self) -> Shift:
        assert self._loaded is not None
        return self._loaded

    def _load(self, members: ShiftMembers) -> None:
        if self._loaded and self._loaded.holds(members):
            return
        self._unload()
        for cohort in members:
            self._compile(cohort, len(members[cohort]))
        with self._timing("train", "init"):
            shift = Shift(self._study, self._state, self._session, members)
        self._checkpointer.restore(shift)
        for population in shift.populations.values():
            population.rollout.measure(population)
        shift.report()
        self._loaded = shift

    def _compile(self, cohort: Cohort, members: int) -> None:
        if cohort not in self._session.programs:
            self._session.check_interrupts()
            self._progress.show("compiling")
            with self._timing("compile"):
                self._session.compile(cohort)
                self._study.scheduler.compile(members // self._study.experiment.seeds)
        self._state.record_program(self._study.cohorts.index(cohort))

    def _save(self, in_full: bool = True) -> None:
        with self._timing("save"):
            self._checkpointer.save(self._loaded, in_full)

    def _unload(self, in_full: bool = False) -> None:
        """Not in full by default: the run state is as large as the run, and shifts may be many."""
        if self._loaded or (in_full and self._checkpointer.is_behind):
            self._save(in_full)
        if self._loaded:
            self._loaded.close()
            self._loaded = None

    def _finish(self) -> None:
        self._unload(in_full=True)
        with self._timing("save"):
            self._checkpointer.wait()

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """So that a fault in a user's callback, sampler or scheduler costs no training."""
        try:
            yield
        except Exception:
            if distributed.size() == 1:  # saving takes all processes, and others may go on
                self._finish()
            raise
