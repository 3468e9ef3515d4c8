"""The commands that read run folders. None imports JAX until it needs a policy."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter

from jaxtune.cli.common import tell
from jaxtune.config.source import env_written_as
from jaxtune.core.errors import under
from jaxtune.core.interrupts import whole_imports
from jaxtune.report.ancestry import ancestry_text
from jaxtune.report.page import write_report
from jaxtune.report.terminal import outcome
from jaxtune.results import comparison
from jaxtune.results.result import load, trained_member
from jaxtune.store.agents import pick_agent

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]
Trial = Annotated[int | None, typer.Option(metavar="N", help="The member's trial; the best.")]
Seed = Annotated[int | None, typer.Option(metavar="K", help="The member's seed; the best.")]
Task = Annotated[str | None, typer.Option(metavar="NAME", help="With tasks: its name or number.")]


def report(folder: Folder) -> None:
    """Print a run's leaderboard, and write its report.html. The run may be live."""
    result = load(folder)
    write_report(result)
    tell(outcome(result))


def lineage(folder: Folder, trial: Trial = None, seed: Seed = None) -> None:
    """Tell whom a member of a PBT run descends from, and how its values changed."""
    tell(ancestry_text(load(folder), trial, seed))


def evaluate(
    folder: Folder,
    trial: Trial = None,
    seed: Seed = None,
    task: Task = None,
    episodes: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**6, help="Episodes to play.")
    ] = 100,
    env: Annotated[
        str | None,
        typer.Option(metavar="ENV", help="Another environment, or changes: '{kwargs: {...}}'."),
    ] = None,
    max_steps: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=2**31 - 1, help="Cut episodes here; as in the run."),
    ] = None,
    gif: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw an episode.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a member's policy on new episodes."""
    result = load(folder)
    with whole_imports():
        from jaxtune.results.evaluate import Evaluation  # imports JAX

    agent = pick_agent(result, trial, seed, task)
    with under("--env"):
        other = None if env is None else env_written_as(env)
    evaluation = Evaluation(result, agent, trained_member(result, agent), None, other, "--env")
    drawn = [evaluation.draw(gif)] if gif else []
    scores = evaluation.play(episodes, max_steps)
    if as_json:  # pydantic writes null for NaN, which JSON lacks
        tell(TypeAdapter(type(scores)).dump_json(scores).decode())
    else:
        tell("\n".join([*evaluation.told(scores), *drawn]))


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR DIR ...", help="Run folders.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("comparison.html"),
) -> None:
    """Put runs side by side, as a table and as a page with their curves."""
    compared = comparison.compare(folders)
    tell(f"{compared}\n")
    with under("--out"):
        compared.write(out)
    tell(f"Page: {out}")


def export(
    folder: Folder,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help=".onnx for the policy, .yml for an rl-zoo entry.")
    ],
    trial: Trial = None,
    seed: Seed = None,
    task: Task = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="A", help="With many agents, its number or name; the first."),
    ] = None,
) -> None:
    """Write a policy as ONNX, or the winning config for rl-zoo."""
    one_of_many = int(agent) if agent and agent.isdecimal() else agent
    load(folder).export(out, trial, seed, one_of_many, task=task)
    tell(f"Wrote {out}.")
