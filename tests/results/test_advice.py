"""A summary opens with what was run, and ends with what to try next."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxtune.cli import app
from jaxtune.report.advice import is_rising, what_to_try
from jaxtune.report.axes import Axis
from jaxtune.report.edges import Edge, edges_of
from tests.support import PROBES, tune

STEPS = np.linspace(0.1, 1, 10)


def test_a_winner_at_the_edge_and_rising_curves_are_pointed_out():
    rates = {"learning_rate": {"low": 1e-5, "high": 1e-3, "log": True}}
    result = tune(rates, env=f"{PROBES}:Aim", trials=16, eval={"every": 16})
    edge, rising = what_to_try(result)
    assert "learning_rate" in edge
    assert "best.yaml total_steps=320" in rising
    lines = CliRunner().invoke(app, ["report", str(result.path)]).stdout.splitlines()
    assert lines[:2] == ["ppo on probes.py:Aim, scored by mean return.", "16 trials of 160 steps."]
    assert rising in lines[-1]


def edges(rng, trials, effect, form=None):
    entries = pd.DataFrame(rng.random((trials, 5)), columns=[*"vwxyz"])
    entries["score"] = effect * entries["x"] + rng.normal(size=trials)
    axes = [Axis.of(name, form or {"low": 0, "high": 1}, entries[name]) for name in "vwxyz"]
    return [*edges_of(entries.sort_values("score", ascending=False), axes)]


def test_an_edge_is_pointed_out_only_at_the_end_of_a_trend():
    rng = np.random.default_rng(0)
    assert [(x.axis.name, x.side) for x in edges(rng, 32, effect=-100)] == [("x", "low")]
    assert np.mean([bool(edges(rng, 8, effect=0)) for _ in range(100)]) <= 0.05
    assert edges(rng, 32, 100, {"choice": [None, 0.1, 0.95]}) == []
    assert edges(rng, 32, 100, {"choice": [0, 0.5, 1.02]}) == []


@pytest.mark.parametrize(
    ("form", "side", "limit", "wider"),
    [
        ({"low": 0.001, "high": 0.1, "log": True}, "low", 0, {"low": 0.0001}),
        ({"low": 0.8, "high": 0.98}, "high", 1, {"high": 0.99}),
        ({"low": 0.8, "high": 1.0}, "high", 1, None),
        ({"low": 2, "high": 10}, "high", None, {"high": 18}),
        ({"low": 1, "high": 10}, "low", 1, None),
        ({"grid": [16, 32, 64]}, "high", None, {"grid": [16, 32, 64, 96]}),
    ],
)
def test_a_wider_range_stays_within_what_is_valid(form, side, limit, wider):
    ends = sorted(form.get("grid") or [form["low"], form["high"]], reverse=side == "high")
    edge = Edge(Axis("x", form, "log" in form, None), side, ends[0], ends[-1])
    assert edge.widened(limit) == (wider and form | wider)


def test_trials_that_tie_are_pointed_out():
    (advice,) = what_to_try(tune(env=f"{PROBES}:Constant"))
    assert advice.startswith("4 of the 4 trials that finished tie at 5, and none ever did worse.")


@pytest.mark.parametrize(
    ("curve", "rises"),
    [(STEPS, True), (STEPS**3, True), (np.minimum(STEPS, 0.7), False), (-STEPS, False)],
)
def test_a_curve_rises_until_it_levels_off(curve, rises):
    assert is_rising(curve) is rises


def test_noise_is_seldom_taken_for_a_rise():
    assert np.mean([*map(is_rising, np.random.default_rng(0).normal(size=(1000, 10)))]) < 0.05
