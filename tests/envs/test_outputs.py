"""What reset or step returns in the wrong form is named, and an episode's end keeps its meaning."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.host.gymnasium_copy import GymnasiumCopy
from jaxtune.envs.host.pettingzoo_copy import AsOneAgent
from jaxtune.envs.host.rows import StepBatch, row_size
from jaxtune.envs.registry import full_id
from jaxtune.envs.spaces import Spaces
from tests import probes
from tests.envs import wild_envs
from tests.envs.mask_envs import Gates
from tests.envs.support import make_env

SOUND = {"obs": np.ones(1), "reward": 1, "terminated": False, "truncated": False, "info": {}}


def stepped(returned):
    env = wild_envs.Plain()
    env.step, spaces = lambda action: returned, Spaces.of_env(env)
    rows = np.zeros((1, row_size(spaces)), np.float32)
    copy = GymnasiumCopy(env, spaces, rows, False, None)
    copy.reset(0)
    copy.step(0, False)
    return StepBatch.of(rows[0])


def step_with(**changes):
    return tuple((SOUND | changes).values())


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, r"step returned None. Return \(observation, reward"),
        (step_with(reward=np.ones(2)), "the reward has 2 numbers. Give one"),
        (step_with(reward=None), "the reward is None"),
        (step_with(reward={"a": 1}), "the reward is a dict"),
        (step_with(terminated={"__all__": False}), "a dict as terminated"),
        (step_with(truncated=np.zeros(2, bool)), r"bool\[2\] as truncated"),
        (step_with(obs={"x": 1}), "observation is a dict, but observation_space says Box"),
        (step_with(obs=[[1], [1, 2]]), "a list that is no array of numbers"),
    ],
)
def test_of_a_gymnasium_environment(returned, message):
    with pytest.raises(jt.ConfigError, match=message):
        stepped(returned)


def test_arrays_of_one_number_are_sound():
    step = stepped(step_with(reward=np.array([2.5]), terminated=np.array([True]), truncated=0))
    assert (step.reward, step.terminated, step.truncated) == (2.5, 1, 0)


def test_an_environment_that_resets_itself_at_its_limit_is_truncated_at_its_last_observation():
    info = {"TimeLimit.truncated": True, "terminal_observation": np.full(1, 7.0)}
    step = stepped(step_with(terminated=True, info=info))
    assert (step.final_obs[0], step.terminated, step.truncated) == (7, 0, 1)


@pytest.mark.parametrize(
    ("nth", "value", "message"),
    [
        (0, [0, 0], "a list as the observations"),
        (0, {"a": {"x": 1}, "b": {"x": 1}}, "for [ab], the observation is a dict"),
        (1, 1.0, "a float as the rewards"),
        (1, {"agent_0": 1.0}, "rewards with no entry 'a'"),
        (1, {"a": [1, 2]}, "the reward of a has 2 numbers"),
        (2, False, "a bool as the terminations"),
    ],
)
def test_of_a_pettingzoo_environment(nth, value, message):
    env = Gates("nowhere")
    returned = [env.reset()[0], {}, {}, {}, {}]
    returned[nth], env.step = value, lambda actions: returned
    one = AsOneAgent(env, AgentSpaces.of_env(env))
    one.reset(0)
    with pytest.raises(jt.ConfigError, match=message):
        one.step(0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": {"a": 1.0}}, "single number as reward, and gives a dict"),
        ({"terminated": None}, "as terminated, and gives None"),
        ({"obs": {"x": 1.0}}, "after step, the observation is a dict"),
    ],
)
def test_of_a_compiled_environment(changes, message):
    class Odd(probes.Constant):
        def step(self, key, state, action, params):
            return jt.Step(state, jnp.ones(1), 1.0, False)._replace(**changes)

    with pytest.raises(jt.ConfigError, match=message):
        make_env(Odd)


def test_an_unknown_gymnasium_id_says_how_to_name_its_module():
    with pytest.raises(jt.ConfigError, match=r"v0'\. If .* gymnasium:<module>:<id>"):
        full_id("gymnasium:parking-v0")
    with pytest.raises(jt.ConfigError, match=r"Did you mean CartPole-v1\? If"):
        full_id("gymnasium:CartPol-v1")
