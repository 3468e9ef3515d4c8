"""Does jaxtune rank PPO configs as ARLBench's published CartPole returns do?

The data is the ARLBench authors' (automl/arlbench, BSD licence), and is not part of jaxtune.
docs/benchmarks.md says how to lay it out.
"""

import argparse
import json

import harness
import pandas as pd
from harness import figure
from scipy.stats import spearmanr

CONFIGS = 64


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", help="a row a config: its hyperparameters, and mean_return")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    published = pd.read_csv(arguments.csv).head(CONFIGS)
    experiment = {
        "env": "CartPole-v1",
        "total_steps": 100_000,
        "seeds": 2,
        "seed": arguments.seed,
        "hparams": {"n_envs": 8, "n_steps": 32, "n_epochs": 20},
        "include": published.drop(columns="mean_return").to_dict("records"),
        "eval": {"every": 100_000, "episodes": 128},
    }
    path = harness.scratch_folder() / "arlbench.json"
    path.write_text(json.dumps(experiment))

    harness.heading(f"ARLBench's first {CONFIGS} configs, 2 seeds")
    # A diverged seed has no score, and counts as 0.
    ours = harness.sweep(path).output.members.fillna({"score": 0}).groupby("trial")["score"].mean()
    theirs = published["mean_return"]
    figure("median return, jaxtune and ARLBench", f"{ours.median():.0f} and {theirs.median():.0f}")
    figure("Spearman correlation", f"{spearmanr(ours, theirs).statistic:.3f}")


if __name__ == "__main__":
    main()
