"""Settings that only give a starting value, when members start from a trained agent."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.setup.pretrained_agent import PretrainedAgent
from jaxtune.setup.starting_values import started_afresh
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.folder import FIRST_AGENT
from tests.run.test_init_from import pretrained_agent_in, pretrained_agent_of
from tests.support import PROBES, flat, small, spec_of, tune

AIM = {"env": f"{PROBES}:Aim", "trials": None, "total_steps": 32}
SAC = AIM | {"algo": "sac", "validate": None, "eval": {"episodes": 1, "every": 32}}
SAC |= {"run": {"report": False}}
OFF_POLICY = {"n_envs": 2, "train_freq": 4, "learning_starts": 8, "batch_size": 4, "net_arch": [4]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    hparams = {"learning_rate": 0.01, "log_std_init": -3.0, "ortho_init": False}
    return tune(hparams, out=tmp_path_factory.mktemp("source"), **AIM)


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
    experiment = small({"learning_rate": 0.0} | given, init_from=source, **AIM)
    assert pretrained_agent_of(experiment).params.distribution[0] == log_std_of(source) != -3
    (config,) = spec_of(experiment).configs
    assert (config["log_std_init"], config["ortho_init"]) == (-3, False)


@pytest.mark.release
def test_a_run_whose_copy_notes_no_starting_values_resumes_and_its_best_yaml_runs(source):
    tune({"learning_rate": 0.0, "log_std_init": -1.0}, "old", init_from=source, **AIM)
    with np.load(f"old/{FIRST_AGENT}") as file:
        arrays = dict(file)
    notes = json.loads(arrays.pop("notes").tobytes())
    del notes["starts"], notes["best_starts"]
    Path("old", FIRST_AGENT).write_bytes(PretrainedAgent(jt.PPO, notes, arrays).copy.as_bytes())
    shutil.copytree("old", "other")
    assert log_std_of(jt.tune("old", trials=2, quiet=True), 1) == log_std_of(source)
    assert pretrained_agent_in("other/best.yaml").params.distribution[0] == log_std_of(source)
    afresh = pretrained_agent_in("other/best.yaml", hparams={"log_std_init": -2})
    assert afresh.params.distribution is None


def test_only_another_start_of_sacs_entropy_weight_asks_to_start_afresh():
    def afresh(ent_coef):
        space = SearchSpace(jt.SAC.hyperparameters, {"ent_coef": ent_coef})
        return started_afresh(space, {"ent_coef": "auto_0.5"})

    assert afresh("auto") == afresh("auto_0.5") == afresh(0.3) == {}
    assert afresh("auto_0.1") == {"ent_coef": ["auto_0.1"]}
    with pytest.raises(jt.ConfigError, match="One run cannot do both"):
        afresh({"grid": ["auto", "auto_0.1"]})


@pytest.mark.release
def test_sacs_entropy_weight_starts_afresh_only_from_another_start():
    first = jt.tune(SAC | {"hparams": OFF_POLICY | {"ent_coef": "auto_0.5"}}, quiet=True)

    def weight(ent_coef):
        hparams = OFF_POLICY | {"ent_coef": ent_coef}
        params = pretrained_agent_of(
            SAC | {"hparams": hparams, "init_from": str(first.path)}
        ).params
        assert flat(params["actor"]).size
        return params["weight"]

    assert weight("auto") == weight("auto_0.5") == first.policy()._agent.params["weight"]
    assert weight("auto_0.1") is None
