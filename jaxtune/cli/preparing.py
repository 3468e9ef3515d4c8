"""The commands that help to write an experiment. Each imports JAX only when it is run."""

import json
from pathlib import Path
from typing import Annotated

import typer

from jaxtune.cli.common import FAILED, tell
from jaxtune.config.json_schema import json_schema
from jaxtune.config.source import env_written_as
from jaxtune.config.writing import yaml_text
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.interrupts import whole_imports
from jaxtune.core.user_files import write_for_the_user


def check_env(
    env: Annotated[
        str,
        typer.Argument(metavar="ENV", help="An id, file.py:object, or '{id: ..., kwargs: ...}'."),
    ],
    against: Annotated[
        str | None,
        typer.Option(
            metavar="ORIGINAL", help="Play ENV, a port, beside this Gymnasium environment."
        ),
    ] = None,
) -> None:
    """Check that an environment can be tuned on, and measure its speed."""
    with whole_imports():
        from jaxtune.task.checks import check_environment

    with under("--against"):
        original = env_written_as(against) if against else None
    findings = check_environment(env_written_as(env), original, "--against")
    tell("\n".join(map(str, findings)))
    if any(finding.verdict == "FAIL" for finding in findings):
        raise typer.Exit(FAILED)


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
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file to write; by default stdout.")
    ] = None,
) -> None:
    """Turn an rl-zoo entry into an experiment."""
    with whole_imports():
        from jaxtune.interop.from_zoo import Conversion

    conversion = Conversion(file, env, algo)
    lost = [f"Left out, as jaxtune has no equivalent: {what}" for what in conversion.lost]
    for line in lost:
        warn(line)
    text = yaml_text(conversion.experiment, [*conversion.notes, *lost])
    if out is None:
        tell(text.rstrip())
        return
    with under("--out"):
        # It may be rl-zoo's own file, or an experiment that has been edited since.
        if out.is_file() and out.read_bytes() not in (b"", text.encode()):
            raise ConfigError(f"{out} holds something else, which would be lost. Name a new file.")
        write_for_the_user(out, text.encode())
    tell(f"Wrote {out}.")


def schema() -> None:
    """Print the JSON Schema of experiment files, for editors."""
    with whole_imports():
        from jaxtune.learners.registry import LEARNERS
        from jaxtune.search.registry import SAMPLERS, SCHEDULERS

    declared = [each for learner in LEARNERS.values() for each in learner.hyperparameters]
    print(json.dumps(json_schema(declared, SAMPLERS, SCHEDULERS), indent=2))
