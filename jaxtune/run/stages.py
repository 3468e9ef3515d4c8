"""A run from its start to its end: tuning, then validation, with its folder kept up to date."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from jaxtune.config.references import references_in
from jaxtune.config.schema import Validation
from jaxtune.config.writing import as_data
from jaxtune.core.errors import StorageError, warn
from jaxtune.core.parsing import to_seconds
from jaxtune.engine import distributed
from jaxtune.run.budget import Budget
from jaxtune.run.callbacks import Callback, Callbacks
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.display import Display
from jaxtune.run.interrupts import held_interrupts
from jaxtune.run.leaders import Leader, worth_retraining
from jaxtune.run.loop import Loop
from jaxtune.run.prepare.study import Study
from jaxtune.run.progress import Progress
from jaxtune.run.session import Session
from jaxtune.run.state import RunState
from jaxtune.run.tables import TableWriter
from jaxtune.run.validation import race, retraining, rows_of
from jaxtune.store.csv_files import Row
from jaxtune.store.folder import RunFolder, stored_status


def run_study(
    study: Study,
    out: RunFolder,
    display: Display,
    functions: Sequence[Callback],
    budget: Budget | None = None,
) -> None:
    """Run a study, or resume it from the folder's newest checkpoint.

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
                return
            study = budget.after_wave(study, state, done)
        _run(study, out, display, functions, session)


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
        if state.retrained_for != _what_to_validate(study, state):
            state.forget_validation()
        (is_complete,) = distributed.in_any_process([_is_complete(study, state, out)])
        if not is_complete or _has_moved_files(study):
            tables.write_experiment()
        if is_complete:
            tables.repair()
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
                if _owes_validation(study, state) and not loop.was_asked_to_stop:
                    tables.write("running")
                    _validate(state, session, checkpointer, display, out.path)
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
    if study.stored is None or state.has_work_left.any() or _owes_validation(study, state):
        return False
    before = study.stored["experiment"]
    is_same = all(before[key] == study.written[key] for key in ("total_steps", "validate"))
    return is_same and stored_status(out.path) == "finished"


def _has_moved_files(study: Study) -> bool:
    before = study.stored["experiment"] if study.stored else {}
    return {*references_in(before)} != {*references_in(study.written)}


def _what_to_validate(study: Study, state: RunState) -> str:
    """A digest, which changes with the settings and with any further tuning."""
    wanted = study.experiment.validation
    settings = [wanted.top, wanted.seeds] if isinstance(wanted, Validation) else as_data(wanted)
    return _digest(settings, study.experiment.total_steps, study.n_members, int(state.steps.sum()))


def _digest(*data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def _owes_validation(study: Study, state: RunState) -> bool:
    """A run that stops early is validated only if its experiment says how."""
    if not study.retrainings or state.retrained or np.isnan(state.score).all():
        return False
    return not state.has_work_left.any() or study.must_validate


def _validate(
    state: RunState, session: Session, checkpointer: Checkpointer, display: Display, out: Path
) -> None:
    """Retrain the leaders in the same loop, with checkpoints of their own until they are done."""
    study = state.study
    digest, failures = _what_to_validate(study, state), list[Row]()

    def is_late() -> bool:
        # Validation that is asked for in so many words comes on top of the time limit.
        return not study.must_validate and _is_late(study, state)

    def retrain(leaders: list[Leader], nths: range) -> list[Row] | None:
        again = retraining(study, leaders, nths)
        its_state = RunState(again)
        name = _digest(digest, nths.stop, [leader.who for leader in leaders])
        place = out / "checkpoints" / f"validation-{name}"
        if distributed.in_any_process([is_late()])[0]:
            return None
        progress = Progress(again, its_state, state, display)
        with state.timers.timing("validate"), closing(Checkpointer(again, its_state, place)) as its:
            Loop(its_state, session, its, progress, is_late).run()
        rows = rows_of(its_state, leaders)
        for failure in its_state.failures:
            row = rows[failure["trial"] * len(nths) + failure["seed"]]
            failures.append(failure | {"trial": row["trial"], "seed": row["seed"]})
        return None if its_state.has_work_left.any() else rows

    leaders = worth_retraining(study, state, study.retrainings[0].top)
    rows = race(study.retrainings, leaders, study.experiment.eval.mode, retrain, study.baseline)
    if rows is None:
        state.record_cut("validation")
        warn("time ran out before the winner was validated. Raise stop.time, and resume the run.")
        return
    state.record_validation(rows, digest, failures)
    with state.timers.timing("save"):
        checkpointer.save(None)
        checkpointer.wait()
    if distributed.is_lead():
        for done in out.glob("checkpoints/validation-*"):
            shutil.rmtree(done, ignore_errors=True)
