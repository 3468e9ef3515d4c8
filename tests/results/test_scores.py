"""What a stored policy scores on new episodes, as data."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from tests.engine.support import tiny
from tests.engine.tiny import Tiny
from tests.support import PROBES


class Aiming(Tiny):
    def init(self, key, hp, obs):
        return super().init(key, hp, obs)[:1]


def test_scores_come_as_data_from_python_and_as_json():
    result = jt.tune(tiny(), quiet=True)
    scores = result.evaluate(episodes=30)
    assert (scores.trial, len(scores.values)) == (result.best_agent.trial, 30)
    assert scores.mean == pytest.approx(np.mean(scores.returns))
    interval = stats.ttest_1samp(scores.values, 0).confidence_interval()
    assert (scores.low, scores.high) == pytest.approx(interval)
    done = CliRunner().invoke(app, ["evaluate", str(result.path), "--episodes", "30", "--json"])
    assert json.loads(done.stdout) == dataclasses.asdict(scores)
    with pytest.raises(jt.ConfigError, match="episodes"):
        result.evaluate(episodes=0)


def test_episodes_that_are_all_alike_give_no_interval():
    result = jt.tune(tiny(env=f"{PROBES}:Aim"), algo=Aiming, quiet=True)
    scores = result.evaluate(episodes=3)
    assert (scores.low, scores.high, scores.lengths) == (None, None, [1, 1, 1])
    assert scores.score == pytest.approx(result.best_agent.score)
