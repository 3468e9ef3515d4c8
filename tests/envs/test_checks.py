"""An environment that is not what it seems gives the right score, or a message with the cause."""

import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import jaxtune as jt
from jaxtune.engine.devices import machine
from jaxtune.report.page import page
from jaxtune.report.terminal import outcome
from tests import probes
from tests.envs import wild_envs as wild
from tests.envs.support import (
    ONE,
    checked,
    checked_here,
    idle,
    make_env,
    play_here,
    skip_random_play,
    training,
    tune_idle,
)
from tests.support import plan_of, small, spec_of

FEW = {"trials": 2, "total_steps": 32}


class Gap(probes.Constant):
    def step(self, key, state, action, params):
        return jt.Step(state + 1, jnp.ones(1) / (state != 3), 1, False)


class OwnKey(probes.Constant):
    def step(self, key, state, action, params):
        return jt.Step(state, jnp.ones(1), jax.random.normal(jax.random.key(0)), False)


class NumpyNoise(probes.Constant):
    def step(self, key, state, action, params):
        return jt.Step(state, jnp.ones(1), np.random.normal(), False)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (wild.OldReset, "old Gym interface"),
        (wild.Duck, r"reset returned no \(observation, info\)"),
        (wild.VecEnv, "holds many environments"),
        (wild.Cells, "bounds: the observation reaches 5, outside 0 to 4"),
        (lambda: wild.LateGap(at=3), "values: the observation is NaN or infinite"),
        (wild.Market, "different seeds give identical episodes"),
        (NumpyNoise, "Compiled code draws once"),
        (Gap, "values: the observation is NaN or infinite"),
        (
            lambda: gym.wrappers.NormalizeReward(wild.Plain()),
            "NormalizeReward .* hparams.norm_reward",
        ),
        (lambda: gym.wrappers.NormalizeObservation(wild.Plain()), "hparams.norm_obs"),
    ],
)
def test_what_would_make_scores_wrong_is_refused(env, message):
    with pytest.raises(jt.ConfigError, match=message):
        checked_here(env)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (wild.Reseeding, "different seeds give identical episodes"),
        (OwnKey, "different seeds give identical episodes"),
        (wild.Unrepeatable, "set run.process_per_env"),
        (lambda: wild.RunningScale(wild.Careless()), "hparams.norm_reward"),
        (wild.Leaky, "outside 0 to 1"),
    ],
)
def test_what_is_suspect_gets_one_warning(env, message):
    (warning,) = checked_here(env)[1]
    assert message in warning


def test_a_simulator_with_one_connection_gets_a_process_whose_size_is_measured():
    env, (warning,) = checked(wild.Arm)
    assert "a process of its own" in warning
    assert 10**7 < env.process_bytes < 3 * 10**8


@pytest.mark.parametrize(
    "env",
    [wild.Plain, wild.Careless, wild.Unlucky, lambda: wild.Market(seed=None), "gymnasium:Taxi-v4"],
)
def test_what_is_sound_gets_none(env):
    made, warned = checked_here(env)
    assert (warned, made.process_bytes) == ([], None)


def test_a_carts_mass_that_gymnax_would_ignore_is_refused():
    with pytest.raises(jt.ConfigError, match="masscart has no effect"):
        checked({"id": "CartPole-v1", "params": {"masscart": 2}})


def test_normalised_rewards_may_be_trained_on_and_a_run_that_has_begun_may_end():
    def env():
        return gym.wrappers.NormalizeReward(wild.Plain())

    assert checked_here(env, scores_returns=False)[1] == []
    assert "NormalizeReward" in checked_here(env, is_resumed=True)[1][0]


@pytest.fixture
def as_in_a_small_process(monkeypatch):
    play_here(monkeypatch)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=5 * 10**7))


@pytest.mark.usefixtures("as_in_a_small_process")
def test_copies_that_disturb_one_another_score_as_alone_and_the_report_says_the_cost():
    keys = {"validate": {"top": 1, "seeds": 2}, "eval": {"episodes": 2}}
    with pytest.warns(jt.JaxtuneWarning, match="a process of its own, of about") as warned:
        result = tune_idle({"n_envs": 1}, env=wild.BoardGame, **keys, **FEW)
    assert len(warned) == 1
    assert set(result.metrics["score"]) == set(result.metrics["train_return"]) == {10}
    assert not [child for child in psutil.Process().children() if "serve" in str(child.cmdline())]
    for text in (outcome(result), page(result)):
        assert "Warning: env: copies: those in one process disturb" in text
        assert "95% interval" not in text
    assert result.best.validation == {"mean": 10, "low": None, "high": None}


@pytest.mark.usefixtures("as_in_a_small_process")
def test_their_processes_wait_in_shifts_and_are_refused_only_where_they_cannot(monkeypatch):
    experiment = idle(env=wild.Plain, trials=64, run={"process_per_env": True})
    monkeypatch.setattr(machine, "total_memory", lambda: 2 * 10**9)
    assert len(plan_of(experiment).shifts) > 1
    with pytest.raises(jt.ConfigError, match="holding the environments of the members"):
        plan_of(experiment | {"scheduler": jt.PBT()})
    with pytest.raises(jt.ConfigError, match=r"Remove run\.process_per_env: false"):
        checked_here(wild.BoardGame, process_per_env=False)


