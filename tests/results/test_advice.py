"""A summary opens with what was run, and ends with what to try next."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from jaxtune.cli import app
from jaxtune.report.advice import is_rising, what_to_try
from jaxtune.report.axes import Axis
from jaxtune.report.edges import Edge, edges_of
from tests.scripted import scripted_run

STEPS = np.linspace(0.1, 1, 10)


@pytest.mark.parametrize(
    ("mode", "sign", "note"), [("max", 1, ""), ("min", -1, " (lower is better)")]
)
def test_a_winner_at_the_edge_and_rising_curves_are_pointed_out(mode, sign, note):
    rates = {"learning_rate": {"low": 1e-5, "high": 1e-3, "log": True}}

    def score(config, step, trial, seed):
        return sign * step * config["learning_rate"]

    result = scripted_run(score, hparams=rates, trials=16, eval={"every": 16, "mode": mode})
    edge, rising = what_to_try(result)
    assert "learning_rate sit at the upper edge" in edge
    assert "best.yaml total_steps=320" in rising
    lines = CliRunner().invoke(app, ["report", str(result.path)]).stdout.splitlines()
    assert lines[0] == f"ppo on probes.py:Drift, scored by mean return{note}."
    assert lines[1] == "16 trials of 160 steps."
    assert rising in lines[-1]


def edges(rng, trials, effect, form=None):
    ranked = pd.DataFrame(rng.random((trials, 5)), columns=[*"vwxyz"])
    ranked["score"] = effect * ranked["x"] + rng.normal(size=trials)
    axes = [Axis.of(name, form or {"low": 0, "high": 1}, ranked[name]) for name in "vwxyz"]
    return [*edges_of(ranked.sort_values("score", ascending=False), axes)]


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
    (advice,) = what_to_try(scripted_run(lambda *member: 5))
    assert advice.startswith("4 of the 4 trials that finished tie at 5, and none ever did worse.")


@pytest.mark.parametrize(
    ("curve", "rises"),
    [(STEPS, True), (STEPS**3, True), (np.minimum(STEPS, 0.7), False), (-STEPS, False)],
)
def test_a_curve_rises_until_it_levels_off(curve, rises):
    assert is_rising(curve) is rises


def test_noise_is_seldom_taken_for_a_rise():
    assert np.mean([*map(is_rising, np.random.default_rng(0).normal(size=(1000, 10)))]) < 0.05
