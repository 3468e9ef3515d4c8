"""JaxMARL's environments keep their teams, their rules and their episodes' borders."""

import jax
import jax.numpy as jnp
import pytest
from jaxmarl.environments import spaces
from jaxmarl.environments.multi_agent_env import MultiAgentEnv

import jaxtune as jt
from jaxtune.config.schema import EnvSpec
from jaxtune.envs.spaces import dtype_of
from jaxtune.task.runtimes.choosing import runtime_for
from tests.envs.support import make_env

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
    guessed = runtime_for(EnvSpec(id=Cipher))
    assert guessed.env.teams == {"alice": 1, "eve": 1, "bob": 1}
    assert guessed.guesses_teams
    listed = runtime_for(EnvSpec(id=Cipher, teams={"good": ["alice_0", "bob_0"], "spy": ["eve_0"]}))
    env = listed.env
    assert env.teams == {"good": 2, "spy": 1}
    assert not listed.guesses_teams
    episode = env.start(KEY, env.params)
    assert episode.obs[:, 0].tolist() == [0, 2, 1]
    assert env.step(KEY, episode, jnp.array([2, 0, 1]), env.params).reward.tolist() == [2, 0, 1]
    with pytest.raises(jt.ConfigError, match="teams: eve_0 is in no team"):
        make_env(Cipher, teams={"good": ["alice_0", "bob_0"]})


@pytest.mark.parametrize("name", ["get_avail_actions", "get_legal_moves"])
def test_each_agents_available_actions_are_its_mask(name):
    def available(self, state):
        return {agent: jnp.arange(3) <= nth for nth, agent in enumerate(self.agents)}

    env = make_env(type("Limited", (Cipher,), {name: available}))
    assert env.mask_source == "method"
    env.apply_masks()
    assert jax.jit(env.start)(KEY, env.params).mask.tolist() == jnp.tri(3, dtype=bool).tolist()


@pytest.mark.release
def test_smaxs_available_actions_are_its_mask():
    smax = make_env("jaxmarl:HeuristicEnemySMAX")
    assert smax.mask_source == "method"
    smax.apply_masks()
    mask = jax.jit(smax.start)(KEY, smax.params).mask
    assert mask[:, :5].all()  # it may move, and no enemy is in range yet
    assert not mask[:, 5:].any()


@pytest.mark.release
def test_hanabis_legal_moves_are_its_mask():
    env = make_env("jaxmarl:hanabi")
    env.apply_masks()
    episode = jax.jit(env.start)(KEY, env.params)
    legal = env.unwrapped.get_legal_moves(episode.state.inner)
    assert episode.mask.tolist() == [(legal[x] == 1).tolist() for x in env.unwrapped.agents]
    assert episode.mask.sum(axis=1).min() == 1  # one waits for the other's turn


def ends(env, steps):
    """Each step's flags, and the last observation."""
    episode, flags, step = env.start(KEY, env.params), [], jax.jit(env.step)
    action = jnp.ones(env.agent_axis + env.spaces.action.shape, dtype_of(env.spaces.action))
    for _ in range(steps):
        episode, _, terminated, truncated, *_ = step(KEY, episode, action, env.params)
        flags.append((bool(terminated), bool(truncated)))
    return flags, episode.obs


@pytest.mark.parametrize(
    "limits",
    [{"max_steps": 2}, {"episode_length": 2}, {"num_inner_steps": 1, "num_outer_steps": 2}],
)
def test_a_time_limit_truncates(limits):
    env = Cipher()
    assert ends(make_env(env), 2)[0] == [(False, False), (True, False)]
    vars(env).update(limits)
    assert ends(make_env(env), 2)[0] == [(False, False), (False, True)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Brax")
def test_mabrax_truncates_with_the_real_last_observation():
    from jaxmarl.environments.mabrax import MABraxEnv

    def make():  # on a toy of Brax's, which starts at 0 and speeds up
        agents = {"agent_0": jnp.array([0])}
        keys = {"agent_obs_mapping": agents, "agent_action_mapping": agents}
        return MABraxEnv("fast", episode_length=4, action_repeat=2, **keys)

    flags, obs = ends(make_env(make), 2)
    assert flags == [(False, False), (False, True)]
    assert obs[0, 0] != 0


def test_a_wrong_form_is_named():
    class Listing(Cipher):
        def step_env(self, key, time, actions):
            obs, time, _, dones, info = super().step_env(key, time, actions)
            return obs, time, jnp.zeros(3), dones, info

    with pytest.raises(jt.ConfigError, match=r"array float32\[3\] as the rewards. Give a dict"):
        make_env(Listing)
