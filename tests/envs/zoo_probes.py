"""PettingZoo environments whose right answers are known. Workers import this, so it has no JAX."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Relay(ParallelEnv):
    """Four steps. runner_0 dies after one, runner_1 leaves after two, and runner_2 joins then.

    A runner earns 1 for each step, and the coach as much as its action. Illegal actions raise.
    """

    def __init__(self, render_mode=None):
        self.metadata, self.render_mode = {}, render_mode
        self.possible_agents = ["runner_0", "coach", "runner_1", "runner_2"]

    def observation_space(self, agent):
        return spaces.Discrete(5) if agent == "coach" else spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(4, start=1) if agent == "coach" else spaces.Discrete(2)

    def seen(self, agents):
        obs = {x: self.time if x == "coach" else np.float32([self.time, 1]) for x in agents}
        return obs, {
            x: {"action_mask": [0, 1, 1, 0]} if x == "coach" else {"t": self.time} for x in agents
        }

    def reset(self, seed=None, options=None):
        self.agents, self.time = self.possible_agents[:3], 0
        return self.seen(self.agents)

    def step(self, actions):
        assert {*actions} == {*self.agents}
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        assert actions["coach"] in (2, 3)
        self.time += 1
        rewards = dict.fromkeys(actions, 1.0) | {"coach": actions["coach"]}
        dies = {agent: agent == "runner_0" for agent in actions}
        leaves = {x: self.time == (2 if x == "runner_1" else 4) for x in actions}
        self.agents = [x for x in actions if not dies[x] and not leaves[x]]
        self.agents += ["runner_2"] * (self.time == 2)
        obs, infos = self.seen({*actions, *self.agents})
        return obs | {"runner_0": np.full(2, np.nan)}, rewards, dies, leaves, infos

    def render(self):
        return np.full((2, 2, 3), 50 * self.time, np.uint8)


class Levers(Relay):
    """Its agents' continuous actions differ in size and in bounds."""

    def action_space(self, agent):
        return spaces.Box(2, 3, ()) if agent == "coach" else spaces.Box(-1, 1, (1, 2))


class Lingering(Relay):
    def step(self, actions):
        obs, rewards, dies, leaves, infos = super().step(actions)
        return obs, rewards, dies | {"coach": True}, leaves, infos


class Mixed(Relay):
    def action_space(self, agent):
        return spaces.Box(0, 1) if agent == "coach" else spaces.Discrete(2)


class Unmasked(Relay):
    """Its agents have different numbers of actions, and all are legal."""

    def seen(self, agents):
        return super().seen(agents)[0], {agent: {} for agent in agents}

    def step(self, actions):
        return super().step(actions | {"coach": 2})
