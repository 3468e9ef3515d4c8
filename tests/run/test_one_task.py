"""One run has one task: while it is live, and when it is resumed or run again."""

import shutil
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.store import upgrades
from tests.envs.support import Idle
from tests.scripted import scripted_run
from tests.store.archives import unpack
from tests.support import manifest_of, small, spec_of

PAYS = """
import gymnasium as gym
import numpy as np

class Pays(gym.Env):
    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Box(-2, 2, (2,))

    def __init__(self, path):
        self.pay = float(open(path).read())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, "f4"), {}

    def step(self, action):
        import wages
        return np.zeros(2, "f4"), self.pay * wages.RATE, True, False, {}
"""
COMPILED = """
from tests.probes import Drift

class Priced(Drift):
    def __init__(self, prices=None):
        super().__init__()

def plot():
    return 1
"""
ACCEPT = {"run": {"devices": 2, "accept_changes": True}}


@pytest.fixture
def paying(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in {"pays.py": PAYS, "wages.py": "RATE = 1", "pay.txt": "1"}.items():
        Path(name).write_text(text)
    yield {
        "env": {"id": "pays.py:Pays", "kwargs": {"path": "pay.txt"}},
        "algo": Idle,
        "total_steps": 32,
        "trials": 2,
        "hparams": {"n_envs": 1, "learning_rate": jt.Range(0, 1)},
        "eval": {"every": 32, "episodes": 1},
        "validate": {"top": 2, "seeds": 2},
        "run": {"devices": 2, "report": False, "process_per_env": False},
    }
    sys.modules.pop("wages", None)


def prepared(stored=None, hparams=(), **keys):
    """The manifest that a run would write."""
    return manifest_of(spec_of(small(hparams, **{"env": "CartPole-v1"} | keys), stored))


def test_a_live_run_keeps_its_code_also_in_workers_that_start_later(paying):
    def edit(rows):
        Path("pays.py").write_text(PAYS + "def half_typed(")
        Path("wages.py").write_text("RATE = 100")

    run = {"process_per_env": True}
    result = jt.tune(paying, run=run, out="run", quiet=True, callbacks=[edit])
    assert {*result.members["score"], *result.validation["score"]} == {1}
    Path("pays.py").write_text(PAYS)
    with pytest.raises(jt.ConfigError, match=r"RATE in wages\.py has changed"):
        jt.tune("run", run={"process_per_env": False})


def test_data_that_changes_under_a_live_run_stops_it_until_it_is_back(paying):
    with pytest.raises(RuntimeError, match=r"pay\.txt \(named in env.kwargs.path\) has changed"):
        jt.tune(paying, out="run", callbacks=[lambda rows: Path("pay.txt").write_text("9") < 0])
    Path("pay.txt").write_text("1")
    result = jt.tune(paying, out="run", quiet=True)
    assert {*result.members["score"], *result.validation["score"]} == {1}


def test_accepting_covers_one_resume_and_is_told_for_good():
    def tune(**keys):
        with warnings.catch_warnings(action="ignore"):
            return scripted_run(out="run", **keys).summary["warnings"]

    Path("priced.py").write_text(COMPILED)
    experiment = {"env": "priced.py:Priced", "total_steps": 32}
    tune(**experiment)
    Path("priced.py").write_text(COMPILED.replace("return 1", "return 2"))
    assert tune(**experiment) == []
    Path("priced.py").write_text(COMPILED.replace("None", "1"))
    with pytest.raises(jt.ConfigError, match=r"Priced in priced\.py has changed"):
        tune(**experiment)
    (note,) = tune(**experiment, run={"accept_changes": True, "report": True})
    assert note.startswith("Priced in priced.py has changed")
    assert tune(config="run") == [note]
    assert "priced.py has changed" in Path("run/report.html").read_text()
    Path("priced.py").write_text(COMPILED.replace("None", "2"))
    with pytest.raises(jt.ConfigError, match="accept_changes"):
        tune(config="run")


def test_data_is_compared_by_its_contents_wherever_it_is():
    def priced(prices):
        return {"id": "priced.py:Priced", "kwargs": {"prices": prices}}

    Path("priced.py").write_text(COMPILED)
    stored = prepared(env=priced(pd.DataFrame({"name": ["a"], "price": [1]})))
    with pytest.raises(jt.ConfigError, match=r"env\.kwargs\.prices has changed"):
        prepared(stored, env=priced(pd.DataFrame({"name": ["a"], "price": [2]})))
    Path("old").mkdir()
    Path("old/day.csv").write_text("1")
    stored = prepared(env=priced(str(Path("old").absolute())))
    moved = priced(str(shutil.move("old", Path("new").absolute())))
    prepared(stored, env=moved)
    Path("new/day.csv").write_text("2")
    with pytest.raises(jt.ConfigError, match=r"day\.csv \(named in env.kwargs.prices\)"):
        prepared(stored, env=moved)


@pytest.mark.parametrize("has_a_list", [True, False], ids=["now", "0.2.0"])
@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("frame_stack", {"hparams": {"frame_stack": 4}}),
        ("ortho_init", {"hparams": {"ortho_init": False}}),
        ("mask_actions", {"mask_actions": False}),
        ("rank_by", {"eval": {"rank_by": "last"}}),
    ],
)
def test_a_key_that_is_removed_is_a_change(name, keys, has_a_list):
    stored = prepared(**keys)
    if not has_a_list:
        stored = upgrades.manifest(stored | {"format": 2, "races": True})
    assert prepared(stored, **keys)["accepted"] == []
    with pytest.raises(jt.ConfigError, match=name):
        prepared(stored)
    with pytest.warns(jt.JaxtuneWarning, match=f"{name} was removed"):
        accepted = prepared(stored, **ACCEPT)
    assert prepared(accepted)["experiment"] == stored["experiment"]


def test_removing_a_key_that_had_its_default_is_none():
    stored = prepared(hparams={"frame_stack": 1}, mask_actions="auto")
    assert prepared(stored)["experiment"] == stored["experiment"]


def test_a_released_folder_is_refused_if_its_file_has_changed():
    drift = unpack("format-1/drift.py")
    drift.write_text(drift.read_text() + "X = 1\n")
    with pytest.raises(jt.ConfigError, match=r"drift\.py has changed"):
        jt.tune(unpack("format-1/run"), env="drift.py:Drift")
