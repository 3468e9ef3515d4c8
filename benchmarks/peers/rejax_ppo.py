"""rejax's PPO on jaxtune's configs: all under one vmap, or each compiled on its own."""

import json
import math
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from jax.experimental.topologies import get_topology_desc
from rejax import PPO
from rejax.evaluate import evaluate


def make(job, config):
    rollout = config["n_envs"] * config["n_steps"]
    steps = math.ceil(job["total_steps"] / rollout) * rollout
    return PPO.create(
        env=job["env"],
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        agent_kwargs={"hidden_layer_sizes": config["net_arch"], "activation": "tanh"},
        num_envs=config["n_envs"],
        num_steps=config["n_steps"],
        num_epochs=config["n_epochs"],
        num_minibatches=rollout // (config["batch_size"] or rollout),
        clip_eps=config["clip_range"],
        **{
            name: config[name]
            for name in (
                "learning_rate",
                "gamma",
                "gae_lambda",
                "ent_coef",
                "vf_coef",
                "max_grad_norm",
            )
        },
    )


def population(job, make):
    """Functions that initialise and train all configs, which differ only in their learning rate."""
    algo = make(job, job["configs"][0]).replace(eval_callback=lambda *_: 0.0)
    rates = jnp.array([config["learning_rate"] for config in job["configs"]])
    keys = jax.random.split(jax.random.PRNGKey(0), len(rates))

    # A state holds its optimiser, and that holds the traced rate, so only its leaves are passed on.
    def init(rate, key):
        return jax.tree.leaves(algo.replace(learning_rate=rate).init_state(key))

    def train(rate, leaves):
        own = algo.replace(learning_rate=rate)
        structure = jax.tree.structure(own.init_state(jax.random.PRNGKey(0)))
        state, _ = own.train(train_state=jax.tree.unflatten(structure, leaves))
        return [
            getattr(state, x).params for x in ("actor_ts", "critic_ts", "q_ts") if hasattr(state, x)
        ]

    return jax.jit(jax.vmap(init)), jax.jit(jax.vmap(train)), rates, keys, algo.total_timesteps


def vmapped(job, make=make):
    """Compiling, initialising and training, each timed on its own, with no evaluation."""
    init, train, rates, keys, steps = population(job, make)
    times = [time.perf_counter()]
    train = train.lower(rates, jax.eval_shape(init, rates, keys)).compile()
    init = init.lower(rates, keys).compile()
    times.append(time.perf_counter())
    leaves = jax.block_until_ready(init(rates, keys))
    times.append(time.perf_counter())
    jax.block_until_ready(train(rates, leaves))
    return {
        "compile_seconds": times[1] - times[0],
        "init_seconds": times[2] - times[1],
        "steps_per_second": len(rates) * steps / (time.perf_counter() - times[2]),
    }


def compiled_for_card(job, make=make):
    """The text of the training program, for a card that need not be here."""
    init, train, rates, keys, _ = population(job, make)
    card = get_topology_desc("card", "cuda", target_config=job["card"], topology="1x1x1")
    sharding = jax.sharding.SingleDeviceSharding(card.devices[0])
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        (rates, jax.eval_shape(init, rates, keys)),
    )
    return train.lower(*shapes).compile().as_text()


def one_by_one(job):
    """Each config compiled, trained, and scored once at the end."""

    def score(algo, state, key):
        limit = algo.env_params.max_steps_in_episode
        return evaluate(algo.make_act(state), key, algo.env, algo.env_params, 16, limit)

    seconds = []
    for trial, config in enumerate(job["configs"]):
        started = time.perf_counter()
        algo = make(job, config).replace(eval_callback=score)
        jax.block_until_ready(jax.jit(algo.train)(jax.random.PRNGKey(trial)))
        seconds.append(time.perf_counter() - started)
    return {"seconds": seconds}


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    run = compiled_for_card if "card" in job else vmapped if job["vmap"] else one_by_one
    print(json.dumps(run(job)))
