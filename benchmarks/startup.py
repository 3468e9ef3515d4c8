"""What a short run spends outside training and evaluating, beside the first release."""

import harness
from harness import FIRST_RELEASE

STANDARD = harness.HERE / "workloads" / "standard.yaml"
ROUNDS = 2


def waiting(run):
    """From the interpreter's start to its exit."""
    summary = run.output.summary
    return run.seconds - summary["train_seconds"] - summary["eval_seconds"]


def compare(verdicts, name, experiment, *overrides):
    """The two take turns, and each keeps its best."""
    versions = [harness.HERE.parent, harness.first_release()]
    seconds = {state: ([], []) for state in ("cold", "cached")}
    for _ in range(ROUNDS):
        for nth, code in enumerate(versions):
            cache, env = harness.scratch_folder(), harness.importing_from(code)
            for times in seconds.values():
                times[nth].append(
                    waiting(harness.sweep(experiment, *overrides, cache=cache, **env))
                )
    for state, target in [("cold", 0.7), ("cached", 0.5)]:
        now, then = map(min, seconds[state])
        label = f"{name}, {state}: {now:.1f} s, to {then:.1f} s at {FIRST_RELEASE}"
        verdicts.check(label, now / then, at_most=target)


def standard(verdicts):
    compare(verdicts, "standard", STANDARD, "total_steps=10_240")


def wide_search(verdicts):
    wide = harness.EXPERIMENTS / "ppo_wide_search.yaml"
    compare(verdicts, "wide search", wide, "trials=32", "search=sobol")


def pendulum(verdicts):
    changes = "env=Pendulum-v1", "trials=8", "total_steps=10_240", "hparams.norm_obs=true"
    compare(verdicts, "8 on Pendulum", STANDARD, *changes)


def own_env(verdicts):
    compare(verdicts, "trading", harness.EXPERIMENTS / "a2c_trading_grid.yaml", "total_steps=2000")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Starting up", standard, wide_search, pendulum, own_env)
