"""What replay buffers keep, in how much room, and how they come back from the disk."""

from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxtune as jt
from jaxtune.engine.replay import loading
from jaxtune.envs.packing import Words
from jaxtune.envs.spaces import Bytes, Spaces
from jaxtune.learners.parts.minibatches import random_bits
from jaxtune.store import replay_files
from tests.learners.test_off_policy import IMAGE, E, T, batch_of, filled, story
from tests.support import plan_of, population_of, train


class Flicker(jt.Env):
    """Episodes of two steps, seen as bytes."""

    action_space, max_steps = jt.Discrete(2), 2

    def __init__(self, shape=(6, 6)):
        self.observation_space = jt.Box(0, 255, tuple(shape))

    def reset(self, key, params):
        return (), jax.random.bits(key, self.observation_space.shape, jnp.uint8)

    def step(self, key, state, action, params):
        return jt.Step(state, self.reset(key, params)[1], 1.0, False)


def flickering(shape, **hparams):
    env = {"id": Flicker, "kwargs": {"shape": shape}}
    hparams = {"net_arch": [], "learning_starts": 8, "batch_size": 2} | hparams
    return {"env": env, "algo": "dqn", "total_steps": 40, "hparams": hparams, "validate": None}


def test_bytes_take_the_same_room_whatever_their_shape():
    def room(shape):
        return plan_of(flickering(shape)).cohorts[0].footprint.replay

    assert room([64]) == room([8, 8]) == room([2, 4, 4, 2]) == room([8, 8, 1])


def test_bytes_that_are_no_image_reach_the_network_unscaled():
    ram = gym.spaces.Box(0, 255, (50,), np.uint8, seed=0)
    for space in ram, gym.spaces.Dict(ram=ram, speed=gym.spaces.Box(0, 1), seed=0):
        spaces, obs = Spaces.of(space, jt.Discrete(2)), space.sample()
        words = Words(Spaces.from_data(spaces.as_data()))
        words.write((row := np.zeros((1, words.size), np.float32))[0], obs)
        assert words.size <= 14
        np.testing.assert_array_equal(words.read(jnp.array(row))[0][0], spaces.observe(obs))
        assert spaces.observe(obs).max() > 200

    data = story()
    data = 255 * data[0], data[1]._replace(final_obs=255 * data[1].final_obs)
    learner = jt.DQN(Bytes(0, 255, (2,)), jt.Discrete(2), n_envs=E, net_arch=[])
    bits = jnp.arange(50, dtype=jnp.uint32)
    batch = jax.jit(lambda: batch_of(learner, filled(learner, data, 99)[2], bits))()
    seen = np.round(data[0]).reshape(-1, 2)[np.int32(batch.reward)]
    np.testing.assert_array_equal(batch.inputs, seen)


def test_a_run_shorter_than_its_buffer_keeps_every_transition_of_short_episodes():
    population = train(population_of(plan_of(flickering([6, 6, 1]))), 40)
    assert population.dump().cursor.filled.item() == 40 + 20  # and each episode's first frame


def test_an_episodes_first_step_is_drawn_no_more_often_than_others():
    learner = jt.DQN(IMAGE, jt.Discrete(2), n_envs=E, net_arch=[])
    bits, data = random_bits(jnp.uint32(1), 0, 0, jnp.arange(20_000)), story(IMAGE.shape)
    batch = jax.jit(lambda: batch_of(learner, filled(learner, data, 99)[2], bits))()
    assert stats.chisquare(np.bincount(np.int32(batch.reward), minlength=E * T)).pvalue > 0.01


@pytest.mark.parametrize("block_bytes", [50, 300])
def test_buffers_are_loaded_a_few_members_at_a_time(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(replay_files, "_BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(loading, "_BYTES_AT_ONCE", 250)
    buffers = np.arange(5 * 3 * 2 * 5, dtype=np.int32).reshape(5, 3, 2, 5)
    held, cursor = jnp.array(buffers.reshape(15, 2, 5)), np.full((2, 5, 3, 2), 5)
    replay_files.write(tmp_path, "part0", [held], np.arange(5), *cursor)
    sizes, members, device = [], np.array([3, -1, 0, 4, 1]), jax.devices()[-1]

    def fill(leaves, members):
        sizes.append(leaves[0].nbytes)
        replay_files.read(tmp_path, leaves, members)

    (found,) = loading.loaded([jax.ShapeDtypeStruct((3, 2, 5), "i4")], members, fill, device)
    wanted = buffers[members] * (members >= 0).reshape(5, 1, 1, 1)
    np.testing.assert_array_equal(found, wanted.reshape(15, 2, 5))
    assert (max(sizes), found.devices()) == (240, {device})


def test_nature_cnn_takes_a_dict_without_an_image_and_says_what_a_grey_frame_lacks():
    parts = Spaces.of({"a": jt.Box(0, 1, (2,)), "b": jt.Discrete(3)}, jt.Discrete(2)).observed

    def weights(kind, network):
        learner = kind(parts, jt.Discrete(2), network=network)
        init = partial(learner.init, jax.random.key(0), learner.hparams)
        return jax.eval_shape(init, jnp.zeros((1, 5))).params

    assert all(weights(x, "nature_cnn") == weights(x, "mlp") for x in (jt.PPO, jt.DQN))
    for shape, mend in [((40, 40), "last axis of length 1"), ((4, 40, 40, 3), "frame_stack")]:
        with pytest.raises(jt.ConfigError, match=mend):
            jt.DQN(jt.Box(0, 255, shape), jt.Discrete(2), network="nature_cnn")
