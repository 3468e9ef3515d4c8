"""Whole runs through jaxtune.tune, judged by their folders."""

import json

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.schema import Eval
from jaxtune.config.writing import as_data
from jaxtune.engine.evaluate import EpisodeStats
from jaxtune.engine.scoring import scores_of
from jaxtune.run.callbacks import Callbacks
from jaxtune.run.leaders import find_winner
from jaxtune.run.shift import Shift
from jaxtune.run.state import RunState, Timers
from jaxtune.selection.ranking import rank_trials
from tests import probes
from tests.support import counting_compiles, small, study_of, tune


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
    assert tune(trials=2, seeds=2, seed=1).best.score != result.best.score


def test_best_yaml_retrains_the_winning_config(result):
    retrained = jt.tune(result.path / "best.yaml", seeds=4, quiet=True)
    assert len(retrained.trials) == 1
    assert retrained.best.hparams == result.best.hparams


def test_how_often_members_are_evaluated_changes_no_score(result):
    rarely = tune(trials=2, seeds=2, eval={"every": 10**6})
    assert rarely.members["score"].equals(result.members["score"])
    assert len(rarely.metrics) == 4


def test_a_budget_under_one_rollout_gives_a_score_and_the_true_steps():
    with pytest.warns(jt.JaxtuneWarning, match="more than 10%, taking up to 16 steps"):
        members = tune(total_steps=3).members
    assert members["steps"].tolist() == [16] * 4
    assert members["score"].notna().all()


def test_wild_trials_diverge_rank_last_and_harm_nobody():
    wild, clean = (
        tune({"learning_rate": jt.Grid([1e-3, rate, 2e-3, 3e-3])}) for rate in (1e30, 1e-3)
    )
    assert wild.members.loc[1, ["status", "steps"]].tolist() == ["diverged", 16]
    assert np.isnan(wild.members["score"][1])
    assert wild.trials["trial"].iloc[-1] == 1
    assert wild.members.drop(index=1).equals(clean.members.drop(index=1))


def test_a_run_in_which_all_diverge_has_no_winner():
    with pytest.warns(jt.JaxtuneWarning, match="4 members diverged"):
        result = tune({"learning_rate": 1e30})
    assert (result.best, result.best_agent, result.summary["status"]) == (None, None, "failed")
    assert not (result.path / "best.yaml").exists()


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


def test_evaluation_settings_take_effect():
    lengths = tune(eval={"metric": "length", "aggregate": "min", "mode": "min"})
    assert set(lengths.members["score"]) <= {1, 2, 3, 4, 5, 6}
    assert lengths.best.score == lengths.members["score"].min()
    assert (tune(eval={"deterministic": False}).members["score"] != tune().members["score"]).all()


def test_a_score_can_be_a_figure_of_the_last_step_in_another_environment():
    class Counting(probes.Constant):
        def step(self, key, state, action, params):
            return super().step(key, state, action, params)._replace(info={"ten": 10 * state + 10})

    other = {"env": {"kwargs": {"max_steps": 3}}, "metric": "info.ten"}
    result = tune(env=Counting, eval=other)
    assert set(result.metrics["score"]) == {30}
    assert set(result.metrics["train_return"]) == {5}
    with pytest.raises(jt.ConfigError, match=r"eval.metric: .* has no tin. Did you mean ten"):
        tune(env=Counting, eval={"metric": "info.tin"})


@pytest.mark.parametrize(
    ("aggregate", "score"), [("mean", 16), ("median", 3.5), ("iqm", 4), ("min", 0), ("max", 100)]
)
def test_aggregates(aggregate, score):
    played = EpisodeStats(np.array([[100, 0, 1, 2, 3, 4, 7, 11]]), None, None, None)
    assert scores_of(played, Eval(aggregate=aggregate)).tolist() == [score]


def test_a_lost_seed_ranks_its_trial_down_and_ties_go_to_the_lower():
    score = np.array([[99, np.nan], [np.nan, np.nan], [1, 3], [2, 2], [0, 0]])
    assert rank_trials(np.isnan(score), score, "max").order.tolist() == [2, 3, 4, 0, 1]
    assert rank_trials(np.isnan(score), score, "min").order.tolist() == [4, 2, 3, 0, 1]


def test_reaching_the_score_stops_early_with_a_winner():
    result = tune(stop={"score": -1000})
    assert set(result.members["status"]) == {"stopped"}
    assert set(result.members["steps"]) == {32}
    assert result.summary["status"] == "finished"
    assert result.best.score > -1000
    assert set(tune(stop={"score": 1}).members["steps"]) == {160}


