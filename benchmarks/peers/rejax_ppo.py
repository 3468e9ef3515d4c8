"""rejax's PPO on jaxtune's configs: all under one vmap, or each compiled on its own."""

import json
import math
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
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


def vmapped(job):
    """Training alone, with no evaluation. The configs differ only in their learning rate."""
    algo = make(job, job["configs"][0]).replace(eval_callback=lambda *_: 0.0)
    rates = jnp.array([config["learning_rate"] for config in job["configs"]])
    keys = jax.random.split(jax.random.PRNGKey(0), len(rates))

    def train(rate, key):
        state, _ = algo.replace(learning_rate=rate).train(key)
        return state.actor_ts.params, state.critic_ts.params

    started = time.perf_counter()
    compiled = jax.jit(jax.vmap(train)).lower(rates, keys).compile()
    compile_seconds, started = time.perf_counter() - started, time.perf_counter()
    jax.block_until_ready(compiled(rates, keys))
    rate = len(rates) * algo.total_timesteps / (time.perf_counter() - started)
    return {"compile_seconds": compile_seconds, "steps_per_second": rate}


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
    print(json.dumps(vmapped(job) if job["vmap"] else one_by_one(job)))
