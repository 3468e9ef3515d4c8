"""A PettingZoo environment as a user wrote it for 0.2.0. Never edit this file."""

import os
import time

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Duet(ParallelEnv):
    """Both should name the sign that they see. The second has a third action, which is masked."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["alto", "bass"]

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "alto" else 3)

    def seen(self):
        self.sign = self.rng.uniform(-1, 1, 1).astype(np.float32)
        infos = {"alto": {}, "bass": {"action_mask": [1, 1, 0]}}
        return dict.fromkeys(self.possible_agents, self.sign), infos

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = [*self.possible_agents], 0
        return self.seen()

    def step(self, actions):
        time.sleep(float(os.environ.get("DUET_PAUSE", 0)))  # so that a budget buys few trials
        assert actions["bass"] != 2
        rewards = {x: float(actions[x] == (self.sign[0] > 0)) for x in actions}
        self.time += 1
        self.agents = self.agents if self.time < 4 else []
        obs, infos = self.seen()
        return (
            obs,
            rewards,
            dict.fromkeys(actions, False),
            dict.fromkeys(actions, self.time == 4),
            infos,
        )
