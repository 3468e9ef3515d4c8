"""Running an experiment, and checking an environment, from Python."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxtune.config.source import Source, env_given_as
from jaxtune.core.data_files import watching_data
from jaxtune.core.errors import ConfigError, under, warn, with_short_tracebacks
from jaxtune.core.interrupts import SIGNALLED, Interrupted
from jaxtune.core.kept_code import keeping_code
from jaxtune.engine.devices.joining import Rendezvous
from jaxtune.report.feasibility import nothing_feasible
from jaxtune.report.terminal import why_no_winner
from jaxtune.results.result import Result
from jaxtune.run.callbacks import Callback
from jaxtune.run.launch import Launch
from jaxtune.store.folder import open_source
from jaxtune.task.checks import check_environment

PathLike = str | os.PathLike[str]


@with_short_tracebacks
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
        config: an experiment file, its contents as a dict, or a run folder to resume.
        out: the run folder. By default, a new one under ``runs/``. If it holds the same
            experiment, that run resumes.
        quiet: show no progress.
        callbacks: functions that get each evaluation's rows of metrics.csv, as a DataFrame. If
            one returns True, the run finishes early and still names a winner.
        **keys: the experiment file's keys, laid over `config`. Those of ``hparams``, ``eval``,
            ``stop`` and ``run`` are laid over it one by one.

    Raises:
        ConfigError: for bad input, before anything is compiled or written.
        OSError: if the run folder cannot be written.
        RuntimeError: if the run cannot go on, as when a machine is lost. After either of these,
            the same call resumes from the last checkpoint.
    """
    started = time.monotonic()
    if config is None or isinstance(config, Mapping):
        source, folder = Source(), _as_path(out)
        source.update(config or {})
    else:
        source, folder = open_source(Path(config).expanduser(), _as_path(out))
    source.update(keys)
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise ConfigError("expected a list of functions.", ("callbacks",))
    try:
        with keeping_code(), watching_data():
            launch = Launch(source, folder, Rendezvous(), started)
            result = launch.run(quiet, _call_again, callbacks)
    except Interrupted as interrupt:
        if interrupt.signal_number == signal.SIGTERM:
            raise SystemExit(SIGNALLED + signal.SIGTERM) from None
        raise
    if result.best is None:
        warn(why_no_winner(result))
    for line in nothing_feasible(result):
        warn(line)
    return result


@with_short_tracebacks
def check_env(env: object, *, against: object = None) -> None:
    """Check that an environment can be tuned on, and print a line for each check.

    Args:
        env: an id, a class, a function, an instance, or a dict with `id` and `kwargs`.
        against: the Gymnasium environment that `env` is a port of, to play the two side by side.

    Raises:
        ConfigError: if a check fails.
    """
    with under("against"):
        original = None if against is None else env_given_as(against)
    findings = check_environment(env_given_as(env), original, "against")
    print(*findings, sep="\n")
    if faults := [f"{x.subject}: {x.text}" for x in findings if x.verdict == "FAIL"]:
        raise ConfigError("\n".join(faults))


def _as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _call_again(folder: Path) -> str:
    return f"call jaxtune.tune as before, with out={str(folder)!r}"
