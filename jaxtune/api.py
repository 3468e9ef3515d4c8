"""Running an experiment from Python."""

import os
import shlex
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtune.config.references import is_in_memory, references_in
from jaxtune.config.schema import Experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import as_data, objects_in
from jaxtune.errors import RunError, StorageError
from jaxtune.report.progress import open_display, say
from jaxtune.store.folder import claimed, new_folder, open_source, stored_manifest
from jaxtune.store.result import Result
from jaxtune.tuning.interrupts import Interrupted
from jaxtune.tuning.preparation import prepare
from jaxtune.tuning.running import run_study

PathLike = str | os.PathLike[str]


def tune(
    config: PathLike | Mapping[str, Any] | None = None,
    /,
    *,
    out: PathLike | None = None,
    quiet: bool = False,
    **keys: Any,
) -> Result:
    """Run an experiment, and return its result.

    Args:
        config: an experiment file, its contents as a dict, or a run folder to carry on.
        out: the run folder. By default, a new one under ``runs/``. If it holds the same
            experiment, that run carries on.
        quiet: show no progress.
        **keys: the experiment file's keys, laid over `config`. Those of ``hparams``, ``eval``,
            ``stop`` and ``run`` are laid over it one by one.

    Raises:
        ConfigError: for bad input, before anything is compiled or written.
    """
    if config is None or isinstance(config, Mapping):
        source, folder = Source(), _as_path(out)
        source.update(config or {})
    else:
        source, folder = open_source(Path(config).expanduser(), _as_path(out))
    source.update(keys)
    try:
        return run(source, folder, quiet)
    except Interrupted as interrupt:
        if interrupt.signal_number == signal.SIGTERM:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise


def _as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def run(source: Source, out: Path | None, quiet: bool) -> Result:
    # A new folder is made only for good input, and a stored run is read only once it is claimed.
    study = None if stored_manifest(out) else prepare(source)
    out = out or new_folder(str(study and study.experiment.name))
    with claimed(out) as folder:
        stored = stored_manifest(out)
        if stored or study is None:
            study = prepare(source, stored)
        try:
            with open_display(quiet) as display:
                run_study(study, folder, display)
        except (KeyboardInterrupt, RunError, StorageError):
            if stored_manifest(out):
                say(_how_to_carry_on(out, study.experiment))
            raise
    return Result(out, objects_in(study.experiment))


def _how_to_carry_on(path: Path, experiment: Experiment) -> str:
    if any(map(is_in_memory, references_in(as_data(experiment)))):
        return f"To carry on, call jaxtune.tune again with the same objects and out={str(path)!r}."
    return f"To carry on: python -m jaxtune.sweep {shlex.quote(str(path))}"
