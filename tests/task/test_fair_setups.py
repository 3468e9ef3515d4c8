"""Experiments that would run as something other than what was asked for."""

import pytest

import jaxtune as jt
from jaxtune.setup.cohort_planner import CohortPlanner
from tests.support import PROBES, manifest_of, plan_of, small, spec_of

DEFAULT_SPACE = {"env": f"{PROBES}:Drift", "total_steps": 102_400, "space": "default", "trials": 2}
DEFAULTS = {each.name: each.default for each in jt.PPO.hyperparameters}


def test_an_included_trial_has_the_learners_defaults_and_not_the_spaces_fixed_values():
    spec = spec_of(DEFAULT_SPACE | {"include": [{}, {"n_envs": 4}], "hparams": {"gamma": 0.9}})
    assert spec.draws.configs[0] == DEFAULTS | {"gamma": 0.9}
    assert spec.draws.configs[1] == DEFAULTS | {"gamma": 0.9, "n_envs": 4}
    assert (spec.draws.configs[2]["n_envs"], spec.draws.configs[2]["norm_obs"]) == (8, True)


def test_a_stored_run_keeps_the_included_trial_that_it_had():
    experiment = DEFAULT_SPACE | {"include": [{"n_steps": 64}]}
    spec = spec_of(experiment)
    manifest = manifest_of(spec)
    assert spec_of(experiment, manifest).draws.configs[0]["n_envs"] == 1
    manifest["experiment"]["include"] = [{"n_steps": 64}]
    assert spec_of(experiment, manifest).draws.configs[0]["n_envs"] == 8


def test_thousands_of_structures_are_refused_before_any_is_planned(monkeypatch):
    monkeypatch.delattr(CohortPlanner, "_blueprint")
    grids = {"n_envs": jt.Grid(range(1, 51)), "frame_stack": jt.Grid(range(1, 41))}
    with pytest.raises(jt.ConfigError, match=r"2,000 distinct structures.*n_envs, frame_stack"):
        plan_of(small(grids, trials=2000))


@pytest.mark.parametrize("env", ["tests.envs.zoo_probes:Relay", "jaxmarl:MPE_simple_crypto_v3"])
def test_teams_that_only_the_names_give_are_refused(env):
    with pytest.raises(jt.ConfigError, match=r"only the agents' names.*env.teams.*train_teams"):
        spec_of(small(env=env))


def test_a_setting_that_an_included_trial_leaves_idle_is_refused():
    searched = {"network": jt.Choice(["mlp", "lstm"])}
    with pytest.raises(jt.ConfigError, match=r"include\.0\.lstm_hidden_size: has no effect"):
        spec_of(small(searched, include=[{"lstm_hidden_size": 4}]))
