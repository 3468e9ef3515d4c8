"""JaxMARL's environments keep their teams, their rules and their episodes' borders."""

import jax
import jax.numpy as jnp
import pytest
from jaxmarl.environments import spaces
from jaxmarl.environments.multi_agent_env import MultiAgentEnv

import jaxtune as jt
from jaxtune.envs.registry import make_env

KEY = jax.random.key(0)


class Cipher(MultiAgentEnv):
    """Each agent observes its own number, and is paid its action."""

    def __init__(self):
        super().__init__(3)
        self.agents = ["alice_0", "eve_0", "bob_0"]
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(3))

    def reset(self, key):
        return {name: jnp.full(1, nth) for nth, name in enumerate(self.agents)}, 0

    def step_env(self, key, time, actions):
        dones = dict.fromkeys([*self.agents, "__all__"], time == 1)
        return self.reset(key)[0], time + 1, actions, dones, {}


def test_listed_teams_replace_those_that_names_suggest():
    guessed = make_env(Cipher)
    assert guessed.teams == {"alice": 1, "eve": 1, "bob": 1}
    assert guessed.original.teams_are_guessed
    env = make_env(Cipher, teams={"good": ["alice_0", "bob_0"], "spy": ["eve_0"]})
    assert env.teams == {"good": 2, "spy": 1}
    assert not env.original.teams_are_guessed
    episode = env.start(KEY, env.params)
    assert episode.obs[:, 0].tolist() == [0, 2, 1]
    assert env.step(KEY, episode, jnp.array([2, 0, 1]), env.params).reward.tolist() == [2, 0, 1]
    with pytest.raises(jt.ConfigError, match="teams: eve_0 is in no team"):
        make_env(Cipher, teams={"good": ["alice_0", "bob_0"]})
