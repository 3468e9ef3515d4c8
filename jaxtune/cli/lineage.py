"""``jaxtune lineage``."""

from jaxtune.cli.common import Folder, Seed, Trial, plain_messages, tell
from jaxtune.report.ancestry import ancestry_text
from jaxtune.results.result import load


def lineage(folder: Folder, trial: Trial = None, seed: Seed = None) -> None:
    """Tell whom a member of a PBT run descends from, and how its values changed."""
    with plain_messages():
        tell(ancestry_text(load(folder), trial, seed))
