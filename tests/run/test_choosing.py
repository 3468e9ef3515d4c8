"""Whole runs that choose: searches in waves, every scheduler, and validation."""

import json
import signal
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.report.terminal import outcome
from tests.engine.support import tiny
from tests.run.stopping import assert_same_results
from tests.scripted import ScriptedShift, ScriptedTrainer, by_rate, scripted_run, scripted_spec
from tests.support import MEDIAN_STOPPING, PROBES, counting_compiles, plan_of, small

TOP_2 = {"top": 2, "seeds": 3}
SCHEDULERS = {
    "pbt": jt.PBT(interval=64),
    "pb2": jt.PB2(interval=64, window=16),
    "mfpbt": jt.MFPBT(interval=48, periods=[1, 2]),
    "halving": jt.Halving(factor=2, min_steps=32),
    "median": {"type": MEDIAN_STOPPING, "interval": 64},
}


@pytest.fixture
def shifts(monkeypatch):
    """The random streams of the members of each shift that starts."""
    made, start = [], ScriptedTrainer.start

    def watched(trainer, state, rows, saved):
        made.append(state.identities(rows))
        return start(trainer, state, rows, saved)

    monkeypatch.setattr(ScriptedTrainer, "start", watched)
    return made


def assert_resumes_exactly(keys, expected, monkeypatch, at):
    """Ctrl-C at each of these evaluations."""
    evaluate, calls = ScriptedShift.evaluate, iter(range(1, 10**6))

    def interrupted(*arguments):
        if next(calls) in at:
            signal.raise_signal(signal.SIGINT)
        return evaluate(*arguments)

    monkeypatch.setattr(ScriptedShift, "evaluate", interrupted)
    for _ in at:
        with pytest.raises(KeyboardInterrupt):
            scripted_run(out="broken", **keys)
    result = scripted_run(out="broken", **keys)
    for path in [*expected.path.glob("*.csv"), expected.path / "best.yaml"]:
        assert (result.path / path.name).read_text() == path.read_text()
    assert not list(result.path.glob("checkpoints/validation*"))
    assert result.best_agent == expected.best_agent


def test_32_identical_configs_have_no_trial_clearly_ahead_and_no_seed_is_used_twice(shifts):
    result = scripted_run(hparams={"learning_rate": 1e-3}, trials=32, validate="auto")
    assert "No trial is clearly ahead" in outcome(result)
    assert 16 <= len(result.validation) <= 16 + 12, "short trainings, and perhaps tie-breaks"

    identities = np.concatenate(shifts)
    assert len(np.unique(identities, axis=0)) == len(identities) == 32 + len(result.validation)
    rows, best = result.validation, result.best
    assert result.members["score"].idxmax() in set(rows["trial"])
    assert result.members["curve_score"].idxmax() in set(rows["trial"])
    assert rows["seed"].tolist()[:16] == [1, 2] * 4 + [3, 4, 5, 6] * 2
    assert best.trial == result.trials["trial"][0]
    assert best.trial == rows.groupby("trial")["score"].mean().idxmax()
    assert best.validation["mean"] == pytest.approx(
        rows[rows["trial"] == best.trial]["score"].mean()
    )
    assert best.score == result.members["score"][best.trial]


def test_a_plainly_better_config_is_found_and_said_to_be_ahead():
    hparams = {"learning_rate": jt.Grid([0, 1e-3, 1e30, 1e-6])}
    result = scripted_run(hparams=hparams, validate={"top": 4, "seeds": 6})
    assert result.best.trial == 1
    assert "It is clearly ahead" in outcome(result)
    assert set(result.validation["trial"]) == {0, 1, 3}


