"""Settings that only give a starting value, when members start from a trained agent."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.setup.first_agent import FirstAgent
from jaxtune.store.folder import FIRST_AGENT
from tests.support import PROBES, flat, small, study_of, tune

AIM = {"env": f"{PROBES}:Aim", "trials": None, "total_steps": 32}
SAC = AIM | {"algo": "sac", "validate": None, "eval": {"episodes": 1, "every": 32}}
OFF_POLICY = {"n_envs": 2, "train_freq": 4, "learning_starts": 8, "batch_size": 4, "net_arch": [4]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    hparams = {"learning_rate": 0.01, "log_std_init": -3.0, "ortho_init": False}
    return tune(hparams, out=tmp_path_factory.mktemp("source"), **AIM)


def taken(experiment):
    study = study_of(experiment)
    return study.first_agent_of(study.cohorts[0]).params


def log_std_of(result, trial=None):
    return float(result.policy(trial)._agent.params.distribution[0])


def test_each_trial_starts_with_its_own_deviation_and_the_trained_weights(source):
    hparams = {"learning_rate": 0.0, "log_std_init": jt.Grid([-0.5, -1.0])}
    result = tune(hparams, init_from=source, **AIM)
    assert [log_std_of(result, trial) for trial in (0, 1)] == [-0.5, -1.0]
    new, old = (each.policy()._agent.params[0] for each in (result, source))
    assert (flat(new) == flat(old)).all()


@pytest.mark.parametrize("given", [{}, {"log_std_init": -3, "ortho_init": False}])
def test_the_sources_own_value_keeps_what_was_learnt(source, given):
    study = study_of(small({"learning_rate": 0.0} | given, init_from=source, **AIM))
    learnt = study.first_agent_of(study.cohorts[0]).params.distribution
    assert learnt[0] == log_std_of(source) != -3
    assert (study.configs[0]["log_std_init"], study.configs[0]["ortho_init"]) == (-3, False)


def test_a_run_whose_copy_notes_no_starting_values_resumes_and_its_best_yaml_runs(source):
    tune({"learning_rate": 0.0, "log_std_init": -1.0}, "old", init_from=source, **AIM)
    with np.load(f"old/{FIRST_AGENT}") as file:
        arrays = dict(file)
    notes = json.loads(arrays.pop("notes").tobytes())
    del notes["starts"], notes["best_starts"]
    Path("old", FIRST_AGENT).write_bytes(FirstAgent(notes, arrays).as_bytes())
    shutil.copytree("old", "other")
    assert log_std_of(jt.tune("old", trials=2, quiet=True), 1) == log_std_of(source)
    keys = {"run": {"devices": 2}, "quiet": True}
    assert log_std_of(jt.tune("other/best.yaml", **keys)) == log_std_of(source)
    assert log_std_of(jt.tune("other/best.yaml", hparams={"log_std_init": -2}, **keys)) == -2


def test_sacs_entropy_weight_starts_afresh_only_from_another_start():
    first = jt.tune(SAC | {"hparams": OFF_POLICY | {"ent_coef": "auto_0.5"}}, quiet=True)

    def weight(ent_coef):
        hparams = OFF_POLICY | {"ent_coef": ent_coef}
        params = taken(SAC | {"hparams": hparams, "init_from": str(first.path)})
        assert flat(params["actor"]).size
        return params["weight"]

    assert weight("auto") == weight("auto_0.5") == first.policy()._agent.params["weight"]
    assert weight("auto_0.1") is None
    with pytest.raises(jt.ConfigError, match="One run cannot do both"):
        weight({"grid": ["auto", "auto_0.1"]})
