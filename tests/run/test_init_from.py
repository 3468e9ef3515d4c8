import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.core.hyperparameters import by_name
from jaxtune.setup.hardware import hardware_for
from jaxtune.setup.plan import plan_for
from jaxtune.setup.resolve import resolve
from jaxtune.store.run_data import experiment_of
from tests.engine.support import tiny
from tests.engine.tiny import Tiny
from tests.run.stopping import ALWAYS, assert_same_results, doomed
from tests.store.archives import unpack
from tests.support import PROBES, ROOT, flat, plan_of, small, spec_of, tune

STILL = {"learning_rate": {"grid": [0.0]}}
OBS = np.float32([[1, -2], [0.3, 0.4]])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tune({"norm_obs": True}, out=tmp_path_factory.mktemp("source"))


def pretrained_agent_of(experiment):
    plan = plan_of(experiment)
    return plan.spec.pretrained_agent.for_cohort(plan.cohorts[0])


def pretrained_agent_in(file, **changes):
    source = Source(Path(file).resolve())
    source.update(changes)
    spec = resolve(source, None)
    (cohort,) = plan_for(spec, hardware_for(spec.experiment.run)).cohorts
    return spec.pretrained_agent.for_cohort(cohort)


def acts(policy, obs=OBS):
    return policy.predict(obs, deterministic=True)[0].tolist()


def test_without_learning_it_scores_what_its_source_scores_also_when_that_is_gone(source):
    shutil.copytree(source.path, "source")
    result = tune(STILL, "my run", init_from="source", trials=None, seeds=2)
    assert result.best.hparams["norm_obs"] is True
    assert acts(result.policy()) == acts(source.policy())
    scores = result.evaluate(episodes=20)
    assert scores.values == source.evaluate(episodes=20).values
    assert result.metrics["train_return"].nunique() == len(result.metrics)  # streams of their own

    shutil.rmtree("source")
    agent = pretrained_agent_in("my run/best.yaml")
    assert (flat(agent.params) == flat(source.policy()._agent.params)).all()
    Path("my run/init_from.npz").write_bytes(b"PK")
    with pytest.raises(jt.ConfigError, match=r"missing or damaged, and .*source is gone"):
        jt.tune("my run", total_steps=320)


@pytest.mark.release
def test_validation_and_best_yaml_start_from_it_too():
    keys = {"env": f"{PROBES}:Aim", "trials": None, "seeds": 2}
    trained = tune({"learning_rate": 0.03}, **keys)
    result = tune(STILL, init_from=trained, validate={"top": 1, "seeds": 2}, **keys)
    wanted = trained.best_agent.score
    assert wanted > -0.2  # an untrained agent scores -0.25
    shutil.rmtree(trained.path)
    again = jt.tune(result.path / "best.yaml", run={"devices": 2}, quiet=True)
    found = [*result.members["score"], *result.validation["score"], again.best.score]
    assert found == pytest.approx([wanted] * 5)


def test_a_trial_can_be_named_and_only_the_same_optimiser_goes_on(source):
    other = int(source.trials["trial"].iloc[-1])
    agent = pretrained_agent_of(small(init_from={"run": str(source.path), "trial": other}))
    assert (flat(agent.params) == flat(source.policy(other)._agent.params)).all()
    assert agent.optimiser.count == 10 * 2 * 2  # updates, epochs and minibatches
    for optimiser in ("adamw", "rmsprop"):
        agent = pretrained_agent_of(small({"optimizer": optimiser}, init_from=str(source.path)))
        assert flat(agent.optimiser).size == 0
    keys = {"env": f"{PROBES}:Drift", "total_steps": 160, "init_from": str(source.path)}
    assert spec_of(keys | {"algo": "a2c"}).configs[0]["optimizer"] == "rmsprop"


@pytest.mark.release
def test_it_resumes_after_a_kill_when_the_source_is_gone(source):
    shutil.copytree(source.path, "source")
    expected = jt.tune(small(init_from="source"), quiet=True)
    killed = doomed(small(init_from="source", run=ALWAYS), "evaluate", 2, "SIGKILL")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    shutil.rmtree("source")
    assert_same_results(jt.tune("my run", run={"checkpoint_every": "60s"}, quiet=True), expected)


@pytest.mark.release
def test_an_agent_goes_from_a_port_to_its_gymnasium_original(source):
    env = {"id": f"{ROOT}/tests/envs/host_probes.py:Drift"}
    result = tune(STILL, env=env, init_from=source, trials=None, total_steps=32)
    assert acts(result.policy()) == acts(source.policy())


def test_a_learner_of_ones_own_is_held_to_the_settings_that_its_agent_needs():
    class Own(Tiny):
        hyperparameters = (*Tiny.hyperparameters, by_name(jt.PPO.hyperparameters)["norm_obs"])

    trained = jt.tune(tiny({"norm_obs": True}, trials=1) | {"algo": Own}, quiet=True)
    again = {"algo": Own, "init_from": trained}
    assert spec_of(tiny() | again).configs[0]["norm_obs"] is True
    with pytest.raises(jt.ConfigError, match="norm_obs: the agent of init_from was trained with"):
        spec_of(tiny({"norm_obs": False}) | again)


def starting_from_released(name):
    old = jt.load(unpack(f"format-1/{name}/finished", "old"))
    keys = {key: experiment_of(old)[key] for key in ("env", "algo", "policies", "train_teams")}
    keys |= {"init_from": "old", "total_steps": 8, "eval": {"episodes": 1}}
    hparams = {"learning_rate": 0, "n_envs": 1, "n_steps": 8}
    return old, keys | {"hparams": hparams, "run": {"devices": 1, "report": False}}


def test_it_starts_from_a_released_folder():
    old, experiment = starting_from_released("pb2")
    assert (flat(pretrained_agent_of(experiment).params) == flat(old.policy()._agent.params)).all()


@pytest.mark.release
def test_each_agent_starts_from_the_policy_that_played_it():
    old, experiment = starting_from_released("battle")
    result = jt.tune(experiment, quiet=True)
    for agent in (0, 2):
        new, before = (each.policy(agent=agent)._agent.params for each in (result, old))
        assert (flat(new) == flat(before)).all()


@pytest.mark.parametrize(
    ("hparams", "keys", "message"),
    [
        (
            {"net_arch": [16]},
            {},
            r"(?s)net_arch: \[8\] there, \[16\] here.*\[8, 2\] there.*\[16, 2\] here",
        ),
        ({"activation_fn": "relu"}, {}, "activation_fn: the agent of init_from was trained with"),
        ({"norm_obs": False}, {}, "norm_obs: the agent of init_from was trained with true"),
        ({"log_std_init": {"grid": [0, -1]}}, {}, "log_std_init: with init_from, 0.0 goes on"),
        ({"ortho_init": False}, {}, "ortho_init: has no effect"),
        ({}, {"include": [{"ortho_init": False}]}, "ortho_init: "),
        ({}, {"env": f"{PROBES}:Aim"}, "Give both the same spaces"),
        ({}, {"init_from": "nowhere"}, "init_from: .*nowhere"),
        ({}, {"init_from": {"trial": 1}}, "init_from.run"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(source, hparams, keys, message):
    with pytest.raises(jt.ConfigError, match=message):
        tune(hparams, **{"init_from": source} | keys, out="new")
    assert not Path("new").exists()
