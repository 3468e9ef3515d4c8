"""rl-zoo's entries as experiments, and back."""

from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.envs.spaces import Spaces
from jaxtune.interop.from_zoo import Conversion
from jaxtune.interop.to_zoo import Entry
from tests.store.archives import unpack
from tests.support import plan_of, spec_of

ENTRIES = """
Pendulum-v1: &shared
  n_timesteps: !!float 4e4
  policy: 'MlpPolicy'
  normalize: "{'norm_obs': False}"
  n_steps: 50
  learning_rate: lin_3e-3
  clip_range: lin_0.3
  use_sde: True
  sde_sample_freq: 8
  policy_kwargs: "dict(log_std_init=-1.5, ortho_init=False,
                       activation_fn=nn.GELU, net_arch=dict(pi=[16], vf=[32, 8]))"
Odd-v0:
  <<: *shared
  use_sde: False
  callback: my.Callback
  policy_kwargs: "dict(activation_fn=open('ran', 'w'), full_std=False, use_expln=False)"
atari:
  n_timesteps: 1000
  policy: CnnPolicy
  frame_stack: 3
  env_wrapper:
    - some.module.AtariWrapper
    - other.Skip: {skip: 2}
  policy_kwargs: "dict(optimizer_class=RMSpropTFLike, optimizer_kwargs=dict(eps=1e-4))"
Broken-v0: {n_timesteps: 10, policy_kwargs: "dict(net_arch=[1"}
"""
HPARAMS = {
    "norm_obs": False,
    "norm_reward": True,
    "n_steps": 50,
    "learning_rate": 0.003,
    "lr_schedule": "linear",
    "clip_range": 0.3,
    "clip_schedule": "linear",
    "use_sde": True,
    "sde_sample_freq": 8,
    "log_std_init": -1.5,
    "ortho_init": False,
    "activation_fn": "gelu",
    "net_arch": {"pi": [16], "vf": [32, 8]},
}


def converted(env, algo=None):
    Path("ppo.yml").write_text(ENTRIES)
    return Conversion(Path("ppo.yml"), env, algo)


def test_an_entry_becomes_an_experiment_that_runs():
    converted("Pendulum-v1")
    printed = CliRunner().invoke(app, ["convert", "ppo.yml", "--env", "pendulum-v1"]).stdout
    experiment = yaml.safe_load(printed)
    assert experiment == {
        "env": "Pendulum-v1",
        "algo": "ppo",
        "total_steps": 40_000,
        "hparams": HPARAMS,
    }
    plan = plan_of(experiment)
    assert len(plan.spec.draws.configs) == len(plan.cohorts) == 1


def test_out_writes_what_is_printed_and_replaces_no_other_file():
    converted("Pendulum-v1")
    command = ["convert", "ppo.yml", "--env", "Pendulum-v1"]
    for _ in range(2):
        assert CliRunner().invoke(app, [*command, "--out", "new/a.yaml"]).exit_code == 0
    assert Path("new/a.yaml").read_text() == CliRunner().invoke(app, command).stdout
    for other, problem in [("ppo.yml", "would be lost"), ("new", "cannot write new")]:
        refused = CliRunner().invoke(app, [*command, "--out", other])
        assert (refused.exit_code, problem in refused.stderr) == (2, True)
    assert Path("ppo.yml").read_text() == ENTRIES


def test_what_has_no_equivalent_is_named_and_no_code_is_run():
    found = converted("Odd-v0")
    names = [line.partition(":")[0] for line in found.lost]
    assert sorted(names) == ["callback", "policy_kwargs.activation_fn", "policy_kwargs.full_std"]
    assert "sde_sample_freq is left out" in found.notes[-1]
    assert not Path("ran").exists()


def test_a_recurrent_entry_gets_recurrent_ppos_defaults():
    hparams = converted("Pendulum-v1", "ppo_lstm").experiment["hparams"]
    assert (hparams["n_steps"], hparams["batch_size"]) == (50, 128)