def test_a_worker_sees_what_the_script_saw(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "2"])
    monkeypatch.setenv("PAY", "3")
    Path("pay").write_text("5")
    with training(make_env(wild.FromTheScript)) as envs:
        envs.receive()
        envs.send(ONE)
        envs.receive()
        assert envs.step.reward.item() == 2 * 3 * 5


@pytest.mark.parametrize(
    "env", [pytest.param(wild.Configured, marks=pytest.mark.release), wild.LateBonus]
)
def test_a_constant_that_only_the_script_has_changed_is_refused(env, monkeypatch):
    monkeypatch.setattr("jaxtune.envs.checks.hosted._WITNESSES", 2)
    monkeypatch.setitem(wild.SETTINGS, "pay", 2)
    with pytest.raises(jt.ConfigError, match="does not see what a script has changed"):
        checked(env)


def test_so_is_one_that_a_short_play_never_meets(monkeypatch):
    monkeypatch.setattr(wild, "JACKPOT", 2)
    monkeypatch.setattr(wild.Jackpot, "fee", 2)
    with pytest.raises(jt.ConfigError) as refusal:
        checked(wild.Jackpot)
    for name in ("JACKPOT", "fee of Jackpot"):
        assert refusal.match(f"{name} in .* has another value")
    assert "ODDS" not in str(refusal.value)


def test_copies_that_write_to_an_array_in_kwargs_get_a_process_each():
    env, _ = checked_here({"id": wild.Scribbler, "kwargs": {"board": np.zeros(1)}})
    assert env.process_bytes


@pytest.mark.filterwarnings("ignore:env. seeding")  # its count of steps outlasts reset
def test_a_gap_that_only_training_reaches_is_blamed_on_the_environment_also_in_python(monkeypatch):
    play_here(monkeypatch)
    env = {"id": wild.LateGap, "kwargs": {"at": 70}}
    with pytest.warns(jt.JaxtuneWarning, match="environment's observation is NaN") as warned:
        result = tune_idle(env=env, trials=2, total_steps=160, eval={"every": 160})
    assert set(result.members["status"]) == {"failed"}
    assert not any("learning_rate" in str(each.message) for each in warned)


def test_so_is_one_in_a_compiled_environment():
    class Rare(probes.Constant):
        def step(self, key, state, action, params):
            return jt.Step(state + 1, jnp.ones(1), jnp.where(state == 10_100, jnp.nan, 1), False)

    with pytest.warns(jt.JaxtuneWarning, match="environment's reward is NaN"):
        tune_idle(
            {"n_envs": 1}, env=Rare(None), trials=1, total_steps=11_000, eval={"every": 11_000}
        )


def test_images_with_channels_first_are_transposed(monkeypatch):
    skip_random_play(monkeypatch)

    def kernels(**hparams):
        with warnings.catch_warnings(action="ignore"):
            plan = plan_of(small({"network": "cnn"} | hparams, env=wild.Dot))
        params = plan.cohorts[0].shapes.member.agent.params
        return [x.shape for x in jax.tree.leaves(params) if x.ndim == 4]

    assert kernels() == [(3, 3, 2, 16)]
    with pytest.raises(jt.ConfigError, match="at least 3×3"):
        kernels(image_layout="channels_last")


def test_the_dead_share_in_a_jaxmarl_teams_reward():
    from jaxmarl.environments import spaces
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv

    class Sacrifice(MultiAgentEnv):
        """One agent dies at once. Both are paid 1 at each of four steps, as in SMAX."""

        def __init__(self):
            super().__init__(2)
            self.agents = ["ally_0", "ally_1"]
            self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

        def reset(self, key):
            return dict.fromkeys(self.agents, jnp.ones(1)), 0

        def step_env(self, key, time, actions):
            dones = {"ally_0": True, "ally_1": time == 3, "__all__": time == 3}
            return self.reset(key)[0], time + 1, dict.fromkeys(self.agents, 1.0), dones, {}

    metrics = tune_idle(env=Sacrifice, **FEW).metrics
    assert set(metrics["score"]) == set(metrics["train_return"]) == {4}

    class Doubling(Sacrifice):
        def step(self, *arguments):
            return super().step(*arguments)

    with pytest.raises(jt.ConfigError, match="overrides step"):
        checked(Doubling)


def test_a_members_own_arguments_must_not_disturb_other_copies(monkeypatch):
    play_here(monkeypatch)
    assert not spec_of(idle(env=wild.SharedWage)).warnings
    with pytest.warns(jt.JaxtuneWarning, match="each gets a process of its own"):
        spec_of(idle({"env": {"wage": jt.Grid([1.0, 2.0])}}, env=wild.SharedWage))
