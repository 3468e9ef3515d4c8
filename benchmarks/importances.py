"""How often the importances find what matters, and how often their intervals hold the truth.

Scores are known functions of five hyperparameters, the last of which has three options.
"""

import harness
import numpy as np
from scipy.stats import qmc

from jaxtune.report.main_effects import curve_terms, main_effects, mid_ranks, option_terms

REPEATS = 400
SCORES = {
    "Only noise": lambda x, noise: noise,
    "A peak": lambda x, noise: -abs(x[0] - 0.6) + 0.08 * noise,
    "Two trends": lambda x, noise: x[0] + 0.7 * x[1] + 0.15 * noise,
    "An option": lambda x, noise: (x[4] == 1) + 0.5 * noise,
    "An interaction": lambda x, noise: x[0] * x[1] + 0.1 * noise,
    "A cliff": lambda x, noise: np.where(x[0] > 0.75, -np.inf, x[1] + 0.3 * noise),
}
DESIGNS = {
    "random": lambda trials, rng: rng.random((trials, 5)),
    "sobol": lambda trials, rng: qmc.Sobol(5, rng=rng).random(trials),
}


def sample(score, design, trials, rng):
    x = DESIGNS[design](trials, rng).T
    x[4] = np.floor(3 * x[4])
    return x, mid_ranks(score(x, rng.normal(size=trials)))


def true_shares(score, rng):
    x, ranks = sample(score, "random", 1_000_000, rng)
    bins = [np.unique((values * 100).astype(int), return_inverse=True)[1] for values in x]
    means = [(np.bincount(of, ranks) / np.bincount(of))[of] for of in bins]
    return np.round([mean.var() / ranks.var() for mean in means], 3)


def effects(x, ranks):
    terms = [*map(curve_terms, x[:4]), option_terms(x[4])]
    found = main_effects(ranks, dict(enumerate(terms)), chance=0.05)
    return [(*effect.share, effect.matters) for effect in found.values()]


def measure(design):
    rng = np.random.default_rng(0)
    for name, score in SCORES.items():
        truth = true_shares(score, rng)
        for trials in (16, 32, 128):
            runs = [effects(*sample(score, design, trials, rng)) for _ in range(REPEATS)]
            _, low, high, matters = np.transpose(runs, (2, 0, 1))
            top = truth.argmax()
            held = np.mean((low[:, top] <= truth[top]) & (truth[top] <= high[:, top]))
            wrong = matters[:, truth == 0].any(axis=1).mean()
            strongest = f"the strongest found in {matters[:, top].mean():.0%}, held in {held:.0%}; "
            text = f"{strongest if truth.any() else ''}an idle one named in {wrong:.0%}"
            harness.figure(f"{name}, {trials} trials by {design}", text)


def random():
    measure("random")


def sobol():
    measure("sobol")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Importances", random, sobol)