def test_atari_is_scored_on_whole_games():
    found = converted("PongNoFrameskip-v4", "a2c").experiment
    assert found["env"]["id"] == "gymnasium:ale_py:PongNoFrameskip-v4"
    assert found["env"]["wrappers"][1] == {"id": "other:Skip", "kwargs": {"skip": 2}}
    assert not any(found["eval"]["env"]["wrappers"][1]["kwargs"].values())
    wanted = {"network": "nature_cnn", "net_arch": [], "frame_stack": 3}
    assert found["hparams"] == wanted | {"rms_prop_tf_like": True, "rms_prop_eps": 1e-4}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Pendulum-v2"], "Did you mean Pendulum-v1"),
        (["Broken-v0"], r"line \d+: Broken-v0.policy_kwargs: .* not valid Python"),
        (["Odd-v0", "trpo"], "--algo: 'trpo' is not an option"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(jt.ConfigError, match=message):
        converted(*arguments)


def exported(hparams):
    env = {"id": "gymnasium:Pendulum-v1", "kwargs": {"g": 3}, "params": {}}
    keys = {"algo": "ppo", "env": env, "total_steps": 99, "train_teams": None, "init_from": None}
    keys |= {"hparams": {}, "eval": {"env": None, "metric": "return", "constraints": {}}}
    return Entry(keys, hparams, Spaces.of(jt.Box(-1, 1, (3,)), jt.Box(-2, 2, (1,))))


def test_a_config_survives_the_way_out_and_back():
    entry = exported(HPARAMS | {"batch_size": None})
    assert not entry.lost
    Path("ppo.yml").write_text(yaml.safe_dump({entry.env: entry.settings}))
    back = Conversion(Path("ppo.yml"), entry.env, None)
    assert not back.lost
    assert back.experiment["env"] == {"id": "gymnasium:Pendulum-v1", "kwargs": {"g": 3}}
    assert back.experiment["hparams"].items() >= (HPARAMS | {"batch_size": 50}).items()


def test_what_rl_zoo_cannot_express_is_named():
    entry = exported(
        {"gamma": {"schedule": {0: 0.9, 50: 0.8}}, "layer_norm": True, "network": "lstm"}
    )
    assert entry.lost == ["the schedule of gamma: this is its last value", "layer_norm"]
    assert (entry.algo, entry.settings["gamma"]) == ("ppo_lstm", 0.8)


@pytest.mark.filterwarnings("ignore:Not in this entry")
def test_exporting_replaces_an_earlier_export_but_never_a_file_with_more_in_it():
    result = jt.load(unpack("format-1/tpe/finished"))
    for _ in range(2):
        result.export("winner.yml")
    assert [*yaml.safe_load(Path("winner.yml").read_text())] == ["Pendulum-v1"]
    for text in (ENTRIES, "env: CartPole-v1", "a: ["):
        Path("ppo.yml").write_text(text)
        with pytest.raises(jt.ConfigError, match="which would be lost"):
            result.export("ppo.yml")
        assert Path("ppo.yml").read_text() == text


def test_slips_with_rl_zoos_files_are_named():
    Path("ppo.yml").write_text("default: {n_timesteps: 100}\nCartPoleNoVel-v1: {n_timesteps: 100}")
    with pytest.raises(jt.ConfigError, match="run jaxtune convert"):
        jt.tune("ppo.yml")
    with pytest.warns(jt.JaxtuneWarning, match="this is its default one"):
        Conversion(Path("ppo.yml"), "CartPole-v1", None)
    own = Conversion(Path("ppo.yml"), "CartPoleNoVel-v1", None).experiment["env"]
    assert own == "gymnasium:rl_zoo3.import_envs:CartPoleNoVel-v1"


def test_an_entry_that_fixes_most_of_the_default_space_gets_a_warning():
    entry = {"n_steps": 32, "batch_size": 128, "gamma": 0.9, "n_epochs": 2, "ent_coef": 0}
    search = {"env": "CartPole-v1", "total_steps": 9999, "space": "default"}
    with pytest.warns(jt.JaxtuneWarning, match="fixes most of what space: default would search"):
        spec_of(search | {"hparams": entry})
    spec = spec_of(search | {"include": [entry]})
    assert spec.job.candidates.baseline(spec.sizes.included, spec.sizes.trials) == 0