def test_waves_rungs_and_validation_train_in_one_program_and_resume_exactly(interrupt_at):
    search = {"search": {"type": "tpe", "wave": 4}, "scheduler": SCHEDULERS["halving"]}
    experiment = tiny(trials=7, validate=TOP_2, **search)
    with counting_compiles() as compiled:
        expected = jt.tune(experiment, quiet=True)
    assert compiled.count("jit(train)") == expected.summary["programs"] == 1
    interrupt_at("evaluate", 11)  # in the first shift of validation
    with pytest.raises(KeyboardInterrupt):
        jt.tune(experiment, out="run", quiet=True)
    assert_same_results(jt.tune(experiment, out="run", quiet=True), expected)
    survivors = expected.members[:4].query("status == 'finished'")["score"]
    unhalved = jt.tune(tiny(), quiet=True).members["score"][survivors.index]
    assert len(survivors)
    assert survivors.tolist() == pytest.approx(unhalved.tolist(), rel=1e-3)


def test_a_run_that_stops_early_is_validated_only_if_asked_and_only_once(shifts):
    hurried = {"stop": {"time": "0.001s"}, "out": "run", "seeds": 2}
    with pytest.warns(jt.JaxtuneWarning, match="no winner"):
        assert scripted_run(validate="auto", **hurried).validation.empty
    for _ in range(2):
        assert set(scripted_run(validate=TOP_2, **hurried).validation["steps"]) == {160}
    assert "time: null" in Path("run/best.yaml").read_text(), "the retraining should not hurry"
    assert len(shifts) == 2


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_whole_run_under_every_scheduler(name, monkeypatch):
    wild = [{"learning_rate": 1e30}]
    keys = {"trials": 3, "include": wild, "seeds": 2, "validate": TOP_2, "eval": {"mode": "min"}}
    keys |= {"trials": 7, "seeds": 1} if name == "mfpbt" else {}
    keys["scheduler"] = SCHEDULERS[name]
    result = scripted_run(**keys)
    assert result.best.hparams["learning_rate"] != 1e30
    finished = result.members.query("status == 'finished'")
    trained = {*map(tuple, pd.concat([finished, result.validation])[["trial", "seed"]].to_numpy())}
    assert (result.best_agent.trial, result.best_agent.seed) in trained
    skipped = sum(x["step"] - x["diverged_at"] for x in result.summary["revived"])
    assert result.summary["env_steps"] == result.members["steps"].sum() - skipped
    assert len(result.validation) == len(result.validation.groupby(["trial", "seed"])) == 6
    assert result.validation["seed"].min() >= keys["seeds"]
    assert (result.best.seed is None) == (name in ("halving", "median"))
    assert_resumes_exactly(keys, result, monkeypatch, at=(3, 6))


def test_every_structure_that_a_search_may_draw_is_planned_for_a_whole_wave():
    hparams = {"n_envs": jt.Choice([1, 2, 4])}
    plan = plan_of(small(hparams, trials=8, search={"type": "tpe", "wave": 2}))
    assert sorted((c.structure["n_envs"], c.size) for c in plan.cohorts) == [(1, 2), (2, 2), (4, 2)]


def test_rungs_of_included_trials_follow_their_own_rollouts():
    include = [{"n_steps": 4}, {"n_steps": 8}]
    experiment = small({"n_steps": 2048, "learning_rate": 0.1}, trials=None, include=include)
    assert scripted_spec(experiment | {"scheduler": "halving"}).scheduler.rungs.tolist() == [
        32,
        96,
        160,
    ]


