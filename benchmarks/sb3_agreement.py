"""jaxtune replays a rollout of Stable-Baselines3 from the same weights, and must end where it did.

Episodes are cut at 20 steps, so both terminations and time limits occur. Minibatches are whole
rollouts, since the two libraries shuffle differently.
"""

import sys

import harness
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxtune as jt
from jaxtune.envs.spaces import Pixels
from jaxtune.native import library

SHARED = {
    "n_envs": 4,
    "n_steps": 64,
    "gamma": 0.95,
    "gae_lambda": 0.9,
    "ent_coef": 0.01,
    "learning_rate": 3e-3,
}
PPO = SHARED | {"batch_size": 256, "n_epochs": 8, "clip_range": 0.1}
NORMALISED = {"norm_obs": True, "norm_reward": True}
CASES = {
    "PPO, discrete": ("PPO", "CartPole-v1", PPO),
    "PPO, continuous, normalised": (
        "PPO",
        "Pendulum-v1",
        PPO | NORMALISED | {"clip_range_vf": 0.2},
    ),
    "PPO, stopped by target_kl": ("PPO", "CartPole-v1", PPO | {"target_kl": 1e-3}),
    "A2C, discrete, normalised": ("A2C", "CartPole-v1", SHARED | NORMALISED),
    "A2C, continuous, Adam": (
        "A2C",
        "Pendulum-v1",
        SHARED | {"use_rms_prop": False, "normalize_advantage": True},
    ),
    "MaskablePPO": ("PPO", "Masks-v0", PPO),
    "PPO, gSDE": ("PPO", "Pendulum-v1", PPO | {"use_sde": True, "log_std_init": -1}),
    "PPO, Nature CNN, 2 frames": (
        "PPO",
        "Images-v0",
        PPO
        | {
            "network": "nature_cnn",
            "net_arch": [],
            "frame_stack": 2,
            # At 1e-4, on some CPUs, rounding alone puts one ReLU on either side of its kink.
            "learning_rate": 2e-4,
            "n_epochs": 4,  # over more, rounding errors can grow past the limit
        },
    ),
    "A2C, RMSpropTFLike, 3 frames": (
        "A2C",
        "CartPole-v1",
        SHARED | NORMALISED | {"rms_prop_tf_like": True, "frame_stack": 3, "learning_rate": 0.1},
    ),
}
ACTIONS = {"CartPole-v1": jt.Discrete(2), "Pendulum-v1": jt.Box(-2, 2, (1,))}
ACTIONS |= dict.fromkeys(["Masks-v0", "Images-v0"], jt.MultiDiscrete(np.array([3, 4])))


def suit_kernels(learner):
    """As a run on a CPU would, unless --xla is given."""
    if "--xla" not in sys.argv and jax.default_backend() == "cpu":
        learner.suit_native_kernels(library.widest())


def as_params(weights, like):
    def dense(name):
        return {
            "kernel": jnp.array(weights[f"{name}.weight"]).T,
            "bias": jnp.array(weights[f"{name}.bias"]),
        }

    def tower(body, head):
        depths = range(len(like.network["pi"]) - 1)
        layers = {f"layer_{depth}": dense(f"mlp_extractor.{body}.{2 * depth}") for depth in depths}
        return layers | {"head": dense(head)}

    network = {"pi": tower("policy_net", "action_net"), "vf": tower("value_net", "value_net")}
    if "features" in like.network:  # PyTorch's channels come first, also as they are laid flat
        cnn = {f"Conv_{nth}": dense(f"features_extractor.cnn.{2 * nth}") for nth in range(3)}
        cnn = {name: x | {"kernel": x["kernel"].swapaxes(0, 1)} for name, x in cnn.items()}
        last = dense("features_extractor.linear.0")
        last["kernel"] = last["kernel"].reshape(64, -1, 512).swapaxes(0, 1).reshape(-1, 512)
        network["features"] = cnn | {"Dense_0": last}
    return like._replace(
        network=network,
        distribution=jnp.array(weights["log_std"]) if "log_std" in weights else None,
    )


def replay(algo, env, hparams, theirs):
    rows = {name: jnp.array(column) for name, column in theirs["rows"].items()}
    space = jt.Box(-9, 9, rows["obs"].shape[2:])
    if env == "Images-v0":
        space = Pixels(0, 1, space.shape)
        rows |= {name: column / 255 for name, column in rows.items() if name.endswith("obs")}
    obs, key = rows.pop("obs"), jax.random.key(0)
    rows["last"] = jnp.arange(len(obs)) == len(obs) - 1
    learner = getattr(jt, algo)(space, ACTIONS[env], tile=100, **hparams)
    suit_kernels(learner)
    hp = learner.hparams

    def step(carry, inputs):
        (agent, memory), (obs, mask, action, row) = carry, inputs
        _, memory, note = learner.act(agent, hp, memory, obs, key, mask)
        note = note._replace(action=action.reshape(note.action.shape).astype(note.action.dtype))
        agent, memory, recorded = learner.observe(agent, hp, memory, note, jt.Transition(**row))
        return (agent, memory), recorded

    agent = learner.init(key, hp, obs[0])
    agent = agent._replace(params=as_params(theirs["before"], agent.params))
    mask = jnp.array(theirs["mask"]) if "mask" in theirs else None
    start, inputs = (
        (agent, learner.initial_memory(4)),
        (obs, mask, jnp.array(theirs["action"]), rows),
    )
    (agent, _), rollout = jax.lax.scan(step, start, inputs)
    reviewed, _ = learner.review(agent, hp, rollout, learner.begin_review(agent, hp))
    update = learner.begin_update(agent, hp, key, 1.0)
    learn = jax.jit(lambda agent, *rest: learner.learn(agent, hp, rollout, reviewed, *rest))
    for piece in range(learner.n_pieces(hp)):
        if not update.finished:
            agent, update = learn(agent, update, piece)
    return agent.params, reviewed.advantage, update.losses[:3]


def gap(ours, theirs):
    """The largest difference, relative to the largest value."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return abs(ours - theirs).max() / abs(theirs).max()


def main():
    jax.config.update("jax_default_matmul_precision", "highest")
    harness.heading("Agreement with Stable-Baselines3")
    job = [dict(zip(("algo", "env", "hparams"), case, strict=True)) for case in CASES.values()]
    for name, theirs in zip(CASES, harness.peer("sb3", "sb3_update.py", job).output, strict=True):
        params, advantage, losses = replay(*CASES[name], theirs)
        ours, before, after = (
            ravel_pytree(tree)[0]
            for tree in (
                params,
                as_params(theirs["before"], params),
                as_params(theirs["after"], params),
            )
        )
        harness.must_agree(f"{name}: advantages", gap(advantage, theirs["advantage"]), 1e-4)
        worst_loss = max(map(gap, losses + 1, np.add(theirs["losses"], 1)))  # one may be near 0
        harness.must_agree(f"{name}: losses", worst_loss, 1e-4)
        harness.must_agree(
            f"{name}: change of the weights", gap(ours - before, after - before), 1e-3
        )


if __name__ == "__main__":
    main()
