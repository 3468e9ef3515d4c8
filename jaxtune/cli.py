"""The command line: arguments in, exit status out."""

import gc
import io
import itertools
import json
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxtune
from jaxtune.config.schema import parse_experiment
from jaxtune.config.source import Source
from jaxtune.core.errors import ConfigError, JaxtuneWarning, RunError, StorageError, under
from jaxtune.core.parsing import to_option
from jaxtune.core.text import printable
from jaxtune.results.ancestry import tell_ancestry
from jaxtune.results.outcome import outcome, sweep_command
from jaxtune.results.page import write_report
from jaxtune.results.result import load
from jaxtune.run.display import say
from jaxtune.store.folder import open_source, stored_manifest

_FAILED, _BAD_INPUT, _SIGNALLED = 1, 2, 128
_STYLE: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}

app = typer.Typer(no_args_is_help=True, **_STYLE)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Turn what users can mend into a line on stderr and an exit status."""
    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any) -> None:
        if issubclass(category, JaxtuneWarning):
            say(f"warning: {message}")
        else:
            show_others(message, category, *where)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        yield
    except (ConfigError, RunError, StorageError) as error:
        say(f"error: {error}")
        jax = sys.modules.get("jax")
        if jax and jax.distributed.is_initialized() and not isinstance(error, ConfigError):
            os._exit(_FAILED)  # at exit, JAX would wait for the other processes
        raise typer.Exit(_BAD_INPUT if isinstance(error, ConfigError) else _FAILED) from None
    except KeyboardInterrupt as interrupt:
        raise typer.Exit(_SIGNALLED + getattr(interrupt, "signal_number", signal.SIGINT)) from None
    finally:
        warnings.showwarning = show_others


def _tell(text: str) -> None:
    print(printable(text))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxtune {jaxtune.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Tune reinforcement learning by training every trial at once."""


def _source_of(arguments: list[str], out: Path | None) -> tuple[Source, Path | None]:
    has_file = bool(arguments) and ("=" not in arguments[0] or os.path.lexists(arguments[0]))
    source, out = open_source(Path(arguments[0]), out) if has_file else (Source(), out)
    for assignment in arguments[has_file:]:
        source.override(assignment)
    return source, out


def _dry_run_for_card(source: Source, out: Path | None, name: str) -> None:
    import jax

    from jaxtune.gpu.cards import CARDS
    from jaxtune.run.prepare.dry_run import preview
    from jaxtune.run.prepare.dry_run_gpu import gpu_preview
    from jaxtune.run.prepare.experiment import prepare

    with under("--gpu"):
        card = CARDS[to_option(name, tuple(CARDS))]
    # A real card, if there is one, may be someone else's.
    jax.config.update("jax_platforms", "cpu")
    study = prepare(source, stored_manifest(out), card=card)
    for line in itertools.chain([preview(study)], gpu_preview(study)):
        _tell(line)


@app.command()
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
        str | None, typer.Option(metavar="HOST:PORT", help="Across hosts: where process 0 listens.")
    ] = None,
    num_processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Across hosts: how many processes.")
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(metavar="K", help="Across hosts: this one's number, from 0.")
    ] = None,
) -> None:
    """Train every trial of an experiment, and name the best."""
    with _plain_messages():
        source, out = _source_of(arguments or [], out)
        # JAX takes seconds to import, which a slip in the file need not wait for.
        if num_processes in (None, 1):
            with source.locating_errors():
                parse_experiment(source.data)
        if gpu is not None:
            is_alone = (coordinator, num_processes, process_id) == (None, None, None)
            if not (dry_run and is_alone):
                problem = "goes with --dry-run, in one process. A run uses the GPUs that it finds."
                raise ConfigError(problem, ("--gpu",))
            _dry_run_for_card(source, out, gpu)
            return
        from jaxtune import api
        from jaxtune.engine import backend, distributed
        from jaxtune.engine.joining import Rendezvous
        from jaxtune.run.prepare.dry_run import preview
        from jaxtune.run.prepare.experiment import prepare_alike

        backend.start(Rendezvous(coordinator, num_processes, process_id))
        tell = _tell if distributed.is_lead() else lambda text: None
        if dry_run:
            tell(preview(prepare_alike(source, stored_manifest(out))))
            return
        result = api.run(source, out, quiet, sweep_command)
        tell(outcome(result))
    if result.best is None:
        raise typer.Exit(_FAILED)


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Trial = Annotated[int | None, typer.Option(metavar="N", help="The member's trial; the best.")]
Seed = Annotated[int | None, typer.Option(metavar="K", help="The member's seed; the best.")]


@app.command()
def report(folder: Folder) -> None:
    """Print a run's leaderboard, and write its report.html. The run may be live."""
    with _plain_messages():
        result = load(folder)
        write_report(result)
        _tell(outcome(result))


@app.command()
def lineage(folder: Folder, trial: Trial = None, seed: Seed = None) -> None:
    """Tell whom a member of a PBT run descends from, and how its values changed."""
    with _plain_messages():
        _tell(tell_ancestry(load(folder), trial, seed))


@app.command()
def evaluate(
    folder: Folder,
    trial: Trial = None,
    seed: Seed = None,
    episodes: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**6, help="Episodes to play.")
    ] = 100,
    env: Annotated[
        str | None,
        typer.Option(metavar="ENV", help="Another environment, or changes: '{kwargs: {...}}'."),
    ] = None,
    gif: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw an episode.")] = None,
) -> None:
    """Score a member's policy on new episodes."""
    with _plain_messages():
        result = load(folder)
        from jaxtune.results.evaluate import evaluate_member

        _tell(evaluate_member(result, trial, seed, episodes, env, gif))


@app.command()
def check_env(
    env: Annotated[
        str,
        typer.Argument(metavar="ENV", help="An id, file.py:object, or '{id: ..., kwargs: ...}'."),
    ],
) -> None:
    """Check that an environment can be tuned on, and measure its speed."""
    with _plain_messages():
        from jaxtune.run.prepare.check_env import check_environment

        findings = check_environment(env)
    _tell("\n".join(map(str, findings)))
    if any(finding.verdict == "FAIL" for finding in findings):
        raise typer.Exit(_FAILED)


@app.command()
def schema() -> None:
    """Print the JSON Schema of experiment files, for editors."""
    from jaxtune.config.json_schema import json_schema
    from jaxtune.learners.registry import LEARNERS

    declared = [each for learner in LEARNERS.values() for each in learner.hyperparameters]
    print(json.dumps(json_schema(declared), indent=2))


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
    only_sweep = typer.Typer(**_STYLE)
    only_sweep.command()(sweep)
    _run(only_sweep, "python -m jaxtune.sweep")
