"""Environments that replay data are scored as a plain loop over them would be."""

from pathlib import Path

import pytest

import jaxtune as jt
from tests.envs.support import Idle
from tests.support import ROOT

FILE = ROOT / "tests" / "envs" / "host_probes.py"


def tune(env, **keys):
    keys |= {"algo": Idle, "total_steps": 32, "run": {"report": False}}
    return jt.tune(env=env, quiet=True, **keys)


@pytest.mark.filterwarnings("ignore:.*something outlasts reset")
def test_every_score_is_of_the_same_first_days_each_played_once():
    result = tune(f"{FILE}:NextDay", seeds=3, eval={"episodes": 6, "every": 8})
    assert result.metrics["step"].nunique() > 1
    assert {*result.metrics["score"], result.best_agent.score} == {2.5}
    assert result.evaluate(episodes=20).values == [*range(20)]


def test_evaluate_tells_of_cut_episodes_and_of_other_data():
    Path("prices.txt").write_text("2")
    result = tune({"id": f"{FILE}:LongBacktest", "kwargs": {"prices": "prices.txt"}})
    assert result.evaluate(episodes=1).mean == 10
    longer = {"episodes": 1, "env": {"kwargs": {"steps": 10_050}}}
    with pytest.warns(jt.JaxtuneWarning, match="1 episode .* cut at 10,000 steps.*max_steps"):
        assert result.evaluate(**longer).mean == 20_000
    assert result.evaluate(**longer, max_steps=20_000).mean == 20_100

    Path("prices.txt").write_text("3")
    with pytest.warns(jt.JaxtuneWarning, match=r"prices.txt \(named in env.kwargs.prices\) is not"):
        assert result.evaluate(episodes=1).mean == 15
