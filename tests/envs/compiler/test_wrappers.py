"""Gymnasium's usual wrappers are compiled with the environment that they wrap."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from tests.envs.compiler.support import proven


class Cart(gym.Env):
    def __init__(self):
        self.action_space = spaces.Box(-2, 2, (1,))
        self.observation_space = spaces.Dict(
            place=spaces.Box(-9, 9, (1,)), gear=spaces.Discrete(2), spare=spaces.Box(0, 1, (1,))
        )

    def _obs(self):
        return {"place": np.float32([self.x]), "gear": int(self.x > 0), "spare": np.float32([1])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return self._obs(), {}

    def step(self, action):
        self.x += float(action[0])
        return self._obs(), self.x, abs(self.x) > 3, False, {}


def around_a_dict():
    env = wrappers.FilterObservation(wrappers.TimeLimit(Cart(), 6), ["place", "gear"])
    env = wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2))
    env = wrappers.ClipAction(wrappers.RescaleAction(env, np.float32(-1), np.float32(1)))
    env = wrappers.TransformAction(env, lambda action: action / 2, spaces.Box(-3, 3, (1,)))
    return wrappers.RecordEpisodeStatistics(wrappers.ClipReward(env, -1, 1))


def around_a_made_one():
    env = gym.make("MountainCar-v0", max_episode_steps=7)
    env = wrappers.RescaleObservation(env, np.float32(-1), np.float32(1))
    env = wrappers.TimeAwareObservation(env)
    env = wrappers.TransformObservation(env, lambda obs: -obs, spaces.Box(-9, 9, (3,), np.float64))
    env = wrappers.DtypeObservation(env, np.float32)
    env = wrappers.FrameStackObservation(env, 3, padding_type="zero")
    return wrappers.TransformReward(env, lambda reward: 0.1 * reward)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("make", [around_a_dict, around_a_made_one])
def test_a_stack_of_wrappers_agrees_with_its_twin(make):
    proven(make, steps=40)
