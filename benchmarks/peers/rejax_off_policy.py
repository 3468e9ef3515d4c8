"""rejax's DQN or SAC on jaxtune's configs, all under one vmap."""

import json
import sys
from pathlib import Path

import rejax
import rejax_ppo


def make(job, config):
    assert config["train_freq"] == 1, "rejax updates after every step"
    settings = {
        "env": job["env"],
        "total_timesteps": job["total_steps"],
        "eval_freq": job["total_steps"],
        "skip_initial_evaluation": True,
        "agent_kwargs": {"activation": "relu"},
        "num_envs": config["n_envs"],
        "num_epochs": config["gradient_steps"],
        "fill_buffer": config["learning_starts"],
        "polyak": 1 - config["tau"],
        "target_update_freq": config["target_update_interval"],
        **{name: config[name] for name in ("learning_rate", "gamma", "buffer_size", "batch_size")},
    }
    if "ent_coef" in config:
        return rejax.SAC.create(hidden_layer_sizes=config["net_arch"], **settings)
    assert config["net_arch"] == [64, 64], "rejax's DQN has no other"
    return rejax.DQN.create(ddqn=config["double_q"], **settings)


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    run = rejax_ppo.compiled_for_card if "card" in job else rejax_ppo.vmapped
    print(json.dumps(run(job, make)))
