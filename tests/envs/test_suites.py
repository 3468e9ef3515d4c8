"""Jumanji, Craftax and MuJoCo Playground, by stand-ins. benchmarks/suites.py has the real ones."""

from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxtune as jt
from jaxtune.core.errors import ConfigError
from tests.envs.support import make_env, skip_random_play, tune_idle


def of(package, name, *bases, **members):
    """A class that passes for that package's."""
    return type(name, bases, {"__module__": f"{package}.stand_in", **members})


def play(env, actions):
    """The outcome of each action, in one episode."""
    if env.mask_offers:
        env.apply_masks()
    key, step, outcomes = jax.random.key(0), jax.jit(env.step), []
    episode = env.start(key, env.params)
    for action in actions:
        outcomes.append(step(key, episode, jnp.asarray(action), env.params))
        episode = outcomes[-1].episode
    return outcomes


def ends(outcomes):
    return ["ended" if x.terminated else "cut" if x.truncated else "" for x in outcomes]


class Wrapping:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        if name == "env":  # while it is being copied
            raise AttributeError(name)
        return getattr(self.env, name)


Jumanji = of("jumanji", "Environment")


class Place(NamedTuple):
    position: jax.Array


class Observation(NamedTuple):
    place: Place
    action_mask: jax.Array


class TimeStep(NamedTuple):
    is_last: jax.Array
    reward: jax.Array
    discount: jax.Array
    observation: Observation
    extras: dict

    def last(self):
        return self.is_last


class Walk(Jumanji):
    """It moves by the sum of its action, ends at 3, and gives a discount of 0 at its limit too."""

    def __init__(self, options=2, mask=(True, True), time_limit=3, rewards=()):
        self.time_limit, self.mask, self.rewards = time_limit, np.array(mask), rewards
        highest = np.array(options) - 1
        self.action_spec = SimpleNamespace(
            shape=highest.shape, dtype=np.int32, minimum=0, maximum=highest
        )

    def reset(self, key):
        return self._at(jnp.int32(0), jnp.int32(0), 0)

    def step(self, state, action):
        return self._at(state[0] + action.sum(), state[1] + 1, action)

    def _at(self, position, time, action):
        is_last = (position == 3) | (time >= self.time_limit)
        reward = jnp.full(self.rewards, self.time_limit, float)
        obs = Observation(Place(position), jnp.asarray(self.mask))
        return (position, time), TimeStep(is_last, reward, 1.0 - is_last, obs, {"action": action})


class OwnWrapper(Wrapping, Jumanji):
    def step(self, state, action):
        state, timestep = self.env.step(state, action)
        return state, timestep._replace(reward=-timestep.reward)


@pytest.mark.parametrize(("env", "reward"), [(Walk(), 3), (OwnWrapper(Walk()), -3)])
def test_jumanjis_limit_is_a_truncation_unless_the_task_ends_there_too(env, reward):
    env = make_env(env)
    cut = play(env, [1, 0, 1])
    assert (env.max_steps, ends(cut)) == (3, ["", "", "cut"])
    assert cut[-1].episode.obs.tolist() == [1, 1, 2]  # the mask, and the final position
    assert cut[-1].reward == reward  # which follows from the real limit
    assert ends(play(env, [1, 1, 1])) == ["", "", "ended"]


def test_a_mask_of_combinations_makes_them_one_choice():
    mask = [[True, False, False], [False, False, True]]
    env = make_env(Walk([2, 3], mask))
    [outcome] = play(env, [5])
    assert env.spaces.action == jt.Discrete(6)
    assert outcome.info["action"].tolist() == [1, 2]
    assert outcome.episode.mask.tolist() == np.ravel(mask).tolist()


def test_a_mask_with_a_row_for_each_choice_has_only_its_empty_rows_filled():
    env = make_env(Walk([4, 4], [[False, True, False], [False, False, False]]))
    [outcome] = play(env, [[1, 0]])
    assert env.spaces.options == [3, 3]
    assert outcome.episode.mask.tolist() == [False, True, False, True, True, True]


def test_a_stored_policy_takes_jumanjis_own_observations(monkeypatch):
    skip_random_play(monkeypatch)
    env = Walk(mask=[False, True])
    result = tune_idle(env=env, trials=2, total_steps=32, eval={"metric": "info.action"})
    policy, obs = jt.load(result.path).policy(), env.reset(None)[1].observation
    assert result.best.score == 1
    assert policy.predict(obs)[0] == 1
    assert policy.predict(obs._replace(action_mask=np.zeros(2, bool)))[0] == 0


@struct.dataclass
class Params:
    max_timesteps: int = 3
    goal: int = 3


def _step_env(self, key, state, action, params):
    state = state[0] + action, state[1] + 1
    done = self.is_terminal(state, params)
    return jnp.float32(state[0])[None], state, 1.0, done, {"Achievements/far": state[0] * done}


Craftax = of(
    "craftax",
    "EnvironmentAutoReset",
    default_params=Params(),
    static_env_params=None,
    step=None,
    reset=None,
    step_env=_step_env,
    reset_env=lambda self, key, params: (jnp.zeros(1), (0, 0)),
    is_terminal=lambda self, x, params: (x[0] >= params.goal) | (x[1] >= params.max_timesteps),
    discount=lambda self, state, params: 1.0 - self.is_terminal(state, params),
    action_space=lambda self, params: jt.Discrete(2),
    observation_space=lambda self, params: jt.Box(0, 1, (1,)),
)


class PaidAtTheEnd(Craftax):
    def step_env(self, key, state, action, params):
        obs, state, _, done, info = super().step_env(key, state, action, params)
        return obs, state, 1.0 * done, done, info


