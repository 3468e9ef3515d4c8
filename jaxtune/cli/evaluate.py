"""``jaxtune evaluate``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtune.cli.common import Folder, Seed, Trial, plain_messages, tell
from jaxtune.results.result import load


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
    with plain_messages():
        result = load(folder)
        from jaxtune.results.evaluate import evaluate_member  # imports JAX

        tell(evaluate_member(result, trial, seed, episodes, env, gif))
