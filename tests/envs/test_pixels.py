"""Images as bytes, between processes and in buffers; and wrappers named in an experiment."""

import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine.shapes import bytes_of
from jaxtune.envs.packing import Words
from tests.envs.host_probes import Camera
from tests.envs.support import make_env, play_here, skip_random_play, tune_idle
from tests.support import plan_of, small, spec_of, tune

HOST = "tests.envs.host_probes"


@pytest.fixture(autouse=True)
def _checks_play_here(monkeypatch):
    play_here(monkeypatch)


def test_an_image_and_a_mask_cross_as_bytes_and_arrive_unchanged():
    env, (obs, _) = make_env(Camera), Camera().reset()
    env.apply_masks()
    words, mask = Words(env.spaces), np.array([0, 1, 1, 0, 1], bool)
    assert words.size == 1 + -(-(37 * 37 + 5) // 4)
    row = np.zeros((1, words.size), np.float32)
    words.write(row[0], obs)
    words.write_mask(row[0], mask)
    seen, legal = jax.jit(words.read)(row)
    np.testing.assert_allclose(seen[0], env.spaces.observe(obs), rtol=1e-6)
    assert (legal == mask).all()
    with pytest.raises(jt.ConfigError, match="declared as uint8"):
        words.write(row[0], Camera(dim=0.5).reset()[0])


def test_buffers_hold_bytes_unless_that_would_lose_something():
    def bytes_a_pixel(env=Camera, **hparams):
        (cohort,) = plan_of(small(hparams, env=env)).cohorts
        return round(bytes_of(cohort.shapes.buffers) / (2 * 8 * 2 * 37 * 37))

    assert bytes_a_pixel(frame_stack=2) == 2
    assert bytes_a_pixel(norm_obs=True) == 4
    assert bytes_a_pixel({"id": Camera, "kwargs": {"dim": 0.5}}) == 4


@pytest.mark.release
def test_a_nature_cnn_trains_on_a_dict_of_an_image_and_a_vector():
    hparams = {"network": "nature_cnn", "frame_stack": 2, "learning_rate": 1e-3}
    result = tune(hparams, env=Camera, trials=1, total_steps=64)
    assert result.best.score == 2
    _, state = result.policy().predict(Camera().reset()[0], action_masks=Camera().action_masks())
    assert state.frames.shape == (1, 1, 37 * 37 + 1)


def test_a_nature_cnn_finds_the_image_in_a_dict_and_refuses_a_vector():
    hparams = {"network": "nature_cnn", "frame_stack": 2}
    params = plan_of(small(hparams, env=Camera)).cohorts[0].shapes.member.agent.params
    assert (8, 8, 2, 32) in [x.shape for x in jax.tree.leaves(params)]
    with pytest.raises(jt.ConfigError, match="at least 36×36"):
        plan_of(small(hparams))


def test_wrappers_are_put_round_every_copy_and_scoring_may_have_others(monkeypatch):
    skip_random_play(monkeypatch)
    env = {
        "id": f"{HOST}:Paid",
        "wrappers": [{"id": f"{HOST}:Bonus", "kwargs": {"amounts": [1, 2]}}],
    }
    result = tune_idle(env=env, total_steps=32, eval={"env": {"wrappers": f"{HOST}:Bonus"}})
    assert ({*result.metrics["train_return"]}, {*result.metrics["score"]}) == ({16}, {8})
    assert jt.load(result.path).evaluate(episodes=2, env={"wrappers": []}).score == 4
    with pytest.raises(jt.ConfigError, match="only a Gymnasium environment takes wrappers"):
        spec_of(small(env=env | {"id": "Battle"}))
