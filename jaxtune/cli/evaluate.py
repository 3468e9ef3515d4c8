"""``jaxtune evaluate``."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import TypeAdapter

from jaxtune.cli.common import Folder, Seed, Trial, plain_messages, tell
from jaxtune.config.source import env_written_as
from jaxtune.core.errors import under
from jaxtune.results.result import load, trained_member
from jaxtune.store.run_data import pick_agent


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
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Score a member's policy on new episodes."""
    with plain_messages():
        result = load(folder)
        from jaxtune.results.evaluate import Evaluation  # imports JAX

        trial, seed = pick_agent(result, trial, seed)
        with under("--env"):
            other = None if env is None else env_written_as(env)
        evaluation = Evaluation(result, trained_member(result, trial, seed), None, other, "--env")
        drawn = [evaluation.draw(gif)] if gif else []
        scores = evaluation.play(trial, seed, episodes)
        if as_json:  # pydantic writes null for NaN, which JSON lacks
            tell(TypeAdapter(type(scores)).dump_json(scores).decode())
        else:
            tell("\n".join([*evaluation.told(scores), *drawn]))
