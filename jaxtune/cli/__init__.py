"""The command line: arguments in, exit status out."""

import gc
import io
import sys
from typing import Annotated

import typer

from jaxtune.cli import check_env, convert, results, schema, sweep
from jaxtune.core import VERSION


def _new_app(no_args_is_help: bool) -> typer.Typer:
    return typer.Typer(
        no_args_is_help=no_args_is_help,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


app = _new_app(no_args_is_help=True)
app.command()(sweep.sweep)
app.command()(results.report)
app.command()(results.lineage)
app.command()(results.evaluate)
app.command()(check_env.check_env)
app.command()(schema.schema)
app.command()(results.compare)
app.command()(convert.convert)
app.command()(results.export)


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
    only_sweep = _new_app(no_args_is_help=False)
    only_sweep.command()(sweep.sweep)
    _run(only_sweep, "python -m jaxtune.sweep")
