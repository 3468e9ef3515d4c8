"""Every adapter, through the border that the engine uses."""

import dataclasses
from contextlib import closing

import gymnasium as gym
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxtune as jt
from jaxtune.config.references import resolve
from jaxtune.envs.episodes import example_of, random_actions
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.rows import StepBatch
from jaxtune.envs.host.vector import VectorEnv
from jaxtune.envs.host.workers import Workers
from jaxtune.envs.spaces import Spaces
from tests import probes
from tests.envs import host_probes
from tests.envs.support import idle, make_env, skip_random_play
from tests.support import ROOT, plan_of, program_of, spec_of

GYMNAX_IDS = [name for name in gymnax.registered_envs if "MNIST" not in name]
UNOPTIMISED = {"xla_backend_optimization_level": 0}
JAX_TRADING, PANDAS_TRADING = (
    resolve(f"{ROOT}/experiments/trading_{kind}.py:Trading") for kind in ("jax", "pandas")
)


def stepped(envs, actions):
    while envs.busy.any():
        envs.receive()
    envs.actions[:, :, 0] = actions
    envs.send(np.ones(envs.shape, bool))
    while envs.busy.any():
        envs.receive()
    return envs.rows[:, :, 0].copy()


def play(env, steps):
    """Observations, rewards, `terminated` and `truncated` [5, steps, ...], with no resets."""
    if isinstance(env, HostEnv):
        actions = np.asarray(random_actions(env.spaces.chosen, jax.random.key(0), steps, 5, 1))
        with closing(Workers(1, 60)) as workers:
            envs, every = VectorEnv(workers, env, (5, 1), resets=False), np.ones((5, 1), bool)
            envs.send(None, every, np.arange(5)[:, None])
            rows = StepBatch.of(np.hstack([stepped(envs, action) for action in actions]))
        like = example_of(env.spaces.observed, 5, steps)
        obs = rows.final_obs.reshape(like.shape).astype(like.dtype)
        return obs, rows.reward, rows.terminated > 0, rows.truncated > 0

    def step(episode, key):
        action = random_actions(env.spaces.chosen, key, *env.agent_axis)
        episode, *outcome = env.step(key, episode, action, env.params)[:4]
        return episode, (episode.obs, *outcome)

    def episode(key):
        return jax.lax.scan(step, env.start(key, env.params), jax.random.split(key, steps))[1]

    keys = jax.random.split(jax.random.key(0), 5)
    return jax.device_get(jax.jit(jax.vmap(episode), compiler_options=UNOPTIMISED)(keys))


@pytest.mark.parametrize("name", GYMNAX_IDS)
def test_every_gymnax_environment_passes_the_border(name):
    env = make_env(name)
    episode = jax.eval_shape(env.start, jax.random.key(0), env.params)
    assert episode.obs == example_of(env.spaces.observed)
    assert isinstance(env.max_steps, int)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class OldParams:
    max_steps_in_episode: int = 3
    goal: int = 99


class OldStyle(gymnax.environments.environment.Environment):
    """As written for gymnax 0.0.9: `is_terminal` holds the time limit, and there is no `time`."""

    default_params = OldParams()

    def reset_env(self, key, params):
        return jax.random.normal(key, (1,)), 0

    def step_env(self, key, count, action, params):
        info = {"discount": self.discount(count + 1, params)}
        return jax.random.normal(key, (1,)), count + 1, 1, self.is_terminal(count + 1, params), info

    def is_terminal(self, count, params):
        return (count >= params.max_steps_in_episode) | (count == params.goal)

    def observation_space(self, params):
        return gymnax.environments.spaces.Box(-9, 9, (1,))

    def action_space(self, params):
        return gymnax.environments.spaces.Discrete(2)


def three_steps_of(env):
    return lambda: gym.wrappers.TimeLimit(env(), 3)


WITH_A_LIMIT_OF_3 = {
    "protocol": (probes.Constant, {"max_steps": 3}),
    "gymnax": ("Pendulum-v1", {}, {"max_steps_in_episode": "3"}),
    "gymnax, integers": ("FourRooms-misc", {}, {"max_steps_in_episode": 3}),
    "gymnax 0.0.9": (OldStyle,),
    "gymnasium": ("gymnasium:pendulum-v1", {"max_episode_steps": 3}),
    "gymnasium, a function": (three_steps_of(host_probes.Drift),),
    "gymnasium, an instance": (three_steps_of(host_probes.Drift)(),),
    "brax": ("brax:fast", {"episode_length": 3}),
    "jaxmarl": ("jaxmarl:MPE_simple_spread_v3", {"max_steps": 2}),  # it plays one more
    "battle": ("Battle", {"map_size": 12, "max_cycles": 3}),
}


