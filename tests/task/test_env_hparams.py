"""``hparams.env``. Training returns show what a member trained on, and scores what scored it."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.report.page import page
from tests.envs.support import idle, tune_idle
from tests.run.stopping import assert_same_results
from tests.support import (
    PROBES,
    ROOT,
    plan_of,
    population_of,
    spec_of,
    train,
)

PAID, ON_HOST = f"{PROBES}:Paid", f"{ROOT}/tests/envs/host_probes.py:Paid"
SEARCHED = {"bonus": {"low": 0.0, "high": 5.0}, "wage": {"choice": [1.0, 2.0, 3.0]}}
PBT = {"type": "pbt", "interval": 32, "quantile": 0.5}


def paid(forms, env=PAID, **keys):
    return idle({"env": forms}, env=env, **keys)


def run(forms, out=None, **keys):
    return jt.tune(paid(forms, **keys), out=out, quiet=True)


def assert_trained_on_its_own_values(result):
    rows = result.metrics
    pay = rows["env.bonus"] + rows.get("env.wage", 1)
    assert pay.nunique() > 1
    assert rows["train_return"].tolist() == pytest.approx((4 * pay).tolist(), rel=1e-5)
    assert (rows["score"] == 4).all()


def test_params_and_arguments_vary_in_one_program_and_never_reach_the_score():
    result = run(SEARCHED, validate={"top": 2, "seeds": 2})
    assert_trained_on_its_own_values(result)
    assert result.summary["programs"] == 1
    assert (result.validation["score"] == 4).all()
    assert {"env.bonus", "env.wage"} <= {*result.varied} & {*result.trials}
    assert result.plot.score("env.bonus").layout.xaxis.title.text == "env.bonus"
    assert "env.wage" in page(result)

    values = result.best.hparams["env"]
    assert values["bonus"] == pytest.approx(result.trials["env.bonus"][0])
    again = jt.tune(result.path / "best.yaml", run={"devices": 2, "report": False}, quiet=True)
    assert again.metrics["train_return"].tolist() == pytest.approx([4 * sum(values.values())] * 5)


def test_a_schedule_is_a_curriculum():
    result = run({"bonus": {"schedule": {0: 3.0, 64: 0.0}}, "wage": 1.0})
    assert result.metrics.query("trial == 0")["train_return"].tolist() == [16, 16, 4, 4, 4]


@pytest.mark.release
def test_pbt_mutates_them_and_resumes(interrupt_at):
    expected = run(SEARCHED, scheduler=PBT, env=f"{PROBES}:PaidByChance")
    assert (expected.lineage["env.bonus_new"] != expected.lineage["env.bonus_donor"]).any()
    rows = expected.metrics
    assert rows["train_return"].tolist() == pytest.approx(
        (4 * (rows["env.bonus"] + rows["env.wage"])).tolist(), abs=0.01
    )
    assert rows["score"].between(4, 4.01).all()
    interrupt_at("clone", 2)
    with pytest.raises(KeyboardInterrupt):
        run(SEARCHED, "stopped", scheduler=PBT, env=f"{PROBES}:PaidByChance")
    assert_same_results(jt.tune("stopped", quiet=True), expected)


def test_the_accelerators_plan_holds_large_params_once():
    plan = plan_of(paid(SEARCHED, run={"plan": "vmap", "devices": 1}))
    population = train(population_of(plan), 16)
    assert max(x.size for x in jax.tree.leaves(population.members)) < 10_000
    large = {id(x) for x in jax.tree.leaves(population.shared) if x.size >= 100_000}
    assert len(large) == 1
    pay = [config["env.bonus"] + config["env.wage"] for config in plan.spec.draws.configs]
    tally = population.evaluate(np.ones(4, bool)).tally
    assert (tally[0] / tally[1]).tolist() == pytest.approx([4 * x for x in pay], rel=1e-5)


@pytest.mark.parametrize("name", ["rooms", "days"])
def test_what_sets_a_shape_or_the_time_limit_is_a_structure(name):
    plan = plan_of(paid({name: {"grid": [1, 2]}, "bonus": SEARCHED["bonus"]}))
    envs = [cohort.workload.env for cohort in plan.cohorts]
    assert [env.max_steps for env in envs] == ([1, 2] if name == "days" else [4, 4])
    assert {cohort.workload.scoring.max_steps for cohort in plan.cohorts} == {4}


def test_a_gymnax_param_reaches_the_physics():
    forms = {"force_mag": {"grid": [1.0, 30.0]}}
    (cohort,) = plan_of(paid(forms, "CartPole-v1", trials=2)).cohorts
    env, key = cohort.workload.env, jax.random.key(0)

    def speed(force):
        params = env.params_for(env.params, {"env.force_mag": force})
        return env.step(key, env.start(key, params), 1, params).episode.obs[1]

    still, weak, strong = jax.jit(jax.vmap(speed))(np.float32([0, 1, 30]))
    assert (strong - still) / (weak - still) == pytest.approx(30, rel=1e-3)


@pytest.mark.release
def test_each_team_of_many_agents_trains_on_them():
    env = {"id": "Battle", "kwargs": {"map_size": 12, "max_cycles": 4}}
    keys = {"trials": None, "policies": "team", "total_steps": 16, "eval": {"episodes": 1}}
    forms = {"learning_rate": 0, "env": {"step_reward": {"grid": [0.0, 10.0]}}}
    result = tune_idle(forms, env=env, **keys)
    assert result.summary["programs"] == 1
    assert result.metrics["train_return"].diff()[1] > 30
    assert (result.members["score"] < 5).all()


def test_a_gymnasium_environment_has_its_members_arguments_also_after_a_resume(interrupt_at):
    forms = {"bonus": {"schedule": {0: 3.0, 64: 0.0}}, "day": {"grid": ["monday", "holiday"]}}
    interrupt_at("train_towards", 2)
    with pytest.raises(KeyboardInterrupt):
        run(forms, "stopped", env=ON_HOST, trials=2)
    result = jt.tune("stopped", quiet=True)
    returns = result.metrics.groupby("env.day")["train_return"].agg(list).to_dict()
    assert returns == {"monday": [16, 16, 4, 4, 4], "holiday": [32, 32, 8, 8, 8]}
    assert (result.metrics["score"] == 4).all()
    assert result.summary["programs"] == 1


@pytest.mark.parametrize(
    ("env", "forms", "message"),
    [
        (PAID, {"bonsu": 1.0}, r"Did you mean bonus\?.*wage.*rooms"),
        (ON_HOST, {"wage": 1.0}, "no such param or argument.*bonus, day, sensors"),
        (PAID, {"unused": {"grid": [0.0, 1.0]}}, "env.unused: has no effect"),
        (PAID, {"sensors": {"grid": [1, 2]}}, "with 2, it observes.*scored on the fixed"),
        (ON_HOST, {"sensors": {"grid": [1, 2]}}, "with 2, it observes.*scored on the fixed"),
        (PAID, {"rooms": {"schedule": {0: 1, 64: 2}}}, "a program of its own"),
        (PAID, {"bonus": {"low": 1.0, "hihg": 2.0}}, "env.bonus"),
        (PAID, [1], "expected names and values"),
    ],
)
def test_what_cannot_be_searched_is_refused(env, forms, message):
    with pytest.raises(jt.ConfigError, match=message):
        spec_of(paid(forms, env))


def test_an_override_changes_one_name_and_keeps_the_others():
    Path("x.json").write_text(json.dumps(paid(SEARCHED)))
    result = jt.tune("x.json", hparams={"env": {"wage": 2.0}}, quiet=True)
    rows = result.metrics
    assert rows["train_return"].tolist() == pytest.approx((4 * (2 + rows["env.bonus"])).tolist())


def test_each_policy_of_many_agents_is_given_the_members_values():
    env = {"id": "Battle", "kwargs": {"map_size": 12}}
    match = (
        spec_of(paid({"step_reward": jt.Range(0.0, 10.0)}, env)).groups[0].envs.for_structure({})
    )

    @jax.jit
    def reward(key, value):
        params = match.params_for(match.params, {"env.step_reward": value})
        return match.step(key, match.start(key, params), np.full((2, 2), 6), params).reward

    assert reward(jax.random.key(0), 7.0).tolist() == [[7, 7], [7, 7]]
