"""Running an experiment from Python."""

import gc
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxtune.config.source import Source
from jaxtune.config.writing import objects_in
from jaxtune.core.errors import ConfigError, RunError, StorageError, warn
from jaxtune.core.parsing import size_text
from jaxtune.engine import backend, distributed
from jaxtune.engine.joining import Rendezvous
from jaxtune.results.page import write_report
from jaxtune.results.result import Result
from jaxtune.run.callbacks import Callback
from jaxtune.run.display import Display, open_display, say
from jaxtune.run.interrupts import Interrupted
from jaxtune.run.prepare.experiment import prepare, prepare_alike
from jaxtune.run.prepare.study import Study
from jaxtune.run.session import run_study
from jaxtune.store.folder import (
    RunFolder,
    check_is_shared,
    claimed,
    new_folder,
    open_source,
    stored_manifest,
)

PathLike = str | os.PathLike[str]


def tune(
    config: PathLike | Mapping[str, Any] | None = None,
    /,
    *,
    out: PathLike | None = None,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
    **keys: Any,
) -> Result:
    """Run an experiment, and return its result.

    Args:
        config: an experiment file, its contents as a dict, or a run folder to carry on.
        out: the run folder. By default, a new one under ``runs/``. If it holds the same
            experiment, that run carries on.
        quiet: show no progress.
        callbacks: functions that get each evaluation's rows of metrics.csv, as a DataFrame. If
            one returns True, the run finishes early and still names a winner.
        **keys: the experiment file's keys, laid over `config`. Those of ``hparams``, ``eval``,
            ``stop`` and ``run`` are laid over it one by one.

    Raises:
        ConfigError: for bad input, before anything is compiled or written.
        OSError: if the run folder cannot be written.
        RuntimeError: if the run cannot go on, as when a host is lost. After either of these,
            the same call carries on from the last checkpoint.
    """
    if config is None or isinstance(config, Mapping):
        source, folder = Source(), _as_path(out)
        source.update(config or {})
    else:
        source, folder = open_source(Path(config).expanduser(), _as_path(out))
    source.update(keys)
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise ConfigError("expected a list of functions.", ("callbacks",))
    backend.start(Rendezvous())
    try:
        return run(source, folder, quiet, _call_again, callbacks)
    except Interrupted as interrupt:
        if interrupt.signal_number == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise


def _as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _call_again(folder: Path) -> str:
    return f"call jaxtune.tune as before, with out={str(folder)!r}"


def run(
    source: Source,
    out: Path | None,
    quiet: bool,
    how_to_carry_on: Callable[[Path], str],
    callbacks: Sequence[Callback] = (),
) -> Result:
    """What `tune` and the command line share, once they have started the backend."""
    with distributed.noticing_lost_processes(), ExitStack() as held:
        # A new folder is made only for good input, and a stored run is read once it is claimed.
        with distributed.together():
            is_new = not stored_manifest(out)
        study = None if distributed.agree(not is_new) else prepare_alike(source, None)
        folder = _claim(out, str(study and study.experiment.name), held)
        if (stored := stored_manifest(folder.path)) or study is None:
            study = prepare_alike(source, stored)
        try:
            with open_display(quiet or not distributed.is_lead()) as display:
                while _runs_out_of_memory(study, folder, display, callbacks):
                    study = _in_less_memory(source, folder, study)
        except (KeyboardInterrupt, RunError, StorageError):
            if distributed.is_lead() and stored_manifest(folder.path):
                say(f"To carry on: {how_to_carry_on(folder.path)}")
            raise
        with distributed.together():
            if distributed.is_lead():
                write_report(Result(folder.path))
    return Result(folder.path, objects_in(study.experiment))


def _claim(out: Path | None, name: str, held: ExitStack) -> RunFolder:
    with distributed.together():
        if distributed.is_lead():
            out = held.enter_context(claimed(out or new_folder(name))).path
    leads = Path(distributed.all_gather(str(out and out.resolve()))[0])
    with distributed.together():
        if not distributed.is_lead():
            check_is_shared(out := leads)
    assert out is not None
    return RunFolder(out)


def _runs_out_of_memory(
    study: Study, folder: RunFolder, display: Display, callbacks: Sequence[Callback]
) -> bool:
    """Run the study, as far as the device's memory lasts."""
    try:
        run_study(study, folder, display, callbacks)
    except Exception as error:
        if not backend.is_out_of_memory(error):
            raise
        if distributed.size() > 1:  # the other processes cannot know
            raise RunError("a device ran out of memory. Lower run.max_memory.") from error
        return True
    return False


def _in_less_memory(source: Source, folder: RunFolder, failed: Study) -> Study:
    planned = failed.memory
    gc.collect()  # the arrays that the failed attempt held
    for share in (0.5, 0.75, 0.9):
        try:
            room = replace(failed.hardware.room, limit=int(share * planned))
            study = prepare(source, stored_manifest(folder.path), room)
        except ConfigError as error:
            obstacle = error.problem
            continue
        warn(
            f"the device ran out of memory with {size_text(planned)} planned, so the run goes back "
            f"to its last checkpoint, and on in {size_text(study.memory)}."
        )
        return study
    raise RunError(f"the device ran out of memory, and less will not do: {obstacle}")
