import io

from rich.console import Console
from rich.live import Live

from jaxtune.report.progress import Dashboard, Leader, Snapshot


def test_the_live_display_shows_the_device_the_time_left_the_rate_and_the_leaders():
    leaders = [Leader(7, 499.5, {"gamma": 0.99975, "network": "[red]net\x1b[2J"})]
    snapshot = Snapshot("demo on 2 × CPU", "training", 1000, 3000, 20.0, 5.0, 2, 0, leaders)
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=100)
    with Live(console=console, auto_refresh=False) as live:
        Dashboard(live).show(snapshot)
    shown = console.file.getvalue()
    assert "demo on 2 × CPU" in shown
    assert "━" * 12 in shown
    assert "25%, 50 steps/s, 1 min 15 s left, 2 diverged" in shown
    assert ["7", "499.5", "0.99975", "[red]net?[2J"] in [
        line.split() for line in shown.splitlines()
    ]
