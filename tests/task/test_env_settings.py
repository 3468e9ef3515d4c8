"""``hparams.env`` inside dicts and wrappers, and in arguments that a constructor works on."""

import re

import jax
import numpy as np
import pytest
import yaml

import jaxtune as jt
from jaxtune.envs.host.env import HostEnv
from jaxtune.report.page import page
from jaxtune.space.env_hparams import flattened, nested
from jaxtune.space.forms import value_at
from tests.envs import setting_probes
from tests.envs.support import idle
from tests.support import manifest_of, plan_of, spec_of

PROBES = "tests.envs.setting_probes"
CONFIGURED = {"id": f"{PROBES}:Configured", "kwargs": {"config": {"base": 5.0}}}
ON_HOST = CONFIGURED | {"id": f"{PROBES}:OnHost"}
TIPPED = ON_HOST | {"wrappers": [f"{PROBES}:Tip"]}
TIPPED_TWICE = ON_HOST | {"wrappers": [f"{PROBES}:Tip", f"{PROBES}:LargeTip"]}
SQUARE, SHIFTS = f"{PROBES}:Square", f"{PROBES}:Shifts"
GRID = {"grid": [10.0, 20.0]}


def experiment(env, forms, **keys):
    return idle({"learning_rate": 0.001, "env": forms}, env=env, **{"trials": None} | keys)


def pay_in(env, values):
    if isinstance(env, HostEnv):
        (arguments,) = env.arguments_for({name: np.array([x]) for name, x in values.items()})
        return env.factory.make(arguments).step(0)[1]
    params, key = env.params_for(env.params, values), jax.random.key(0)
    return float(env.step(key, env.start(key, params), jax.numpy.int32(0), params).reward)


def pays(plan):
    """What each trial trains on."""
    envs = {repr(cohort.structure): cohort.workload.env for cohort in plan.cohorts}
    traced = {name: d for name, d in plan.spec.space.declared.items() if d.kind != "structure"}
    return [
        pay_in(
            envs[repr(plan.spec.space.structure_of(config))],
            {name: d.encode(value_at(config[name], 0)) for name, d in traced.items()},
        )
        for config in plan.spec.draws.configs
    ]


@pytest.mark.parametrize(
    ("env", "forms", "expected", "programs"),
    [
        (CONFIGURED, {"config": {"bonus": GRID}}, [1015, 1025], 1),
        (CONFIGURED, {"config": {"weights": {"speed": GRID}, "bonus": 2}}, [1017, 1027], 1),
        (CONFIGURED, {"config": {"grid": [{"bonus": 1}, {"base": 2}]}}, [1006, 1002], 2),
        (CONFIGURED, {"prices": {"sell": GRID}}, [1015, 1025], 1),
        (CONFIGURED, {"bounds": {"low": 1, "high": 4}}, [1008], 1),
        (SHIFTS, {"rates": {"day": GRID}, "by_level": {1: {"grid": [4]}}}, [334, 344], 1),
        (ON_HOST, {"config": {"weights": {"speed": GRID}}}, [1015, 1025], 1),
        (f"{PROBES}:Picky", {"env_config": {"bonus": GRID}}, [10, 20], 1),
        (TIPPED, {"tip": GRID, "config": {"bonus": 2}}, [1017, 1027], 1),
        (TIPPED_TWICE, {"LargeTip": {"tip": GRID}}, [2005, 3005], 1),
        (f"{PROBES}:Gated", {"opening": GRID}, [1, 1], 1),
        (SQUARE, {"area": {"grid": [1.0, 4.0]}}, [11, 24], 2),
        ({"id": SQUARE, "kwargs": {"keeps": "attribute"}}, {"area": {"grid": [4, 9]}}, [24, 39], 2),
        ({"id": SQUARE, "kwargs": {"keeps": "nothing"}}, {"area": {"grid": [4, 9]}}, [4, 9], 1),
        (SQUARE, {"spare": 3.0, "mode": {"grid": ["plain", "spare"]}}, [11, 14], 2),
    ],
)
def test_each_trial_trains_on_its_values_and_the_rest_stays(env, forms, expected, programs):
    plan = plan_of(experiment(env, forms))
    assert (pays(plan), len(plan.cohorts)) == (expected, programs)


def test_an_included_trial_has_the_fixed_entries_that_it_leaves_out():
    include = [{}, {"env": {"config": {"base": 7.0}}}]
    plan = plan_of(experiment(CONFIGURED, {"config": {"bonus": GRID}}, include=include))
    assert pays(plan) == [1005, 1007, 1015, 1025]


def test_the_environment_that_scores_keeps_the_entries_that_it_leaves_out():
    scoring = {"env": {"kwargs": {"config": {"bonus": 30.0}}}}
    assert (
        pay_in(spec_of(experiment(CONFIGURED, {}, eval=scoring)).groups[0].envs.scoring.env, {})
        == 1035
    )