@pytest.mark.parametrize(("kind", "rewards"), [(Craftax, [1, 1]), (PaidAtTheEnd, [0, 1])])
def test_craftaxs_limit_is_a_truncation_unless_the_task_ends_there_too(kind, rewards):
    env = make_env(kind(), params={"max_timesteps": 2, "goal": 2})
    cut = play(env, [1, 0])
    assert (env.max_steps, ends(cut), cut[-1].episode.obs.tolist()) == (2, ["", "cut"], [1])
    assert [x.reward for x in cut] == rewards
    assert ends(play(env, [1, 1])) == ["", "ended"]


def test_craftaxs_achievements_are_there_wherever_an_evaluation_stops():
    [outcome] = play(make_env(Craftax()), [1])
    assert (outcome.info["Achievements/far"], outcome.info["discount"]) == (1, 1)


@struct.dataclass
class State:
    data: dict
    obs: dict
    reward: jax.Array
    done: jax.Array
    metrics: dict
    info: dict


MjxEnv = of("mujoco_playground", "MjxEnv")


class Slide(MjxEnv):
    """It moves by its action, and ends below -1."""

    action_size, mjx_model = 1, SimpleNamespace(impl=SimpleNamespace(value="jax"))
    unwrapped = property(lambda self: self)

    def __init__(self, **config):
        self._config = {"episode_length": 3} | config

    def reset(self, rng):
        zero, info = jnp.zeros(()), {"start": jax.random.uniform(rng), "rng": rng}
        data = {"x": jnp.zeros(1), "tendons": jnp.zeros((0, 3))}
        return State(data, self._observed(data), zero, zero, {"moves": 0}, info)

    def step(self, state, action):
        data = {"x": state.data["x"] + action + state.data["tendons"].sum()}
        state.metrics["moves"] += 1.0
        done = jnp.float32(data["x"][0] < -1)
        changes = {"obs": self._observed(data), "reward": jnp.ones(()), "done": done}
        return state.replace(data=state.data | data, **changes)

    def _observed(self, data):
        return {"state": data["x"], "privileged_state": jnp.append(data["x"], 7)}


class Unprivileged(Slide):
    def _observed(self, data):
        return data["x"]


def test_playgrounds_limit_and_repeats_come_from_its_config():
    env = make_env(Slide(episode_length=5, action_repeat=2))
    cut = play(env, [[1.0]] * 3)
    assert ends(cut) == ["", "", "cut"]
    assert (cut[-1].episode.reward_sum, cut[-1].info["moves"]) == (6, 6)
    assert cut[-1].info.keys() == {"moves", "start"}
    assert ends(play(env, [[-1.0]])) == ["ended"]


def test_a_policy_does_not_see_playgrounds_privileged_state():
    env = make_env(Slide())
    [outcome] = play(env, [[0.5]])
    assert outcome.episode.obs.tolist() == [0.5]
    assert env.original.global_state(outcome.episode.state, None).tolist() == [0.5, 7]
    assert not hasattr(make_env(Unprivileged()).original, "global_state")


def test_a_playground_run_resumes_in_spite_of_its_empty_arrays(monkeypatch):
    skip_random_play(monkeypatch)
    keys = {"trials": 2, "out": "run"}
    tune_idle(env=Slide(), total_steps=32, **keys)
    assert tune_idle(env=Slide(), total_steps=64, **keys).best.score == 3
    with pytest.raises(ConfigError, match="changed"):
        tune_idle(env=Slide(episode_length=4), total_steps=96, **keys)


def with_its_own_step(env):
    env.step = jax.jit(env.step)
    return env


BraxWrapper = of("brax", "Wrapper", Wrapping)
RECIPE = "docs/suites.md#any-other-library"
REFUSED = [
    (of("jumanji", "VmapWrapper", Wrapping, Jumanji)(Walk()), "wrapped in VmapWrapper"),
    (
        OwnWrapper(of("jumanji", "AutoResetWrapper", Wrapping, Jumanji)(Walk())),
        "wrapped in AutoReset",
    ),
    (Walk(rewards=(2,)), "MultiToSingleWrapper"),
    (with_its_own_step(Walk()), "step was replaced"),
    (of("mine", "Mine", Craftax, step=None)(), "overrides step"),
    (Wrapping(of("craftax", "Env", Craftax)()), "wraps a Craftax environment"),
    (of("brax", "EpisodeWrapper", BraxWrapper)(Slide()), "wrapped in EpisodeWrapper"),
    (of("mujoco_playground", "BraxAutoResetWrapper", Wrapping, MjxEnv)(Slide()), "registry.load"),
    (Slide(vision=True), "without vision"),
    (SimpleNamespace(init=None, step=None), f"needs reset and step.*{RECIPE}"),
    (SimpleNamespace(reset=lambda key: 0, step=lambda x, a: 0), f"reset does not take.*{RECIPE}"),
    (SimpleNamespace(reset=lambda *x: 0, step=lambda *x: 0), f"space is missing.*{RECIPE}"),
    (SimpleNamespace(reset=lambda: 0, step=lambda a: 0, action_spec=0), f"has specs.*{RECIPE}"),
]


@pytest.mark.parametrize(("env", "message"), REFUSED)
def test_what_would_be_played_wrongly_is_refused(env, message):
    with pytest.raises(ConfigError, match=message):
        make_env(env)


def test_an_environment_that_is_a_mapping_is_not_read_as_keys():
    with pytest.raises(ConfigError, match=f"Odd is a mapping.*{RECIPE}"):
        jt.tune(env=of("mine", "Odd", dict, step=None)(), total_steps=32)
