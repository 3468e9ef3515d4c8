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
        int | None, typer.Option(metavar="A", help="With many agents, whose policy; the first.")
    ] = None,
) -> None:
    """Write a policy as ONNX, or the winning config for rl-zoo."""
    with plain_messages():
        load(folder).export(out, trial, seed, agent)
        tell(f"Wrote {out}.")
