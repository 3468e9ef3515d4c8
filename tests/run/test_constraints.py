"""Recorded metrics, and bounds on them."""

import signal
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.report.terminal import outcome
from jaxtune.selection.constraints import Bound, below_the_feasible, pareto_front
from jaxtune.selection.estimates import measured
from jaxtune.selection.objective import Objective
from jaxtune.selection.play_off import choose
from tests.scripted import scripted_run, scripted_spec
from tests.support import small, tune

COSTLY = {"ent_coef": jt.Range(0.0, 1.0), "learning_rate": 1e-3}


class Costly(jt.Env):
    """Three steps that each pay 1. The info counts them, in tens."""

    observation_space, action_space, max_steps = jt.Box(0, 1, (1,)), jt.Discrete(2), 3

    def reset(self, key, params):
        return 0, jnp.ones(1)

    def step(self, key, state, action, params):
        info = {"cost": 10.0 * (state + 1), "risk": {"tail": 0.5}}
        return jt.Step(state + 1, jnp.ones(1), 1, False, info=info)


class CostlyInPython(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        info = {"cost": 10.0 * self.steps, "risk": {"tail": 0.5}}
        return np.ones(1, np.float32), 1.0, self.steps == 3, False, info


def greed(config, step, trial, seed):
    """The score and the cost both rise with ent_coef, so the best feasible one is at the bound."""
    luck = np.random.default_rng([step, trial, seed]).normal(scale=0.005, size=2)
    return {"return": config["ent_coef"] + luck[0], "cost": config["ent_coef"] + luck[1]}


def constrained(bound=0.4, **keys):
    scoring = {"constraints": {"info.cost": bound if isinstance(bound, dict) else {"max": bound}}}
    return small(COSTLY, env=Costly, eval=scoring, **{"trials": 32, "validate": "auto"} | keys)


def last_value(form):
    return [*form["schedule"].values()][-1] if isinstance(form, dict) else form


@pytest.mark.parametrize(
    "keys",
    [{}, {"search": "auto"}, {"search": "tpe"}, {"scheduler": jt.PBT(interval=32)}],
    ids=["sobol", "auto", "tpe", "pbt"],
)
def test_the_best_feasible_config_wins(keys):
    result = scripted_run(greed, config=constrained(**keys))
    assert 0.34 < last_value(result.best.hparams["ent_coef"]) < 0.405
    assert result.best.feasible
    assert result.best_agent.metrics["info.cost"]["mean"] <= 0.4
    assert result.metrics["score"].max() > 0.9  # which breaks the bound


def test_a_search_that_learns_draws_near_the_bound_and_halving_keeps_the_feasible():
    result = scripted_run(greed, config=constrained(search="auto", trials=64))
    first, second = np.split(result.members["ent_coef"].to_numpy(), 2)
    assert (second <= 0.4).mean() > (first <= 0.4).mean() + 0.2
    assert result.members.query("status == 'finished'")["info.cost"].max() < 0.42


@pytest.mark.parametrize("bound", [0.2, 0.4])
def test_a_model_of_the_bound_that_is_a_little_off_does_not_spoil_a_wave(bound):
    """It is off because the portfolio's values all lie near 0."""
    result = scripted_run(greed, config=constrained(bound, search="auto", trials=64))
    _, second = np.split(result.members["ent_coef"].to_numpy(), 2)
    assert np.median(abs(second - bound)) < 0.06
    assert (second <= bound).mean() > 0.3
    assert result.members.query("status == 'finished'")["info.cost"].max() < bound + 0.02


def test_a_lower_bound_and_a_lower_score_mirror_it():
    experiment = constrained({"min": 0.6})
    experiment["eval"]["mode"] = "min"
    assert 0.595 < scripted_run(greed, config=experiment).best.hparams["ent_coef"] < 0.66


def test_the_result_has_the_winners_interval_and_says_whether_it_is_clear():
    experiment = constrained(trials=None, validate={"top": 2, "seeds": 8})
    experiment["hparams"]["ent_coef"] = jt.Grid([0.1, 0.3, 0.9])
    result = scripted_run(greed, config=experiment)
    found, costs = (
        result.best.metrics["info.cost"],
        result.validation.query("trial == 1")["info.cost"],
    )
    reach = 2.3646 * costs.sem()  # Student's t for 8 values
    assert [found[x] for x in ("low", "high")] == pytest.approx(
        costs.mean() + reach * np.array([-1, 1]), 1e-4
    )
    assert "so the bound of at most 0.4 is clearly met." in outcome(result)
    assert result.trials[["trial", "feasible"]].values.tolist() == [
        [1, True],
        [0, True],
        [2, False],
    ]
    study = result.to_optuna()
    assert study.best_trial.user_attrs["trial"] == 1


def test_a_leader_that_was_feasible_by_luck_does_not_win():
    def lucky(config, step, trial, seed):
        return {"return": config["ent_coef"], "cost": config["ent_coef"] - 0.3 * (seed == 0)}

    result = scripted_run(lucky, config=constrained())
    assert result.best.feasible
    assert 0.3 < result.best.hparams["ent_coef"] <= 0.4


def test_where_nothing_is_feasible_it_says_so_first_and_the_nearest_wins():
    result = scripted_run(greed, config=constrained(-0.5))
    assert not result.best.feasible
    assert result.best.hparams["ent_coef"] < 0.07
    assert outcome(result).startswith("Nothing is feasible: no trial has info.cost at most -0.5.")
    assert "is clearly not met" in outcome(result)


def test_stop_score_waits_for_a_feasible_trial():
    result = scripted_run(greed, config=constrained(stop={"score": 0.5}, validate=None))
    assert set(result.members["status"]) == {"finished"}


def test_a_metric_that_is_not_finite_is_infeasible():
    def broken(config, step, trial, seed):
        return {"return": config["ent_coef"], "cost": np.nan if config["ent_coef"] > 0.5 else 0}

    assert 0.4 < scripted_run(broken, config=constrained()).best.hparams["ent_coef"] <= 0.5


def test_it_resumes_as_an_unbroken_run_and_keeps_its_bounds():
    def interrupt(rows):
        if rows["trial"].max() >= 16:
            signal.raise_signal(signal.SIGINT)

    experiment = constrained(search="auto")
    with pytest.raises(KeyboardInterrupt):
        scripted_run(greed, "broken", experiment, [interrupt])
    with pytest.raises(jt.ConfigError, match=r"constraints.info.cost.max: 0.4 → 0.5"):
        scripted_run(greed, "broken", constrained(0.5, search="auto"))
    for out in ("broken", "whole"):
        scripted_run(greed, out, experiment)
    for name in ("results.csv", "metrics.csv", "validation.csv"):
        assert Path("broken", name).read_text() == Path("whole", name).read_text()


def test_a_warm_start_learns_what_was_feasible():
    scripted_run(greed, "first", constrained())
    second = scripted_run(greed, config=constrained(search={"warm_start": "first"}, trials=8))
    assert second.members["ent_coef"].median() < 0.45


@pytest.mark.parametrize(
    ("env", "run"),
    [
        (Costly, {}),
        (CostlyInPython, {"compile_env": True}),
        (CostlyInPython, {"compile_env": False}),
    ],
    ids=["jax", "compiled", "workers"],
)
def test_recorded_metrics_reach_every_table_in_each_kind_of_environment(env, run):
    scoring = {"record": ["length", "info.risk.tail"], "constraints": {"info.cost": {"max": 30}}}
    result = tune(env=env, eval=scoring, run=run, trials=2, validate={"top": 2, "seeds": 3})
    true = {"info.cost": 30, "length": 3, "info.risk.tail": 0.5}
    for table in (result.members, result.metrics, result.validation, result.trials):
        assert table[[*true]].drop_duplicates().to_dict("records") == [true]
    assert jt.load(result.path).evaluate(episodes=4).metrics == true
    assert {name: x["mean"] for name, x in result.best_agent.metrics.items()} == true
    assert result.best.feasible


@pytest.mark.parametrize("env", [Costly, CostlyInPython])
def test_a_key_that_the_environment_lacks_is_refused_with_those_that_it_has(env):
    with pytest.raises(
        jt.ConfigError, match=r"eval.constraints: .* no debt. Its keys are cost, risk"
    ):
        scripted_spec(small(env=env, eval={"constraints": {"info.debt": {"max": 1}}}))
    with pytest.raises(
        jt.ConfigError, match=r"eval.record: info\['risk'\] must be a single number"
    ):
        scripted_spec(small(env=env, eval={"record": "info.risk"}))


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ({"info.cost": 0.02}, "expected min or max"),
        ({"info.cost": {"min": 2, "max": 1}}, "min is above max"),
        ({"info.cost": {"maximum": 1}}, "maximum: unknown key"),
        ({"cost": {"max": 1}}, "write info.cost"),
        (["info.cost"], "expected bounds such as"),
    ],
)
def test_a_bound_that_is_written_wrongly_is_refused(written, problem):
    with pytest.raises(jt.ConfigError, match=problem):
        scripted_spec(small(env=Costly, eval={"constraints": written}))


