"""8 trials of PPO with the Nature CNN on 84×84×4 images, beside Stable-Baselines3."""

import json

import harness
from harness import figure

STEPS = 1024
HPARAMS = {"network": "nature_cnn", "net_arch": [], "n_envs": 8, "n_steps": 128, "n_epochs": 4}
HPARAMS |= {"batch_size": 256, "learning_rate": {"low": 1e-4, "high": 1e-3, "log": True}}
ENV = f"{harness.HERE / 'workloads' / 'spaces.py'}:Pixels"


def images():
    path = harness.scratch_folder() / "pixels.yaml"
    keys = {"env": ENV, "total_steps": STEPS, "trials": 8, "eval": {"every": STEPS}}
    path.write_text(json.dumps(keys | {"search": "sobol", "hparams": HPARAMS}))
    ours = harness.sweep(path)
    configs = harness.configs_of(ours.output)[: harness.CORES]
    job = {"env": ENV, "total_steps": STEPS, "eval_every": STEPS, "configs": configs}
    trials = harness.peer("sb3", "sb3.py", job | {"processes": harness.CORES}).output
    theirs = sum(STEPS / trial["train_seconds"] for trial in trials)
    speed = harness.steps_per_second(ours)
    figure("steps a second", f"{speed:.0f}; Stable-Baselines3 {theirs:.0f}")
    figure("best score, of 20", ours.output.best.score)
    figure("peak memory", f"{ours.peak_bytes / 1e9:.1f} GB")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Pixels", images)
