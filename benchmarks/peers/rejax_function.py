"""rejax's own `train`, tuned by jaxtune."""

import json
import sys
from pathlib import Path

import jax

import jaxtune as jt

jax.config.update("jax_num_cpu_devices", 2)  # before rejax imports gymnax, which starts JAX

import rejax  # noqa: E402


def train(key, hparams):
    _, (_, returns) = rejax.PPO.create(env="CartPole-v1", **hparams).train(key)
    return returns.mean(axis=1)


hparams = {"total_timesteps": 65_536, "eval_freq": 8192, "num_envs": 8, "num_steps": 128}
hparams |= {"learning_rate": jt.Range(1e-6, 1e-2, log=True), "gamma": jt.Range(0.9, 0.999)}
out = json.loads(Path(sys.argv[1]).read_text())["out"]
result = jt.tune(train=train, hparams=hparams, trials=16, out=out, quiet=True)
found = {"worst": result.trials["score"].min(), "best": result.best.validation["mean"]}
print(json.dumps(found | {"programs": result.summary["programs"]}))
