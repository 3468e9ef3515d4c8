"""A conversion to or from rl-zoo trains and scores what its source did."""

import shlex
from collections import OrderedDict
from pathlib import Path

import pytest
import yaml

import jaxtune as jt
from jaxtune.config.schema import parse_experiment
from jaxtune.envs.spaces import Spaces
from jaxtune.interop.from_zoo import Conversion
from jaxtune.interop.to_zoo import Entry
from jaxtune.interop.zoo_files import entry_text
from jaxtune.space.env_hparams import flattened
from jaxtune.task.env_specs import laid_over
from jaxtune.task.runtimes.choosing import runtime_for
from tests.envs.support import skip_random_play

MODULE = "tests.interop.shaping"
BONUS = {"id": f"{MODULE}:Bonus", "kwargs": {"weight": 5.0}}
LISTED = {f"{MODULE}.Bonus": {"weight": 5.0}}
MONITOR = "stable_baselines3.common.monitor.Monitor"
WALK = {"id": f"gymnasium:{MODULE}:Walk-v0", "kwargs": {}, "params": {}}


def converted(text, name="ppo.yml", env=f"{MODULE}:Walk-v0", algo=None):
    Path(name).write_text(text)
    return Conversion(Path(name), env, algo)


def of_entry(name="ppo.yml", **entry):
    return converted(yaml.safe_dump({"Walk-v0": {"n_timesteps": 99, **entry}}), name)


def returns(experiment):
    """Of an episode of training, and of one that is scored."""
    parsed = parse_experiment(experiment)
    scoring = laid_over(parsed.env, parsed.eval.env) if parsed.eval.env else parsed.env
    totals = []
    for env in (runtime_for(spec).env.factory.make() for spec in (parsed.env, scoring)):
        for _ in range(2):
            env.reset()
            steps = [env.step(0) for _ in range(3)]
        totals.append(sum(step[1] for step in steps))
    return totals


def exported(env=WALK, hparams=(), scoring=None, algo="ppo"):
    keys = {"algo": algo, "env": env, "total_steps": 99, "train_teams": None, "init_from": None}
    keys |= {
        "hparams": flattened(dict(hparams)),
        "eval": {"env": scoring, "metric": "return", "constraints": {}},
    }
    return Entry(keys, dict(hparams), Spaces.of(jt.Box(-1, 1, (1,)), jt.Box(-1, 1, (1,))))


def test_a_score_is_the_reward_that_rl_zoos_monitor_sees():
    assert returns(of_entry(env_wrapper=[LISTED]).experiment) == [15, -6]
    assert returns(of_entry(env_wrapper=[LISTED, MONITOR]).experiment) == [15, 15]


def test_an_export_reports_the_reward_that_the_run_scored():
    shaped = WALK | {"wrappers": [BONUS]}
    assert exported(shaped).settings["env_wrapper"] == [LISTED, MONITOR]
    inside = of_entry(env_wrapper=[LISTED]).experiment["eval"]["env"]
    for scoring in (WALK, WALK | inside):
        entry = exported(shaped, scoring=scoring)
        assert (entry.settings["env_wrapper"], entry.lost) == ([LISTED], [])
    (lost,) = exported(WALK, scoring=shaped).lost
    assert lost.startswith("the environment that scored this run")


def test_the_winners_values_of_the_environment_go_where_they_went_in_training():
    kwargs = {"wind": "off", "costs": {"step": 1, "fall": 2}}
    env = WALK | {"kwargs": kwargs, "wrappers": [BONUS]}
    entry = exported(env, {"env": {"weight": 2.5, "costs": {"step": 3}}}, env | {"wrappers": []})
    assert entry.settings["env_kwargs"] == {"wind": "off", "costs": {"step": 3, "fall": 2}}
    assert entry.settings["env_wrapper"] == [{f"{MODULE}.Bonus": {"weight": 2.5}}]
    assert entry.options == [
        *("--gym-packages", MODULE),
        *("--eval-env-kwargs", "wind:'off'", "costs:{'step': 1, 'fall': 2}"),
    ]


def test_a_run_with_hparams_of_its_environment_is_exported_with_its_command(monkeypatch):
    skip_random_play(monkeypatch)
    monkeypatch.setattr("jaxtune.engine.devices.machine.usable_cores", lambda: 1)  # one worker
    hparams = {"n_envs": 1, "n_steps": 8, "net_arch": [4], "env": {"wind": jt.Grid(["no"])}}
    keys = {"env": WALK["id"], "algo": "a2c", "total_steps": 8, "run": {"report": False}}
    jt.tune(keys, hparams=hparams, quiet=True).export("w.yml")
    text = Path("w.yml").read_text()
    assert yaml.safe_load(text)["Walk-v0"]["env_kwargs"] == {"wind": "no"}
    assert shlex.split(text.splitlines()[0])[-2:] == ["--gym-packages", MODULE]


def test_text_stays_text_on_the_way_out_and_back():
    texts = ["off", "no", "9:30", "0700", "1e3", "1_000", "2020-01-01", "~", "", "why?", "="]
    kwargs = {"texts": texts, "on": 1e-5}
    text = entry_text("Walk-v0", {"n_timesteps": 99, "env_kwargs": kwargs}, ["a\nb"])
    assert yaml.safe_load(text)["Walk-v0"]["env_kwargs"] == kwargs
    assert converted(text).experiment["env"]["kwargs"] == kwargs


