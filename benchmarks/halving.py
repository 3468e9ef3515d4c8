"""Whether halving's wall time falls as its step count does."""

import harness

STANDARD = harness.HERE / "workloads" / "standard.yaml"


def seconds_a_step(*overrides):
    """All but compiling. Both runs evaluate at the rungs."""
    summary = harness.sweep(
        STANDARD, "total_steps=102_400", "eval.every=20_480", *overrides
    ).output.summary
    seconds = sum(summary[f"{name}_seconds"] for name in ("train", "eval", "save"))
    return seconds / summary["env_steps"], f"{summary['env_steps']:,} steps in {seconds:.1f} s"


def wall_time(verdicts):
    plain, told = seconds_a_step()
    verdicts.figure("32 trials, none stopped", told)
    for trials in (32, 128):
        halving, told = seconds_a_step(f"trials={trials}", "scheduler=halving")
        verdicts.figure(f"{trials} trials under halving", told)
        verdicts.check("its time to what its steps predict", halving / plain, at_most=1.5, unit="×")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Halving", wall_time)
