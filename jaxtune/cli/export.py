"""``jaxtune export``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtune.cli.common import Folder, Seed, Trial, plain_messages, tell
from jaxtune.results.result import load


def export(
    folder: Folder,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help=".onnx for the policy, .yml for an rl-zoo entry.")
    ],
    trial: Trial = None,
    seed: Seed = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="A", help="With many agents, its number or name; the first."),
    ] = None,
) -> None:
    """Write a policy as ONNX, or the winning config for rl-zoo."""
    with plain_messages():
        load(folder).export(out, trial, seed, int(agent) if agent and agent.isdecimal() else agent)
        tell(f"Wrote {out}.")
