"""`budget: 2m` ends on time with a validated winner, with a cold cache and with a warm one."""

import harness

SECONDS = 120


def on_time(verdicts, name, *overrides):
    cache, experiment = harness.scratch_folder(), harness.EXPERIMENTS / "cartpole.yaml"
    for state in ("cold", "cached"):
        run = harness.sweep(
            experiment, f"budget={SECONDS}s", "validate=auto", *overrides, cache=cache
        )
        result = run.output
        told = f"{run.seconds:.0f} s, {len(result.trials)} trials"
        told += f", {len(result.validation)} retrainings"
        verdicts.figure(
            f"{name}, {state}", f"{told}, validated at {result.best.validation['mean']:.0f}"
        )
        verdicts.check("off its time by", abs(run.seconds / SECONDS - 1), at_most=0.15)


def compiled(verdicts):
    on_time(verdicts, "gymnax")


def on_the_host(verdicts):
    on_time(verdicts, "Gymnasium", "env=gymnasium:CartPole-v1", "total_steps=20_480")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Budget", compiled, on_the_host)
