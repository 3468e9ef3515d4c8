"""One member's rollout and update on a fixed batch, driven by hand as a user's own loop would."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine.fusing.scan import fused_scan
from jaxtune.learners.parts import convolution
from jaxtune.learners.parts.accelerator_kernels import AcceleratorKernels
from jaxtune.learners.parts.minibatches import shuffled
from jaxtune.learners.parts.optimising import LR_SCHEDULES
from tests.learners import numpy_reference as reference
from tests.learners.support import redrawn, suited
from tests.support import flat, row

OBS = jt.Box(-5, 5, (3,))
DISCRETE, CONTINUOUS = jt.Discrete(3), jt.Box(-1, 1, (2,))
SETTINGS = {"n_steps": 11, "n_envs": 3, "net_arch": [5], "gamma": 0.9, "gae_lambda": 0.8}
SETTINGS |= {"ent_coef": 0.03, "vf_coef": 0.7, "learning_rate": 0.05}


def fixed_batch():
    n_steps, n_envs = SETTINGS["n_steps"], SETTINGS["n_envs"]
    rng, shape = np.random.default_rng(0), (n_steps, n_envs)
    seen, terminated, truncated = (
        rng.normal(size=(n_steps + 1, n_envs, 3)),
        *(rng.random((2, *shape)) < 0.2),
    )
    final_obs = np.where(
        (terminated | truncated)[..., None], rng.normal(size=(*shape, 3)), seen[1:]
    )
    data = {
        "obs": seen[:-1],
        "next_obs": seen[1:],
        "final_obs": final_obs,
        "reward": rng.normal(size=shape),
    }
    data = {name: column.astype(np.float32) for name, column in data.items()}
    last = np.arange(n_steps) == n_steps - 1
    return data | {"terminated": terminated, "truncated": truncated, "last": last}


def play(learner, data, weights=redrawn):
    """Returns the agent before and after the update, the rollout, its review and the update."""
    return jax.device_get(program_of(learner, data, weights=weights)())


def keys_for(data):
    return jax.random.split(jax.random.key(0), len(data["obs"]))


def collect(learner, hp, data, weights=redrawn):
    """A new agent once it has seen the data, and its rollout."""

    def step(carry, inputs):
        (agent, memory), (key, now) = carry, inputs
        _, memory, note = learner.act(agent, hp, memory, now.pop("obs"), key)
        agent, memory, recorded = learner.observe(agent, hp, memory, note, jt.Transition(**now))
        return (agent, memory), recorded

    keys = keys_for(data)
    agent = learner.init(keys[0], hp, data["obs"][0])
    agent = agent._replace(params=agent.params._replace(network=weights(agent.params.network)))
    start = agent, learner.initial_memory(learner.n_envs)
    (agent, _), rollout = jax.lax.scan(step, start, (keys, data))
    return agent, rollout


def review(learner, agent, hp, rollout):
    """In two spans of six rows. The row after the rollout's end is a leftover."""

    def of_span(carry, span):
        return learner.review(agent, hp, span, carry)[::-1]

    spans = row(rollout, np.arange(12).reshape(2, 6) % 11)
    _, reviewed = jax.lax.scan(of_span, learner.begin_review(agent, hp), spans, reverse=True)
    return jax.tree.map(lambda x: x.reshape(12, -1)[:11], reviewed)


def seen_by(learner, data):
    """The rollout's inputs, final inputs and rewards."""

    def seen():
        _, rollout = collect(learner, learner.hparams, data)
        return rollout.policy_step.obs, rollout.final_obs, rollout.reward

    return jax.device_get(jax.jit(seen)())


