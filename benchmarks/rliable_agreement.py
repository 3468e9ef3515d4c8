"""jaxtune's statistics over tasks must be rliable's, and their intervals should hold the truth.

Estimates must agree to rounding. The two libraries draw different resamples, so the ends of their
intervals agree only to within a small part of the interval's width.
"""

import time

import harness
import numpy as np

from jaxtune.results.aggregates import (
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)

RESAMPLES, REPEATS = 5000, 1000
THRESHOLDS = np.linspace(-0.5, 1.5, 21)


def drawn(rng, tasks, seeds, gain=0.0):
    """Tasks differ in their mean, and a tenth of the seeds learn nothing."""
    scores = rng.normal(np.linspace(0.3, 1, tasks)[:, None] + gain, 0.2, (tasks, seeds))
    return np.where(rng.random(scores.shape) < 0.1, rng.normal(0, 0.05, scores.shape), scores)


def statistics(scores, other, thresholds=THRESHOLDS, **options):
    return {
        "mean": interquartile_mean(scores, **options),
        "improvement": probability_of_improvement(scores, other, **options),
        "profile": performance_profile(scores, thresholds, **options)[1:],
    }


def agreement():
    rng = np.random.default_rng(0)
    cases = {
        "10 tasks, 10 seeds": (drawn(rng, 10, 10, 0.1), drawn(rng, 10, 10)),
        "5 tasks, 15 and 7 seeds": (drawn(rng, 5, 15), drawn(rng, 5, 7)),
        "6 tasks, 20 seeds, ties": (drawn(rng, 6, 20).round(1), drawn(rng, 6, 20).round(1)),
    }
    for case, (scores, other) in cases.items():
        job = {"scores": scores.tolist(), "other": other.tolist(), "resamples": RESAMPLES}
        job["thresholds"] = THRESHOLDS.tolist()
        peer = harness.peer("rliable", "rliable_estimates.py", job)
        started = time.perf_counter()
        found = statistics(scores, other, resamples=RESAMPLES)
        seconds = time.perf_counter() - started
        for name, ours in found.items():
            theirs = np.array(peer.output[name])
            gaps, width = abs(np.reshape(ours, (3, -1)) - theirs), np.max(theirs[2] - theirs[1])
            harness.must_agree(f"{case}: {name}", gaps[0].max(), 1e-9)
            harness.must_agree("  its ends, in widths of the interval", gaps[1:].max() / width, 0.1)
        harness.figure(
            "  seconds, and rliable's whole script", f"{seconds:.2f}, {peer.seconds:.0f}"
        )


def coverage():
    """How often each 95% interval holds the value that very many seeds give."""
    rng, tasks = np.random.default_rng(0), 5
    many = [(drawn(rng, tasks, 1000, 0.1), drawn(rng, tasks, 1000)) for _ in range(50)]
    estimates = [statistics(*pair, [0.7], resamples=1) for pair in many]
    truth = {name: np.mean([each[name][0] for each in estimates]) for name in estimates[0]}
    for seeds in (3, 5, 10, 30):
        held = dict.fromkeys(truth, 0)
        for _ in range(REPEATS):
            found = statistics(drawn(rng, tasks, seeds, 0.1), drawn(rng, tasks, seeds), [0.7])
            for name, (_, low, high) in found.items():
                held[name] += np.all((low <= truth[name]) & (truth[name] <= high))
        shares = ", ".join(f"{name} {count / REPEATS:.0%}" for name, count in held.items())
        harness.figure(f"Intervals that hold the truth, {tasks} tasks of {seeds} seeds", shares)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Statistics over tasks", agreement, coverage)
