"""A PyTorch PPO policy for each agent of MAgent2's battle_v4, batched over the environments.

It drives MAgent2's engine directly, on arrays, which is faster than its PettingZoo interface.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from magent2.environments import battle_v4
from torch import nn

INPUTS, ACTIONS = 13 * 13 * 5, 21


class Game:
    def __init__(self, size, seed):
        self.wrapper, self.seed = battle_v4.parallel_env(map_size=size), seed
        self.engine, self.teams = self.wrapper.env, self.wrapper.handles
        self.n = len(self.wrapper.possible_agents)
        self.wrapper.reset(seed=seed)

    def observe(self, obs, alive):
        self.ids, alive[:] = [self.engine.get_agent_id(team) for team in self.teams], False
        for team, ids in zip(self.teams, self.ids, strict=True):
            obs[ids], alive[ids] = self.engine.get_observation(team)[0].reshape(len(ids), -1), True

    def step(self, actions, reward, ended):
        for team, ids in zip(self.teams, self.ids, strict=True):
            self.engine.set_action(team, actions[ids].astype(np.int32))
        is_over = self.engine.step()
        for team, ids in zip(self.teams, self.ids, strict=True):
            reward[ids] = self.engine.get_reward(team)
            ended[ids] = is_over | ~self.engine.get_alive(team)
        self.engine.clear_dead()
        if is_over:
            self.wrapper.reset(seed=self.seed)


def tower(outputs):
    return nn.Sequential(
        nn.Linear(INPUTS, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


class Learner:
    def __init__(self):
        self.actor, self.critic = tower(ACTIONS), tower(1)
        self.weights = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimiser = torch.optim.Adam(self.weights, 3e-4, eps=1e-5, fused=True)

    def log_prob(self, obs, action):
        return self.actor(obs).log_softmax(-1).gather(-1, action[:, None])[:, 0]

    def update(self, job, obs, action, reward, ended, alive):
        """`obs` has one row more than the rest."""
        with torch.no_grad():
            value = self.critic(obs)[..., 0].numpy()
            obs, action = obs[:-1].flatten(0, 1), action.flatten()
            old_log_prob = self.log_prob(obs, action)
        advantage, ahead = np.zeros_like(reward), 0
        for t in reversed(range(len(reward))):
            ahead = reward[t] + 0.99 * ~ended[t] * (value[t + 1] + 0.95 * ahead) - value[t]
            advantage[t] = ahead
        target, advantage = (
            torch.from_numpy(x.ravel()) for x in (advantage + value[:-1], advantage)
        )
        real = torch.from_numpy(np.flatnonzero(alive))
        for _ in range(job["n_epochs"] * (len(real) > 1)):
            for batch in real[torch.randperm(len(real))].split(job["batch_size"]):
                seen, gain = obs[batch], advantage[batch]
                gain = (gain - gain.mean()) / (gain.std(correction=0) + 1e-8)
                ratio = (self.log_prob(seen, action[batch]) - old_log_prob[batch]).exp()
                loss = -torch.min(ratio * gain, ratio.clamp(0.8, 1.2) * gain).mean()
                loss += 0.5 * ((self.critic(seen)[:, 0] - target[batch]) ** 2).mean()
                self.optimiser.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(self.weights, 0.5, foreach=True)
                self.optimiser.step()


def train(job):
    """The seconds that each rollout and its update take."""
    games = [Game(job["map_size"], seed + 1) for seed in range(job["n_envs"])]
    learners, steps = [Learner() for _ in range(games[0].n)], job["n_steps"]
    shape = (len(learners), steps + 1, len(games))
    obs, action, reward = (
        np.zeros((*shape, INPUTS), "f4"),
        np.zeros(shape, int),
        np.zeros(shape, "f4"),
    )
    ended, alive = np.zeros((2, *shape), bool)
    seen, taken = torch.from_numpy(obs), torch.from_numpy(action)
    for _ in range(job["updates"]):
        started = time.perf_counter()
        for t in range(steps + 1):
            for nth, game in enumerate(games):
                game.observe(obs[:, t, nth], alive[:, t, nth])
            if t == steps:
                break
            with torch.no_grad():
                logits = torch.stack([x.actor(seen[n, t]) for n, x in enumerate(learners)])
                taken[:, t] = torch.distributions.Categorical(logits=logits).sample()
            for nth, game in enumerate(games):
                game.step(action[:, t, nth], reward[:, t, nth], ended[:, t, nth])
        for n, learner in enumerate(learners):
            learner.update(
                job, seen[n], taken[n, :-1], reward[n, :-1], ended[n, :-1], alive[n, :-1]
            )
        yield time.perf_counter() - started


def agent_steps_per_second(job):
    """Of random play in one process: through the PettingZoo interface, and on the bare engine."""
    game, rng, steps = Game(job["map_size"], 1), np.random.default_rng(0), 300
    obs, reward = np.zeros((game.n, INPUTS), "f4"), np.zeros(game.n, "f4")
    ended, alive = np.zeros((2, game.n), bool)

    def by_interface(actions):
        game.wrapper.step(dict(zip(game.wrapper.agents, actions.tolist(), strict=False)))

    def on_the_engine(actions):
        game.observe(obs, alive)
        game.step(actions, reward, ended)

    for step in (by_interface, on_the_engine):
        started = time.perf_counter()
        for actions in rng.integers(ACTIONS, size=(steps, game.n)):
            step(actions)
        yield steps * game.n / (time.perf_counter() - started)


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps(list(train(job) if "updates" in job else agent_steps_per_second(job))))