@pytest.mark.parametrize("adapter", WITH_A_LIMIT_OF_3)
def test_the_contract_of_every_adapter(adapter):
    env = make_env(*WITH_A_LIMIT_OF_3[adapter])
    obs, reward, terminated, truncated = play(env, 3)
    agents = env.agent_axis
    expected = example_of(env.spaces.observed, 5, 3, *agents)
    assert (obs.shape, obs.dtype) == (expected.shape, expected.dtype)
    assert (reward.shape, reward.dtype) == ((5, 3, *agents), np.float32)
    assert np.isfinite(obs).all()
    assert np.isfinite(reward).all()
    assert truncated.tolist() == [[False, False, True]] * 5
    assert not terminated.any()
    assert adapter == "protocol" or len(np.unique(obs, axis=0)) > 1


def test_a_brax_environment_with_physics_passes_the_border():
    env = make_env("brax:inverted_pendulum", {"backend": "spring"})
    assert (env.spaces.observed.shape, env.max_steps) == ((4,), 1000)


@pytest.mark.release
def test_a_brax_environment_with_physics_steps_to_its_limit():
    env = make_env("brax:inverted_pendulum", {"episode_length": 3, "backend": "spring"})
    obs, reward, _, truncated = play(env, 3)
    assert np.isfinite(obs).all()
    assert np.isfinite(reward).all()
    assert truncated.tolist() == [[False, False, True]] * 5


def test_an_old_gymnax_subclass_still_terminates_and_a_placeholder_limit_is_none():
    _, _, terminated, truncated = play(make_env(OldStyle, params={"goal": 2}), 2)
    assert (terminated[0].tolist(), truncated.any()) == ([False, True], False)

    class Unlimited(OldStyle):
        default_params = gymnax.EnvParams()

        def is_terminal(self, count, params):
            return count == 9

    assert make_env(Unlimited).max_steps is None

    class Mine(gymnax.environments.CartPole):
        def is_terminal(self, state, params):
            return state.time >= params.max_steps_in_episode

    _, _, terminated, truncated = play(make_env(Mine, params={"max_steps_in_episode": 1}), 1)
    assert (terminated.any(), truncated.all()) == (False, True)
    with pytest.raises(jt.ConfigError, match="overrides step, which jaxtune never calls"):
        make_env(type("Shaped", (OldStyle,), {"step": lambda *_: None}))


def test_the_two_trading_environments_agree_step_by_step():
    pure, theirs = make_env(JAX_TRADING, {"period": "test"}), PANDAS_TRADING("test")
    episode, step = pure.start(jax.random.key(1), pure.params), jax.jit(pure.step)
    obs, _ = theirs.reset(options={"day": int(episode.state.day)})
    assert 9000 < theirs.day < 11_900
    for action in np.random.default_rng(0).integers(3, size=100):
        np.testing.assert_allclose(episode.obs, obs, atol=1e-6)
        episode, *ours, info, _ = step(jax.random.key(0), episode, action, pure.params)
        obs, *expected, their_info = theirs.step(action)
        np.testing.assert_allclose(ours, expected, atol=1e-5)
        assert info["excess_return"] == pytest.approx(their_info["excess_return"], abs=1e-4)
    assert expected[1:] == [False, True]


def test_compound_observations_are_laid_flat_alike_in_numpy_and_jax():
    env = host_probes.Everything(spaces.Discrete(2))
    both = Spaces.of(env.observation_space, env.action_space)
    dice, level, nest = [0, 1, 0, 0, 1], [0, 0], [1, 0, 1, 0]
    for xp in (np, jnp):
        assert both.observe(env.showing(0), xp).tolist() == [*dice, *level, *nest]
    assert both.observed.shape == (11,)
    assert Spaces.from_data(both.as_data()).suits(both)
    image = Spaces.of(spaces.Box(0, 255, (1, 1, 2), np.uint8), env.action_space)
    assert image.observe(np.uint8([[[51, 255]]])).tolist() == [[[pytest.approx(0.2), 1]]]


