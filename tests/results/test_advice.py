"""A summary opens with what was run, and ends with what to try next."""

import numpy as np
import pytest
from typer.testing import CliRunner

from jaxtune.cli import app
from jaxtune.results.advice import is_rising, what_to_try
from tests.support import PROBES, tune

STEPS = np.linspace(0.1, 1, 10)


def test_a_winner_at_the_edge_and_rising_curves_are_pointed_out():
    rates = {"learning_rate": {"low": 1e-5, "high": 1e-3, "log": True}}
    result = tune(rates, env=f"{PROBES}:Aim", trials=16, eval={"every": 16})
    edge, rising = what_to_try(result)
    assert "learning_rate" in edge
    assert "Raise total_steps" in rising
    lines = CliRunner().invoke(app, ["report", str(result.path)]).stdout.splitlines()
    assert lines[:2] == ["ppo on probes.py:Aim, scored by mean return.", "16 trials of 160 steps."]
    assert rising in lines[-1]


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
