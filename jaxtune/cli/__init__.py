"""The command line: arguments in, exit status out."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from jaxtune.cli import sweep
from jaxtune.cli.common import plain_messages
from jaxtune.cli.preparing import check_env, convert, schema
from jaxtune.cli.results import compare, evaluate, export, lineage, report
from jaxtune.core import VERSION


def _app_of(*commands: Callable[..., None]) -> typer.Typer:
    made = typer.Typer(
        no_args_is_help=len(commands) > 1,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in commands:
        made.command()(plain_messages()(command))
    return made


app = _app_of(sweep.sweep, report, lineage, evaluate, check_env, schema, compare, convert, export)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxtune {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Tune reinforcement learning by training every trial at once."""


def _run(commands: typer.Typer, name: str) -> None:
    # Importing and tracing make millions of objects that live on. Searching them for garbage,
    # again and again and once more at exit, would cost every command about two seconds.
    gc.set_threshold(1_000_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # which may have no "×", as in an ASCII locale
        sys.stdout.reconfigure(errors="replace")
    try:
        commands(prog_name=name)
    finally:
        gc.freeze()


def main() -> None:
    _run(app, "jaxtune")


def sweep_main() -> None:
    _run(_app_of(sweep.sweep), "python -m jaxtune.sweep")