def test_running_out_of_time_stops_mid_interval_with_scores(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(Timers, "elapsed", property(lambda _: next(ticks)))
    with pytest.warns(jt.JaxtuneWarning, match="There is no winner"):
        result = tune(total_steps=10**12, eval={"every": 10**11}, stop={"time": "2s"})
    assert set(result.members["status"]) == {"stopped"}
    assert result.members["score"].notna().all()
    assert 0 < result.members["steps"].max() < 10**11


def test_42_configs_advance_together():
    grid = {
        "gamma": jt.Grid(np.linspace(0, 1, 6)),
        "learning_rate": jt.Grid(10.0 ** -np.arange(1, 8)),
    }
    result = tune(grid, trials=None, run={})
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
    result = tune(grid, trials=None)
    assert result.summary["programs"] == 2
    assert result.members["curve_score"][result.trials["trial"]].is_monotonic_decreasing
    assert result.members["n_envs"].tolist() == [2, 4] * 4
    assert result.metrics["step"].is_monotonic_increasing


def test_small_structures_train_side_by_side_on_different_devices(monkeypatch):
    devices, train = [], Shift.train

    def watched(shift, cohorts):
        devices.append(
            {shift.populations[c].members.steps.sharding.mesh.devices[0] for c in cohorts}
        )
        train(shift, cohorts)

    monkeypatch.setattr(Shift, "train", watched)
    result = tune({"n_envs": jt.Grid([1, 2])}, trials=2)
    assert len(devices[0]) == 2
    assert set(result.members["status"]) == {"finished"}


def test_buffers_are_sized_for_the_trials_that_there_are():
    study = study_of(
        small(trials=0, include=[{"n_envs": 1, "n_steps": 99}, {"n_envs": 9, "n_steps": 3}])
    )
    assert [cohort.workload.largest_n_steps for cohort in study.cohorts] == [99, 3]


def test_a_change_scheduled_after_the_end_gets_a_warning():
    with pytest.warns(jt.JaxtuneWarning, match="schedule of gamma changes at or after"):
        study_of(small({"gamma": jt.Schedule({0: 0.9, 160: 1})}))


def test_many_structures_get_a_warning_and_idle_settings_make_none():
    with pytest.raises(jt.JaxtuneWarning, match="17 distinct structures"):
        study_of(small({"n_envs": jt.Grid(range(1, 18))}, trials=None))
    grid = {"network": jt.Grid(["mlp", "lstm"]), "lstm_hidden_size": jt.Grid([2, 3])}
    assert [cohort.size for cohort in study_of(small(grid)).cohorts] == [2, 1, 1]


def test_a_winner_is_written_without_the_settings_that_had_no_effect_on_it():
    study = study_of(small({"network": jt.Grid(["mlp", "lstm"]), "lstm_hidden_size": 2}))
    state = RunState(study)
    for scores, size in [([1, 0, 0, 0], 256), ([0, 1, 0, 0], 2)]:
        state.score[:] = scores
        retraining = study_of(as_data(find_winner(study, state).experiment))
        assert retraining.configs[0]["lstm_hidden_size"] == size


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(jt.ConfigError, match="left as it is"):
        tune(out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    with pytest.raises(jt.ConfigError, match="is no run folder"):
        jt.load(tmp_path)


def test_time_stops_a_run_whose_first_wave_has_diverged():
    wild = {"learning_rate": {"low": 1e29, "high": 1e30}}
    search = {"type": "tpe", "wave": 4}
    with pytest.warns(jt.JaxtuneWarning, match="No trial gave a score"):
        result = tune(wild, trials=12, search=search, stop={"time": "0.001s"})
    assert result.members["status"].tolist()[4:] == ["pending"] * 8
    assert result.best is None


def test_a_callback_stops_a_run_whose_members_then_all_prove_diverged(monkeypatch):
    """A member's score is taken back when it diverges, which leaves this run with none."""
    asked = []

    def stop_and_diverge(rows):
        asked.append(rows)
        return True

    show = Callbacks.show_new_rows

    def then_lose_the_scores(callbacks):
        says_stop = show(callbacks)
        state = callbacks._state
        state.record_progress(np.arange(4), state.steps[:4], np.ones(4, bool), {})
        return says_stop

    monkeypatch.setattr(Callbacks, "show_new_rows", then_lose_the_scores)
    experiment = small(trials=12, search={"type": "tpe", "wave": 4})
    with pytest.warns(jt.JaxtuneWarning, match="No trial gave a score"):
        result = jt.tune(experiment, callbacks=[stop_and_diverge], quiet=True)
    assert (len(asked), result.members["steps"].tolist()[4:]) == (1, [0] * 8)
