"""Action masks, from each place that an environment may offer them, in training and afterwards."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxtune as jt
from jaxtune.envs.match import Match
from jaxtune.results.evaluate import Evaluation
from jaxtune.results.result import trained_member
from jaxtune.store.agents import AgentId
from jaxtune.task.masking import Masking
from tests import probes
from tests.envs import host_probes
from tests.envs.support import (
    checked,
    make_env,
    play_here,
    skip_random_play,
    tune_idle,
)
from tests.support import PROBES, ROOT, small, spec_of, tune

PICKER = f"{PROBES}:Picker"


@pytest.fixture(autouse=True)
def _checks_play_here(monkeypatch):
    play_here(monkeypatch)


def returns(result):
    return {*result.metrics["score"], *result.metrics["train_return"]}


@pytest.mark.parametrize("how", ["method", "info", "observation"])
def test_an_environment_that_raises_on_an_illegal_action_trains_and_is_scored(how):
    def env():
        return gym.wrappers.TimeLimit(host_probes.Picker(how), 9)

    result = tune_idle(env=env, total_steps=32, eval={"deterministic": False})
    assert returns(result) == {4}
    if how == "observation":
        seen = {"a": [0.0], "action_mask": [0, 0, 1, 0]}
        assert {result.policy().predict(seen)[0] for _ in range(3)} == {3}
    if how == "method":
        assert result.evaluate(episodes=4).score == 4
        trained = trained_member(result, AgentId(0, 0))
        evaluation = Evaluation(result, AgentId(0, 0), trained, result._as_run, None, "")
        assert "4 steps" in evaluation.draw(Path("x.gif"))
        assert Image.open("x.gif").n_frames == 5


def test_a_compiled_environment_and_its_policy_obey_the_mask():
    hparams = {"env": {"bonus": jt.Grid([0.0, 1.0])}, "net_arch": [], "ortho_init": False}
    result = tune(hparams, env=PICKER, total_steps=32)
    assert {*result.metrics["score"]} == {4}
    assert {*result.metrics["train_return"]} == {4, 8}
    assert result.metrics["entropy"].max() < np.log([4, 3, 2, 1]).mean() + 1e-5
    policy, masks = result.policy(), np.eye(4, dtype=bool)
    assert policy.predict(np.zeros((4, 1)), action_masks=masks)[0].tolist() == [0, 1, 2, 3]
    with pytest.warns(jt.JaxtuneWarning, match="trained with action masks"):
        policy.predict([0.0])
    for mask, message in [
        ([0] * 4, "allows no action"),
        ([1] * 3, "shape"),
        ([0, 1, 2, 3], "0 and 1"),
    ]:
        with pytest.raises(jt.ConfigError, match=message):
            policy.predict([0.0], action_masks=mask)


@pytest.mark.parametrize(
    "env", [partial(probes.Picker, picks=5), partial(host_probes.Picker, runs_out=True)]
)
def test_an_empty_mask_is_refused_with_the_environments_name(env):
    with pytest.raises(jt.ConfigError, match="action mask of Picker allows no action"):
        checked(env)


def test_logits_are_not_read_as_flags():
    class Logits(probes.Picker):
        def action_masks(self, left):
            return jnp.array([0, -jnp.inf, 0, 0])

    with pytest.raises(jt.ConfigError, match="Give 1 for each legal action"):
        checked(Logits)


@pytest.mark.parametrize("where", ["training", "scoring"])
def test_one_that_the_checks_miss_fails_the_member(where, monkeypatch):
    skip_random_play(monkeypatch)
    picks = (5, 4) if where == "training" else (4, 5)
    env, scored_on = ({"id": PICKER, "kwargs": {"picks": n}} for n in picks)
    with pytest.warns(jt.JaxtuneWarning):
        result = tune_idle(env=env, total_steps=32, eval={"env": scored_on})
    assert {*result.members["status"]} == {"failed"}
    assert "mask of Picker allows no action" in (result.path / "failures.txt").read_text()


def test_the_setting_and_the_learner_decide_whether_it_is_applied(monkeypatch):
    skip_random_play(monkeypatch)

    def is_masked(**keys):
        return spec_of(small(**{"env": PICKER} | keys)).groups[0].envs.fixed.spaces.masked

    assert is_masked()
    assert spec_of(small(env=PICKER)).experiment.mask_actions is True  # which compare looks at
    assert not is_masked(mask_actions=False)
    assert not is_masked(hparams={"mask_actions": "no"})
    with pytest.raises(jt.ConfigError, match="offers no action mask"):
        is_masked(env=f"{PROBES}:Constant", mask_actions=True)
    with pytest.raises(jt.ConfigError, match="trained with one"):
        is_masked(eval={"env": type("Bare", (probes.Picker,), {"action_masks": None})})
    own = {"env": PICKER, "algo": f"{ROOT}/experiments/reinforce.py:Reinforce", "total_steps": 9999}
    with pytest.raises(jt.ConfigError, match="take no mask"):
        spec_of(own)
    assert not spec_of(own | {"mask_actions": False}).groups[0].envs.fixed.spaces.masked


def test_masks_of_many_agents_bind_learners_and_the_random_opponent():
    class Duel(jt.MultiAgentEnv):
        observation_space, action_space, teams = (
            jt.Box(0, 1, (1,)),
            jt.Discrete(9),
            {"a": 1, "b": 1},
        )

        def reset(self, key, params):
            return 0, jnp.zeros((2, 1))

        def step(self, key, state, action, params):
            return jt.Step(state, jnp.zeros((2, 1)), action[::-1], False)

        def action_masks(self, state):
            return jnp.arange(9) == jnp.array([[2], [7]])

    env, key = make_env(Duel), jax.random.key(0)
    env.apply_masks()
    match = Match(env, ["a"], "team", "random")
    episode = jax.jit(match.start)(key, env.params)
    assert np.argmax(episode.mask) == 2
    assert jax.jit(match.step)(key, episode, np.int32([[2]]), env.params).reward.item() == 7


class MisnamedOnHost(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def invalid_action_mask(self):
        return [True, True]


class Misnamed(probes.Picker):
    invalid_action_mask, action_masks = probes.Picker.action_masks, None


@pytest.mark.parametrize("env", [Misnamed, lambda: gym.Wrapper(MisnamedOnHost())])
def test_a_mask_whose_name_leaves_its_meaning_open_is_refused(env):
    with pytest.raises(jt.ConfigError, match="invalid_action_mask cannot be read as a mask"):
        checked(env)
    assert not checked(env, masking=Masking(False))[1]
