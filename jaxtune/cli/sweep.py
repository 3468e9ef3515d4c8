"""``jaxtune sweep``."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from jaxtune.cli.common import FAILED, tell
from jaxtune.config.schema import parse_experiment
from jaxtune.config.source import Source
from jaxtune.core.data_files import watching_data
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.interrupts import whole_imports
from jaxtune.core.kept_code import keeping_code
from jaxtune.core.parsing import to_option
from jaxtune.report.commands import sweep_command
from jaxtune.report.terminal import outcome
from jaxtune.store.agents import has_a_score
from jaxtune.store.folder import open_source


def sweep(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CONFIG] [dotted.key=value ...]", help="A file or a run folder, and changes."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run folder; runs/<name>-<time>.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the trials, programs and memory, and stop.")
    ] = False,
    gpu: Annotated[
        str | None,
        typer.Option(
            metavar="CARD", help="With --dry-run: compile for an h100, a100, l4 or t4, and count."
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Show no progress.")] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Across machines: where process 0 listens."),
    ] = None,
    num_processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Across machines: how many processes.")
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(metavar="K", help="Across machines: this one's number, from 0.")
    ] = None,
) -> None:
    """Train every trial of an experiment, and name the best."""
    started = time.monotonic()
    source, out = _source_of(arguments or [], out)
    # JAX takes seconds to import, which a slip in the file need not wait for.
    if num_processes in (None, 1):
        with source.locating_errors():
            parse_experiment(source.data)
    processes = (coordinator, num_processes, process_id)
    if gpu is not None and (not dry_run or processes != (None, None, None)):
        problem = "goes with --dry-run, in one process. A run uses the GPUs that it finds."
        raise ConfigError(problem, ("--gpu",))
    with whole_imports():
        from jaxtune.engine.devices import distributed
        from jaxtune.engine.devices.joining import Rendezvous
        from jaxtune.gpu.cards import CARDS
        from jaxtune.run.launch import Launch

    with under("--gpu"):
        card = None if gpu is None else CARDS[to_option(gpu, tuple(CARDS))]
    launch = Launch(source, out, Rendezvous(*processes), started, card)
    show = tell if distributed.is_lead() else lambda text: None
    if dry_run:
        for lines in launch.dry_run():
            show(lines)
        return
    with keeping_code(), watching_data():
        result = launch.run(quiet, sweep_command)
    show(outcome(result))
    if not has_a_score(result):
        raise typer.Exit(FAILED)


def _source_of(arguments: list[str], out: Path | None) -> tuple[Source, Path | None]:
    source, overrides = Source(), arguments
    if arguments and ("=" not in arguments[0] or os.path.lexists(arguments[0])):
        source, out = open_source(Path(arguments[0]), out)
        overrides = arguments[1:]
    for assignment in overrides:
        source.override(assignment)
    return source, out
