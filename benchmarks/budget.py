"""How punctually `budget: 2m` ends and what it buys, with a cold cache and with a warm one."""

import harness
from harness import figure

SECONDS = 120


def on_time(name, *overrides):
    cache, experiment = harness.scratch_folder(), harness.EXPERIMENTS / "cartpole.yaml"
    for state in ("cold", "cached"):
        run = harness.sweep(
            experiment,
            f"budget={SECONDS}s",
            "search=auto",
            "validate=auto",
            *overrides,
            cache=cache,
        )
        result = run.output
        told = f"{run.seconds:.0f} s, {len(result.trials)} trials"
        told += f", {len(result.validation)} retrainings"
        figure(f"{name}, {state}", f"{told}, validated at {result.best.validation['mean']:.0f}")


def compiled():
    on_time("gymnax")


def in_python():
    on_time("Gymnasium", "env=gymnasium:CartPole-v1", "total_steps=20_480", "run.compile_env=false")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Budget", compiled, in_python)
