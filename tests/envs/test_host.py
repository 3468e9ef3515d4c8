"""Gymnasium environments in worker processes: whole runs, and every way for one to go wrong."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Hashable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.engine.hosted.steps import episodes_at_once
from jaxtune.engine.population import Population
from jaxtune.envs.host.factory import EnvFactory
from jaxtune.envs.host.vector import VectorEnv, seeds_for
from jaxtune.envs.host.workers import Workers
from jaxtune.envs.spaces import Spaces
from jaxtune.setup.plan import plan_for
from tests.engine.support import tiny
from tests.engine.tiny import Tiny
from tests.envs import host_probes
from tests.envs.support import make_env, play_here, skip_random_play
from tests.support import PROBES, ROOT, plan_of, small

FILE = ROOT / "tests" / "envs" / "host_probes.py"
TRAINING, EVALUATING = 0, 1


def drift(**kwargs):
    return {"id": f"{FILE}:Drift", "kwargs": kwargs}


def first_seed(trial, steps=0, purpose=TRAINING):
    return int(seeds_for(np.array([[0, trial, 0, steps, purpose]]), 1)[0, 0])


def on_host(env=None, hparams=(), like=tiny, **keys):
    evaluation = {"every": 80, "episodes": 6, "max_steps": 9} | keys.pop("eval", {})
    return like(hparams, env=env or drift(), eval=evaluation, **keys)


def run(*arguments, out=None, **keys):
    with pytest.MonkeyPatch.context() as patch:
        skip_random_play(patch)
        return jt.tune(on_host(*arguments, **keys), out=out, quiet=True)


def use_workers(monkeypatch, count):
    monkeypatch.setattr("jaxtune.engine.devices.machine.usable_cores", lambda: count)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(autouse=True)
def _no_worker_outlives_a_run():
    yield
    assert not [child for child in psutil.Process().children() if "serve" in str(child.cmdline())]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """In one worker, and after all the checks."""
    with pytest.MonkeyPatch.context() as patch:
        use_workers(patch, 1)
        return jt.tune(on_host(), out=tmp_path_factory.mktemp("clean"), quiet=True)


@pytest.fixture(scope="module")
def dawdling(tmp_path_factory):
    """The same run in four uneven workers, and how many arrays each call sent to the devices."""
    call, crossings = Population.call, set()

    def counted(population, phase, *arguments):
        everything = jax.tree.leaves(
            (population.shared, population.members, population.traced, arguments)
        )
        state, actions = call(population, phase, *arguments)
        crossings.add((phase, sum(not isinstance(x, jax.Array) for x in everything)))
        assert isinstance(actions, jax.Array)
        return state, actions

    with pytest.MonkeyPatch.context() as patch:
        use_workers(patch, 4)
        patch.setattr(Population, "call", counted)
        return run(drift(dawdles=True), out=tmp_path_factory.mktemp("dawdling")), crossings


def test_a_run_repeats_whatever_the_number_of_workers_and_their_timing(clean, dawdling):
    assert dawdling[0].metrics.equals(clean.metrics)
    assert clean.members["score"].nunique() == 4
    assert clean.members["steps"].tolist() == [160] * 4
    assert clean.metrics["train_return"].lt(0).all()
    assert 0 < clean.summary["env_seconds"] < clean.summary["train_seconds"]


def test_a_slow_copy_gets_a_worker_of_its_own_and_the_others_do_not_wait_for_it():
    env, every = make_env(host_probes.Drift), np.ones((4, 1), bool)
    slow = {"fault": "sleeps", "victim": "all", "after": 0}
    with (
        closing(Workers(2, 60)) as workers,
        closing(VectorEnv(workers, env, (4, 1), resets=True)) as envs,
    ):
        envs.send(None, every, np.ones((4, 1), int), [{}, {}, {}, slow])
        while envs.busy.any():
            envs.receive()
        Path("asleep").touch()
        for _ in range(5):
            envs.send(every & ~envs.busy[:, None])
            while envs.busy[:3].any():
                envs.receive()
        assert envs.busy.tolist() == [False, False, False, True]
        Path("asleep").unlink()
        assert envs.receive().fresh.tolist() == [False, False, False, True]


def test_acting_sends_one_array_to_the_devices_and_fetches_one(dawdling):
    assert dawdling[1] == {("act", 1)}


def test_the_plan_counts_the_copies_by_measuring_one():
    plan = plan_of(on_host(drift(megabytes=20)))
    assert episodes_at_once(plan.spec.groups[0].envs.scoring.env, 6) == 4
    assert plan.cohorts[0].footprint.processes == pytest.approx((2 + 4) * 20e6, rel=0.15)
    room = replace(plan.hardware.room, host_bytes=3e8)
    assert len(plan_for(plan.spec, replace(plan.hardware, room=room)).shifts) == 2


def test_members_learn_on_the_host_exactly_what_they_learn_compiled():
    class Walk(jt.Env):
        observation_space, action_space = jt.Box(0, 9, (1,)), jt.Discrete(2)
        max_steps = 3

        def reset(self, key, params):
            return 0, np.zeros(1)

        def step(self, key, time, action, params):
            return jt.Step(time + 1, (time + 1) * np.ones(1), time, False)

    class HostWalk(gym.Env):  # as in a notebook, no worker can import this
        observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return [0], {}

        def step(self, action):
            self.time += 1
            return [self.time], self.time - 1, False, self.time == 3, {}

    def a2c(hparams, **keys):
        return small(algo="a2c", **keys) | {"hparams": hparams}

    # Nothing here depends on the actions, which are drawn differently, except the policy's loss.
    hparams = {"n_steps": jt.Grid([1, 5, 8, 20]), "n_envs": 2, "max_grad_norm": None}
    hparams |= {"norm_obs": True, "norm_reward": True, "net_arch": [], "ortho_init": False}
    compiled, hosted = (run(env, hparams, a2c).metrics for env in (Walk, HostWalk))
    columns = ["trial", "step", "score", "train_return", "value_loss"]
    pd.testing.assert_frame_equal(hosted[columns], compiled[columns], rtol=1e-4)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("raises", "KeyError: 'no price"),
        pytest.param("exits", "SystemExit: 3", marks=pytest.mark.release),
        ("crashes", "process ended by Killed"),
        pytest.param("hangs", "did not answer within 2 s", marks=pytest.mark.release),
    ],
)
def test_a_fault_that_passes_fails_no_member(clean, fault, reason, monkeypatch):
    use_workers(monkeypatch, 2)
    env = drift(fault=fault, victim=first_seed(1))
    with pytest.warns(jt.JaxtuneWarning, match=f"failed once, and was made anew.*{reason}"):
        result = run(env, run={"devices": 2, "env_timeout": "2s"})
    assert result.members["status"].tolist() == ["finished"] * 4
    assert result.members["steps"].tolist() == [160] * 4
    if fault in ("raises", "exits"):
        assert result.members.drop(index=1).equals(clean.members.drop(index=1))


def test_a_crash_while_evaluating_changes_no_other_first_score(clean, monkeypatch):
    use_workers(monkeypatch, 2)
    victim = first_seed(2, steps=80, purpose=EVALUATING)
    with pytest.warns(jt.JaxtuneWarning, match="failed 2 times"):
        result = run(drift(fault="crashes", victim=victim, after=2))
    assert result.members["status"].tolist() == ["finished"] * 4
    assert result.metrics["score"][[0, 1, 3]].equals(clean.metrics["score"][[0, 1, 3]])


@pytest.mark.filterwarnings("default::jaxtune.JaxtuneWarning")
def test_when_all_fail_the_command_says_why(monkeypatch):
    play_here(monkeypatch)
    Path("x.json").write_text(json.dumps(on_host(drift(fault="raises", victim="all", after=4))))
    failed = CliRunner().invoke(app, ["sweep", "x.json", "--quiet"])
    assert failed.exit_code == 1
    assert "warning: env: playing: after 4 random steps" in failed.stderr
    assert "4 members failed" in failed.stdout
    assert "no price for this day" in failed.stdout
    refused = CliRunner().invoke(app, ["sweep", "x.json", f"env={FILE}:OldGym"])
    assert (refused.exit_code, "step returned 4 values" in refused.stderr) == (2, True)


class Rooting(Tiny):
    def act(self, agent, hp, memory, obs, key):
        action, *rest = super().act(agent, hp, memory, obs, key)
        return action * hp["unused"] ** 0.5, *rest


def test_a_member_whose_action_is_nan_diverges_before_its_environment_sees_that(monkeypatch):
    skip_random_play(monkeypatch)
    experiment = on_host(hparams={"unused": jt.Grid([1.0, -1.0, 2.0, 3.0])})
    result = jt.tune(experiment | {"algo": Rooting}, quiet=True)
    assert result.members["status"].tolist() == ["finished", "diverged", "finished", "finished"]


def test_pbt_replaces_a_failed_member_and_a_run_resumes(monkeypatch):
    skip_random_play(monkeypatch)
    env = drift(fault="gives_nan", victim=first_seed(1))
    first = run(env, scheduler={"type": "pbt", "interval": 80}, out="run")
    assert set(first.members["status"]) == {"finished"}
    assert first.lineage["trial"].tolist() == [1]
    longer = jt.tune("run", total_steps=240, quiet=True)
    assert longer.metrics.head(len(first.metrics)).equals(first.metrics)
    assert longer.members["steps"].tolist() == [240] * 4
    assert (longer.path / "failures.txt").read_text().count("Trial") == 1


def test_an_endless_episode_is_cut_and_scored_by_its_last_info():
    with pytest.warns(jt.JaxtuneWarning, match="cut short at 9 steps"):
        result = run(drift(limit=None), eval={"metric": "info.deep.time"})
    assert set(result.metrics["score"]) == {9}
    assert set(result.metrics["cut_episodes"]) == {6}


def test_a_compiled_environment_can_be_scored_on_a_python_one(monkeypatch):
    play_here(monkeypatch)
    scoring = {"env": drift(limit=4), "metric": "length"}
    result = jt.tune(on_host(f"{PROBES}:Drift", eval=scoring), quiet=True)
    assert set(result.metrics["score"]) == {4}
    arguments = ["evaluate", str(result.path), "--episodes", "5", "--env"]
    scored = CliRunner().invoke(app, [*arguments, "{kwargs: {limit: 3}}"])
    assert "score 3 over 5 new episodes" in scored.stdout, scored.output
    assert "cut short" not in scored.stdout
    refused = CliRunner().invoke(app, [*arguments, f"{PROBES}:Corridor"])
    assert refused.exit_code == 2
    assert "it observes Discrete(3) and takes Discrete(2), but" in refused.stderr


@pytest.mark.parametrize(
    ("action_space", "best"),
    [
        pytest.param(spaces.Discrete(2, start=7), [7, 8], marks=pytest.mark.release),
        (spaces.MultiDiscrete([2, 3], start=[0, -4]), [[0, -4], [1, -3]]),
        pytest.param(spaces.MultiBinary([1, 2]), [[[0, 0]], [[1, 1]]], marks=pytest.mark.release),
    ],
    ids=str,
)
def test_every_kind_of_space_is_learnt_and_the_policy_takes_raw_observations(action_space, best):
    hparams = {"n_envs": 8, "learning_rate": 0.05, "net_arch": [], "batch_size": None}
    hparams |= {"ortho_init": False}
    env = host_probes.Everything(action_space)
    result = run(env, hparams, small, trials=1, total_steps=2560, eval={"every": 2560})
    assert result.best.score == np.size(best[0])
    policy = jt.load(result.path).policy()
    actions = [policy.predict(env.showing(cue), deterministic=True)[0] for cue in (0, 1)]
    assert [action.tolist() for action in actions] == best
    assert all(action_space.contains(action) for action in actions)
    assert isinstance(actions[0], Hashable) == isinstance(action_space, spaces.Discrete)
    batch = {"nest": ([-1, 0], [[1, 0]] * 2), "dice": [[6, 2]] * 2, "level": np.zeros((2, 1, 2))}
    assert policy.predict(batch, deterministic=True)[0].tolist() == best


def test_copies_of_an_instance_share_its_tables_until_they_write():
    env = host_probes.Drift()
    env.frame = pd.DataFrame({"close": np.arange(5.0)})
    factory = EnvFactory(lambda: env, {})
    one, other = factory.make(), factory.make()
    assert np.shares_memory(one.frame["close"].to_numpy(), other.frame["close"].to_numpy())
    one.frame.loc[0, "close"] = 9
    assert other.frame["close"][0] == 0

    factory = EnvFactory(lambda: lambda frame: frame.pop("close"), {"frame": env.frame})
    assert [len(factory.make()) for _ in range(2)] == [5, 5]
    env.prices = np.zeros(2 * 10**6)
    with pytest.warns(jt.JaxtuneWarning, match="its own 16.0 MB of arrays"):
        make_env(env)
    env.prices.setflags(write=False)
    factory = pickle.loads(make_env(env).pickled)
    assert factory.make().prices is factory.make().prices


def test_a_function_that_gives_one_environment_every_time_is_refused():
    env = host_probes.Drift()
    with pytest.raises(jt.ConfigError, match="gives the same environment each time"):
        make_env(lambda: gym.wrappers.TimeLimit(env, 5))


def test_arguments_and_actions_have_the_types_that_gymnasium_expects():
    lake = make_env("gymnasium:FrozenLake-v1", {"is_slippery": "no"}).factory.make()
    assert len(lake.unwrapped.P[0][0]) == 1
    whole = make_env(host_probes.Everything(spaces.Box(0, 9, (2,), int))).spaces
    assert Spaces.from_data(whole.as_data()).act(np.array([2.9, 0.2])).tolist() == [3, 0]


def test_ctrl_c_does_not_wait_for_the_end_of_a_rollout(monkeypatch):
    skip_random_play(monkeypatch)
    learn, signals = Population.learn, [signal.SIGINT]

    def interrupted(*arguments):
        if signals:
            signal.raise_signal(signals.pop())
        return learn(*arguments)

    monkeypatch.setattr(Population, "learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(out="run")
    assert jt.load("run").members["steps"].max() == 16
    assert jt.tune("run", quiet=True).members["steps"].tolist() == [160] * 4


def test_a_hung_worker_dies_with_a_killed_run():
    script = """
import numpy as np
from jaxtune.envs.host.vector import VectorEnv
from jaxtune.envs.host.factory import EnvFactory
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.workers import Workers
from tests.envs.host_probes import Drift
env = HostEnv(Drift(), EnvFactory(lambda: Drift("hangs", "all", 0), {}), Drift)
envs, every = VectorEnv(Workers(1, 600), env, (1, 1), resets=True), np.ones((1, 1), bool)
envs.send(None, every, np.ones((1, 1), int)), envs.receive(), envs.send(every), envs.receive()
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) as main:
        while main.poll() is None and not (Path("hung").exists() and Path("hung").read_text()):
            time.sleep(0.05)
        worker = int(Path("hung").read_text())
        main.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 10
    while not is_gone(worker) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert is_gone(worker)
