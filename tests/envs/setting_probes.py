"""Environments whose pay shows the settings that they were made with. An episode is one step."""

import math
from dataclasses import dataclass

import gymnasium as gym
import jax.numpy as jnp
import numpy as np

import jaxtune as jt

DEFAULTS = {"base": 1.0, "bonus": 0.0, "weights": {"speed": 0.0, "safety": 1000.0}}


def pay_of(config):
    return config["base"] + config["bonus"] + sum(config["weights"].values())


class OneStep(jt.Env):
    observation_space, action_space = jt.Box(0, 1, (1,)), jt.Discrete(2)

    def reset(self, key, params):
        return (), jnp.zeros(1)

    def step(self, key, state, action, params):
        return jt.Step(state, jnp.zeros(1), self.pay(params), True)


class Configured(OneStep):
    def __init__(self, config=None, bounds={"low": 0.0, "high": 0.0}):  # noqa: B006
        self.config, self.bounds = DEFAULTS | (config or {}), bounds
        self.params = {"prices": {"buy": 0.0, "sell": 0.0}}

    def pay(self, params):
        prices = params["prices"]["sell"] - params["prices"]["buy"]
        return pay_of(self.config) + prices + self.bounds["high"] - self.bounds["low"]


@dataclass(frozen=True)
class Rates:
    day: float = 1.0
    night: float = 20.0


class Shifts(OneStep):
    def __init__(self, rates=Rates(), by_level={1: 0.0, 2: 300.0}):  # noqa: B006
        self.total = rates.day + rates.night + by_level[1] + by_level[2]

    def pay(self, params):
        return self.total


class Square(OneStep):
    """Its `side` follows from its `area`, into its params or an attribute, or is left out."""

    def __init__(self, area=1.0, keeps="param", mode="plain", spare=0.0):
        side = math.sqrt(area)
        self.params = {"area": float(area), "side": side if keeps == "param" else 0.0}
        self.side = side if keeps == "attribute" else 0.0
        self.spare = spare if mode == "spare" else 0.0

    def pay(self, params):
        return params["area"] + 10 * (params["side"] + self.side) + self.spare


class Gated(OneStep):
    """Only its mask follows from its argument."""

    def __init__(self, opening=0.0):
        self.opening = opening

    def pay(self, params):
        return 1.0

    def action_masks(self, state):
        return jnp.array([True, self.opening > 0])


class OnHost(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, config=None):
        config = config or {}
        self.config = DEFAULTS | {name: config.pop(name) for name in [*config]}

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), pay_of(self.config), True, False, {}


class Picky(OnHost):
    """Takes one entry from its dict, and keeps no more of it."""

    def __init__(self, env_config=None):
        self.bonus = (env_config or {}).get("bonus", 0.0)

    def step(self, action):
        return np.zeros(1, np.float32), self.bonus, True, False, {}


class Tip(gym.RewardWrapper):
    def __init__(self, env, tip=0.0):
        super().__init__(env)
        self.tip = tip

    def reward(self, reward):
        return reward + self.tip


class LargeTip(Tip):
    def reward(self, reward):
        return reward + 100 * self.tip
