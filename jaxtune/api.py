"""Running an experiment from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxtune.config.source import Source
from jaxtune.report.progress import open_display
from jaxtune.store.folder import RunFolder
from jaxtune.store.result import Result, load
from jaxtune.tuning.study import prepare
from jaxtune.tuning.tuner import run_study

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
        config: an experiment file, or its contents as a dict.
        out: the run folder. By default, a new one under ``runs/``.
        quiet: show no progress.
        **keys: the experiment file's keys, laid over `config`. Those of ``hparams``, ``eval``,
            ``stop`` and ``run`` are laid over it one by one.

    Raises:
        ConfigError: for bad input, before anything is compiled or written.
    """
    if config is None or isinstance(config, Mapping):
        source = Source()
        source.update(config or {})
    else:
        source = Source(Path(config).expanduser())
    source.update(keys)
    return run(source, None if out is None else Path(out).expanduser(), quiet)


def run(source: Source, out: Path | None, quiet: bool) -> Result:
    study = prepare(source)
    folder = RunFolder(out, str(study.experiment.name))
    with open_display(quiet) as display:
        run_study(study, folder, display)
    return load(folder.path)