def program_of(learner, data, budget_left=1.0, weights=redrawn, **traced):
    hp = learner.hparams | traced

    def whole():
        agent, rollout = collect(learner, hp, data, weights)
        reviewed = review(learner, agent, hp, rollout)

        def learn(piece, carry):
            return learner.learn(carry[0], hp, rollout, reviewed, carry[1], piece)

        update = learner.begin_update(agent, hp, keys_for(data)[1], budget_left)
        start = learner.for_learning(agent), update
        if isinstance(learner.kernels, AcceleratorKernels):
            pieces = jnp.arange(learner.n_pieces(hp))
            (after, update), _ = fused_scan(
                lambda carry, piece: (learn(piece, carry), None), start, pieces, 10**6, True
            )
        else:
            after, update = jax.lax.fori_loop(0, learner.n_pieces(hp), learn, start)
        return agent, learner.after_learning(after), rollout, reviewed, update

    return jax.jit(whole)


ONE_TILE = jt.PPO, DISCRETE, 64, {"n_epochs": 2, "batch_size": 16, "clip_range_vf": 0.05}
PADDED_TILES = jt.PPO, CONTINUOUS, 4, {"n_epochs": 3, "batch_size": 13, "log_std_init": -0.5}
CASES = [
    (*ONE_TILE, "blocks"),
    (*ONE_TILE, "vmap"),
    (*PADDED_TILES, "blocks"),
    (*PADDED_TILES, "vmap"),
    (jt.PPO, DISCRETE, 1, {"n_epochs": 2, "batch_size": 20, "max_grad_norm": None}, "blocks"),
    (jt.A2C, DISCRETE, 64, {}, "blocks"),
    (jt.A2C, DISCRETE, 7, {"use_rms_prop": False, "normalize_advantage": True}, "blocks"),
    (jt.A2C, CONTINUOUS, 7, {"normalize_advantage": True}, "vmap"),
    (*ONE_TILE, "native"),
    (*PADDED_TILES, "native"),
    (jt.A2C, DISCRETE, 7, {}, "native"),
]


@jax.jit
def order_of_samples(seed, epoch):
    return shuffled(jnp.arange(33), 33, seed, epoch)


@pytest.mark.parametrize(("kind", "actions", "tile", "changes", "plan"), CASES)
def test_advantages_losses_and_steps_agree_with_numpy(kind, actions, tile, changes, plan):
    learner, data = kind(OBS, actions, tile=tile, **SETTINGS | changes), fixed_batch()
    suited(learner, plan)
    before, after, rollout, reviewed, update = play(learner, data)
    hp, params = learner.hparams, jax.tree.map(np.float64, before.params[:2])

    advantage, value = reference.advantages(params[0]["vf"], data, hp["gamma"], hp["gae_lambda"])
    np.testing.assert_allclose(reviewed.advantage, advantage, atol=1e-5)

    samples = {
        "obs": data["obs"],
        "action": rollout.policy_step.action,
        "value": value,
        "advantage": advantage,
    }
    samples = {name: column.reshape(33, *column.shape[2:]) for name, column in samples.items()}
    outputs, _ = reference.forward(params[0]["pi"], samples["obs"])
    samples["log_prob"] = reference.policy(outputs, params[1], samples["action"])[0]
    uses_rms_prop = learner.config.get("use_rms_prop")
    optimisers = jax.tree.map(
        lambda _: reference.RMSprop() if uses_rms_prop else reference.Adam(), params
    )
    losses, size = [], min(hp.get("batch_size", 33), 33)
    for epoch in range(hp.get("n_epochs", 1)):
        order = np.asarray(order_of_samples(update.work.seed, epoch))
        for start in range(0, 33, size):
            batch = row(samples, order[start : start + size])
            batch_losses, gradient = reference.losses_and_gradient(*params, batch, hp)
            norm = np.sqrt(sum((leaf**2).sum() for leaf in jax.tree.leaves(gradient)))
            scale = min(hp["max_grad_norm"] / (norm + 1e-6), 1)
            params = jax.tree.map(
                lambda p, g, o, scale=scale: p - hp["learning_rate"] * o.direction(g * scale),
                *(params, gradient, optimisers),
            )
            losses.append([*batch_losses, norm])

    np.testing.assert_allclose(update.losses[[0, 1, 2, -1]], np.mean(losses, axis=0), atol=2e-5)
    np.testing.assert_allclose(flat(after.params), flat(params), atol=1e-4)
    assert abs(flat(after.params) - flat(before.params)).max() > 0.04


