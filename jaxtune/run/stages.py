"""A run from its start to its end: tuning, then its conclusion, with its folder kept up to date."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import numpy as np

from jaxtune.config.references import references_in
from jaxtune.core.errors import StorageError
from jaxtune.core.parsing import to_seconds
from jaxtune.engine.devices import distributed
from jaxtune.run.best_agent import Stage
from jaxtune.run.budget import Budget
from jaxtune.run.callbacks import Callback, Callbacks
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.conclusion import Conclusion, owes_validation, what_to_validate
from jaxtune.run.display import Display
from jaxtune.run.interrupts import held_interrupts
from jaxtune.run.loop import Loop
from jaxtune.run.progress import Progress
from jaxtune.run.session import Session
from jaxtune.run.state import RunState
from jaxtune.run.tables import TableWriter
from jaxtune.setup.study import Study
from jaxtune.store.folder import RunFolder, stored_status


def run_study(
    study: Study,
    out: RunFolder,
    display: Display,
    functions: Sequence[Callback],
    budget: Budget | None = None,
) -> Study:
    """Run a study, or resume it from the folder's newest checkpoint, and return it as it ended.

    With a `budget`, it pauses after each wave, and goes on as a study of corrected sizes.
    """
    with ExitStack() as stack:
        check_interrupts = stack.enter_context(held_interrupts())
        programs = budget.programs if budget else {}
        session = stack.enter_context(closing(Session(study, check_interrupts, programs)))
        done = 0
        while budget and done < len(study.waves):
            done += 1
            if not (state := _run(study, out, display, functions, session, budget, done)):
                return study
            study = budget.after_wave(study, state, done)
        _run(study, out, display, functions, session)
    return study


def _run(
    study: Study,
    out: RunFolder,
    display: Display,
    functions: Sequence[Callback],
    session: Session,
    budget: Budget | None = None,
    pause_after: int | None = None,
) -> RunState | None:
    """Returns the state if it has paused after so many waves, and None if the run has ended."""
    state = RunState(study)
    if budget and pause_after == 1:
        state.timers.resume({"compile": budget.before_training}, budget.before_training)
    tables, progress = TableWriter(study, state, out), Progress(study, state, state, display)
    with ExitStack() as stack:
        checkpointer = stack.enter_context(closing(Checkpointer(study, state, out.path)))
        if state.retrained_for != what_to_validate(state):
            state.forget_validation()
        (is_complete,) = distributed.in_any_process([_is_complete(study, state, out)])
        if not is_complete or _has_moved_files(study) or _has_accepted_changes(study):
            tables.write_experiment()
        if is_complete:
            tables.repair()
        if is_complete and (_has_accepted_changes(study) or tables.names_another_winner()):
            tables.write("finished")
        callbacks = stack.enter_context(closing(Callbacks(study, state, out.path, functions)))

        def record() -> bool:
            tables.write_if_due()
            return callbacks.show_new_rows()

        if not is_complete:
            with _noting_how_it_fails(tables):
                is_late = partial(_is_late, study, state)
                loop = Loop(
                    state, session, checkpointer, progress, is_late, record, tables.write_manifest
                )
                loop.run(pause_after)
                if pause_after and not loop.should_stop():
                    return state
                state.record_cut("tuning" if loop.was_cut_short else None)
                if validates := owes_validation(state) and not loop.was_asked_to_stop:
                    tables.write("running")
                tuning = Stage(state, checkpointer)
                Conclusion(tuning, session, display, out.path, is_late).reach(validates)
            tables.write("failed" if np.isnan(state.score).all() else "finished")
        progress.show("finished before" if is_complete else "done")
        session.check_interrupts()
    return None


@contextmanager
def _noting_how_it_fails(tables: TableWriter) -> Iterator[None]:
    """If the block raises, the folder is left with the status that says so."""
    tables.write("running")
    try:
        yield
    except BaseException as cause:
        with suppress(StorageError):
            tables.write("interrupted" if isinstance(cause, KeyboardInterrupt) else "failed")
        raise


def _is_late(study: Study, state: RunState) -> bool:
    limit = study.experiment.stop.time
    return limit is not None and state.timers.elapsed > to_seconds(limit)


def _is_complete(study: Study, state: RunState, out: RunFolder) -> bool:
    """Whether nothing is left to do. Its results then stay, and name the machine that made them."""
    if study.stored is None or state.has_work_left.any() or owes_validation(state):
        return False
    before = study.stored["experiment"]
    is_same = all(before[key] == study.written[key] for key in ("total_steps", "validate"))
    return is_same and stored_status(out.path) == "finished"


def _has_accepted_changes(study: Study) -> bool:
    return bool(study.stored and study.stored["accepted"] != study.digests["accepted"])


def _has_moved_files(study: Study) -> bool:
    before = study.stored["experiment"] if study.stored else {}
    return {*references_in(before)} != {*references_in(study.written)}
