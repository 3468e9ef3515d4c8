"""A mask is applied under any usual name, in any usual place and form, or the run is refused."""

from functools import partial
from typing import NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.host.gymnasium_copy import GymnasiumCopy
from jaxtune.envs.host.mask_reader import MaskReader
from jaxtune.envs.host.pettingzoo_copy import PettingZooCopy, PolicyMap
from jaxtune.envs.host.rows import StepBatch, row_size
from jaxtune.envs.masks import read_mask
from jaxtune.envs.match import Match
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Spaces
from jaxtune.task.checks import Masking
from tests.envs.mask_envs import Doors, Gates
from tests.envs.support import checked, make_env, play_here

KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def _checks_play_here(monkeypatch):
    play_here(monkeypatch)


def first_mask(env):
    return MaskReader(env).read(Spaces.of_env(env), *env.reset(seed=0), is_first=True)


@pytest.mark.parametrize("place", ["observation", "method", "info", "attribute"])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("action_masks", "numbers"),
        ("legal_action_mask", "booleans"),
        ("mask", "numbers"),
        ("avail_actions", "numbers"),
        ("valid_actions", "list"),
        ("get_legal_moves", "set"),
        ("legalActions", "padded"),
    ],
)
def test_each_name_place_and_form_gives_the_legal_actions(place, name, form):
    doors = Doors(place, name, form)
    env, reader, spaces = gym.Wrapper(doors), MaskReader(gym.Wrapper(doors)), Spaces.of_env(doors)
    for seed in range(9):
        mask = reader.read(spaces, *env.reset(seed=seed), is_first=True)
        assert mask.tolist() == doors.is_open.tolist()
        obs, *_, info = env.step(mask.argmax())
        assert reader.read(spaces, obs, info).tolist() == doors.is_open.tolist()


def test_listed_actions_are_the_environments_own_numbers():
    def flags(space, given):
        return read_mask(Spaces.of(jt.Discrete(1), space), given, True)[0].astype(int).tolist()

    assert flags(jt.Discrete(3, start=-1), [1, -1]) == [1, 0, 1]
    assert flags(jt.MultiDiscrete([2, 3]), [[1], [0, 2]]) == [0, 1, 1, 0, 1]
    for wrong in ([1, 1], [0, 3], [0.0, -np.inf, 0.0]):
        with pytest.raises(jt.ConfigError, match="the action mask"):
            flags(jt.Discrete(3), wrong)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("valid_actions", ["a", "b", "c", "d", "e"]),
        ("valid_actions", [0, 1, 2, -2, -1]),
        ("valid_actions", 3),
        ("action_mask", True),
        ("mask", np.ones((3, 3))),
        ("mask", lambda image: image),
    ],
)
def test_what_only_shares_a_masks_name_is_left_alone(name, value):
    env = Doors("nowhere")
    setattr(env, name, value)
    assert first_mask(env) is None
    assert make_env(env).mask_like_names == []


@pytest.mark.parametrize("form", ["list", "numbers"])
def test_the_checks_tell_a_list_of_both_actions_from_flags(form):
    make = partial(Doors, "info", "legal_actions", form, n=2)
    spaces, doors = checked(make)[0].spaces, make()
    rows = np.zeros((1, row_size(spaces)), np.float32)
    copy = GymnasiumCopy(doors, spaces, rows, False, None)
    for seed in range(12):
        copy.reset(seed)
        mask = Words(spaces).mask_in(StepBatch.of(rows[0]).first_obs)
        assert mask.tolist() == doors.is_open.tolist()


def test_a_policy_finds_a_mask_in_its_observation_under_another_name():
    spaces = checked(partial(Doors, "observation", "avail_actions"))[0].spaces
    assert Spaces.from_data(spaces.as_data()).mask_columns == slice(1, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("info", "legal_actions", "list", 2, 2), "could be flags, or could list"),
        (("info", "legal_moves", "words"), r"in its info\['legal_moves'\], the action mask is a"),
        (("step's info",), "reset does not"),
    ],
)
def test_one_that_cannot_be_obeyed_is_refused(arguments, message):
    with pytest.raises(jt.ConfigError, match=message):
        checked(partial(Doors, *arguments))