def test_normalisers_follow_vec_normalize():
    learner = jt.A2C(OBS, DISCRETE, norm_obs=True, norm_reward=True, **SETTINGS)
    data = fixed_batch()
    inputs, _, rewards = seen_by(learner, data)

    def moments(rows):
        """With the prior of weight 1e-4, mean 0 and variance 1."""
        n = len(rows) + 1e-4
        return rows.sum(0) / n, ((rows**2).sum(0) + 1e-4) / n - (rows.sum(0) / n) ** 2

    discounted, returns = np.zeros(3), []
    for t in range(11):
        mean, var = moments(data["obs"][: t + 1].reshape(-1, 3))
        np.testing.assert_allclose(inputs[t], (data["obs"][t] - mean) / var**0.5, atol=1e-4)
        returns.append(0.9 * discounted + data["reward"][t])
        discounted = returns[-1] * ~(data["terminated"][t] | data["truncated"][t])
        _, var = moments(np.concatenate(returns))
        np.testing.assert_allclose(rewards[t], data["reward"][t] / var**0.5, rtol=1e-4)


@functools.cache
def late_in_training():
    learner = jt.PPO(OBS, DISCRETE, **SETTINGS)
    return jax.jit(lambda traced: program_of(learner, fixed_batch(), 0.25, **traced)()[:2])


def late_step(n_epochs=10, clip_range=0.2, lr="constant", clip="constant"):
    """How PPO's weights move with a quarter of the budget left, given its two schedules."""
    schedules = {"lr_schedule": LR_SCHEDULES.index(lr), "clip_schedule": LR_SCHEDULES.index(clip)}
    before, after = late_in_training()({"n_epochs": n_epochs, "clip_range": clip_range} | schedules)
    return flat(after.params) - flat(before.params)


def test_linear_annealing_scales_the_step_by_the_budget_left():
    np.testing.assert_allclose(late_step(1, lr="linear"), 0.25 * late_step(1), atol=1e-6)


def test_a_linear_clip_range_is_the_smaller_constant_one():
    annealed = late_step(clip="linear")
    np.testing.assert_allclose(annealed, late_step(clip_range=0.05), atol=1e-6)
    assert abs(annealed - late_step()).max() > 0.01
    shared = jt.PPO(OBS, DISCRETE, clip_schedule="linear")
    assert shared.annealed(shared.hparams, 0.25) == {"clip_range": pytest.approx(0.05)}


def test_stacked_frames_start_anew_with_each_episode():
    data = fixed_batch()
    inputs, final_inputs, _ = seen_by(jt.A2C(OBS, DISCRETE, frame_stack=3, **SETTINGS), data)
    frames = np.zeros((3, 9))
    for t in range(11):
        frames = np.hstack([frames[:, 3:], data["obs"][t]])
        np.testing.assert_array_equal(inputs[t], frames)
        final = np.hstack([frames[:, 3:], data["final_obs"][t]])
        np.testing.assert_array_equal(final_inputs[t], final)
        frames[data["terminated"][t] | data["truncated"][t]] = 0


@pytest.mark.parametrize(("shape", "axis"), [((2, 4, 4), 1), ((4, 4, 2), 3)])
def test_images_are_stacked_along_their_channels(shape, axis):
    frames = np.random.default_rng(0).random((3, 5, *shape), np.float32)
    inputs = jt.A2C(jt.Box(0, 1, shape), DISCRETE, frame_stack=5).inputs
    np.testing.assert_array_equal(
        inputs.side_by_side(frames), np.concatenate(frames.swapaxes(0, 1), axis)
    )


@pytest.mark.parametrize("stride", [1, 3])
def test_a_cpus_convolution_has_the_usual_gradients(stride):
    rng = np.random.default_rng(0)
    x, kernel = (rng.random(shape, np.float32) for shape in [(5, 11, 9, 2), (4, 4, 2, 3)])
    gradient = rng.random(convolution.convolve(x, kernel, [stride]).shape, np.float32)
    ours, usual = (
        way(stride, x, kernel, gradient) for way in (convolution._on_a_cpu, convolution._elsewhere)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), ours, usual)


