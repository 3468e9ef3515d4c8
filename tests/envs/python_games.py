"""Games in Python for central critics and trained opponents. Workers import this: it has no JAX."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Secret(gym.Env):
    """Pays a number that the policy never sees, twice, and is then cut short."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.secret, self.time = self.np_random.uniform(-1, 1), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), float(self.secret), False, self.time == 2, {}

    def global_state(self):
        return np.array([self.secret])


class Shared(ParallelEnv):
    """As `Secret`, for two. The first agent sees it, unless only the `state` is to tell."""

    def __init__(self, has_state=True):
        self.metadata, self.possible_agents, self.has_state = {}, ["a_0", "a_1"], has_state

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def _seen(self):
        return {"a_0": np.float32([self.secret * (not self.has_state)]), "a_1": np.float32([0])}

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.secret, self.time = [*self.possible_agents], self.rng.uniform(-1, 1), 0
        return self._seen(), {}

    def step(self, actions):
        self.time += 1
        self.agents = self.agents if self.time < 2 else []
        rest = (dict.fromkeys(actions, x) for x in (self.secret, False, self.time == 2, {}))
        return self._seen(), *rest

    def state(self):
        return np.array([self.secret]) if self.has_state else super().state()


class Echo(Shared):
    """Each step shows a bit. The `speaker` is paid for the bit before, the other for a match."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["speaker_0", "copier_0"]

    def _seen(self):
        self.before, self.bit = self.bit, self.rng.integers(2)
        return dict.fromkeys(self.possible_agents, np.float32([2 * self.bit - 1]))

    def reset(self, seed=None, options=None):
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time, self.bit = [*self.possible_agents], 0, None
        return self._seen(), {}

    def step(self, actions):
        self.time += 1
        said, wanted = actions["speaker_0"], self.bit if self.before is None else self.before
        rewards = {"speaker_0": said == wanted, "copier_0": said == actions["copier_0"]}
        self.agents = self.agents if self.time < 3 else []
        ends = (dict.fromkeys(actions, x) for x in (self.time == 3, False, {}))
        return self._seen(), {name: float(x) for name, x in rewards.items()}, *ends
