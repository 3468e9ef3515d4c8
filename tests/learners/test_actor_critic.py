"""One member's rollout and update on a fixed batch, driven by hand as a user's own loop would."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtune as jt
from jaxtune.engine.fusing.scan import fused_scan
from jaxtune.learners.parts import convolution
from jaxtune.learners.parts.accelerator_kernels import AcceleratorKernels
from jaxtune.learners.parts.minibatches import shuffled
from jaxtune.learners.parts.optimising import LR_SCHEDULES
from tests.learners import numpy_reference as reference
from tests.support import flat, row

OBS = jt.Box(-5, 5, (3,))
DISCRETE, CONTINUOUS = jt.Discrete(3), jt.Box(-1, 1, (2,))
SETTINGS = {"n_steps": 11, "n_envs": 3, "net_arch": [5], "gamma": 0.9, "gae_lambda": 0.8}
SETTINGS |= {"ent_coef": 0.03, "vf_coef": 0.7, "learning_rate": 0.05}


def fixed_batch(n_steps=11, n_envs=3):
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


def play(learner, data, budget_left=1.0):
    """Returns the agent before and after the update, the rollout, its review and the update."""
    return jax.device_get(program_of(learner, data, budget_left)())


def program_of(learner, data, budget_left=1.0, **traced):
    hp, keys = learner.hparams | traced, jax.random.split(jax.random.key(0), len(data["obs"]))

    def step(carry, inputs):
        (agent, memory), (key, now) = carry, inputs
        _, memory, note = learner.act(agent, hp, memory, now.pop("obs"), key)
        agent, memory, recorded = learner.observe(agent, hp, memory, note, jt.Transition(**now))
        return (agent, memory), recorded

    def whole():
        start = learner.init(keys[0], hp, data["obs"][0]), learner.initial_memory(learner.n_envs)
        (agent, _), rollout = jax.lax.scan(step, start, (keys, data))
        late, ahead = learner.review(
            agent, hp, row(rollout, np.s_[5:]), learner.begin_review(agent, hp)
        )
        early, _ = learner.review(agent, hp, row(rollout, np.s_[:5]), ahead)
        reviewed = jax.tree.map(lambda *spans: jnp.concatenate(spans), early, late)

        def learn(piece, carry):
            return learner.learn(carry[0], hp, rollout, reviewed, carry[1], piece)

        update = learner.begin_update(agent, hp, keys[1], budget_left)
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


@pytest.mark.parametrize(
    ("kind", "actions", "tile", "changes"),
    [
        (jt.PPO, DISCRETE, 64, {"n_epochs": 1, "batch_size": None}),
        (jt.PPO, DISCRETE, 64, {"n_epochs": 2, "batch_size": 16, "clip_range_vf": 0.05}),
        (jt.PPO, CONTINUOUS, 4, {"n_epochs": 3, "batch_size": 13, "log_std_init": -0.5}),
        (jt.PPO, CONTINUOUS, 1, {"n_epochs": 2, "batch_size": 20, "max_grad_norm": None}),
        (jt.A2C, DISCRETE, 64, {}),
        (jt.A2C, CONTINUOUS, 7, {"use_rms_prop": False, "normalize_advantage": True}),
    ],
)
@pytest.mark.parametrize("plan", ["blocks", "vmap"])
def test_advantages_losses_and_steps_agree_with_numpy(kind, actions, tile, changes, plan):
    learner, data = kind(OBS, actions, tile=tile, **SETTINGS | changes), fixed_batch()
    if plan == "vmap":
        learner.suit_accelerator()
    before, after, rollout, reviewed, update = play(learner, data)
    hp, params = learner.hparams, jax.tree.map(np.float64, tuple(before.params))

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
        order = np.asarray(shuffled(jnp.arange(33), 33, update.work.seed, epoch))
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
    _, _, rollout, _, _ = play(learner, data)

    def moments(rows):
        """With the prior of weight 1e-4, mean 0 and variance 1."""
        n = len(rows) + 1e-4
        return rows.sum(0) / n, ((rows**2).sum(0) + 1e-4) / n - (rows.sum(0) / n) ** 2

    discounted, returns = np.zeros(3), []
    for t in range(11):
        mean, var = moments(data["obs"][: t + 1].reshape(-1, 3))
        np.testing.assert_allclose(
            rollout.policy_step.obs[t], (data["obs"][t] - mean) / var**0.5, atol=1e-4
        )
        returns.append(0.9 * discounted + data["reward"][t])
        discounted = returns[-1] * ~(data["terminated"][t] | data["truncated"][t])
        _, var = moments(np.concatenate(returns))
        np.testing.assert_allclose(rollout.reward[t], data["reward"][t] / var**0.5, rtol=1e-4)


def test_linear_annealing_scales_the_step_by_the_budget_left():
    learner = jt.A2C(OBS, DISCRETE, **SETTINGS)
    run = jax.jit(lambda nth: program_of(learner, fixed_batch(), 0.25, lr_schedule=nth)()[:2])

    def step(schedule):
        before, after = run(LR_SCHEDULES.index(schedule))
        return flat(after.params) - flat(before.params)

    np.testing.assert_allclose(step("linear"), 0.25 * step("constant"), atol=1e-6)


def test_a_linear_clip_range_is_the_smaller_constant_one():
    learner = jt.PPO(OBS, DISCRETE, **SETTINGS)
    run = jax.jit(lambda **clipping: program_of(learner, fixed_batch(), 0.25, **clipping)()[1])

    def weights(clip_range, schedule):
        return flat(run(clip_range=clip_range, clip_schedule=LR_SCHEDULES.index(schedule)).params)

    annealed = weights(0.2, "linear")
    np.testing.assert_allclose(annealed, weights(0.05, "constant"), atol=1e-6)
    assert abs(annealed - weights(0.2, "constant")).max() > 0.01
    shared = jt.PPO(OBS, DISCRETE, clip_schedule="linear")
    assert shared.annealed(shared.hparams, 0.25) == {"clip_range": pytest.approx(0.05)}


def test_stacked_frames_start_anew_with_each_episode():
    data = fixed_batch()
    rollout = play(jt.A2C(OBS, DISCRETE, frame_stack=3, **SETTINGS), data)[2]
    frames = np.zeros((3, 9))
    for t in range(11):
        frames = np.hstack([frames[:, 3:], data["obs"][t]])
        np.testing.assert_array_equal(rollout.policy_step.obs[t], frames)
        final = np.hstack([frames[:, 3:], data["final_obs"][t]])
        np.testing.assert_array_equal(rollout.final_obs[t], final)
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
    data = fixed_batch(n_envs=3)
    data["obs"][:] = data["obs"][0]
    settings = {"use_sde": True, "sde_sample_freq": 4, "log_std_init": -1, "ortho_init": False}
    before, after, rollout, reviewed, _ = play(jt.PPO(OBS, CONTINUOUS, **SETTINGS | settings), data)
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


def test_a_short_recurrent_rollout_is_one_minibatch_whatever_the_largest_is():
    recurrent = {"network": "lstm", "lstm_hidden_size": 2, "lstm_chunk_length": 12}
    learner = jt.PPO(OBS, DISCRETE, **SETTINGS | recurrent | {"n_steps": 99, "batch_size": 18})
    learner.hparams["n_steps"] = 6
    assert learner.n_pieces(learner.hparams) == 2 * 10
    assert play(learner, fixed_batch(n_steps=6))[1].optimiser.count == 10


def test_a_recurrent_update_replays_what_the_policy_did():
    """From stored states and across episode ends, so before any step the ratio is exactly 1."""
    recurrent = {
        "network": "lstm",
        "lstm_hidden_size": 4,
        "lstm_chunk_length": 4,
        "layer_norm": True,
    }
    frozen = SETTINGS | {"learning_rate": 0, "n_epochs": 1, "batch_size": None, "clip_range": 1e-5}
    learner, data = jt.PPO(OBS, CONTINUOUS, tile=8, **frozen | recurrent), fixed_batch()
    _, _, rollout, reviewed, update = play(learner, data)
    losses = dict(zip(learner.loss_names, update.losses, strict=True))
    assert losses["clip_fraction"] == 0
    assert losses["value_loss"] == pytest.approx((reviewed.advantage**2).mean(), rel=1e-5)

    ended = (data["terminated"] | data["truncated"])[:-1]
    for state in rollout.policy_step.recurrent.values():
        np.testing.assert_array_equal((state[1:] == 0).all(-1), ended)


@functools.cache
def weights_after(kind, **changes):
    learner = kind(OBS, DISCRETE, **SETTINGS | {"lstm_hidden_size": 4} | changes)
    return flat(play(learner, fixed_batch())[1].params)


def sizes_of_weights(learner):
    obs = fixed_batch()["obs"][0]
    agent = jax.eval_shape(lambda: learner.init(jax.random.key(0), learner.hparams, obs))
    return sum(leaf.size for leaf in jax.tree.leaves(agent.params))


@pytest.mark.parametrize(
    ("kind", "base", "change"),
    [
        (jt.PPO, {}, {"net_arch": {"pi": [5], "vf": [6]}}),
        (jt.PPO, {}, {"activation_fn": "relu"}),
        (jt.PPO, {}, {"layer_norm": True}),
        (jt.PPO, {}, {"network": "lstm"}),
        (jt.PPO, {"network": "lstm"}, {"lstm_hidden_size": 3}),
        (jt.A2C, {"network": "lstm"}, {"lstm_chunk_length": 2}),
        (jt.A2C, {}, {"use_rms_prop": False}),
        (jt.A2C, {}, {"rms_prop_tf_like": True}),
    ],
)
def test_each_structure_changes_the_weights(kind, base, change):
    settings = SETTINGS | {"lstm_hidden_size": 4} | base
    a, b = (kind(OBS, DISCRETE, **each) for each in (settings, settings | change))
    if sizes_of_weights(a) == sizes_of_weights(b):
        a, b = (weights_after(kind, **each) for each in (base, base | change))
        assert abs(a - b).max() > 1e-3


@pytest.mark.parametrize("plan", ["blocks", "vmap"])
def test_a_subclass_that_changes_nothing_is_the_same_program(plan):
    class Mine(jt.PPO):
        pass

    learners = [kind(OBS, DISCRETE, **SETTINGS) for kind in (jt.PPO, Mine)]
    for learner in learners if plan == "vmap" else ():
        learner.suit_accelerator()
    ours, theirs = (program_of(each, fixed_batch()).lower().as_text() for each in learners)
    assert ours == theirs


def test_a_subclasss_own_optimiser_is_used_and_gets_one_vector_on_an_accelerator_too():
    class Normalised(jt.A2C):
        def optimiser(self, hp):
            return optax.stateless(lambda gradient, _: gradient / jnp.linalg.norm(gradient))

    learner = Normalised(OBS, DISCRETE, **SETTINGS)
    learner.suit_accelerator()
    before, after, *_ = play(learner, fixed_batch())
    assert np.linalg.norm(flat(after.params) - flat(before.params)) == pytest.approx(0.05, 1e-4)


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
