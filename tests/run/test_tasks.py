"""One config for several tasks."""

import shlex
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
from jaxtune.selection.tasks import Scale, range_of
from tests.scripted import scripted_run, scripted_spec
from tests.support import PROBES, plan_of, small

THREE = [f"{PROBES}:{name}" for name in ("Drift", "Constant", "Corridor")]
NAMES = [f"probes.py:{name}" for name in ("Drift", "Constant", "Corridor")]


class Wage(jt.Env):
    """Pays its `wage` at each of three steps."""

    observation_space, action_space, max_steps = jt.Box(0, 1, (1,)), jt.Discrete(2), 3

    def __init__(self):
        self.params = {"wage": 1.0, "bonus": 0.0}

    def reset(self, key, params):
        return 0, jnp.ones(1)

    def step(self, key, state, action, params):
        pay = params["wage"] + params["bonus"]
        return jt.Step(state, jnp.ones(1), pay, False, info={"cost": self.params["wage"]})


class WageInPython(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.ones(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(2, np.float32), 100.0, self.steps == 4, False, {"cost": 7.0}


def on(tasks=THREE, hparams=(), **keys):
    hparams = {"ent_coef": jt.Range(0.0, 1.0), "learning_rate": 1e-3} | dict(hparams)
    return small(hparams, **{"env": None, "tasks": tasks, "trials": 32, "validate": "auto"} | keys)


def pulled_apart(config, step, trial, seed):
    """Each task is best at its own ent_coef, and their scales differ a thousandfold."""
    best, scale = [(0.1, 1000), (0.5, 1), (0.9, 30)][config["task"]]
    luck = np.random.default_rng([config["task"], step, trial, seed]).normal(scale=0.002)
    return scale * (1 - (config["ent_coef"] - best) ** 2 + luck)


@pytest.mark.parametrize(
    "keys", [{}, {"search": "auto"}, {"scheduler": "halving"}, {"seeds": 2}], ids=str
)
@pytest.mark.parametrize("has_ranges", [False, True])
def test_the_compromise_wins_whatever_the_scales(keys, has_ranges):
    ranges = [[0, scale] if has_ranges else None for scale in (1000, 1, 30)]
    tasks = [{"env": env, "range": ends} for env, ends in zip(THREE, ranges, strict=True)]
    result = scripted_run(pulled_apart, config=on(tasks, **keys))
    assert result.best.hparams["ent_coef"] == pytest.approx(0.5, abs=0.05)
    assert result.tasks["task"].tolist() == NAMES
    assert result.tasks["validated"].tolist() == pytest.approx([840, 1, 25.2], rel=0.06)
    assert {task["best_agent"]["trial"] for task in result.summary["tasks"]} == {result.best.trial}


def test_the_score_is_the_mean_of_the_normalised_ones():
    tasks = [
        {"env": env, "range": [1, 1 + width]} for env, width in zip(THREE, [2, 4, 8], strict=True)
    ]
    result = scripted_run(lambda config, *_: 3.0, config=on(tasks, trials=8))
    assert result.best.score == result.best.validation["mean"] == pytest.approx(1.75 / 3)
    assert result.tasks["normalised"].tolist() == [1, 0.5, 0.25]
    assert result.to_optuna().best_value == pytest.approx(1.75 / 3)
    for table in (result.members, result.metrics, result.validation):
        assert table.columns[:3].tolist() == ["trial", "task", "seed"]
        assert set(table["score"]) == {3}


def test_one_outlier_neither_wins_nor_hides_its_task():
    def with_outliers(config, step, trial, seed):
        odd = {0: 1e9, 1: -1e9}.get(trial, 0) * (config["task"] == 1)
        return pulled_apart(config, step, trial, seed) + odd

    experiment = on(include=[{"ent_coef": 0.0}, {"ent_coef": 0.01}], validate=None)
    best = scripted_run(with_outliers, config=experiment).best
    assert best.hparams["ent_coef"] == pytest.approx(0.5, abs=0.05)


def test_a_range_that_is_found_leaves_out_outliers_and_keeps_their_order():
    scores = np.r_[-1e9, np.linspace(0, 1, 18), 1e9]
    low, high = range_of(scores)
    assert -0.5 < low <= 0
    assert 1 <= high < 1.5
    normalised = Scale.of([None], [scores]).normalised(scores, 0)
    assert (np.diff(normalised) > 0).all()
    assert -0.1 <= normalised[0] < normalised[-1] <= 1.1


def test_a_trial_that_diverges_on_one_task_cannot_win():
    def fragile(config, step, trial, seed):
        is_lost = config["task"] == 2 and config["ent_coef"] > 0.5
        return np.nan if is_lost else config["ent_coef"]

    result = scripted_run(fragile, config=on(search="auto"))
    assert 0.4 < result.best.hparams["ent_coef"] <= 0.5
    assert result.trials.query("ent_coef > 0.5")["score"].isna().all()


def test_rungs_and_evaluations_come_at_the_same_share_of_each_tasks_steps():
    tasks = [THREE[0], {"env": THREE[1], "total_steps": 640}]
    result = scripted_run(pulled_apart, config=on(tasks, scheduler="halving", trials=9))
    steps = result.members.pivot(index="trial", columns="task", values="steps")
    assert sorted(steps[NAMES[0]]) == [32] * 6 + [96] * 2 + [160]
    assert (steps[NAMES[1]] == 4 * steps[NAMES[0]]).all()
    assert result.metrics.groupby("task").size().nunique() == 1
    assert result.trials["steps"].max() == 800


def test_a_bound_must_hold_on_each_task():
    def costly(config, step, trial, seed):
        return {"return": config["ent_coef"], "cost": config["ent_coef"] * (1 + config["task"])}

    tasks = [{"env": {"id": Wage, "params": {"wage": x}}} for x in (1.0, 2.0)]
    scoring = {"constraints": {"info.cost": {"max": 0.8}}}
    result = scripted_run(costly, config=on(tasks, eval=scoring))
    assert 0.35 < (found := result.best.hparams["ent_coef"]) <= 0.4
    assert result.tasks["info.cost"].tolist() == pytest.approx([found, 2 * found])
    assert "on its worst task" in outcome(result)


def test_it_resumes_as_an_unbroken_run_and_its_best_yaml_keeps_the_scale():
    def interrupt(rows):
        if rows["trial"].max() >= 16:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        scripted_run(pulled_apart, "broken", on(search="auto"), [interrupt])
    scripted_run(pulled_apart, config="broken")
    whole = scripted_run(pulled_apart, "whole", on(search="auto"))
    for name in ("results.csv", "metrics.csv", "validation.csv"):
        assert Path("broken", name).read_text() == Path("whole", name).read_text()
    again = scripted_run(pulled_apart, config="whole/best.yaml")
    assert again.best.score == pytest.approx(whole.best.validation["mean"], abs=0.03)


def test_a_tasks_steps_can_be_raised():
    def tasks(steps):
        return [{"env": THREE[0], "total_steps": 160}, {"env": THREE[1], "total_steps": steps}]

    scripted_run(pulled_apart, "run", on(tasks(160), total_steps=None, trials=4))
    result = scripted_run(pulled_apart, config="run", tasks=tasks(320))
    assert result.members.groupby("task")["steps"].max()[NAMES[:2]].tolist() == [160, 320]


def test_tasks_of_every_kind_train_and_each_has_a_policy():
    wages = [{"env": {"id": Wage, "params": {"wage": x}}, "name": f"={x}"} for x in (2, 5)]
    tasks = [*wages, {"env": WageInPython, "total_steps": 80}]
    keys = {"trials": 2, "validate": {"top": 1, "seeds": 2}, "run": {"compile_env": False}}
    experiment = on(tasks, eval={"record": ["info.cost"]}, **keys)
    experiment["run"] |= {"report": True, "tensorboard": True}
    result = jt.tune(experiment, quiet=True)
    assert result.summary["programs"] == 2
    for table in (result.members, result.validation):
        means = table.groupby("task", sort=False)[["score", "info.cost"]].mean()
        assert means.values.tolist() == [[6, 2], [15, 5], [400, 7]]
    returns = result.metrics.groupby("task", sort=False)["train_return"].mean()
    assert returns.tolist() == [6, 15, 400]
    assert [task["best_agent"]["score"] for task in result.summary["tasks"]] == [6, 15, 400]
    assert [result.evaluate(task=x, episodes=2).score for x in ("=2", "=5", 2)] == [6, 15, 400]
    assert result.policy(task="=5").predict(np.ones(1))[0] in (0, 1)
    assert jt.load(result.path).policy(task=2).predict(np.ones(2))[0].shape == (1,)
    assert len([*result.path.glob("tensorboard/*")]) == 6
    with pytest.raises(jt.ConfigError, match="Name one, with task= or --task: =2, =5"):
        result.policy()
    tuned = jt.tune(small(env=Wage, init_from={"run": result, "task": "=5"}, trials=1), quiet=True)
    assert tuned.best.score == 3


def test_the_command_line_names_a_task():
    tasks = [{"env": {"id": "Pendulum-v1", "params": {"g": g}}} for g in (2, 10)]
    result = jt.tune(on(tasks, trials=2, validate=None), quiet=True)
    assert result.summary["programs"] == 1
    told = CliRunner().invoke(app, ["evaluate", str(result.path), "--task", "1", "--episodes", "2"])
    assert "on Pendulum-v1 (g=10)" in told.output
    with pytest.warns(jt.JaxtuneWarning, match="Not in this entry: the environment's g: 10"):
        result.export("entry.yml", task=1)


@pytest.mark.parametrize(
    ("env", "params", "hparams", "programs"),
    [
        (Wage, [{"wage": 2.0}, {}, {"bonus": 1.0}], {}, 1),
        (Wage, [{"wage": 2.0}, {"wage": 3.0}], {"bonus": jt.Range(0.0, 1.0)}, 1),
        (Wage, [{"wage": 2.0}, {"wage": 3.0}], {"wage": jt.Range(0.0, 1.0)}, 2),
        ("CartPole-v1", [{"length": 1.0}, {"gravity": 5.0}], {}, 1),
        ("CartPole-v1", [{"max_steps_in_episode": 5}, {}], {}, 2),
        ("Pendulum-v1", [{"max_torque": 1.0}, {}], {}, 2),
    ],
)
def test_tasks_share_a_program_where_only_traced_params_differ(env, params, hparams, programs):
    tasks = [{"env": {"id": env, "params": its}} for its in params]
    assert (
        len(plan_of(on(tasks, {"env": hparams} if hparams else {}, trials=2)).cohorts) == programs
    )


def test_tasks_of_one_environment_get_names_of_their_own():
    tasks = ["CartPole-v1", {"env": {"id": "CartPole-v1", "params": {"length": 1}}}, "CartPole-v1"]
    names = ("CartPole-v1 #0", "CartPole-v1 (length=1)", "CartPole-v1 #2")
    assert scripted_spec(on(tasks)).job.tasks.names == names


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"scheduler": "pbt"}, "scheduler: cannot be used with tasks. Its members copy"),
        ({"env": "CartPole-v1"}, "tasks: stands in place of env"),
        ({"tasks": []}, "expected a list such as"),
        ({"tasks": [THREE[0], "CartPol-v1"]}, "tasks.1.env"),
        ({"tasks": [{"env": THREE[0], "range": [1, 1]}]}, "tasks.0.range: expected .low, high."),
        ({"tasks": [{"env": x, "name": "a"} for x in THREE]}, "a name of its own"),
        ({"stop": {"score": 1}}, "needs a range for each task"),
        ({"algo": "dqn", "hparams": {}}, "on the task probes.py:Drift"),
        ({"eval": {"record": ["info.cost"]}}, "on the task probes.py:Drift, the info"),
        (
            {"scheduler": "halving", "tasks": [{"env": THREE[0], "total_steps": 16}, THREE[1]]},
            "round",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_training(keys, problem):
    with pytest.raises(jt.ConfigError, match=problem):
        scripted_spec(on() | keys)


def test_total_steps_that_no_task_uses_is_warned_of():
    with pytest.warns(jt.JaxtuneWarning, match="total_steps has no effect"):
        scripted_spec(on([{"env": x, "total_steps": 320} for x in THREE]))


def test_the_rows_of_the_tasks_add_up_to_the_winners_scores():
    def uneven(config, step, trial, seed):
        return np.nan if (config["task"], seed) == (0, 0) else seed**3 + config["ent_coef"]

    result = scripted_run(uneven, config=on(seeds=2, trials=4))
    assert result.tasks["normalised"].mean() == pytest.approx(result.best.validation["mean"])
    by_task = result.trials.filter(like="score.").iloc[0]
    assert result.tasks["score"].tolist() == pytest.approx(by_task.tolist())


def test_the_advice_doubts_a_range_that_hides_rare_successes_or_stretches_noise():
    def sparse(config, step, trial, seed):
        luck = np.random.default_rng([step, trial, seed]).normal()
        return [95 * (config["ent_coef"] > 0.93) + luck, 500 + luck, 3 + luck][config["task"]]

    told = outcome(scripted_run(sparse, config=on()))
    assert "far better than that count for little more" in told
    assert "differences that may be noise count in full" in told
    assert f"found for {NAMES[2]}" not in told


def test_shifts_take_the_tasks_in_turn_so_that_trials_get_whole_scores():
    room = plan_of(on(THREE[:2], trials=16)).memory // 5
    shifts = plan_of(on(THREE[:2], trials=16, run={"max_memory": f"{room}B"})).shifts
    assert len(shifts) > 2
    assert {task for shift in shifts[:2] for cohort in shift for task in cohort.tasks} == {0, 1}


def test_steps_that_a_task_had_from_the_experiment_can_be_raised():
    scripted_run(pulled_apart, "run", on(THREE[:2], trials=4))
    longer = [THREE[0], {"env": THREE[1], "total_steps": 320}]
    assert scripted_run(pulled_apart, config="run", tasks=longer).trials["steps"].max() == 480


def test_a_trial_cannot_leave_out_a_param_in_which_the_tasks_differ():
    tasks = [{"env": {"id": Wage, "params": {"wage": x}}} for x in (1.0, 5.0)]
    wage, bonus = ({"env": {name: jt.Range(0.0, 2.0)}} for name in ("wage", "bonus"))
    with pytest.raises(jt.ConfigError, match="some trials leave it out, and its fixed value"):
        scripted_spec(on(tasks, wage, include=[{}]))
    result = jt.tune(on(tasks, bonus, include=[{}], trials=1, validate=None), quiet=True)
    assert result.metrics.query("trial == 0")["train_return"].unique().tolist() == [3, 15]


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


def test_a_stored_run_still_scores_its_tasks_without_their_wrappers():
    tasks = [{"env": {"id": WageInPython, "wrappers": [Doubled]}}]
    keys = {"trials": 1, "validate": None, "run": {"compile_env": False}}
    result = jt.tune(on(tasks, eval={"env": {"wrappers": []}}, **keys), quiet=True)
    assert result.members["score"].tolist() == [400]
    assert jt.load(result.path).evaluate(episodes=2).score == 400


def test_an_exported_entry_scores_with_the_nested_arguments_that_the_run_did(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Nested-v0", lambda pay: WageInPython())
    monkeypatch.setitem(gym.registry, spec.id, spec)
    tasks = [{"env": {"id": "gymnasium:Nested-v0", "kwargs": {"pay": {"wage": 1, "bonus": 2}}}}]
    keys = {"trials": 1, "validate": None, "run": {"compile_env": False}}
    scoring = {"env": {"kwargs": {"pay": {"bonus": 0}}}}
    jt.tune(on(tasks, eval=scoring, **keys), quiet=True).export("entry.yml")
    given = Path("entry.yml").read_text().partition("--eval-env-kwargs")[2].splitlines()[0]
    assert shlex.split(given) == ["pay:{'wage': 1, 'bonus': 0}"]
