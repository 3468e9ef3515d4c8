"""``jaxtune report``."""

from jaxtune.cli.common import Folder, plain_messages, tell
from jaxtune.report.outcome import outcome
from jaxtune.report.page import write_report
from jaxtune.results.result import load


def report(folder: Folder) -> None:
    """Print a run's leaderboard, and write its report.html. The run may be live."""
    with plain_messages():
        result = load(folder)
        write_report(result)
        tell(outcome(result))
