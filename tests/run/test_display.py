import io
import sys
from unittest import mock

from rich.console import Console
from rich.live import Live

from jaxtune.run.display import LeaderRow, ProgressReport, _dashboard, open_display


def test_the_live_display_shows_the_device_the_time_left_the_rate_and_the_leaders():
    leaders = [LeaderRow(7, 499.5, {"gamma": 0.99975, "network": "[red]net\x1b[2J"})]
    report = ProgressReport("demo on 2 × CPU", "training", 1000, 3000, 20.0, 5.0, 2, 0, leaders)
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=100)
    with Live(console=console, auto_refresh=False) as live:
        live.update(_dashboard(report))
    shown = console.file.getvalue()
    assert "demo on 2 × CPU" in shown
    assert "━" * 12 in shown
    assert "25%, 50 steps/s, 1 min 15 s left, 2 diverged" in shown
    assert ["7", "499.5", "0.99975", "[red]net?[2J"] in [
        line.split() for line in shown.splitlines()
    ]


def test_no_time_left_is_guessed_from_the_first_moment():
    assert ProgressReport("demo", "training", 10, 990, 0.01, 0.0, 0, 0, []).status == "1%"


def test_a_notebook_gets_one_output_that_is_rewritten(monkeypatch):
    ipython = mock.Mock()
    monkeypatch.setitem(sys.modules, "IPython.display", ipython)
    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    with open_display(quiet=False) as display:
        for activity in ("compiling", "training", "done"):
            display(ProgressReport("<b>demo", activity, 1000, 0, 20.0, 5.0, 0, 1, []))
    output = ipython.DisplayHandle()
    assert (output.display.call_count, output.update.call_count) == (1, 2)
    shown = output.update.call_args.args[0]
    assert "100%, 50 steps/s, 1 failed" in shown["text/plain"]
    assert "&lt;b&gt;demo" in shown["text/html"]