@pytest.mark.release
def test_they_go_through_pbt_a_resume_the_report_and_best_yaml(interrupt_at):
    forms = {"config": {"bonus": jt.Range(0, 9)}, "tip": jt.Schedule({0: 50, 64: 0})}
    keys = experiment(TIPPED, forms, trials=4, scheduler=jt.PBT(interval=32, quantile=0.5))
    interrupt_at("train_towards", 3)
    with pytest.raises(KeyboardInterrupt):
        jt.tune(keys, out="run", quiet=True)
    result = jt.tune("run", quiet=True)
    again = jt.tune(result.path / "best.yaml", run={"devices": 2, "report": False}, quiet=True)
    for rows in (result.metrics, again.metrics.assign(**constants_of(again))):
        wanted = 1005 + rows["env.config.bonus"] + rows["env.tip"]
        assert rows["train_return"].tolist() == pytest.approx(wanted.tolist())
        assert (rows["score"] == 1005).all()
    assert "env.config.bonus" in page(result)


def constants_of(result):
    bonus = result.best.hparams["env"]["config"]["bonus"]
    return {} if "env.config.bonus" in result.varied else {"env.config.bonus": bonus}


def test_a_run_in_which_a_dict_replaced_the_fixed_one_goes_on_so():
    keys = experiment(CONFIGURED, {"config": {"bonus": 2.0}})
    manifest = manifest_of(spec_of(keys)) | {"began_in": 2}
    stored = manifest["experiment"]["hparams"]
    stored["env.config"] = {"bonus": stored.pop("env.config.bonus")}
    env = spec_of(keys, manifest).groups[0].envs.for_structure({"env.config": {"bonus": 2.0}})
    assert pay_in(env, {}) == 1003


@pytest.mark.parametrize(
    "flat",
    [
        {"gamma": 1, "env.a.b.c": {"grid": [1]}, "env.a.d": [1], "env.e": {1: 2}},
        {"env.bounds.low": 0, "env.bounds.high": 1},
        {"env.a": {"choice": [{"b": 1}]}, "env.a.c": 2},
    ],
)
def test_names_come_back_from_a_file_as_they_were(flat):
    assert flattened(nested(flat)) == flat


@pytest.mark.parametrize(
    ("env", "forms", "message"),
    [
        (SQUARE, {"area": jt.Range(1.0, 9.0)}, "a program of its own"),
        (setting_probes.Square(), {"area": GRID}, "derives more from area"),
        (SQUARE, {"spare": GRID, "mode": {"grid": ["plain", "other"]}}, "spare: has no effect"),
        (ON_HOST, {"config": {"bonsu": 1}}, "config has no entry bonsu. Did you mean bonus?"),
        (ON_HOST, {"config": {"grid": [{"bonsu": 1}]}}, "config has no entry bonsu"),
        (f"{PROBES}:Picky", {"env_config": {"bonsu": GRID}}, "never looks up bonsu in env_config"),
        (
            {"id": "CartPole-v1", "params": {"length": 1, "masscart": 2}},
            {},
            "masscart has no effect",
        ),
        (ON_HOST, {"bonus": 1}, "Did you mean config.bonus?"),
        (SHIFTS, {"rates": {"nihgt": 1}}, "Did you mean night?"),
        (CONFIGURED, {"config": {"bonus": {"low": 1, "hihg": 2}}}, "write {low: ..., high: ...}"),
        (CONFIGURED, {"config": {"grid": [{"bonus": GRID}]}}, "inside a list or another search"),
        (CONFIGURED, {"config": {"bonus": {"values": [1, 2]}}}, "Here it is {choice: [1, 2]}"),
        (CONFIGURED, {"config": {"bonus": "0.1,0.2"}}, "Here it is {grid: [0.1, 0.2]}"),
        (TIPPED_TWICE, {"tip": 1}, "as in hparams.env.Tip.tip"),
        (ON_HOST | {"kwargs": {"config": {"bonus": GRID}}}, {}, "to hparams.env.config.bonus."),
        (
            CONFIGURED | {"params": {"prices": {"buy": jt.Range(0, 1)}}},
            {},
            "hparams.env.prices.buy",
        ),
        ({"id": SQUARE, "kwargs": {"area": "interval(1, 4)"}}, {}, "area, as {low: 1, high: 4}"),
        (
            ON_HOST | {"wrappers": [{"id": f"{PROBES}:Tip", "kwargs": {"tip": GRID}}]},
            {},
            "move it to hparams.env.Tip.tip",
        ),
    ],
)
def test_what_would_not_take_effect_is_refused(env, forms, message):
    with pytest.raises(jt.ConfigError, match=re.escape(message)):
        spec_of(experiment(env, forms))


def test_data_that_looks_like_a_range_is_taken_where_the_default_does_too():
    env = CONFIGURED | {"kwargs": {"bounds": {"low": 1, "high": 3}}}
    assert pays(plan_of(experiment(env, {}))) == [1003]


def test_best_yaml_holds_the_winners_entries_and_a_wrappers_argument():
    forms = {"config": {"bonus": jt.Range(0, 9)}, "tip": 50}
    result = jt.tune(experiment(TIPPED, forms, trials=4, total_steps=32), quiet=True)
    wanted = 1055 + result.metrics["env.config.bonus"]
    assert result.metrics["train_return"].tolist() == pytest.approx(wanted.tolist())
    source = yaml.safe_load((result.path / "best.yaml").read_text())
    assert source["hparams"]["env"] == result.best.hparams["env"]