def test_a_run_becomes_an_optuna_study():
    include = [{"learning_rate": 1e30}, {"learning_rate": 0}]
    result = scripted_run(trials=6, include=include, scheduler=SCHEDULERS["halving"], out="demo")
    result.to_optuna("sqlite:///runs.db")
    study = optuna.load_study(study_name="demo", storage="sqlite:///runs.db")
    assert (study.best_trial.number, study.best_value) == (result.best.trial, result.best.score)
    assert study.best_params == {"learning_rate": result.best.hparams["learning_rate"]}
    assert sorted(trial.state.name for trial in study.trials) == [
        "COMPLETE",
        "FAIL",
        *["PRUNED"] * 6,
    ]
    assert [*study.best_trial.intermediate_values] == [32, 64, 96, 128, 160]
    with pytest.raises(jt.ConfigError, match="already has a study called demo"):
        result.to_optuna("sqlite:///runs.db")


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_the_default_space_lies_under_hparams_and_a_dry_run_gives_every_cost(algo):
    Path("x.json").write_text(json.dumps({"env": f"{PROBES}:Drift", "algo": algo, "trials": 144}))
    overrides = ["total_steps=9e4", "space=default", "hparams.gamma=0.5", "scheduler=halving"]
    shown = (
        CliRunner().invoke(app, ["sweep", "x.json", *overrides, "search=tpe", "--dry-run"]).stdout
    )
    assert "learning_rate" in shown
    assert "gamma" not in shown
    assert "Search:   tpe, in 8 waves of 18 trials" in shown
    assert "Rungs:    18 to 18,000, then 6 to 54,000, then 2 to 90,000 steps" in shown
    assert "4,896,000 steps in all" in shown
    assert (
        "Validate: the top 4 on 2 new seeds each, then 2 on 4 more, 1,440,000 more steps (29%)"
        in shown
    )


def test_a_run_is_validated_again_when_it_or_the_settings_change(shifts):
    first = scripted_run(validate=TOP_2, out="run")
    longer = scripted_run(validate=TOP_2, out="run", total_steps=192)
    assert (set(first.validation["steps"]), set(longer.validation["steps"])) == ({160}, {192})
    wider = scripted_run(config="run", validate={"top": 3, "seeds": 2})
    assert wider.validation["trial"].nunique() == 3
    assert [len(members) for members in shifts] == [4, 6, 4, 6, 6]
    unvalidated = scripted_run(config="run", validate=None)
    assert (unvalidated.best.validation, len(unvalidated.validation)) == (None, 0)


def test_halving_stops_members_as_its_rungs_say(shifts):
    keys = {"scheduler": SCHEDULERS["halving"], "eval": {"rank_by": "last"}}
    result = scripted_run(trials=16, total_steps=256, **keys)
    members = result.members
    assert members["steps"].value_counts().to_dict() == {32: 8, 64: 4, 128: 2, 256: 2}
    assert members["status"].value_counts().to_dict() == {"stopped": 14, "finished": 2}
    for rung, step in enumerate([32, 64, 128]):
        scores = result.metrics.query(f"step == {step}").set_index("trial")["score"]
        assert set(scores.nlargest(len(scores) // 2).index) == {
            *members.query(f"rung > {rung}")["trial"]
        }
    assert result.trials["rung"].is_monotonic_decreasing
    assert [len(members) for members in shifts] == [16, 8, 4, 2]
    assert result.summary["env_steps"] == 8 * 32 + 4 * 64 + 2 * 128 + 2 * 256
    assert result.best.score == by_rate(result.best.hparams, 256, result.best.trial, 0)


@pytest.mark.parametrize(("search", "scheduler"), [("tpe", SCHEDULERS["halving"]), ("gp", None)])
def test_a_search_in_waves_resumes_exactly(search, scheduler, monkeypatch):
    keys = {"trials": 11, "search": {"type": search, "wave": 4}, "scheduler": scheduler}
    result = scripted_run(**keys)
    assert result.metrics["trial"].floordiv(4).is_monotonic_increasing
    sobol = [config["learning_rate"] for config in scripted_spec(small(trials=11)).configs]
    assert (result.members["learning_rate"] == sobol).tolist() == [True] * 4 + [False] * 7
    assert_resumes_exactly(keys, result, monkeypatch, at=(5, 9))
    if scheduler is None:
        assert scripted_run(config=result.path, trials=14).members.head(11).equals(result.members)


def test_auto_resumes_exactly_in_its_waves_and_in_each_round_of_its_race(monkeypatch):
    keys = {"trials": 16, "search": "auto", "validate": {"retrainings": 8}}
    result = scripted_run(**keys)
    assert result.members["status"].value_counts().to_dict() == {"stopped": 14, "finished": 2}
    assert result.validation["seed"].tolist() == [1, 2] * 3 + [3] * 2
    assert_resumes_exactly(keys, result, monkeypatch, at=(7, 13, 19))
