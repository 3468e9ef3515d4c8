"""Searches over rollout length and epochs beside peers: whole commands, with cold caches.

Where a peer would take too long, it runs the first trials and its time is scaled up by the count.
The first 2^k Sobol points are spread evenly over the space, so they are a fair sample.
"""

import statistics

import harness
from harness import figure

WIDE = harness.EXPERIMENTS / "ppo_wide_search.yaml"
LSTM = harness.EXPERIMENTS / "ppo_lstm_search.yaml"
JOB = {"env": "CartPole-v1", "total_steps": 10_000, "eval_every": 1000}


def ours(experiment, trials):
    run = harness.sweep(experiment, f"trials={trials}", "search=sobol")
    spent = [
        f"{name} {run.output.summary[f'{name}_seconds']:.1f}"
        for name in ("compile", "train", "eval")
    ]
    text = f"{run.seconds:.1f} s ({', '.join(spent)}), {run.peak_bytes / 1e9:.2f} GB"
    figure(f"jaxtune, {trials:,} trials", text)
    return run, harness.configs_of(run.output)


def sb3_seconds(name, configs, sample):
    job = JOB | {"configs": configs[:sample], "processes": harness.CORES}
    run = harness.peer("sb3", "sb3.py", job)
    busy, training = (
        sum(trial[key] for trial in run.output) for key in ("seconds", "train_seconds")
    )
    # Trials that were not run are counted as keeping every core busy.
    seconds = run.seconds + busy / harness.CORES * (len(configs) / sample - 1)
    figure(f"{name}, {sample} trials run", f"{seconds:.0f} s, {training / busy:.0%} training")
    return seconds


def first_32():
    """jaxtune's run is short, so it is timed before, between and after the peers'."""
    first, configs = ours(WIDE, 32)
    sb3 = sb3_seconds("Stable-Baselines3", configs, sample=32)
    second, _ = ours(WIDE, 32)
    sample = 8
    run = harness.peer("rejax", "rejax_ppo.py", JOB | {"configs": configs[:sample], "vmap": False})
    rejax = run.seconds + sum(run.output["seconds"]) * (32 / sample - 1)
    figure(f"rejax, compiling each config, {sample} trials run", f"{rejax:.0f} s")
    third, _ = ours(WIDE, 32)
    seconds = statistics.median(run.seconds for run in (first, second, third))
    figure("Stable-Baselines3 to jaxtune's median", f"{sb3 / seconds:.1f}×")
    figure("rejax to jaxtune's median", f"{rejax / seconds:.1f}×")


def all_1000():
    run, configs = ours(WIDE, 1000)
    sb3 = sb3_seconds("Stable-Baselines3", configs, sample=64)
    figure("ratio", f"{sb3 / run.seconds:.1f}×")


def lstm():
    run, configs = ours(LSTM, 64)
    recurrent_ppo = sb3_seconds("RecurrentPPO, without layer norm", configs, sample=4)
    figure("ratio", f"{recurrent_ppo / run.seconds:.1f}×")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Wide search", first_32, all_1000, lstm)