def test_yaml_is_read_as_rl_zoo_reads_it():
    found = converted("Walk-v0: {n_timesteps: 99, env_kwargs: {wind: off, g: 1e-2}}").experiment
    assert found["env"]["kwargs"] == {"wind": False, "g": 0.01}


@pytest.mark.parametrize(
    ("steps", "interval", "wanted"),
    [(1, 4, (1, 0.5)), (8, 4, (4, 0.5)), (8, 100, (8, 0.5)), (3, 2, (1, 1 - 0.5 ** (2 / 3)))],
)
def test_sacs_target_moves_as_it_does_in_stable_baselines3(steps, interval, wanted):
    entry = {"gradient_steps": steps, "target_update_interval": interval, "tau": 0.5}
    hparams = of_entry("sac.yml", **entry).experiment["hparams"]
    assert (hparams["target_update_interval"], hparams["tau"]) == pytest.approx(wanted, 1e-5)


def test_sacs_target_follows_as_fast_in_an_export():
    def settings(**hparams):
        entry = exported(hparams={"target_update_interval": 2} | hparams, algo="sac")
        return entry.settings["target_update_interval"], entry.settings["tau"], len(entry.lost)

    assert settings(tau=0.75, gradient_steps=-1, train_freq=4) == (2, 0.75, 0)
    assert settings(tau=0.75) == (1, 0.5, 1)
    with pytest.raises(jt.ConfigError, match="divides gradient_steps"):
        settings(tau=1)


PYTHON = '''
"""A config."""
import torch
STEPS: int = 2 ** 5
base = dict(policy="MlpPolicy", n_timesteps=int(1e3), n_steps=STEPS, gamma=1 - 0.5)
base["policy_kwargs"] = {"net_arch": [8] * 2, "activation_fn": torch.nn.ReLU}
hyperparams = {name: {**base, "n_envs": 2} for name in ("Walk-v0", "Run-v0")}
hyperparams["Walk-v0"].update(n_envs=4)
open("ran", "w")
'''
WANTED = {"n_steps": 32, "gamma": 0.5, "net_arch": [8, 8], "activation_fn": "relu", "n_envs": 4}


def test_a_python_config_is_parsed_and_never_run():
    Path("configs").mkdir()
    assert converted(PYTHON, "configs/ppo.py").experiment["hparams"] == WANTED
    assert Conversion(Path("configs.ppo"), "Walk-v0", None).experiment["total_steps"] == 1000
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("if torch.cuda.is_available(): hyperparams.clear()", "line 10: .* may change the hyper"),
        ("hyperparams['Walk-v0']['learning_rate'] = decay(1)", r"learning_rate: decay\(1\) is Py"),
        ("hyperparams['Walk-v0']['env_kwargs'] = dict(data=load())", r"load\(\) is Python code"),
        ("hyperparams['Walk-v0']['n_envs'] = 9 ** 9 ** 9", "is Python code"),
        ("hyperparams = make()", r"make\(\) is Python code"),
        ("hyperparams['me'] = hyperparams", "hold themselves"),
        ("x = (", "line 10: not valid Python"),
    ],
)
def test_what_only_running_it_would_tell_is_refused(more, message):
    with pytest.raises(jt.ConfigError, match=message):
        converted(PYTHON + more, "ppo.py")


class ReLU:
    """Is saved by its name, as PyTorch's is."""


@pytest.mark.parametrize("named", ["", "Walk-v0", "Walk-v0/config.yml", "Walk-v0/args.yml"])
def test_what_is_saved_with_an_agent_is_converted(named):
    (folder := Path("agent/Walk-v0")).mkdir(parents=True)
    config = OrderedDict(n_timesteps=1e3, policy_kwargs={"activation_fn": ReLU})
    config["train_freq"] = (8, "step")
    arguments = OrderedDict(algo="dqn", env="Walk-v0", n_timesteps=500, gym_packages=[MODULE])
    arguments |= {"env_kwargs": {"wind": "off"}, "eval_env_kwargs": {"wind": "on"}}
    (folder / "config.yml").write_text(yaml.dump(config))
    (folder / "args.yml").write_text(yaml.dump(arguments))
    assert Conversion(Path("agent", named), None, None).experiment == {
        "env": {"id": WALK["id"], "kwargs": {"wind": "off"}},
        "algo": "dqn",
        "total_steps": 500,
        "hparams": {"activation_fn": "relu", "train_freq": 8},
        "eval": {"env": {"id": WALK["id"], "kwargs": {"wind": "on"}, "wrappers": []}},
    }


def test_a_tag_in_yaml_runs_nothing():
    text = "Walk-v0: {n_timesteps: 9, gamma: !!python/object/apply:os.mkdir [ran]}"
    with pytest.raises(jt.ConfigError, match=r"os\.mkdir is Python code"):
        converted(text)
    assert not Path("ran").exists()


def test_shared_layers_are_ignored_or_refused_as_in_stable_baselines3():
    found = of_entry(policy_kwargs="dict(net_arch=dict(shared=[16], pi=[8]))")
    assert found.experiment["hparams"]["net_arch"] == {"pi": [8], "vf": []}
    with pytest.raises(jt.ConfigError, match=r"shared .* dict\(pi=\[16, 8\], vf=\[16\]\)"):
        of_entry(policy_kwargs="dict(net_arch=[16, dict(pi=[8])])")


def test_an_id_that_gymnasium_lacks_comes_with_how_to_name_its_module():
    (note,) = converted("Own-v0: {n_timesteps: 9}", env=None).notes
    assert "gymnasium:<module>:Own-v0" in note
