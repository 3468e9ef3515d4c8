"""PettingZoo environments whose agents differ. Workers import this, so it has no JAX."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SEEN = np.ones(1, np.float32)


class Dials(ParallelEnv):
    """Each agent is paid most at three quarters of its own range. Illegal actions raise."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["dial_0", "dial_1"]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        if agent == "dial_0":
            return spaces.Box(0, 0.1, (1,), np.float64)
        return spaces.Box(-500, 1500, (3,))

    def reset(self, seed=None, options=None):
        self.agents = [*self.possible_agents]
        return dict.fromkeys(self.agents, SEEN), {}

    def step(self, actions):
        rewards, self.agents = {}, []
        for agent, action in actions.items():
            space = self.action_space(agent)
            assert space.contains(action)
            rewards[agent] = -10 * abs((action - space.low) / (space.high - space.low) - 0.75).sum()
        ended = dict.fromkeys(actions, True)
        return dict.fromkeys(actions, SEEN), rewards, ended, dict.fromkeys(actions, False), {}


class Latecomer(Dials):
    """dial_1 acts from step 20 of 24. Its mask forbids the first of its actions."""

    def __init__(self, continuous=False):
        super().__init__()
        self.space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.info = {} if continuous else {"action_mask": np.int8([0, 1])}

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["dial_0"], 0
        return {"dial_0": SEEN}, {"dial_0": self.info}

    def step(self, actions):
        self.time += 1
        present = self.possible_agents[: 1 + (self.time >= 20)]
        self.agents = present * (self.time < 24)
        values = SEEN, 1.0, False, self.time == 24, self.info
        return tuple(dict.fromkeys(present, value) for value in values)
