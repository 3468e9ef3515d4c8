"""rliable's statistics of two runs' scores, each of them [tasks, seeds]."""

import json
import sys
from pathlib import Path

import numpy as np
from rliable import library, metrics

job = json.loads(Path(sys.argv[1]).read_text())
np.random.seed(0)
ours, other, reps = np.transpose(job["scores"]), np.transpose(job["other"]), job["resamples"]


def with_interval(estimates, intervals):
    return [np.ravel(row).tolist() for row in (estimates["run"], *intervals["run"])]


found = {
    "mean": library.get_interval_estimates({"run": ours}, metrics.aggregate_iqm, reps=reps),
    "improvement": library.get_interval_estimates(
        {"run": (ours, other)}, metrics.probability_of_improvement, reps=reps
    ),
    "profile": library.create_performance_profile({"run": ours}, job["thresholds"], reps=reps),
}
print(json.dumps({name: with_interval(*pair) for name, pair in found.items()}))
