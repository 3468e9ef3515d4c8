"""The one loop: sample, train, evaluate, record, schedule."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from jaxtune.core.interrupts import Interrupted
from jaxtune.engine.devices import distributed
from jaxtune.run import rounds
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.progress import Progress
from jaxtune.run.sizer import Sizer
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Shift, Trainer


@dataclass(frozen=True)
class Hooks:
    """How a loop reaches the rest of its run.

    Attributes:
        is_late: whether time is up, by this process's clock.
        check_interrupts: raises Interrupted. Every process must call it at the same points.
        after_training: follows each call of the training program.
        after_evaluation: returns whether the run should stop.
    """

    is_late: Callable[[], bool]
    check_interrupts: Callable[[], None]
    after_draws: Callable[[], None] = lambda: None
    after_resizing: Callable[[], None] = lambda: None
    after_training: Callable[[], None] = lambda: None
    after_evaluation: Callable[[], bool] = lambda: False


class Loop:
    """Takes a job from where its run state stands to its end. Every process runs it alike."""

    def __init__(
        self,
        state: RunState,
        trainer: Trainer,
        checkpointer: Checkpointer,
        progress: Progress,
        hooks: Hooks,
        sizer: Sizer | None = None,
    ) -> None:
        self._state, self._trainer, self._checkpointer = state, trainer, checkpointer
        self._progress, self._hooks, self._sizer = progress, hooks, sizer or Sizer()
        self._timing = state.timers.timing
        self._loaded: Shift | None = None
        self.was_asked_to_stop = self._is_out_of_time = self._must_save = False

    def run(self) -> None:
        try:
            self._run()
        except Interrupted:
            self._finish()
            raise
        self._finish()

    def _run(self) -> None:
        state, done = self._state, 0
        self._agree()
        self._score_anew()
        while done < len(state.sizes.waves) and not self._should_stop():
            wave = state.sizes.waves[done]
            self._sample(wave)
            if len(state.draws.configs) < wave.stop:  # the sampler has ended the search
                self.was_asked_to_stop = True
                return
            while True:
                for rows in self._shifts_with_work(wave):
                    shift = self._load(rows)
                    while (state.is_short_of_target | state.members.awaits_score)[rows].any():
                        self._train(shift)
                        self._evaluate(shift)
                        if self._should_stop():
                            return
                if not rounds.is_round_due(state, wave):
                    break
                self._schedule(wave)
            done += 1
            if (sizes := self._sizer.after_wave(state, done)) != state.sizes:
                self._unload(in_full=True)  # so that a kill cannot cost a wave that was timed
                state.resize(sizes)
                self._hooks.after_resizing()

    @property
    def was_cut_short(self) -> bool:
        return self._is_out_of_time and bool(self._state.has_work_left.any())

    def _score_anew(self) -> None:
        """The members whose scores were forgotten, stopped ones too, before anything is decided."""
        state, are_lost = self._state, self._state.members.has_lost_its_score
        if not are_lost.any():
            return
        for rows in self._trainer.shifts(state, range(len(state.draws.configs))):
            if are_lost[rows].any():
                self._hooks.check_interrupts()
                self._evaluate(self._load(rows))

    def _sample(self, wave: range) -> None:
        if len(self._state.draws.configs) < wave.stop:
            self._unload()
            with self._timing("search"), self._saving_on_error():
                self._state.draws = rounds.draw_wave(self._state, wave)
            self._hooks.after_draws()

    def _shifts_with_work(self, wave: range) -> Iterator[np.ndarray]:
        """Stopped trials are left out, so that the survivors are packed together."""
        state = self._state
        for rows in self._trainer.shifts(state, rounds.survivors(state, wave)):
            if (state.has_work_left & (state.members.scored_at < state.goals))[rows].any():
                yield rows

    def _train(self, shift: Shift) -> None:
        """Up to each member's next evaluation, or until time is up."""
        self._state.forget_validation()  # more training may make other leaders
        while self._state.is_short_of_target[shift.rows].any():
            self._hooks.check_interrupts()
            with self._timing("train"):
                shift.train()
            self._progress.show("training")
            with self._saving_on_error():
                self._hooks.after_training()
            self._agree()
            if self._must_save:
                self._save()
            if self._is_out_of_time:
                return

    def _evaluate(self, shift: Shift) -> None:
        with self._timing("eval"):
            found = shift.evaluate()
        for evaluated in found:
            self._state.record_evaluation(*evaluated)
        with self._saving_on_error():
            self.was_asked_to_stop |= self._hooks.after_evaluation()
        self._agree()

    def _schedule(self, wave: range) -> None:
        state = self._state
        with self._timing("train", "schedule"), self._saving_on_error():
            decided = rounds.hold_round(state, wave)
        if not decided.copies:
            state.record_round(*decided)
            return
        (everyone,) = self._trainer.shifts(state, wave)
        shift = self._load(everyone)  # which a run that resumes at a round has not done yet
        with self._timing("train", "schedule"):
            state.record_round(*decided)
            donor_of = np.arange(len(state.members))
            for clone, donor, _ in decided.copies:
                donor_of[clone] = donor
            shift.clone(donor_of)

    def _agree(self) -> None:
        """Settle among the processes what their clocks and the lead's callbacks say."""
        flags = [self._hooks.is_late(), self.was_asked_to_stop, not self._checkpointer.is_due()]
        self._is_out_of_time, self.was_asked_to_stop, can_wait = distributed.in_any_process(flags)
        self._must_save = not can_wait

    def _should_stop(self) -> bool:
        """Never while a member that has trained awaits its score, nor before any has trained."""
        state, members = self._state, self._state.members
        has_outcome = ~np.isnan(members.score) | members.dropped
        if not has_outcome.any() or members.awaits_score.any():
            return False
        if self.was_asked_to_stop or self._is_out_of_time:
            return True
        if state.job.stop_score is None:
            return False
        return bool(state.has_reached_stop_score(state.ranking()).any())

    # One shift is on the devices at a time. It is saved as it makes way for the next.

    def _load(self, rows: np.ndarray) -> Shift:
        if self._loaded is None or not np.array_equal(self._loaded.rows, rows):
            self._unload()
            self._compile(rows)
            self._loaded = self._trainer.start(self._state, rows, self._checkpointer)
        return self._loaded

    def _compile(self, rows: np.ndarray) -> None:
        state = self._state
        if self._trainer.is_compiled(state, rows):
            return
        self._hooks.check_interrupts()
        self._progress.show("compiling")
        with self._timing("compile"), self._saving_on_error():
            self._trainer.compile(state, rows)
            trials = state.members.trials_of(rows)
            for size in {len(group) for group in rounds.rivals(state, trials)}:
                state.job.scheduler.compile(size)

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