def test_a_bound_is_clear_only_if_all_of_the_interval_agrees():
    def told(values):
        return measured(np.array(values)[:, None], Bound("x", max=1))[3:]

    assert told([0.1, 0.2, 0.3]) == (True, True)
    assert told([0.5, 0.9, 1.3]) == (True, False)
    assert told([0.7, 1.1, 1.5]) == (False, False)
    assert told([2.1, 2.2, 2.3]) == (False, True)
    assert told([0.1]) == (True, False)


def test_the_infeasible_go_below_the_feasible_with_the_nearest_first():
    lowered = below_the_feasible(np.array([1.0, 9, 5, 2, np.nan]), np.array([0, 0.5, 0.1, 0, 0]))
    assert np.argsort(-lowered).tolist() == [3, 0, 2, 1, 4]


def test_the_pareto_front_has_those_that_no_other_beats_in_both():
    front = pareto_front(np.array([3, 2, 2.5, 1, np.nan]), np.array([3, 1, 4, 1, 0]))
    assert front.tolist() == [0, 1]


def test_a_play_off_seldom_ships_an_agent_that_only_luck_made_feasible():
    rng, objective = np.random.default_rng(0), Objective(record=("x",), bounds=(Bound("x", max=1),))
    costs = np.linspace(1.3, 0.7, 16)  # which are their scores too

    def play(agents, batches):
        return costs[agents, None, None] + 0.5 * rng.normal(
            size=(len(agents), 2, 16 * len(batches))
        )

    shipped = costs[[choose(play, 16, 400, 16, objective).agent for _ in range(200)]]
    assert (shipped > 1).mean() < 0.05
    assert shipped.mean() > 0.85