@pytest.mark.parametrize(
    ("observed", "acted", "message"),
    [
        (spaces.Dict(news=spaces.Text(9)), spaces.Discrete(2), r"_space\['news'\] is a Text"),
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), "is a Sequence"),
        (spaces.Discrete(2), spaces.Tuple([spaces.Discrete(2)]), "action_space is a Tuple"),
    ],
)
def test_other_spaces_are_refused_by_name(observed, acted, message):
    env = host_probes.Everything(acted)
    env.observation_space = observed
    with pytest.raises(jt.ConfigError, match=message):
        make_env(env)


class Tape(probes.Constant):
    """Closes over four megabytes, in `reset` and in `step`."""

    data = np.arange(10**6, dtype=np.float32)
    observation_space = jt.Box(0, 10**6, (1,))

    def reset(self, key, params):
        place = jax.random.randint(key, (), 0, 10**5)
        return place, jnp.asarray(self.data)[place, None]

    def step(self, key, place, action, params):
        return jt.Step(place + 1, jnp.asarray(self.data)[place + 1, None], 0, False)


def test_large_data_is_held_once_and_is_not_baked_into_the_program(monkeypatch):
    skip_random_play(monkeypatch)
    assert (np.diff(play(make_env(Tape), 3)[0], axis=1) == 1).all()
    plan = plan_of(idle(env=Tape, trials=16, run={"devices": 1, "plan": "vmap"}))
    function, shapes = program_of(plan).signatures()["train"]
    lowered = function.lower(*shapes)
    assert len(lowered.as_text()) < 10**6
    used = lowered.compile(UNOPTIMISED).memory_analysis()
    assert 4e6 < used.argument_size_in_bytes + used.temp_size_in_bytes < 5e6
    assert 4e6 < plan.memory < 5e6

    class Jitted(Tape):
        step = jax.jit(Tape.step, static_argnums=0)

    with pytest.warns(jt.JaxtuneWarning, match="4.0 MB of its data is behind a jit"):
        spec_of(idle(env=Jitted))


@pytest.mark.parametrize("name", ["FrozenLake-misc", "FourRooms-misc", "Reacher-misc", "Pong-misc"])
def test_learners_take_each_kind_of_space(name):
    plan = plan_of({"env": name, "total_steps": 64, "hparams": {"n_steps": 8, "norm_obs": True}})
    assert plan.cohorts[0].shapes.buffers.rollout.policy_step.obs.dtype == np.float32


def test_the_adapter_steps_as_gymnax_does():
    env, key, action = make_env("Acrobot-v1"), jax.random.key(3), jnp.int32(2)
    original, params = gymnax.make("Acrobot-v1")

    @jax.jit
    def both(key):
        ours = env.step(key, env.start(key, env.params), action, env.params)
        return ours, original.step(key, original.reset(key, params)[1], action, params)

    (episode, reward, *_), (obs, _, expected_reward, *_) = both(key)
    np.testing.assert_allclose(episode.obs, obs, atol=1e-6)
    assert reward == expected_reward


def test_kwargs_and_params_reach_the_environment():
    assert make_env("DeepSea-bsuite", kwargs={"size": "5"}).spaces.observed.shape == (5, 5)
    assert make_env("Breakout-MinAtar", {"use_minimal_action_set": "no"}).spaces.action.n == 6
    assert make_env(probes.Constant, kwargs={"max_steps": "1e1"}).max_steps == 10
    assert make_env(JAX_TRADING, params={"change": [0.0] * 9}).params[0]["change"].shape == (9,)
    still, moved = (play(make_env("CartPole-v1", params={"tau": tau}), 2)[0] for tau in (0, 0.02))
    assert (still[:, 0] == still[:, 1]).all()
    assert (moved[:, 0] != moved[:, 1]).all()


def test_a_gymnax_wrapper_is_refused_and_not_bypassed():
    from gymnax.wrappers import LogWrapper

    with pytest.raises(jt.ConfigError, match="LogWrapper wraps a gymnax environment"):
        make_env(LogWrapper(gymnax.make("CartPole-v1")[0]))


def test_a_jaxmarl_subclass_with_a_step_of_its_own_is_refused_and_not_bypassed():
    spread = type(make_env("jaxmarl:MPE_simple_spread_v3").original._env)

    class Renamed(spread):
        pass

    class Shaped(spread):
        def step(self, key, state, actions):
            return super().step(key, state, actions)

    assert make_env(Renamed).teams == {"agent": 3}
    with pytest.raises(jt.ConfigError, match=r"overrides step.* Move that code into step_env"):
        make_env(Shaped)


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
