"""Every environment, through the border that the engine uses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.envs.checked import example_of
from jaxtune.envs.gymnax_adapter import import_gymnax
from jaxtune.envs.registry import make_env
from tests import probes
from tests.support import study_of

GYMNAX_IDS = [name for name in import_gymnax().registered_envs if "MNIST" not in name]
UNOPTIMISED = {"xla_backend_optimization_level": 0}


def random_action(space, key):
    if isinstance(space, jt.Discrete):
        return jax.random.randint(key, (), 0, space.n)
    return jax.random.uniform(key, space.shape, minval=space.low, maxval=space.high)


def play(env, steps):
    def step(episode, key):
        episode, *outcome = env.step(key, episode, random_action(env.action_space, key), env.params)
        return episode, (episode.obs, *outcome)

    def episode(key):
        return jax.lax.scan(step, env.start(key, env.params), jax.random.split(key, steps))[1]

    keys = jax.random.split(jax.random.key(0), 5)
    return jax.device_get(jax.jit(jax.vmap(episode), compiler_options=UNOPTIMISED)(keys))


@pytest.mark.parametrize("name", GYMNAX_IDS)
def test_gymnax_environments_follow_the_protocol(name):
    env = make_env(name)
    obs, reward, terminated, truncated = play(env, 4)
    expected = example_of(env.observation_space, 5, 4)
    assert (obs.shape, obs.dtype) == (expected.shape, expected.dtype)
    assert (reward.dtype, terminated.dtype, truncated.dtype) == (np.float32, bool, bool)
    assert np.isfinite(obs).all()
    assert np.isfinite(reward).all()
    assert isinstance(env.max_steps, int)
    assert not truncated.any()


@pytest.mark.parametrize("name", ["FrozenLake-misc", "FourRooms-misc", "Reacher-misc", "Pong-misc"])
def test_learners_take_each_kind_of_space(name):
    study = study_of({"env": name, "total_steps": 64, "hparams": {"n_steps": 8, "norm_obs": True}})
    assert study.cohorts[0].work.scratch_shapes.rollout.decision.obs.dtype == np.float32


def test_the_adapter_steps_as_gymnax_does():
    env, key, action = make_env("Acrobot-v1"), jax.random.key(3), jnp.int32(2)
    original, params = import_gymnax().make("Acrobot-v1")
    episode, reward, *_ = env.step(key, env.start(key, env.params), action, env.params)
    obs, _, expected_reward, *_ = original.step(key, original.reset(key, params)[1], action, params)
    np.testing.assert_allclose(episode.obs, obs, atol=1e-6)
    assert reward == expected_reward


def test_a_time_limit_truncates_and_does_not_terminate():
    _, _, terminated, truncated = play(
        make_env("Pendulum-v1", params={"max_steps_in_episode": "3"}), 3
    )
    assert not terminated.any()
    assert truncated.tolist() == [[False, False, True]] * 5


def test_kwargs_and_params_reach_the_environment():
    assert make_env("DeepSea-bsuite", kwargs={"size": "5"}).observation_space.shape == (5, 5)
    assert make_env("Breakout-MinAtar", kwargs={"use_minimal_action_set": "no"}).action_space.n == 6
    assert make_env(probes.Constant, kwargs={"max_steps": "1e1"}).max_steps == 10
    still, moved = (play(make_env("CartPole-v1", params={"tau": tau}), 2)[0] for tau in (0, 0.02))
    assert (still[:, 0] == still[:, 1]).all()
    assert (moved[:, 0] != moved[:, 1]).all()


def test_a_gymnax_wrapper_is_refused_and_not_bypassed():
    from gymnax.wrappers import LogWrapper

    with pytest.raises(jt.ConfigError, match="LogWrapper wraps a gymnax environment"):
        make_env(LogWrapper(import_gymnax().make("CartPole-v1")[0]))


def test_rendering_still_works_after_the_lazy_import():
    env, params = import_gymnax().make("Catch-bsuite")
    figure, _ = env.render(env.reset(jax.random.key(0), params)[1], params)
    assert type(figure).__name__ == "Figure"


class Clash(probes.Constant):
    """Resets to integers, and steps to whatever it is given."""

    def __init__(self, **changes):
        super().__init__()
        self.changes = changes

    def reset(self, key, params):
        return {"cash": 1}, jnp.ones(1, int)

    def step(self, key, state, action, params):
        cash = state["cash"] * 0.5
        return jt.Step({"cash": cash}, jnp.full(1, cash), 1, False)._replace(**self.changes)


def test_an_integer_reset_and_a_float_step_lose_nothing():
    assert play(make_env(Clash), 2)[0][0, :, 0].tolist() == [0.5, 0.25]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"state": {"cash": np.zeros(2)}},
            r"state\['cash'\] has shape \(\) after reset and \(2,\)",
        ),
        ({"state": {"gold": 0}}, "different fields"),
        ({"obs": np.zeros(3)}, r"shape \(3,\), but observation_space says \(1,\)"),
        ({"reward": np.zeros(2)}, "single number as reward"),
    ],
)
def test_a_broken_step_names_the_field(changes, message):
    with pytest.raises(jt.ConfigError, match=message):
        make_env(Clash(**changes))
