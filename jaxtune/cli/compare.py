"""``jaxtune compare``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtune.cli.common import plain_messages, tell
from jaxtune.core.errors import ConfigError
from jaxtune.results import comparison


def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR DIR ...", help="Run folders.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("comparison.html"),
) -> None:
    """Put runs side by side, as a table and as a page with their curves."""
    with plain_messages():
        if out.suffix.lower() not in (".html", ".htm"):  # it might be one of a run's own files
            raise ConfigError(f"{out} is no page. Name a file that ends in .html.", ("--out",))
        compared = comparison.compare(folders)
        tell(f"{compared}\n")
        compared.write(out)
        tell(f"Page: {out}")