def test_auto_draws_where_the_bound_is_and_not_away_from_it():
    def draws(seed):
        result = scripted_run(greed, config=constrained(search="auto", validate=None, seed=seed))
        return result.members["ent_coef"][16:]

    assert np.median(np.concatenate([*map(draws, range(3))])) > 0.33


def test_a_feasible_leader_wins_though_one_of_its_retrainings_diverged():
    def shaky(config, step, trial, seed):
        return {"return": np.nan if (trial, seed) == (0, 3) else 1, "cost": config["ent_coef"]}

    experiment = constrained(trials=None, validate={"top": 2, "seeds": 10})
    experiment["hparams"]["ent_coef"] = jt.Grid([0.1, 0.9])
    best = scripted_run(shaky, config=experiment).best
    assert (best.trial, best.feasible) == (0, True)


def test_evaluating_on_the_command_line_says_whether_the_bound_is_met():
    with pytest.warns(jt.JaxtuneWarning, match="Nothing is feasible"):
        result = tune(env=Costly, eval={"constraints": {"info.cost": {"max": 29}}}, trials=2)
    told = CliRunner().invoke(app, ["evaluate", str(result.path), "--episodes", "4"]).output
    assert "info.cost is 30, so the bound of at most 29 is clearly not met." in told


def test_it_says_how_many_retrainings_broke_a_bound_that_their_mean_keeps():
    def score(config, step, trial, seed):
        return {"return": seed, "cost": 0.5 * (seed in (2, 3))}

    result = scripted_run(score, config=constrained(trials=2, validate={"top": 1, "seeds": 7}))
    assert result.best.feasible
    assert "2 of its 7 retrainings broke a bound." in outcome(result)
