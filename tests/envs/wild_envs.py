"""Gymnasium environments with the habits of public code. Workers import this, so it has no JAX."""

import os
import random
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SETTINGS = {"pay": 1.0}


class Plain(gym.Env):
    """Every episode lasts 10 steps and pays 10."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.reward(), self.time == 10, False, {}

    def observe(self):
        return np.float32([self.time])

    def reward(self):
        return 1.0


class BoardGame(Plain):
    """The board is the class's, and the dice are Python's own."""

    board = []  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        self.board.clear()
        return np.zeros(1), {}

    def step(self, action):
        self.board.append(random.randint(1, 6))
        return np.float32(self.board[-1:]), 1.0, len(self.board) >= 10, False, {}


class Arm(Plain):
    """Its simulator takes one connection a process."""

    is_connected = False

    def __init__(self):
        if Arm.is_connected:
            raise RuntimeError("only one connection is allowed")
        Arm.is_connected = True

    def close(self):
        Arm.is_connected = False


class Market(Plain):
    def __init__(self, seed=3):
        self.rng = np.random.RandomState(seed) if seed else np.random.default_rng()

    def reward(self):
        return self.rng.normal()


class Reseeding(Plain):
    def reset(self, *, seed=None, options=None):
        np.random.seed(42)
        return super().reset()

    def reward(self):
        return np.random.normal()


class Careless(Plain):
    def reward(self):
        return np.random.normal()


class Unrepeatable(Plain):
    def reward(self):
        return os.urandom(4)[0] / 255


class RunningScale(gym.RewardWrapper):
    total = 0.0

    def reward(self, reward):
        self.total += reward
        return reward / self.total


class LateGap(Plain):
    """Its table has a gap that the checks do not reach."""

    steps = 0

    def __init__(self, at):
        self.at = at

    def observe(self):
        self.steps += 1
        return np.float32([np.nan if self.steps == self.at else 0])


class Cells(Plain):
    observation_space = spaces.Discrete(5)

    def observe(self):
        return self.time


class Leaky(Plain):
    observation_space = spaces.Box(0, 1, (1,))


class OldReset(Plain):
    def reset(self):
        return np.zeros(1)


class Duck:
    observation_space, action_space = Plain.observation_space, Plain.action_space

    def reset(self, **kwargs):
        return np.zeros(1)

    def step(self, action):
        return np.zeros(1), 0, True, {}


class VecEnv(Duck):
    num_envs = 4


class Configured(Plain):
    def reward(self):
        return SETTINGS["pay"]


JACKPOT, ODDS = 1, 10**6


class Jackpot(Plain):
    fee = 0

    def reward(self):
        return JACKPOT - self.fee if self.time == ODDS else 0


class LateBonus(Market):
    """The setting shows only at the 30th step, beside noise from a generator with no seed."""

    def __init__(self):
        super().__init__(seed=None)

    def step(self, action):
        self.time += 1
        bonus = SETTINGS["pay"] * (self.time == 30)
        return self.observe(), self.reward() + bonus, self.time == 30, False, {}


class Unlucky(Plain):
    def reset(self, *, seed=None, options=None):
        if seed == 0:
            raise RuntimeError("no room to place the goal")
        return super().reset(seed=seed)


class Scribbler(Plain):
    def __init__(self, board):
        self.board = board

    def observe(self):
        self.board[0] = self.board[0] + 1 if self.time else 0
        return self.board.copy()


class FromTheScript(Plain):
    def reward(self):
        with open("pay") as file:  # noqa: PTH123
            return float(sys.argv[1]) * float(os.environ["PAY"]) * float(file.read())


class Dot(Plain):
    """Its images have their channels first."""

    observation_space = spaces.Box(0, 255, (2, 5, 6), np.uint8)

    def observe(self):
        return np.zeros((2, 5, 6), np.uint8)


class SharedWage(Plain):
    """Its argument is kept by the class."""

    def __init__(self, wage=1.0):
        type(self).wage = wage

    def reward(self):
        return self.wage
