"""Agents whose spaces or arrivals differ each learn as they would alone."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from onnxruntime import InferenceSession

import jaxtune as jt
from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.spaces import Spaces
from jaxtune.learners.parts.distributions import Gaussian, StateDependent
from jaxtune.setup.learner_subject import _conventions_for
from jaxtune.store import folder
from jaxtune.store.saved_member import read_member
from tests.envs.support import play_here, skip_random_play
from tests.envs.uneven_agents import Dials
from tests.store.archives import unpack
from tests.support import manifest_of, plan_of, small, spec_of

UNEVEN = "tests.envs.uneven_agents"
QUICKLY = {"validate": None, "quiet": True, "eval": {"episodes": 1}, "run": {"report": False}}


@pytest.fixture(autouse=True)
def _checks_play_here(monkeypatch):
    play_here(monkeypatch)


def with_rescaling(agent_spaces):
    return agent_spaces.changed(lambda spaces: replace(spaces, rescaled=True))


def test_a_rescaled_action_keeps_its_place_in_the_range_and_stored_spaces_keep_their_way():
    clipped = AgentSpaces.of_env(Dials())
    rescaled = with_rescaling(clipped)
    chosen = np.float32([1000, 0, 1500])
    for agent_spaces, first in [(clipped, 0.1), (rescaled, 0.075)]:
        own = AgentSpaces.from_data(agent_spaces.as_data(), agent_spaces.teams).spaces
        assert own[0].act(chosen) == pytest.approx([first])
        assert own[1].act(chosen).tolist() == chosen.tolist()


def test_a_run_and_an_agent_keep_the_conventions_that_they_began_with(monkeypatch):
    skip_random_play(monkeypatch)

    def of(stored=None, agent_spaces=None):
        found = _conventions_for(
            stored, agent_spaces and SimpleNamespace(notes=agent_spaces.common.as_data())
        )
        return found.rescales_actions, found.keeps_bytes

    assert of() == of(manifest_of(spec_of(small()))) == (True, True)
    assert of(folder.read_manifest(unpack("release-0.2.0/baseline"))) == (False, False)
    assert of(agent_spaces=AgentSpaces.of_env(Dials())) == (False, True)
    assert of(agent_spaces=with_rescaling(AgentSpaces.of_env(Dials()))) == (True, True)


@pytest.mark.parametrize(("algo", "is_rescaled"), [("sac", True), ("ppo", False)])
def test_only_a_learner_that_spreads_its_actions_has_them_rescaled(algo, is_rescaled):
    experiment = {"env": f"{UNEVEN}:Dials", "algo": algo, "total_steps": 4096}
    workload = plan_of(experiment).cohorts[0].workload
    assert workload.env.spaces.rescaled == workload.scoring.env.spaces.rescaled == is_rescaled


@pytest.mark.release
@pytest.mark.parametrize("policies", ["independent", "shared"])
def test_sac_finds_each_agents_best_action_in_its_own_range(policies):
    hparams = {"n_envs": 4, "net_arch": [32, 32], "batch_size": 64, "gradient_steps": 4}
    hparams |= {"learning_rate": 0.01, "ent_coef": "auto_0.1"}
    keys = {"algo": "sac", "policies": policies, "total_steps": 1200, "hparams": hparams}
    result = jt.tune(env=f"{UNEVEN}:Dials", **keys, **QUICKLY)
    small, large = (result.policy(agent=n).predict([1], deterministic=True)[0] for n in range(2))
    places = np.append(small / 0.1, (large + 500) / 2000)
    np.testing.assert_allclose(places, 0.75, atol=0.1)
    score = result.best_agent.score
    assert score == pytest.approx(-10 * abs(places - 0.75).sum() / 2, abs=1e-3)
    assert result.evaluate(episodes=1).score == pytest.approx(score, abs=1e-3)
    result.export("small.onnx", agent=0)
    (exported,) = InferenceSession("small.onnx").run(None, {"observation": np.ones((1, 1), "f4")})
    np.testing.assert_allclose(exported[0], small, rtol=1e-4)
    # The aim is minus the actions that an agent has, which are 2 on average.
    assert result.metrics["entropy"].iloc[-1] == pytest.approx(-2, abs=0.6)


@pytest.mark.parametrize("space", [gym.spaces.Box(-0.1, 0.1, (2,), np.float64), "integers"])
def test_a_bound_that_float32_cannot_hold_is_not_overstepped(space):
    space = gym.spaces.Box(0, 2**31 - 1, (2,), np.int32) if space == "integers" else space
    spaces = Spaces.of(gym.spaces.Discrete(2), space)
    assert space.contains(spaces.act_in_python(spaces.action.low))
    assert space.contains(spaces.act_in_python(spaces.action.high))
    assert spaces.suits(Spaces.of(jt.Discrete(2), jt.Box(space.low, space.high, (2,))))


@pytest.mark.parametrize(
    ("low", "high"), [(0, 3.4e38), (-3.4e38, 3.4e38), (-1e10, 1), (0, 2**31 - 1), (0, np.inf)]
)
def test_sac_refuses_a_stand_in_for_no_bound(low, high):
    with pytest.raises(jt.ConfigError, match="spreads them over their whole range"):
        jt.SAC.check_actions(jt.Box(np.float32([0, low]), np.float32([1, high]), (2,)))
    jt.SAC.check_actions(jt.Box(np.float32([1e9, 0, 5]), np.float32([3e9, 1e6, 5]), (3,)))


@pytest.mark.parametrize("features", [0, 2])
def test_padding_counts_in_no_probability_or_entropy(features):
    @partial(jax.jit, static_argnums=0)
    def found(n, *used):
        space = jt.Box(-1, 1, (n,))
        kind = StateDependent(space, features) if features else Gaussian(space)
        outputs = jnp.concatenate([jnp.arange(n), jnp.ones(features)])
        return kind.log_prob_and_entropy(kind.init(-0.5), outputs, jnp.full(n, 0.3), *used)

    np.testing.assert_allclose(found(3, jnp.array([True, False, False])), found(1), rtol=1e-6)


def test_ppo_leaves_the_noise_of_an_unused_action_as_it_was():
    hparams = {"n_steps": 8, "n_epochs": 1, "net_arch": [], "ent_coef": 0.1, "ortho_init": False}
    keys = {"policies": "independent", "total_steps": 16, "hparams": hparams}
    result = jt.tune(env=f"{UNEVEN}:Dials", **keys, **QUICKLY)
    log_std = [result.policy(agent=n)._agent.params.distribution != 0 for n in range(2)]
    assert np.array(log_std).tolist() == [[True, False, False], [True, True, True]]


@pytest.mark.parametrize("algo", ["dqn", pytest.param("sac", marks=pytest.mark.release)])
def test_a_policy_takes_no_step_before_its_agent_has_acted(algo):
    env = {"id": f"{UNEVEN}:Latecomer", "kwargs": {"continuous": algo == "sac"}}
    hparams = {"learning_starts": 0, "train_freq": 2, "net_arch": [], "batch_size": 2}
    keys = {"policies": "independent", "total_steps": 24, "hparams": hparams}
    result = jt.tune(env=env, algo=algo, **keys, **QUICKLY)
    assert result.members["status"].tolist() == ["finished"]
    arrays = read_member(result.path, 0).arrays
    counts = next(x for name, x in arrays.items() if "optimiser" in name and name.endswith("count"))
    assert counts[0].tolist() == [12, 2]  # Adam's, of steps
