"""How a run ends, and what it then leaves, on scripted scores."""

import itertools

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.writing import as_data
from jaxtune.report.terminal import outcome
from jaxtune.run.leaders import find_winner
from jaxtune.run.summary import best_experiment
from jaxtune.run.timers import Timers
from tests.run.stopping import assert_same_tables
from tests.scripted import ScriptedShift, by_rate, scripted_run, scripted_spec, state_of
from tests.support import small


def test_best_yaml_retrains_the_winning_config():
    result = scripted_run(seeds=2)
    retrained = scripted_run(config=result.path / "best.yaml", seeds=4)
    assert len(retrained.trials) == 1
    assert retrained.best.hparams == result.best.hparams


def test_a_winner_is_written_without_the_settings_that_had_no_effect_on_it():
    experiment = small({"network": jt.Grid(["mlp", "lstm"]), "lstm_hidden_size": 2})
    spec, state = scripted_spec(experiment), state_of(experiment)
    for scores, size in [([1, 0, 0, 0], 256), ([0, 1, 0, 0], 2)]:
        state.members.score[:] = scores
        retraining = scripted_spec(
            as_data(best_experiment(spec, find_winner(state, None), state.members.scale))
        )
        assert retraining.configs[0]["lstm_hidden_size"] == size


@pytest.mark.parametrize("report", [True, False])
def test_the_report_is_written_unless_it_is_turned_off(report):
    result = scripted_run(run={"report": report})
    assert (result.path / "report.html").exists() == ("Report: " in outcome(result)) == report


def test_a_callback_stops_a_run_whose_members_then_all_prove_diverged(monkeypatch):
    """A member's score is taken back when it diverges, which leaves this run with none."""
    states, evaluate = [], ScriptedShift.evaluate
    monkeypatch.setattr(ScriptedShift, "evaluate", lambda x: states.append(x._state) or evaluate(x))

    def stop_and_diverge(rows):
        (state,) = states
        state.record_progress(np.arange(4), state.members.steps[:4], np.ones(4, bool), {})
        return True

    with pytest.warns(jt.JaxtuneWarning, match="No trial gave a score"):
        result = scripted_run(
            trials=12, search={"type": "tpe", "wave": 4}, callbacks=[stop_and_diverge]
        )
    assert (len(states), result.members["steps"].tolist()[4:]) == (1, [0] * 8)


def test_total_steps_under_one_rollout_give_a_score_and_the_true_steps():
    with pytest.warns(jt.JaxtuneWarning, match="more than 10%, taking up to 16 steps"):
        members = scripted_run(total_steps=3).members
    assert members["steps"].tolist() == [16] * 4
    assert members["score"].notna().all()


def test_a_run_in_which_all_diverge_has_no_winner():
    with pytest.warns(jt.JaxtuneWarning, match="4 members diverged"):
        result = scripted_run(hparams={"learning_rate": 1e30})
    assert (result.best, result.best_agent, result.summary["status"]) == (None, None, "failed")
    assert not (result.path / "best.yaml").exists()


def test_reaching_the_score_stops_early_with_a_winner():
    result = scripted_run(stop={"score": -1000})
    assert set(result.members["status"]) == {"stopped"}
    assert set(result.members["steps"]) == {32}
    assert result.summary["status"] == "finished"
    assert result.best.score > -1000
    assert set(scripted_run(stop={"score": 100}).members["steps"]) == {160}


def test_running_out_of_time_stops_mid_interval_with_scores(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(Timers, "elapsed", property(lambda _: next(ticks)))
    with pytest.warns(jt.JaxtuneWarning, match="There is no winner"):
        result = scripted_run(total_steps=10**12, eval={"every": 10**11}, stop={"time": "2s"})
    assert set(result.members["status"]) == {"stopped"}
    assert result.members["score"].notna().all()
    assert 0 < result.members["steps"].max() < 10**11


def test_time_stops_a_run_whose_first_wave_has_diverged():
    wild = {"learning_rate": {"low": 1e29, "high": 1e30}}
    search = {"type": "tpe", "wave": 4}
    with pytest.warns(jt.JaxtuneWarning, match="No trial gave a score"):
        result = scripted_run(hparams=wild, trials=12, search=search, stop={"time": "0.001s"})
    assert result.members["status"].tolist()[4:] == ["pending"] * 8
    assert result.best is None


def test_a_change_scheduled_after_the_end_gets_a_warning():
    with pytest.warns(jt.JaxtuneWarning, match="schedule of gamma changes at or after"):
        scripted_spec(small({"gamma": jt.Schedule({0: 0.9, 160: 1})}))


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(jt.ConfigError, match="left as it is"):
        scripted_run(out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
    with pytest.raises(jt.ConfigError, match="is no run folder"):
        jt.load(tmp_path)


def test_a_sampler_may_end_the_search_with_the_waves_so_far():
    class Tiring(jt.Sampler):
        def propose(self, space, history, n, rng, state):
            if history:
                raise jt.SearchEnded("no more")
            return [{"learning_rate": 1e-3}] * n

    result = scripted_run(trials=8, search={"type": Tiring(), "wave": 4})
    assert result.members["steps"].tolist() == [160] * 4 + [0] * 4
    assert result.best.trial < 4


def test_validation_that_time_cuts_short_is_finished_by_a_resume(monkeypatch):
    now = [0]

    def slow_in_validation(config, step, trial, seed):
        now[0] += 60 * (seed > 0)
        return by_rate(config, step, trial, seed)

    monkeypatch.setattr(Timers, "elapsed", property(lambda _: now[0]))
    keys = {"trials": 16, "validate": "auto"}
    with pytest.warns(jt.JaxtuneWarning, match="time ran out before the winner was validated"):
        cut = scripted_run(slow_in_validation, "run", stop={"time": "1m"}, **keys)
    assert (cut.summary["cut_short"], cut.best.validation) == ("validation", None)
    assert_same_tables(scripted_run(out="run", **keys), scripted_run(**keys))


def test_a_leader_whose_retrainings_diverge_cannot_win():
    def fragile(config, step, trial, seed):
        return np.nan if trial == 0 and seed > 1 else 10 - trial + seed / 100

    result = scripted_run(fragile, validate={"top": 2, "seeds": 5})
    assert result.best.trial == 1
    assert "Trial 0 cannot win: of its 5 retrainings, 4 diverged." in outcome(result)


def test_a_finished_run_gets_back_a_best_yaml_that_was_emptied():
    path = scripted_run(out="run").path / "best.yaml"
    before = path.read_text()
    path.write_text("")
    scripted_run(config="run")
    assert path.read_text() == before
