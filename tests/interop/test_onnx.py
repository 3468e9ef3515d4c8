"""An exported policy, run by onnxruntime, acts as `predict` does."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym

import jaxtune as jt
from jaxtune.envs.episodes import example_of
from jaxtune.envs.spaces import Spaces
from jaxtune.interop.onnx_policy import as_onnx
from jaxtune.interop.onnx_rules import RULES
from jaxtune.results.policy import Policy, Trained

VECTOR, IMAGE = gym.Box(-3, 3, (3,)), gym.Box(0, 255, (36, 40, 2), np.uint8)
NEST = gym.Dict(
    a=gym.Tuple([gym.Discrete(3, start=-1), gym.MultiBinary(2)]),
    b=gym.MultiDiscrete([2, 3], start=[5, 0]),
    action_mask=gym.Box(np.int8([1, 0, 0]), 1, (3,), np.int8),
)
CHOICES = gym.MultiDiscrete([4, 6], start=[1, -1])


class Busy(nn.Module):
    @nn.compact
    def __call__(self, obs):
        x = nn.max_pool(nn.silu(nn.Conv(4, (3, 3), 2)(obs)), (2, 2), (2, 2))
        x = nn.GroupNorm(2)(
            nn.avg_pool(jnp.pad(x[:, ::-1], [(0, 0), (1, 0), (0, 0), (0, 0)]), (3, 3))
        )
        x = nn.MultiHeadDotProductAttention(2)(x.reshape(len(x), -1, 4)[:, ::7])
        places = nn.Embed(2, 4)((obs[:, 0, :8, 0] > 0.5).astype(int))
        return jnp.concatenate([nn.gelu(x), nn.softplus(places)], axis=1).reshape(len(x), -1)


class Sorting(nn.Module):
    def __call__(self, obs):
        return jnp.sort(obs)


def trained(observed, acted, masked=False, kind=jt.PPO, **hparams):
    spaces = Spaces.of(observed, acted)
    spaces = Spaces.from_data(spaces.as_data() | {"masked": masked})
    learner, rng = kind(spaces.observed, spaces.chosen, **hparams), np.random.default_rng(0)
    like = example_of(spaces.observed, 1)
    shapes = jax.eval_shape(lambda x: learner.init(jax.random.key(0), learner.hparams, x), like)

    def drawn(x):
        scale = 2 / np.prod(x.shape[:-1]) ** 0.5 if x.ndim > 1 else 0.1
        return (scale * rng.normal(size=x.shape)).astype(x.dtype)

    agent = jax.tree.map(drawn, shapes)
    agent = agent._replace(obs_moments=jax.tree.map(lambda x: 1 + x, agent.obs_moments))
    return Trained(learner, agent, learner.hparams, spaces, {}, None)


def by_name(obs, name="observation"):
    if not isinstance(obs, dict | tuple):
        return {name: obs}
    items = obs.items() if isinstance(obs, dict) else enumerate(obs)
    return {n: x for key, part in items for n, x in by_name(part, f"{name}.{key}").items()}


@pytest.mark.parametrize(
    ("observed", "acted", "settings"),
    [
        (VECTOR, gym.Box(-0.5, 0.5, (2, 1)), {"norm_obs": True, "use_sde": True}),
        (VECTOR, gym.Box(-2, 2, (9,), int), {"activation_fn": "gelu"}),
        (gym.Discrete(4, start=2), gym.MultiBinary(3), {"masked": True, "activation_fn": "elu"}),
        (
            VECTOR,
            CHOICES,
            {
                "network": "lstm",
                "layer_norm": True,
                "lstm_hidden_size": 8,
                "frame_stack": 2,
                "masked": True,
            },
        ),
        (NEST, gym.Discrete(3, start=7), {"masked": True, "activation_fn": "leaky_relu"}),
        (
            gym.Box(-1, 1, (2, 5, 5), np.float64),
            gym.Discrete(3),
            {"network": "cnn", "frame_stack": 3},
        ),
        (gym.Dict(i=IMAGE, v=VECTOR), VECTOR, {"network": "nature_cnn", "frame_stack": 2}),
        (IMAGE, VECTOR, {"network": Busy}),
        (VECTOR, gym.Discrete(4), {"kind": jt.DQN, "masked": True, "frame_stack": 2}),
        (VECTOR, gym.Box(0, 3, (2,)), {"kind": jt.SAC, "norm_obs": True}),
    ],
)
def test_it_gives_predicts_actions_for_any_batch_size(observed, acted, settings):
    member = trained(observed, acted, **settings)
    session = onnxruntime.InferenceSession(
        as_onnx(member.learner, member.agent, member.hp, member.spaces)
    )
    policy, ports = Policy(member), {x.name: x.shape for x in session.get_inputs()}
    observed.seed(0)
    state, feed, rng, seen = None, {}, np.random.default_rng(0), []
    if "state" in ports:
        feed["state"] = np.zeros((20, ports["state"][1]), np.float32)
    for _ in range(3):
        obs = jax.tree.map(lambda *x: np.stack(x), *(observed.sample() for _ in range(20)))
        if "action_masks" in ports:
            size = ports["action_masks"][1]
            feed["action_masks"] = (rng.random((20, size)) < 0.5) | (np.arange(size) % 2 == 1)
        feed |= by_name(obs)
        wanted, state = policy.predict(obs, state, None, True, feed.get("action_masks"))
        action, *after = session.run(None, feed)
        assert action.dtype == wanted.dtype
        np.testing.assert_allclose(action, wanted, atol=1e-4)
        first = session.run(["action"], {name: x[:1] for name, x in feed.items()})[0]
        np.testing.assert_allclose(first, wanted[:1], atol=1e-4)
        feed |= {"state": after[0]} if after else {}
        seen.append(action)
    assert len(np.unique(np.concatenate(seen), axis=0)) > 1


def test_an_operation_that_onnx_lacks_is_named():
    member = trained(VECTOR, VECTOR, network=Sorting)
    with pytest.raises(jt.ConfigError, match="uses JAX's sort"):
        as_onnx(member.learner, member.agent, member.hp, member.spaces)


def with_features(features, acted=VECTOR):
    class Features(nn.Module):
        @nn.compact
        def __call__(self, obs):
            table = jnp.asarray(self.param("table", nn.initializers.normal(1), (3, 4)))
            return features(table, obs).astype("f4").reshape(len(obs), -1)

    return trained(VECTOR, acted, network=Features, net_arch=[])


@pytest.mark.parametrize(
    "features",
    [
        lambda table, x: jnp.take(table, x.astype(int), axis=0, mode="clip"),
        lambda table, x: jnp.take(table, x.astype(int), axis=1, fill_value=2).swapaxes(0, 1),
        lambda table, x: table[2 * x.astype(int)],
        lambda table, x: (x > 0).argmax(1) + (x > 1).max(1) + x.astype("u1").max(1),
    ],
)
def test_indices_out_of_bounds_and_small_types_mean_what_they_do_in_jax(features):
    member, obs = with_features(features), np.float32([[-1, 3, 0], [-3, -2, 2], [1, 1, -1]])
    model = as_onnx(member.learner, member.agent, member.hp, member.spaces)
    (action,) = onnxruntime.InferenceSession(model).run(None, {"observation": obs})
    wanted = Policy(member).predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(action, wanted, atol=1e-5)


def test_an_embedding_is_exported_though_the_space_has_more_than_its_ids():
    member = with_features(lambda _, x: nn.relu(nn.Embed(2, 4)(x.astype(int))), gym.Discrete(4))
    model, obs = as_onnx(*member[:4]), np.float32([[0, 1, 0], [1, 1, 1], [0, 0, 1]])
    (action,) = onnxruntime.InferenceSession(model).run(None, {"observation": obs})
    assert action.tolist() == Policy(member).predict(obs, deterministic=True)[0].tolist()


def test_a_type_that_runtimes_lack_is_named():
    with pytest.raises(jt.ConfigError, match="computes in bfloat16"):
        as_onnx(*with_features(lambda _, x: x.astype(jnp.bfloat16) * 2)[:4])


@pytest.mark.parametrize("acted", [VECTOR, gym.Discrete(4)])
@pytest.mark.parametrize(
    ("operator", "message"), [("Cos", "would give another action"), ("Not", "cannot run.*Not")]
)
def test_a_model_that_does_not_act_as_predict_is_refused(monkeypatch, acted, operator, message):
    monkeypatch.setitem(RULES, "sin", lambda graph, to, x, **_: graph.add(operator, x))
    with pytest.raises(jt.ConfigError, match=message):
        as_onnx(*with_features(lambda _, x: jnp.sin(x), acted)[:4])
