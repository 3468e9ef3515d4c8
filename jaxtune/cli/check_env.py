"""``jaxtune check-env``."""

from typing import Annotated

import typer

from jaxtune.cli.common import FAILED, plain_messages, tell


def check_env(
    env: Annotated[
        str,
        typer.Argument(metavar="ENV", help="An id, file.py:object, or '{id: ..., kwargs: ...}'."),
    ],
) -> None:
    """Check that an environment can be tuned on, and measure its speed."""
    with plain_messages():
        from jaxtune.task.checks import check_environment  # imports JAX

        findings = check_environment(env)
    tell("\n".join(map(str, findings)))
    if any(finding.verdict == "FAIL" for finding in findings):
        raise typer.Exit(FAILED)
