"""Gymnasium environments that misbehave on cue. Workers import this, so it holds no JAX."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Drift(gym.Env):
    """Noise to be steered towards 0. The copy seeded with `victim` meets with `fault`."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Box(-2, 2, (2,))

    def __init__(self, fault=None, victim=None, after=20, limit=6, dawdles=False, megabytes=0):
        self.dawdles, self.ballast = dawdles, np.ones(megabytes * 10**6, np.uint8)
        self.fault, self.victim, self.after, self.limit = fault, victim, after, limit
        self.seed, self.steps = None, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed = self.seed if seed is None else seed
        self.position, self.time = self.np_random.normal(size=2), 0
        return self.position, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.dawdles:
            time.sleep(os.urandom(1)[0] / 10**5)
        if self.victim in (self.seed, "all") and self.steps > self.after:
            getattr(self, self.fault)()
        self.position = self.position + 0.5 * action + 0.1 * self.np_random.normal(size=2)
        info = {"deep": {"time": self.time}}
        return self.position, -(self.position**2).sum(), False, self.time == self.limit, info

    def raises(self):
        raise KeyError("no price for this day")

    def gives_nan(self):
        self.position = self.position * np.nan

    def exits(self):
        raise SystemExit(3)

    def crashes(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def sleeps(self):
        time.sleep(0.1)
        while Path("asleep").exists():
            time.sleep(0.01)

    def hangs(self):
        with open("hung", "w") as file:  # noqa: PTH123
            file.write(str(os.getpid()))
        time.sleep(600)


class Flaky(Drift):
    """Pays 1 a step. It meets with `fault` by a `chance` that its seed decides, or its action."""

    def __init__(self, chance=0.0, fault="raises", where="step", limit=6):
        super().__init__(fault, limit=limit)
        self.chance, self.where = chance, where
        if where == "making":
            getattr(self, fault)()

    def reset(self, *, seed=None, options=None):
        started = super().reset(seed=seed)
        self._may_fail("reset")
        return started

    def step(self, action):
        obs, _, *rest = super().step(action)
        self._may_fail("step")
        if action[0] == 2:
            self._may_fail("full speed")
        return obs, 1.0, *rest

    def _may_fail(self, where):
        if self.np_random.random() < self.chance and where == self.where:
            getattr(self, self.fault)()


def without_pauses():
    """Loads Flaky in a worker, which then tries it again at once."""
    sys.modules["jaxtune.envs.host.copies"]._SECONDS_PER_TRY = 0
    return Flaky


class HangsInClose(Drift):
    def close(self):
        if self.seed is not None:
            self.hangs()


class Everything(gym.Env):
    """Pays 1 for each part of the action that repeats the cue, which is hidden in a nest."""

    observation_space = spaces.Dict(
        nest=spaces.Tuple([spaces.Discrete(2, start=-1), spaces.MultiBinary(2)]),
        dice=spaces.MultiDiscrete([2, 3], start=[5, 0]),
        level=spaces.Box(0, 1, (1, 2)),
    )

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.showing(self.cue), {}

    @staticmethod
    def showing(cue):
        return {"nest": (cue - 1, np.int8([1, 0])), "dice": [6, 2], "level": np.zeros((1, 2))}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = np.sum(action - getattr(self.action_space, "start", 0) == self.cue)
        return self.showing(self.cue), reward, True, False, {}


class OldGym(Drift):
    def step(self, action):
        return super().step(action)[:4]


class Gaps(Drift):
    """Its data has gaps, it draws from NumPy's global generator, and it never ends."""

    def reset(self, *, seed=None, options=None):
        return np.random.normal(size=2), {}

    def step(self, action):
        return np.array([np.nan, 500]), 1.0, False, False, {}


class Paid(gym.Env):
    """Pays `1 + bonus`, or twice that on a holiday, at each of four steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, bonus=0.0, day="monday", sensors=1):
        self.pay = (1 + bonus) * (2 if day == "holiday" else 1)
        self.observation_space = spaces.Box(0, 1, (sensors,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.high, {}

    def step(self, action):
        self.time += 1
        return self.observation_space.high, self.pay, False, self.time == 4, {}


class Picker(gym.Env):
    """Pays 1 for each of four items, which may be taken once. `how` it tells which are left."""

    action_space = spaces.Discrete(4, start=1)

    def __init__(self, how="method", runs_out=False):
        self.how, self.picks = how, 4 + runs_out
        self.observation_space = spaces.Box(0, 1, (1,))
        if how == "method":
            self.action_masks = lambda: self.left
        elif how == "observation":
            parts = {"a": self.observation_space, "action_mask": spaces.MultiBinary(4)}
            self.observation_space = spaces.Dict(parts)

    def seen(self):
        obs, mask = np.zeros(1, np.float32), {"action_mask": self.left.copy()}
        obs = {"a": obs, **mask} if self.how == "observation" else obs
        return obs, mask if self.how == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.left, self.time = np.ones(4, np.int8), 0
        return self.seen()

    def step(self, action):
        assert self.left[action - 1], "that one is taken"
        self.left[action - 1], self.time = 0, self.time + 1
        obs, info = self.seen()
        return obs, 1.0, self.time == self.picks, False, info

    def render(self):
        return np.kron(self.left, np.full((2, 2), 255))[..., None].repeat(3, axis=2)


class Camera(gym.Env):
    """Every byte is in its image, which is `dim` times as bright, beside a number and a mask."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (37, 37, 1), np.uint8), level=spaces.Box(-9, 9, (1,))
    )
    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self, dim=1):
        self.image = np.arange(37 * 37).astype(np.uint8).reshape(37, 37, 1) * dim

    def action_masks(self):
        return [[False, True], [True, False, True]]

    def reset(self, *, seed=None, options=None):
        return {"image": self.image, "level": [-2.5]}, {}

    def step(self, action):
        assert action[0] == 1
        assert action[1] != 1
        return self.reset()[0], float(action[1]), True, False, {}


class Bonus(gym.RewardWrapper):
    def __init__(self, env, amounts: tuple[float, ...] = (1.0,)):
        super().__init__(env)
        assert isinstance(amounts, tuple)
        self.amount = sum(amounts)

    def reward(self, reward):
        return reward + self.amount


class NextDay(gym.Env):
    """A backtest: each reset takes the next of 20 days, which pays its number."""

    observation_space, action_space = gym.spaces.Box(0, 20, (1,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.day = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = (self.day + 1) % 20
        return np.float32([self.day]), {}

    def step(self, action):
        return np.float32([self.day]), float(self.day), True, False, {}


class LongBacktest(gym.Env):
    """Pays the number in a file at each of so many `steps`."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, prices, steps=5):
        self.price, self.steps = float(Path(prices).read_text()), steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, np.float32), self.price, self.t == self.steps, False, {}
