"""What the single configs in experiments/ score, over five seeds."""

import argparse

import harness
from harness import figure

# The returns at which these environments usually count as solved.
MARKS = {
    "ppo_cartpole": 475,
    "a2c_cartpole": 475,
    "ppo_acrobot": -100,
    "a2c_acrobot": -100,
    "ppo_pendulum": -250,
}


def scores_of(name, *overrides, **env):
    run = harness.sweep(
        harness.EXPERIMENTS / f"{name}.yaml", "eval.episodes=100", *overrides, **env
    )
    return run.output.members["score"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plan", choices=["auto", "blocks", "vmap"], default="auto")
    plan = parser.parse_args().plan
    harness.heading("Learning")
    for name in MARKS:
        scores = scores_of(name, f"run.plan={plan}")
        seeds = ", ".join(f"{score:.0f}" for score in scores)
        figure(name, f"{scores.mean(skipna=False):.0f} ({seeds})")


if __name__ == "__main__":
    main()
