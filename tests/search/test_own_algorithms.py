"""Whole runs with a sampler and a scheduler of one's own. Scores are scripted."""

import ast
import itertools
import json
from pathlib import Path

import numpy as np
import optuna
import pytest

import jaxtune as jt
from tests.run.stopping import ALWAYS
from tests.scripted import by_rate
from tests.search.support import scripted_run, spec_with
from tests.support import HILL_CLIMBING, MEDIAN_STOPPING, manifest_of


@pytest.mark.parametrize("example", [HILL_CLIMBING, MEDIAN_STOPPING])
def test_the_examples_are_short_and_use_only_public_names(example):
    code = Path(example.rpartition(":")[0]).read_text()
    nodes = list(ast.walk(ast.parse(code)))
    used = {x.attr for x in nodes if getattr(getattr(x, "value", None), "id", "") == "jt"}
    assert len(code.splitlines()) < 60
    assert {*used} <= {*jt.__all__}
    assert [ast.unparse(x) for x in nodes if isinstance(x, ast.Import | ast.ImportFrom)] == [
        "import numpy as np",
        "import jaxtune as jt",
    ]


def assert_same_results(result, expected):
    for path in [*expected.path.glob("*.csv"), expected.path / "best.yaml"]:
        assert (result.path / path.name).read_text() == path.read_text()
    assert result.best_agent == expected.best_agent


class Killed(BaseException):
    """As it is no Exception, the run does not save on its way out."""


def dying_at(nth_score):
    count = itertools.count(1)

    def score(*arguments):
        if next(count) == nth_score:
            raise Killed
        return by_rate(*arguments)

    return score


def test_the_examples_survive_a_kill():
    keys = {
        "trials": 20,
        "search": {"type": HILL_CLIMBING, "wave": 4, "step": 0.3},
        "scheduler": {"type": MEDIAN_STOPPING, "interval": 64},
    }
    expected = scripted_run(**keys)
    assert set(expected.members["status"]) == {"finished", "stopped"}
    with pytest.raises(Killed):
        scripted_run(dying_at(42), "run", run=ALWAYS, **keys)
    manifest = json.loads(Path("run/manifest.json").read_text())
    assert 8 < len(manifest["draws"]["learning_rate"]) < 20
    assert_same_results(scripted_run(config="run", run={"checkpoint_every": "60s"}), expected)


def test_an_optuna_sampler_resumes_as_if_unbroken():
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=4)
    keys = {"trials": 12, "search": {"type": sampler, "wave": 4}, "run": ALWAYS}
    with pytest.raises(Killed):
        scripted_run(dying_at(28), "run", **keys)
    assert_same_results(scripted_run(out="run", **keys), scripted_run(**keys))
    with pytest.raises(jt.ConfigError, match="was given TPESampler as a Python object"):
        jt.tune("run")


def test_an_optuna_sampler_keeps_its_waves_and_one_with_other_settings_gets_a_warning():
    def resume(stored, trials, **settings):
        return spec_with((), stored, trials=trials, search=optuna.samplers.TPESampler(**settings))

    stored = manifest_of(resume(None, 64, seed=0))
    assert resume(stored, 128, seed=0).experiment.search.wave == 8
    for settings in ({"seed": 1}, {"seed": 0, "n_startup_trials": 2}):
        with pytest.warns(jt.JaxtuneWarning, match="given as search has changed"):
            resume(stored, 64, **settings)


class FollowTheLeader(jt.Scheduler):
    clones = True

    def __init__(self, fails_at=None):
        self._fails_at = fails_at

    def rounds(self, total_steps):
        return [total_steps // 4, total_steps // 2]

    def decide(self, round, state):
        if round.number == self._fails_at:
            raise KeyError("oops")
        donors = np.full(len(round.trials), round.ranks.argmin())
        return jt.Decision(donors=donors, hparams={"learning_rate": [1e-3] * len(donors)})


def test_ones_own_may_clone_and_its_fault_costs_no_training():
    with pytest.raises(jt.ConfigError, match="scheduler: the scheduler raised KeyError"):
        scripted_run(scheduler=FollowTheLeader(fails_at=2), out="run")
    assert set(jt.load("run").members["steps"]) == {80}
    with pytest.warns(jt.JaxtuneWarning, match="the object given as scheduler has changed"):
        result = scripted_run(scheduler=FollowTheLeader(), out="run")
    assert_same_results(result, scripted_run(scheduler=FollowTheLeader()))
    assert result.lineage["round"].tolist() == [1] * 4 + [2] * 3
    assert [*result.best.hparams["learning_rate"]["schedule"]] == [0, 48]
    assert result.lineage.query("trial == donor")["round"].tolist() == [1]
    assert result.plot.family_tree().data
    assert result.summary["clones"]
    with pytest.raises(jt.ConfigError, match=r"rounds: \[40, 80\] → \[80, 160\]"):
        scripted_run(scheduler=FollowTheLeader(), out="run", total_steps=320)


def test_a_default_that_ones_own_has_filled_in_is_kept_by_a_longer_run():
    Path("mine.py").write_text("import jaxtune as jt\nclass Mine(jt.PBT): pass")
    stored = manifest_of(spec_with(scheduler="mine.py:Mine", total_steps=320))
    longer = spec_with(stored=stored, scheduler="mine.py:Mine", total_steps=640)
    assert longer.experiment.scheduler.settings["interval"] == 32
