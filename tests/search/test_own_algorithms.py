"""Whole runs with a sampler and a scheduler of one's own."""

import ast
import json
import signal
from pathlib import Path

import numpy as np
import optuna
import pytest

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.setup.manifest import manifest_of
from jaxtune.setup.resolve import prepare
from tests.run.test_choosing import assert_resumes_exactly
from tests.run.test_resume import ALWAYS, assert_same_results, doomed
from tests.support import HILL_CLIMBING, MEDIAN_STOPPING, small, tune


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


def test_the_examples_survive_a_kill():
    search = {"type": HILL_CLIMBING, "wave": 4, "step": 0.3}
    experiment = small(
        trials=20, search=search, scheduler={"type": MEDIAN_STOPPING, "interval": 64}
    )
    expected = jt.tune(experiment, quiet=True)
    assert set(expected.members["status"]) == {"finished", "stopped"}
    killed = doomed(experiment | {"run": ALWAYS}, "evaluate", 12, "SIGKILL")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    manifest = json.loads(Path("my run/manifest.json").read_text())
    assert 8 < len(manifest["draws"]["learning_rate"]) < 20
    assert_same_results(jt.tune("my run", run={"checkpoint_every": "60s"}, quiet=True), expected)


def test_an_optuna_sampler_resumes_as_if_unbroken(monkeypatch):
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=4)
    experiment = small(trials=12, search={"type": sampler, "wave": 4})
    assert_resumes_exactly(experiment, jt.tune(experiment, quiet=True), monkeypatch, at=(7,))
    with pytest.raises(jt.ConfigError, match="was given TPESampler as a Python object"):
        jt.tune("broken")


def test_an_optuna_sampler_keeps_its_waves_and_one_with_other_settings_gets_a_warning():
    def resume(stored, trials, **settings):
        source = Source()
        source.update(small(trials=trials, search=optuna.samplers.TPESampler(**settings)))
        return prepare(source, stored)

    first = resume(None, 64, seed=0)
    stored = json.loads(json.dumps(manifest_of(first, first.draws)))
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
        tune(scheduler=FollowTheLeader(fails_at=2), out="run")
    assert jt.load("run").policy()
    assert set(jt.load("run").members["steps"]) == {80}
    with pytest.warns(jt.JaxtuneWarning, match="the object given as scheduler has changed"):
        result = tune(scheduler=FollowTheLeader(), out="run")
    assert_same_results(result, tune(scheduler=FollowTheLeader()))
    assert result.lineage["round"].tolist() == [1] * 4 + [2] * 3
    assert [*result.best.hparams["learning_rate"]["schedule"]] == [0, 48]
    assert result.lineage.query("trial == donor")["round"].tolist() == [1]
    assert result.plot.family_tree().data
    assert result.summary["clones"]
    with pytest.raises(jt.ConfigError, match=r"rounds: \[40, 80\] → \[80, 160\]"):
        tune(scheduler=FollowTheLeader(), out="run", total_steps=320)
