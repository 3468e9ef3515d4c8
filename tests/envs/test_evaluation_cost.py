"""By default, evaluating on a Python environment takes fewer steps than training."""

import pytest
import yaml

import jaxtune as jt
from jaxtune.envs.host.probe import Ending
from jaxtune.envs.host.random_episodes import _foreseen
from tests.envs.support import _InThisProcess, checked_here, make_env
from tests.scripted import ScriptedTrainer, scripted_run, scripted_spec
from tests.support import PROBES, manifest_of, plan_of, small

DRIFT = "tests.envs.host_probes:Drift"


@pytest.fixture(autouse=True)
def _no_workers(monkeypatch):
    monkeypatch.setattr("jaxtune.envs.host.random_episodes.Workers", _InThisProcess)


def lasting(length, **keys):
    """An evaluation is 4 episodes of that `length`, and a training 1,600 steps."""
    env, scoring = (
        {"id": DRIFT, "kwargs": {"limit": length}},
        {"every": None} | keys.pop("eval", {}),
    )
    return small(**{"env": env, "total_steps": 1600, "eval": scoring} | keys)


def every_of(experiment, stored=None):
    return scripted_spec(experiment, stored).experiment.eval.every


@pytest.mark.parametrize(
    ("length", "every"), [(1, 160), (20, 160), (21, 178), (50, 400), (100, 800), (-1, 1600)]
)
def test_longer_episodes_are_evaluated_less_often_and_on_as_many(length, every):
    settings = scripted_spec(lasting(length)).experiment.eval
    assert (settings.every, settings.episodes) == (every, 4)


def test_limits_and_episodes_count():
    limit = {"id": "gymnasium.wrappers:TimeLimit", "kwargs": {"max_episode_steps": 50}}
    assert every_of(lasting(6, env={"id": DRIFT, "wrappers": [limit]})) == 400
    assert every_of(lasting(-1, eval={"max_steps": 50})) == 400
    assert every_of(lasting(25, eval={"episodes": 8})) == 400
    assert every_of(lasting(6, eval={"env": {"kwargs": {"limit": 50}}})) == 400


def test_what_is_set_stored_or_compiled_stays(monkeypatch):
    stored = manifest_of(scripted_spec(lasting(50)))
    stored["experiment"]["eval"]["every"] = 160
    monkeypatch.delattr("jaxtune.envs.host.env.played_length")
    assert every_of(lasting(50), stored) == 160
    assert every_of(lasting(50, eval={"every": 32})) == 32
    compiled = lasting(50, env=f"{PROBES}:Drift", eval={"episodes": 1000})
    assert every_of(compiled) == 160
    assert plan_of(compiled).costs.play_off_evaluations == 0


def test_episodes_that_the_agent_ends_are_expected_to_grow():
    assert _foreseen([Ending(10, False), Ending(30, False)]) == 200
    assert _foreseen([Ending(10, False), Ending(30, True)]) == 30
    assert _foreseen([Ending(30, False), Ending(30, False)]) == 30


def test_the_play_obeys_masks_and_survives_faults():
    assert checked_here("tests.envs.mask_envs:Doors")[0].expected_length(9, 60) == 3
    assert checked_here("tests.envs.zoo_probes:Relay")[0].expected_length(9, 60) == 4
    failing = make_env(DRIFT, {"fault": "raises", "victim": "all", "after": 2})
    assert failing.expected_length(9, 60) is None


@pytest.mark.parametrize(
    ("scheduler", "length", "interval"),
    [
        (jt.PBT(), 6, 160),
        (jt.PBT(), 40, 320),
        (jt.PBT(), -1, 400),
        (jt.PBT(burn_in=1400), -1, 200),
        (jt.PBT(interval=32), -1, 32),
        (jt.MFPBT(), -1, 80),
    ],
)
def test_populations_hold_fewer_rounds(scheduler, length, interval):
    spec = scripted_spec(lasting(length, scheduler=scheduler, trials=8))
    assert spec.experiment.scheduler.settings["interval"] == interval


@pytest.mark.parametrize("keys", [{}, {"search": "auto", "trials": 18}], ids=["sweep", "auto"])
def test_a_run_evaluates_for_half_of_its_training(keys, tmp_path):
    result = scripted_run(config=lasting(50, validate="auto", **keys), out=tmp_path)
    assert 200 * len(result.metrics) <= result.members["steps"].sum() / 2 + 200
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["eval"]["every"] >= 400


def test_the_play_off_is_as_large_as_with_ten_evaluations(monkeypatch):
    monkeypatch.setattr("jaxtune.task.runtimes.hosted.HostedRuntime.check_quickly", lambda *x: [])
    fewest = plan_of(lasting(50)).costs.play_off_evaluations
    costs = ScriptedTrainer.costs._replace(free_steps=0, play_off_evaluations=fewest)
    monkeypatch.setattr(ScriptedTrainer, "costs", costs)
    often, seldom = (
        scripted_run(config=lasting(50, total_steps=160, trials=8, eval={"every": every}))
        for every in (16, None)
    )
    assert seldom.best_agent.episodes == often.best_agent.episodes
    assert seldom.summary["play_off"] == often.summary["play_off"]
