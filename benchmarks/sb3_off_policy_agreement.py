"""From Stable-Baselines3's weights, minibatches and noise, DQN and SAC must end where it did."""

import harness
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from sb3_agreement import gap, suit_kernels

import jaxtune as jt
from jaxtune.learners.parts.transitions import Batch

SHARED = {"n_envs": 2, "net_arch": [64, 64], "batch_size": 64, "gradient_steps": 4, "gamma": 0.9}
SHARED |= {"learning_rate": 1e-3}
CASES = {
    "DQN": ("CartPole-v1", SHARED | {"max_grad_norm": 0.1}),
    "SAC": ("Pendulum-v1", SHARED | {"tau": 0.1, "target_update_interval": 2}),
    "SAC, fixed entropy weight": ("Pendulum-v1", SHARED | {"ent_coef": 0.2}),
}


def as_agent(weights, like):
    def dense(*names):
        kernel, bias = (
            jnp.concatenate([jnp.array(weights[f"{n}.{x}"]) for n in names])
            for x in ("weight", "bias")
        )
        return {"kernel": kernel.T, "bias": bias}

    def tower(body, *head):
        layers = {f"layer_{depth}": dense(f"{body}.{2 * depth}") for depth in (0, 1)}
        return layers | {"head": dense(*head or [f"{body}.4"])}

    if "q" in like.params:
        q, target = ({"tower_0": tower(f"{name}.q_net")} for name in ("q_net", "q_net_target"))
        return like._replace(params={"q": q}, target=target)
    critic, target = (
        {f"tower_{n}": tower(f"{name}.qf{n}") for n in (0, 1)}
        for name in ("critic", "critic_target")
    )
    actor = {"network": {"tower_0": tower("actor.latent_pi", "actor.mu", "actor.log_std")}}
    weight = jnp.array(weights.get("log_ent_coef", [0.0]))[0]
    return like._replace(params={"actor": actor, "critic": critic, "weight": weight}, target=target)


def replay(env, config, theirs):
    if env == "CartPole-v1":
        learner = jt.DQN(jt.Box(-9, 9, (4,)), jt.Discrete(2), **config)
    else:
        learner = jt.SAC(jt.Box(-9, 9, (3,)), jt.Box(-2, 2, (1,)), **config)
        learner._normal = lambda actor, noise, purpose: jnp.array(noise[purpose - 1])
    suit_kernels(learner)
    hp = learner.hparams
    fresh = learner.init(jax.random.key(0), hp, jnp.zeros((2, *learner.observation_space.shape)))
    agent = as_agent(theirs["before"], fresh)
    for step in theirs["steps"]:
        obs, action, after, done, reward = (
            jnp.array(step[x])
            for x in ("observations", "actions", "next_observations", "dones", "rewards")
        )
        batch = Batch(obs, action, reward[:, 0], hp["gamma"] * (1 - done[:, 0]), after, obs[:, :0])

        def mean_of(loss, name, params=agent.params, batch=batch, noise=step["noise"]):
            def mean_loss(weights):
                return jax.tree.map(jnp.mean, loss(weights, batch, noise))

            return jax.grad(mean_loss, has_aux=True)(params[name])

        agent, _ = learner._step(agent, hp, mean_of, hp["learning_rate"])
    agents = agent, as_agent(theirs["before"], fresh), as_agent(theirs["after"], fresh)
    return [ravel_pytree((each.params, each.target))[0] for each in agents]


def agreement():
    jax.config.update("jax_default_matmul_precision", "highest")
    job = {"cases": [{"env": env, "config": config} for env, config in CASES.values()]}
    for name, theirs in zip(
        CASES, harness.peer("sb3", "sb3_off_policy.py", job).output, strict=True
    ):
        ours, before, after = replay(*CASES[name], theirs)
        harness.must_agree(
            f"{name}: change of the weights", gap(ours - before, after - before), 1e-3
        )


if __name__ == "__main__":
    harness.run_parts(__doc__, "Agreement with Stable-Baselines3", agreement)