def test_state_dependent_noise_lasts_until_it_is_drawn_again_and_has_its_deviation():
    data = fixed_batch()
    data["obs"][:] = data["obs"][0]
    settings = {"use_sde": True, "sde_sample_freq": 4, "log_std_init": -1, "ortho_init": False}
    learner = jt.PPO(OBS, CONTINUOUS, **SETTINGS | settings)
    before, after, rollout, reviewed, _ = play(learner, data, weights=lambda own: own)
    action, tower = rollout.policy_step.action, before.params.network["pi"]
    assert np.flatnonzero(np.diff(action[:, 0, 0])).tolist() == [3, 7]
    mean, hidden = reference.forward(tower, data["obs"][0])
    deviation = np.sqrt((hidden**2).sum(1, keepdims=True) * np.exp(-2) + 1e-6)
    z = (action - mean) / deviation
    assert 0.5 < z.std() < 1.5
    log_prob = (-(z**2) / 2 - np.log(deviation) - np.log(2 * np.pi) / 2).sum(-1)
    np.testing.assert_allclose(reviewed.log_prob, log_prob, atol=1e-4)
    assert (after.params.distribution != before.params.distribution).all()
    assert 0.5 < abs(flat(tower["layer_0"])).max() * 3**0.5 <= 1  # as PyTorch starts it


@functools.cache
def recurrent_update(**sizes):
    """Of one minibatch, which is the whole rollout of 11 steps."""
    settings = {"network": "lstm", "lstm_hidden_size": 4, "layer_norm": True, "tile": 8}
    settings |= {"n_epochs": 1, "clip_range": 1e-5}
    learner = jt.PPO(OBS, CONTINUOUS, **SETTINGS | settings | sizes)
    learner.hparams["n_steps"] = 11
    return learner, *play(learner, fixed_batch())[1:]


SHORT_CHUNKS = {"lstm_chunk_length": 4, "batch_size": None}
LONG_CHUNKS = {"lstm_chunk_length": 22, "batch_size": 33, "n_steps": 99, "tile": 256}


def test_a_short_recurrent_rollout_is_one_minibatch_whatever_the_largest_is():
    learner, after, *_ = recurrent_update(**LONG_CHUNKS)
    assert learner.n_pieces(learner.hparams) == 2
    assert after.optimiser.count == 1


@pytest.mark.parametrize("sizes", [SHORT_CHUNKS, LONG_CHUNKS])
def test_a_recurrent_update_replays_what_the_policy_did(sizes):
    """From stored states and across episode ends, so before any step the ratio is exactly 1."""
    (learner, _, rollout, reviewed, update), data = recurrent_update(**sizes), fixed_batch()
    losses = dict(zip(learner.loss_names, update.losses, strict=True))
    assert losses["clip_fraction"] == 0
    assert losses["value_loss"] == pytest.approx((reviewed.advantage**2).mean(), rel=1e-5)

    ended = (data["terminated"] | data["truncated"])[:-1]
    for state in rollout.policy_step.recurrent.values():
        np.testing.assert_array_equal((state[1:] == 0).all(-1), ended)


def test_the_chunk_length_changes_what_an_lstm_learns():
    short, long = (flat(recurrent_update(**x)[1].params) for x in (SHORT_CHUNKS, LONG_CHUNKS))
    assert abs(short - long).max() > 1e-3


def test_the_activation_is_the_chosen_one():
    learner, obs = jt.A2C(OBS, DISCRETE, activation_fn="relu", **SETTINGS), fixed_batch()["obs"]

    @jax.jit
    def weights_and_values():
        params = learner.init(jax.random.key(0), learner.hparams, obs[0]).params
        outputs, _ = learner.forward(params, obs, {}, np.zeros((11, 3), bool))
        return params.network["vf"], outputs["vf"]

    tower, values = jax.device_get(weights_and_values())
    hidden = np.maximum(obs @ tower["layer_0"]["kernel"], 0)  # biases start at 0
    np.testing.assert_allclose(values, hidden @ tower["head"]["kernel"], atol=1e-5)