@pytest.mark.parametrize("place", ["method", "method for all", "attribute", "info", "info for all"])
def test_each_pettingzoo_agent_has_its_own_and_the_random_opponent_obeys(place):
    env = Gates(place)
    agent_spaces = AgentSpaces.of_env(env).with_masks()
    rows = np.zeros((1, row_size(agent_spaces.common)), np.float32)
    copy = PettingZooCopy(
        env, PolicyMap(agent_spaces, np.array([0]), np.array([0])), rows, False, None
    )
    copy.reset(0)
    for _ in range(9):
        copy.step(np.array([3]), False)
    assert Words(agent_spaces.common).mask_in(StepBatch.of(rows).final_obs[0]).tolist() == [
        0,
        1,
        0,
        1,
    ]


class Board(NamedTuple):
    legal_action_mask: jax.Array


class Compiled(jt.Env):
    """Only actions 0 and 2 are legal."""

    action_space, max_steps = jt.Discrete(4), 2

    def __init__(self, place):
        self.place, self.observation_space = place, jt.Box(0, 1, (1,))
        self.flags = np.array([True, False, True, False])
        if place == "observation":
            self.observation_space = {"a": jt.Box(0, 1, (1,)), "mask": jt.MultiBinary((4,))}
        elif place == "method":
            self.valid_actions = lambda state: jnp.array([2, 0, -1])
        elif place == "attribute":
            self.action_mask = self.flags

    def reset(self, key, params):
        obs = {"a": jnp.ones(1), "mask": self.flags} if self.place == "observation" else jnp.ones(1)
        return Board(self.flags) if self.place == "state" else (), obs

    def step(self, key, state, action, params):
        info = {"legal_actions": self.flags} if self.place == "info" else None
        return jt.Step(*self.reset(key, params), 1.0, False, info=info)


@pytest.mark.parametrize("place", ["observation", "method", "attribute", "state"])
def test_a_compiled_environments_is_found_too(place):
    env = make_env(Compiled(place))
    env.apply_masks()
    first = env.start(KEY, env.params)
    for episode in (first, env.step(KEY, first, jnp.int32(0), env.params).episode):
        assert episode.mask.tolist() == [True, False, True, False]


def test_one_in_a_compiled_environments_info_is_refused_as_it_misses_the_first_action():
    with pytest.raises(jt.ConfigError, match=r"info\['legal_actions'\].* action_masks\(state"):
        checked(Compiled("info"))
    assert checked(Compiled("info"), masking=Masking(False))[1] == []


def test_a_mask_is_read_only_from_the_sources_that_are_allowed():
    resumed = {"is_resumed": True, "masking": Masking(sources=["info['action_mask']"])}
    assert checked(Doors, **resumed)[0].spaces.masked
    env, (warning,) = checked(partial(Doors, name="valid_actions"), **resumed)
    assert not env.spaces.masked
    assert "began without it" in warning


def test_a_scripted_opponent_keeps_its_legal_moves_and_loses_its_illegal_ones():
    class Duel(jt.MultiAgentEnv):
        observation_space, action_space = jt.Box(0, 1, (1,)), jt.Discrete(4, start=1)
        teams = {"a": 1, "b": 3}  # noqa: RUF012

        def reset(self, key, params):
            return 0, jnp.zeros((4, 1))

        def step(self, key, state, action, params):
            return jt.Step(state, jnp.zeros((4, 1)), jnp.zeros(4), False, info={"taken": action})

        def action_masks(self, state):
            return jnp.array([[1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 1]])

        def scripted(self, key, state, params):
            return jnp.array([1, 2, 2, 9])

    env = make_env(Duel)
    env.apply_masks()
    match = Match(env, ["a"], "team", "scripted")
    episode = jax.jit(match.start)(KEY, env.params)
    outcome = jax.jit(match.step)(KEY, episode, np.int32([[3]]), env.params)
    assert outcome.info["taken"].tolist() == [4, 2, 3, 4]
