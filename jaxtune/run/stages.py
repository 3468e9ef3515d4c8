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
from jaxtune.core.errors import StorageError, warn
from jaxtune.core.parsing import to_seconds
from jaxtune.engine import backend, distributed
from jaxtune.run.callbacks import Callback, Callbacks
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.display import Display
from jaxtune.run.interrupts import held_interrupts
from jaxtune.run.leaders import worth_retraining
from jaxtune.run.loop import Loop
from jaxtune.run.prepare.study import Study
from jaxtune.run.progress import Progress
from jaxtune.run.session import Session
from jaxtune.run.state import RunState
from jaxtune.run.tables import TableWriter
from jaxtune.run.validation import retraining, rows_of
from jaxtune.store.folder import RunFolder, stored_status


def run_study(
    study: Study, out: RunFolder, display: Display, functions: Sequence[Callback]
) -> None:
    """Run a study, or resume it from the folder's newest checkpoint."""
    backend.cache_compiled_programs()
    state = RunState(study)
    tables, progress = TableWriter(study, state, out), Progress(study, state, state, display)
    with ExitStack() as stack:
        check_interrupts = stack.enter_context(held_interrupts())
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
            with _with_status(tables, state), closing(Session(study, check_interrupts)) as session:
                is_late = partial(_is_late, study, state)
                loop = Loop(
                    state, session, checkpointer, progress, is_late, record, tables.write_manifest
                )
                loop.run()
                if _owes_validation(study, state) and not loop.was_asked_to_stop:
                    tables.write("running")
                    _validate(state, session, checkpointer, display, out.path)
        progress.show("done")
        check_interrupts()


@contextmanager
def _with_status(tables: TableWriter, state: RunState) -> Iterator[None]:
    """However the block ends, the folder is left with the status that says so."""
    tables.write("running")
    try:
        yield
    except BaseException as cause:
        with suppress(StorageError):
            tables.write("interrupted" if isinstance(cause, KeyboardInterrupt) else "failed")
        raise
    tables.write("failed" if np.isnan(state.score).all() else "finished")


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
    settings = [wanted.top, wanted.seeds] if isinstance(wanted, Validation) else wanted
    return _digest(settings, study.experiment.total_steps, study.n_members, int(state.steps.sum()))


def _digest(*data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def _owes_validation(study: Study, state: RunState) -> bool:
    """A run that stops early is validated only if its experiment says how."""
    if study.validation is None or state.retrained or np.isnan(state.score).all():
        return False
    return not state.has_work_left.any() or study.experiment.validation != "auto"


def _validate(
    state: RunState, session: Session, checkpointer: Checkpointer, display: Display, out: Path
) -> None:
    """Retrain the leaders in the same loop, with checkpoints of their own until they are done."""
    study, settings = state.study, state.study.validation
    assert settings is not None
    leaders = worth_retraining(study, state, settings.top)
    again = retraining(study, leaders, settings.seeds)
    its_state, digest = RunState(again), _what_to_validate(study, state)
    who = _digest(digest, settings.seeds, [(leader.trial, leader.seed) for leader in leaders])
    place = out / "checkpoints" / f"validation-{who}"

    def is_late() -> bool:
        # Validation that is asked for in so many words comes on top of the time limit.
        return study.experiment.validation == "auto" and _is_late(study, state)

    (is_out_of_time,) = distributed.in_any_process([is_late()])
    if not is_out_of_time:
        progress = Progress(again, its_state, state, display)
        with state.timers.timing("validate"), closing(Checkpointer(again, its_state, place)) as its:
            Loop(its_state, session, its, progress, is_late).run()
    if its_state.has_work_left.any():
        warn("time ran out before the winner was validated. Raise stop.time, and resume the run.")
        return
    rows, failures = rows_of(again, its_state, leaders), []
    for failure in its_state.failures:
        row = rows[failure["trial"] * settings.seeds + failure["seed"]]
        failures.append(failure | {"trial": row["trial"], "seed": row["seed"]})
    state.record_validation(rows, digest, failures)
    with state.timers.timing("save"):
        checkpointer.save(None)
        checkpointer.wait()
    if distributed.is_lead():
        for done in place.parent.glob("validation-*"):
            shutil.rmtree(done, ignore_errors=True)