def test_tensorflows_rms_prop_starts_at_one_and_has_epsilon_inside_the_root():
    learner = jt.A2C(OBS, DISCRETE, rms_prop_tf_like=True, rms_prop_eps=0.5)
    optimiser, gradient = learner._optimiser.rule(learner.hparams).in_optax(), np.float32([3, -1])
    direction, _ = optimiser.update(gradient, optimiser.init(gradient))
    np.testing.assert_allclose(direction, gradient / (0.99 + 0.01 * gradient**2 + 0.5) ** 0.5, 1e-5)


def sizes_of_weights(learner):
    obs = fixed_batch()["obs"][0]
    agent = jax.eval_shape(lambda: learner.init(jax.random.key(0), learner.hparams, obs))
    return sum(leaf.size for leaf in jax.tree.leaves(agent.params))


def test_each_shape_of_network_has_other_weights():
    changes = [{}, {"net_arch": {"pi": [5], "vf": [6]}}, {"layer_norm": True}]
    changes += [{"network": "lstm", "lstm_hidden_size": size} for size in (3, 4)]
    sizes = {sizes_of_weights(jt.PPO(OBS, DISCRETE, **SETTINGS | each)) for each in changes}
    assert len(sizes) == len(changes)


@pytest.mark.parametrize("plan", ["native", "vmap"])
def test_a_subclass_that_changes_nothing_is_the_same_program(plan):
    class Mine(jt.PPO):
        pass

    learners = [kind(OBS, DISCRETE, **SETTINGS) for kind in (jt.PPO, Mine)]
    for learner in learners:
        suited(learner, plan)
    ours, theirs = (program_of(each, fixed_batch()).lower().as_text() for each in learners)
    assert ours == theirs


def test_flax_can_capture_and_intercept_the_layers_under_native_kernels():
    learner = suited(jt.PPO(OBS, DISCRETE, **SETTINGS), "native")
    inputs = jnp.ones((1, 2, 3)), {}, jnp.zeros((1, 2), bool)
    variables = learner.network.init(jax.random.key(0), *inputs)

    def silenced(call, args, keywords, context):
        outputs = call(*args, **keywords)
        return 0 * outputs + 7 if context.module.name == "head" else outputs

    with nn.intercept_methods(silenced):
        assert (learner.network.apply(variables, *inputs)[0]["vf"] == 7).all()
    _, captured = learner.network.apply(variables, *inputs, capture_intermediates=True)
    assert captured["intermediates"]["pi"]["layer_0"]["__call__"][0].shape == (2, 5)


@pytest.mark.parametrize("plan", ["native", "vmap"])
def test_a_subclasss_own_network_is_kept(plan):
    learner = jt.PPO(OBS, DISCRETE, **SETTINGS)
    learner.network = own = nn.Dense(2)
    suited(learner, plan)
    assert learner.network is own


@pytest.mark.parametrize(
    ("kind", "defaults"),
    [
        (jt.PPO, {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10}),
        (jt.PPO, {"gae_lambda": 0.95, "clip_range": 0.2, "normalize_advantage": True}),
        (jt.A2C, {"learning_rate": 7e-4, "n_steps": 5, "gae_lambda": 1, "rms_prop_eps": 1e-5}),
        (jt.A2C, {"normalize_advantage": False, "use_rms_prop": True}),
    ],
)
def test_defaults_are_stable_baselines3s(kind, defaults):
    shared = {"gamma": 0.99, "ent_coef": 0, "vf_coef": 0.5, "max_grad_norm": 0.5, "n_envs": 1}
    config = kind(OBS, DISCRETE).config
    assert {name: config[name] for name in defaults | shared} == defaults | shared
