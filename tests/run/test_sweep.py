"""Whole runs that really train, through jaxtune.tune, judged by their folders."""

import json

import numpy as np
import pytest

import jaxtune as jt
from tests import probes
from tests.engine.support import tiny
from tests.run import score_probes
from tests.support import counting_compiles, plan_of, small, tune


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return tune(trials=2, seeds=2, out=tmp_path_factory.mktemp("run"))


def test_the_folder_holds_what_the_interface_promises(result):
    assert list(result.members.columns) == [
        "trial",
        "seed",
        "status",
        "steps",
        "score",
        "curve_score",
        "learning_rate",
    ]
    assert result.members[["trial", "seed"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert set(result.members["status"]) == {"finished"}
    assert (
        result.metrics.groupby(["trial", "seed"])["step"].agg(list).tolist()
        == [[32, 64, 96, 128, 160]] * 4
    )
    assert result.metrics.tail(4)["score"].tolist() == result.members["score"].tolist()
    assert {"train_return", "policy_loss", "value_loss", "entropy", "learning_rate"} <= {
        *result.metrics
    }

    summary = json.loads((result.path / "summary.json").read_text())
    assert (summary["status"], summary["env_steps"], summary["programs"]) == ("finished", 640, 1)
    assert (summary["format"], summary["plan"], len(summary["devices"])) == (3, "blocks", 2)
    assert min(summary["compile_seconds"], summary["train_seconds"], summary["env_seconds"]) > 0


def test_policies_that_are_loaded_twice_draw_different_noise(result):
    assert (result.policy().predict([0, 0])[0] != result.policy().predict([0, 0])[0]).all()


def test_the_best_trial_has_the_best_mean(result):
    members, loaded = result.members, jt.load(result.path)
    means = members.groupby("trial")["score"].mean()
    assert (loaded.best.trial, loaded.best.score) == (means.idxmax(), pytest.approx(means.max()))
    assert loaded.best.hparams["learning_rate"] == members["learning_rate"][2 * loaded.best.trial]
    assert loaded.best_agent == result.best_agent
    assert loaded.trials["trial"][0] == loaded.best.trial
    assert (
        loaded.trials["score_std"][0]
        == members[members["trial"] == loaded.best.trial]["score"].std()
    )
    assert members["score"].nunique() == 4


def test_config_yaml_runs_as_it_is_and_gives_identical_results(result):
    again = jt.tune(result.path / "config.yaml", quiet=True)
    for name in ("results.csv", "metrics.csv", "config.yaml", "best.yaml"):
        assert (again.path / name).read_bytes() == (result.path / name).read_bytes()
    assert again.path.parent.name == "runs"


def test_another_seed_gives_other_members():
    first, second = (score_probes.tune(hparams={"luck": 1}, seed=seed) for seed in (0, 1))
    assert first.best.score != second.best.score


def test_how_often_members_are_evaluated_changes_no_score(result):
    rarely = tune(trials=2, seeds=2, eval={"every": 10**6})
    assert rarely.members["score"].equals(result.members["score"])
    assert len(rarely.metrics) == 4


def test_wild_trials_diverge_rank_last_and_harm_nobody():
    wild, clean = (
        tune({"learning_rate": jt.Grid([1e-3, rate, 2e-3, 3e-3])}) for rate in (1e30, 1e-3)
    )
    assert wild.members.loc[1, ["status", "steps"]].tolist() == ["diverged", 16]
    assert np.isnan(wild.members["score"][1])
    assert wild.trials["trial"].iloc[-1] == 1
    assert wild.members.drop(index=1).equals(clean.members.drop(index=1))


def test_scores_are_raw_and_an_endless_episode_is_cut_and_flagged():
    hparams = {
        "gamma": jt.Grid([0.1, 1]),
        "norm_reward": jt.Grid([True, False]),
        "learning_rate": 0.01,
    }
    with pytest.warns(jt.JaxtuneWarning, match="cut short at 7 steps"):
        result = tune(hparams, env=probes.Constant(max_steps=50), eval={"max_steps": 7})
    assert set(result.metrics["score"]) == {7}
    assert set(result.metrics["cut_episodes"]) == {4}
    # Both episodes of a member end at its 100th step. Before and after, none has ended.
    returns = result.metrics[result.metrics["trial"] == 0]["train_return"]
    assert returns.fillna(-1).tolist() == [-1, -1, -1, 50, -1]
    assert set(result.members["status"]) == {"finished"}


def test_evaluation_settings_take_effect(result):
    lengths = jt.tune(tiny(eval={"metric": "length", "aggregate": "min", "mode": "min"}))
    assert set(lengths.members["score"]) <= {1, 2, 3, 4, 5, 6}
    assert lengths.best.score == lengths.members["score"].min()
    drawn = tune(trials=2, seeds=2, eval={"deterministic": False})
    assert (drawn.members["score"] != result.members["score"]).all()


def test_a_score_can_be_a_figure_of_the_last_step_in_another_environment():
    class Counting(probes.Constant):
        action_space = score_probes.Pays.action_space

        def step(self, key, state, action, params):
            return super().step(key, state, action, params)._replace(info={"ten": 10 * state + 10})

    other = {"env": {"kwargs": {"max_steps": 3}}, "metric": "info.ten"}
    result = score_probes.tune(env=Counting, eval=other)
    assert set(result.metrics["score"]) == {30}
    assert set(result.metrics["train_return"]) == {5}
    with pytest.raises(
        jt.ConfigError, match=r"eval.metric: .* has no tin. Its keys are ten. Did you"
    ):
        tune(env=Counting, eval={"metric": "info.tin"})


def test_42_configs_advance_together():
    grid = {
        "unused": jt.Grid(np.linspace(0, 1, 6)),
        "learning_rate": jt.Grid(10.0 ** -np.arange(1, 8)),
    }
    result = jt.tune(tiny(grid, trials=None, run={"devices": "auto"}), quiet=True)
    assert result.metrics["step"].tolist() == np.repeat([32, 64, 96, 128, 160], 42).tolist()
    assert (result.summary["shifts"], result.summary["programs"]) == (1, 1)


def test_schedules_change_value_and_loop_hyperparameters_in_one_program():
    schedules = {"n_steps": jt.Schedule({0: 8, 40: 3}), "n_epochs": jt.Schedule({0: 1, 100: 4})}
    schedules["learning_rate"] = jt.Schedule({0: 0.01, 96: 0})
    with counting_compiles() as compiled:
        result = tune(schedules, trials=1)
    assert compiled.count("jit(train)") == 1
    metrics = result.metrics
    assert metrics["step"].tolist() == [32, 66, 96, 132, 162]
    assert metrics["n_steps"].tolist() == [8, 3, 3, 3, 3]
    assert metrics["n_epochs"].tolist() == [1, 1, 1, 4, 4]
    assert metrics["learning_rate"].tolist() == [0.01, 0.01, 0.01, 0, 0]
    # The entropy of a Gaussian policy depends on its weights alone, so it shows when they freeze.
    assert metrics["entropy"][3] == pytest.approx(metrics["entropy"][4], abs=1e-6)
    assert metrics["entropy"][1] != pytest.approx(metrics["entropy"][2], abs=1e-4)
    assert result.best.hparams["n_steps"] == {"schedule": {0: 8, 40: 3}}


def test_structures_share_one_run_and_one_leaderboard():
    grid = {"n_envs": jt.Grid([2, 4]), "learning_rate": jt.Grid([1e-3, 2e-3, 3e-3, 4e-3])}
    result = jt.tune(tiny(grid, trials=None), quiet=True)
    assert result.summary["programs"] == 2
    assert result.members["curve_score"][result.trials["trial"]].is_monotonic_decreasing
    assert result.members["n_envs"].tolist() == [2] * 4 + [4] * 4
    assert result.metrics["step"].is_monotonic_increasing


def test_buffers_are_sized_for_the_trials_that_there_are():
    plan = plan_of(
        small(trials=0, include=[{"n_envs": 1, "n_steps": 99}, {"n_envs": 9, "n_steps": 3}])
    )
    assert [cohort.learner_sizes["n_steps"] for cohort in plan.cohorts] == [99, 3]


def test_many_structures_get_a_warning_and_idle_settings_make_none():
    with pytest.raises(jt.JaxtuneWarning, match="17 distinct structures"):
        plan_of(small({"n_envs": jt.Grid(range(1, 18))}, trials=None))
    grid = {"network": jt.Grid(["mlp", "lstm"]), "lstm_hidden_size": jt.Grid([2, 3])}
    assert [cohort.size for cohort in plan_of(small(grid)).cohorts] == [2, 1, 1]
