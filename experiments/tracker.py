"""Logging to another tracker through `callbacks=`, and stopping once a trial is good enough.

`Tracker` stands in for yours. MLflow and Weights & Biases need only `run.tracker`.
"""

import json
import sys
from pathlib import Path

import jaxtune as jt


class Tracker:
    def __init__(self, path):
        self.path = Path(path)

    def log(self, metrics, step):
        with self.path.open("a") as file:
            print(json.dumps({"step": step, **metrics}), file=file)


def tune_and_track(experiment, tracker, good_enough):
    def on_evaluation(rows):
        for row in rows.itertuples():
            tracker.log({f"trial {row.trial}/score": row.score}, step=row.step)
        return rows["score"].max() >= good_enough

    return jt.tune(experiment, callbacks=[on_evaluation])


if __name__ == "__main__":
    path = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("cartpole.yaml")
    print(tune_and_track(path, Tracker("scores.jsonl"), good_enough=475))
