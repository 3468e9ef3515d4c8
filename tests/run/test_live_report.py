"""report.html while a run goes."""

from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.run import folder_writer
from tests.scripted import scripted_run
from tests.support import PROBES

REPORT = Path("run/report.html")


def pages_of(**keys):
    """As each evaluation's callback finds it."""
    pages = []
    look = [lambda rows: pages.append(REPORT.exists() and REPORT.read_text())]
    scripted_run(out="run", callbacks=look, **{"run": {"report": True}} | keys)
    return pages


@pytest.mark.parametrize(
    "keys",
    [
        {"scheduler": {"type": "pbt", "interval": 64}},
        {"search": "auto", "trials": 16, "eval": {"constraints": {"length": {"max": 0}}}},
        {"env": None, "tasks": [{"env": f"{PROBES}:Drift", "name": x} for x in "ab"], "seeds": 2},
    ],
    ids=["pbt", "halving", "tasks"],
)
def test_it_follows_each_evaluation_if_time_allows(keys, monkeypatch):
    monkeypatch.setattr(folder_writer._Pace, "is_due", lambda pace, rows: rows > pace._rows)
    pages = pages_of(**keys)
    assert len(set(pages)) == len(pages) >= 5
    assert all("has not finished" in page for page in pages)
    assert "has not finished" not in REPORT.read_text()


def test_writing_it_takes_a_hundredth_of_the_time(monkeypatch):
    now, written_at = [0.0], []

    def write_slowly(result):
        written_at.append(now[0])
        now[0] += 1

    def train_for_a_while(rows):
        now[0] += 30

    monkeypatch.setattr(folder_writer, "monotonic", lambda: now[0])
    monkeypatch.setattr(folder_writer, "write_report", write_slowly)
    scripted_run(total_steps=320, callbacks=[train_for_a_while], run={"report": True})
    assert written_at == [0, 121, 242]


def test_it_says_that_the_run_was_interrupted():
    def interrupt(rows):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scripted_run(out="run", callbacks=[interrupt], run={"report": True})
    assert "was interrupted" in REPORT.read_text()


def test_a_fault_in_it_costs_no_training(monkeypatch):
    monkeypatch.setattr(folder_writer, "write_report", lambda result: 1 / 0)
    with pytest.warns(jt.JaxtuneWarning, match="will be written only when the run ends") as told:
        assert not any(pages_of())
    assert (len(told), REPORT.exists()) == (1, True)


def test_there_is_none_if_it_is_turned_off():
    assert not any(pages_of(run={"report": False}))
    assert not REPORT.exists()
