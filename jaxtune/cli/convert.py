"""``jaxtune convert``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtune.cli.common import plain_messages, tell
from jaxtune.config.writing import yaml_text
from jaxtune.core.errors import warn


def convert(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="An rl-zoo config: YAML, Python, or an agent's folder."
        ),
    ],
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="The entry, such as CartPole-v1, or module:ID.")
    ] = None,
    algo: Annotated[
        str | None, typer.Option(metavar="A", help="The file's algorithm; by default its name.")
    ] = None,
) -> None:
    """Print an rl-zoo entry as an experiment."""
    with plain_messages():
        from jaxtune.interop.from_zoo import Conversion  # imports JAX

        conversion = Conversion(file, env, algo)
        lost = [f"Left out, as jaxtune has no equivalent: {what}" for what in conversion.lost]
        for line in lost:
            warn(line)
        tell(yaml_text(conversion.experiment, [*conversion.notes, *lost]).rstrip())
