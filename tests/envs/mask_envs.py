"""Python environments that tell their legal actions in many ways. It has no JAX, for workers."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

FORMS = {
    "booleans": lambda legal: legal.copy(),
    "numbers": lambda legal: legal.astype(np.int8).tolist(),
    "list": lambda legal: np.flatnonzero(legal).tolist(),
    "set": lambda legal: {*np.flatnonzero(legal).tolist()},
    "padded": lambda legal: np.sort(np.where(legal, np.arange(len(legal)), -1))[::-1],
    "words": lambda legal: [f"door {nth}" for nth in np.flatnonzero(legal)],
}


class Doors(gym.Env):
    """Some of `n` doors are open at each of three steps. A locked one raises."""

    def __init__(self, place="info", name="action_mask", form="booleans", n=5, fewest=1):
        self.place, self.name, self.form, self.fewest = place, name, FORMS[form], fewest
        self.observation_space, self.action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(n)
        if place == "observation":
            parts = {"a": self.observation_space, name: spaces.MultiBinary(n)}
            self.observation_space = spaces.Dict(parts)
        elif place == "method":
            setattr(self, name, lambda: self.form(self.is_open))

    def shown(self):
        n = self.action_space.n
        self.is_open = self.np_random.permutation(n) < self.np_random.integers(self.fewest, n + 1)
        obs, told = np.zeros(1, np.float32), {self.name: self.form(self.is_open)}
        vars(self).update(told if self.place == "attribute" else {})
        has_info = self.place == "info" or (self.place == "step's info" and self.time)
        return {"a": obs, **told} if self.place == "observation" else obs, told if has_info else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.shown()

    def step(self, action):
        assert self.is_open[action] or self.place == "step's info", "that one is locked"
        self.time += 1
        obs, info = self.shown()
        return obs, 1.0, self.time == 3, False, info


class Gates:
    """Two agents, of whom a may only take 1 or 3, and b only 0."""

    possible_agents = ("a", "b")

    def __init__(self, place):
        self.place, self.legal = place, {"a": [1, 3], "b": [0]}
        members = {
            "method": lambda agent: self.legal[agent],
            "method for all": lambda: self.legal,
            "attribute": self.legal,
        }
        self.legal_moves = members.get(place)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.agents = [*self.possible_agents]
        infos = {
            "info": {name: {"valid_actions": legal} for name, legal in self.legal.items()},
            "info for all": {"valid_actions": self.legal},
        }
        return dict.fromkeys(self.agents, np.zeros(1)), infos.get(self.place, {})

    def step(self, actions):
        assert all(action in self.legal[name] for name, action in actions.items())
        obs, infos = self.reset()
        return obs, dict.fromkeys(actions, 1.0), {}, {}, infos
