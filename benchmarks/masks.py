"""SMAX's win rate with and without its action masks, at equal steps."""

import json

import harness

SEEDS = 8
EXPERIMENT = {
    "env": "jaxmarl:HeuristicEnemySMAX",
    "total_steps": 200_000,
    "seeds": SEEDS,
    "hparams": {"n_envs": 16, "n_steps": 64, "n_epochs": 4, "batch_size": 1280}
    | {"learning_rate": 2e-3, "activation_fn": "relu"},
    "eval": {"episodes": 128, "every": 200_000, "deterministic": False},
}


def smax(verdicts):
    path = harness.scratch_folder() / "smax.yaml"
    path.write_text(json.dumps(EXPERIMENT))
    for setting in ("false", "true"):
        result = harness.sweep(path, f"mask_actions={setting}").output
        returns = [result.evaluate(0, seed, episodes=256).returns for seed in range(SEEDS)]
        # A win adds 1 to a return that is otherwise the share of the enemy's health that was taken.
        won = [f"{sum(x > 1.5 for x in each) / 256:.0%}" for each in returns]
        means = [f"{sum(each) / 256:.2f}" for each in returns]
        verdicts.figure(
            f"mask_actions: {setting}", f"won {', '.join(won)}; return {', '.join(means)}"
        )


if __name__ == "__main__":
    harness.run_parts(__doc__, "Action masks", smax)
