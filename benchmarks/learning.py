"""The single configs in experiments/ reach their environments' usual marks, over five seeds."""

import harness

MARKS = {
    "ppo_cartpole": 475,
    "a2c_cartpole": 475,
    "ppo_acrobot": -100,
    "a2c_acrobot": -100,
    "ppo_pendulum": -250,
}


def main():
    harness.heading("Learning")
    verdicts = harness.Verdicts()
    for name, mark in MARKS.items():
        run = harness.sweep(harness.EXPERIMENTS / f"{name}.yaml", "eval.episodes=100")
        scores = run.output.members["score"]
        seeds = ", ".join(f"{score:.0f}" for score in scores)
        verdicts.check(
            f"{name} ({seeds}), {run.seconds:.0f} s", scores.mean(skipna=False), at_least=mark
        )
    verdicts.exit()


if __name__ == "__main__":
    main()
