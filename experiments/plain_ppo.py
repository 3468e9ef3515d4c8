"""PPO as one function, in the style of PureJaxRL. Only `train`, at the end, is there for jaxtune.

plain_ppo.yaml tunes it.
"""

from typing import NamedTuple

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

DEFAULTS = {
    "ENV_NAME": "CartPole-v1",
    "TOTAL_TIMESTEPS": 100_000,
    "NUM_ENVS": 8,
    "NUM_STEPS": 128,
    "NUM_MINIBATCHES": 4,
    "UPDATE_EPOCHS": 4,
    "LR": 2.5e-4,
    "GAMMA": 0.99,
    "GAE_LAMBDA": 0.95,
    "CLIP_EPS": 0.2,
    "ENT_COEF": 0.01,
}


class ActorCritic(nn.Module):
    n_actions: int

    @nn.compact
    def __call__(self, obs):
        def tower(n_outputs, gain):
            x = obs
            for _ in range(2):
                x = nn.tanh(nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(n_outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return nn.log_softmax(tower(self.n_actions, 0.01)), tower(1, 1.0)[..., 0]


class Sample(NamedTuple):
    obs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    advantage: jax.Array  # the one-step error, until `with_advantages`
    done: jax.Array


def of_action(log_probs, action):
    return (log_probs * jax.nn.one_hot(action, log_probs.shape[-1])).sum(axis=-1)


def make_train(config):
    env, env_params = gymnax.make(config["ENV_NAME"])
    n_envs, n_steps = config["NUM_ENVS"], config["NUM_STEPS"]
    network = ActorCritic(env.action_space(env_params).n)
    optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(config["LR"], eps=1e-5))

    def collect(params, playing, key):
        def step(playing, key):
            obs, state, so_far, last_return = playing
            action_key, env_key = jax.random.split(key)
            log_probs, value = network.apply(params, obs)
            action = jax.random.categorical(action_key, log_probs)
            next_obs, state, reward, terminated, truncated, info = jax.vmap(
                env.step, (0, 0, 0, None)
            )(jax.random.split(env_key, n_envs), state, action, env_params)
            later = jnp.where(terminated, 0, network.apply(params, info["final_observation"])[1])
            error, done = reward + config["GAMMA"] * later - value, terminated | truncated
            last_return = jnp.where(done, so_far + reward, last_return)
            playing = next_obs, state, jnp.where(done, 0, so_far + reward), last_return
            return playing, Sample(obs, action, of_action(log_probs, action), value, error, done)

        return jax.lax.scan(step, playing, jax.random.split(key, n_steps))

    def with_advantages(rollout):
        def step_back(after, sample):
            decay = config["GAMMA"] * config["GAE_LAMBDA"]
            advantage = sample.advantage + jnp.where(sample.done, 0, decay * after)
            return advantage, sample._replace(advantage=advantage)

        return jax.lax.scan(step_back, jnp.zeros(n_envs), rollout, reverse=True)[1]

    def loss(params, batch):
        log_probs, value = network.apply(params, batch.obs)
        ratio = jnp.exp(of_action(log_probs, batch.action) - batch.log_prob)
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        clipped = jnp.clip(ratio, 1 - config["CLIP_EPS"], 1 + config["CLIP_EPS"])
        policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
        value_loss = ((batch.value + batch.advantage - value) ** 2).mean()
        entropy = -(jnp.exp(log_probs) * log_probs).sum(axis=-1).mean()
        return policy_loss + 0.25 * value_loss - config["ENT_COEF"] * entropy, entropy

    def learn(learning, batch):
        params, state = learning
        gradient, entropy = jax.grad(loss, has_aux=True)(params, batch)
        updates, state = optimiser.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), entropy

    def update(carry, key):
        (learning, playing), (rollout_key, key) = carry, jax.random.split(key)
        playing, rollout = collect(learning[0], playing, rollout_key)
        samples = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), with_advantages(rollout))

        def epoch(learning, key):
            order = jax.random.permutation(key, n_steps * n_envs)
            order = order.reshape(config["NUM_MINIBATCHES"], -1)
            return jax.lax.scan(learn, learning, jax.tree.map(lambda x: x[order], samples))

        keys = jax.random.split(key, config["UPDATE_EPOCHS"])
        learning, entropy = jax.lax.scan(epoch, learning, keys)
        return (learning, playing), {"returns": playing[3].mean(), "entropy": entropy.mean()}

    def run(key):
        network_key, env_key, key = jax.random.split(key, 3)
        obs, state = jax.vmap(env.reset, (0, None))(jax.random.split(env_key, n_envs), env_params)
        params, zeros = network.init(network_key, obs), jnp.zeros(n_envs)
        start = (params, optimiser.init(params)), (obs, state, zeros, zeros)
        keys = jax.random.split(key, config["TOTAL_TIMESTEPS"] // (n_steps * n_envs))
        ((params, _), _), metrics = jax.lax.scan(update, start, keys)
        return {"params": params, "metrics": metrics}

    return run


def train(key, hparams):
    metrics = make_train(DEFAULTS | hparams)(key)["metrics"]
    return {"score": metrics["returns"], "entropy": metrics["entropy"]}
