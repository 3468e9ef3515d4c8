"""A run from its start to its end: tuning, then its conclusion, with its folder kept up to date."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np

from jaxtune.config.references import references_in
from jaxtune.core.errors import StorageError
from jaxtune.engine.devices import distributed
from jaxtune.run.callbacks import Callback, Callbacks
from jaxtune.run.conclusion import Conclusion, open_stage, owes_validation, what_to_validate
from jaxtune.run.display import Display
from jaxtune.run.extending import check_extension
from jaxtune.run.folder_writer import FolderWriter
from jaxtune.run.interrupts import held_interrupts
from jaxtune.run.leaders import find_winner
from jaxtune.run.loop import Hooks, Loop
from jaxtune.run.progress import Progress
from jaxtune.run.sizer import Sizer
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Trainer
from jaxtune.setup.spec import Spec
from jaxtune.store.folder import RunFolder, stored_status
from jaxtune.trackers.process import Tracking


def run_to_the_end(
    spec: Spec,
    trainer: Trainer,
    sizer: Sizer,
    out: RunFolder,
    display: Display,
    functions: Sequence[Callback],
    tracking: Tracking,
) -> None:
    """Run a spec, or resume it from the folder's newest checkpoint."""
    with ExitStack() as stack:
        check_interrupts = stack.enter_context(held_interrupts())
        stack.enter_context(trainer.running(check_interrupts))
        tuning = open_stage(spec, trainer, spec.job, out.path)
        state, checkpointer = tuning.state, stack.enter_context(closing(tuning.checkpointer))
        check_extension(spec, state)
        state.timers.add("compile", sizer.seconds_before_training)
        if state.retrained_for != what_to_validate(state):
            winner = find_winner(state, baseline=None)
            state.forget_validation()
            state.earlier_winner = winner.leader.who if winner and winner.validated else None
        writer = FolderWriter(spec, trainer, state, out)
        (is_complete,) = distributed.in_any_process([_is_complete(spec, state, writer, out)])
        if is_complete:
            _touch_up(spec, writer)
        else:
            writer.write_experiment()
            writer.write("running")
        checkpointer.tell_of_saved_rows(tracking.rows_saved)
        callbacks = stack.enter_context(
            closing(Callbacks(spec, state, writer.tables, out, functions))
        )
        progress = Progress(display, str(spec.experiment.name), trainer.hardware, state)

        def keep_current() -> None:
            writer.keep_current()
            tracking.warn_of_trouble()

        def after_evaluation() -> bool:
            keep_current()
            return callbacks.show_new_rows()

        hooks = Hooks(
            is_late=lambda: state.timers.elapsed > spec.seconds_allowed,
            check_interrupts=check_interrupts,
            after_draws=writer.write_manifest,
            after_resizing=writer.write_new_sizes,
            after_training=keep_current,
            after_evaluation=after_evaluation,
        )
        if not is_complete:
            with _noting_how_it_fails(writer):
                loop = Loop(state, trainer, checkpointer, progress, hooks, sizer)
                loop.run()
                state.cut_short = "tuning" if loop.was_cut_short else None
                conclusion = Conclusion(spec, trainer, tuning, progress, hooks, out.path)
                if owes_validation(state, writer.validation) and not loop.was_asked_to_stop:
                    writer.write("running")
                    conclusion.with_validation()
                else:
                    conclusion.without_validation()
            writer.write("failed" if np.isnan(state.members.score).all() else "finished")
        progress.show("finished before" if is_complete else "done")
        check_interrupts()


@contextmanager
def _noting_how_it_fails(writer: FolderWriter) -> Iterator[None]:
    """If the block raises, the folder is left with the status that says so."""
    try:
        yield
    except BaseException as cause:
        with suppress(StorageError):
            writer.write("interrupted" if isinstance(cause, KeyboardInterrupt) else "failed")
            writer.write_report()
        raise


def _is_complete(spec: Spec, state: RunState, writer: FolderWriter, out: RunFolder) -> bool:
    """Whether nothing is left to do. Its results then stay, and name the machine that made them."""
    if not spec.stored or state.has_work_left.any() or owes_validation(state, writer.validation):
        return False
    before = spec.stored["experiment"]
    is_same = all(before[key] == spec.written[key] for key in ("total_steps", "validate"))
    return is_same and stored_status(out.path) == "finished"


def _touch_up(spec: Spec, writer: FolderWriter) -> None:
    """Note in a complete run's folder any files that have moved, or changes that were accepted."""
    assert spec.stored is not None
    has_accepted = spec.stored["accepted"] != spec.origin["accepted"]
    if has_accepted or {*references_in(spec.stored["experiment"])} != {
        *references_in(spec.written)
    }:
        writer.write_experiment()
    writer.repair()
    if has_accepted:
        writer.write("finished")
