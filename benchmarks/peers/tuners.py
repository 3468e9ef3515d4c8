"""Optuna, SMAC3 or DEHB on one task's recorded runs, with their default settings.

A fidelity is a number of evaluations. Each is set up as its manual's multi-fidelity example is:
from the least fidelity to the most, with a factor of 3, and one trial at a time.
"""

import json
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

FACTOR = 3


class Trainings:
    """Serves the recorded runs. A config that comes back goes on from where it was."""

    def __init__(self, places, scores, allowed, seed):
        self.places, self.scores, self.allowed = places, scores, allowed
        self.names = [f"x{nth}" for nth in range(places.shape[1])]
        self.most = scores.shape[2]
        self.rng, self.trials, self.spent = np.random.default_rng(seed), {}, 0

    @property
    def is_spent(self):
        return self.spent >= self.allowed * self.most

    def score(self, config, fidelity):
        point, fidelity = tuple(float(config[name]) for name in self.names), round(fidelity)
        if point not in self.trials:
            nearest = int(((self.places - point) ** 2).sum(axis=1).argmin())
            seed = int(self.rng.integers(self.scores.shape[1]))
            self.trials[point] = [nearest, seed, 0]
        trial = self.trials[point]
        if fidelity > trial[2]:
            self.spent += fidelity - trial[2]
            trial[2] = fidelity
        return float(self.scores[trial[0], trial[1], fidelity - 1])


def config_space(runs, seed):
    from ConfigSpace import ConfigurationSpace

    return ConfigurationSpace(space=dict.fromkeys(runs.names, (0.0, 1.0)), seed=seed)


def optuna_tpe(runs, seed, folder):
    import optuna

    pruner = optuna.pruners.HyperbandPruner(1, runs.most, FACTOR)
    sampler = optuna.samplers.TPESampler(seed=seed)
    # A trial's bracket follows from the study's name.
    study = optuna.create_study(
        study_name=str(seed), direction="maximize", sampler=sampler, pruner=pruner
    )
    while not runs.is_spent:
        trial = study.ask()
        config = {name: trial.suggest_float(name, 0, 1) for name in runs.names}
        for fidelity in range(1, runs.most + 1):
            trial.report(score := runs.score(config, fidelity), fidelity)
            if fidelity < runs.most and trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, score)


def smac(runs, seed, folder):
    from smac import MultiFidelityFacade, Scenario
    from smac.intensifier.hyperband_utils import get_n_trials_for_hyperband_multifidelity
    from smac.model.random_forest import RandomForest
    from smac.runhistory import TrialValue

    budgets = {"min_budget": 1, "max_budget": runs.most}
    # It sizes the initial design by this.
    n_trials = get_n_trials_for_hyperband_multifidelity(
        runs.allowed * runs.most, eta=FACTOR, print_summary=False, **budgets
    )
    # Deterministic, as a trial keeps its seed. Otherwise it only passes seeds of its own.
    scenario = Scenario(
        config_space(runs, seed),
        deterministic=True,
        n_trials=n_trials,
        seed=seed,
        output_directory=folder,
        **budgets,
    )
    # The facade's own forest, without its threads and its room for a million leaves, which only
    # cost time here. No tree has more leaves than there are trials, so the search is the same.
    trees = {"ratio_features": 1.0, "min_samples_split": 2, "min_samples_leaf": 1, "n_jobs": 1}
    forest = RandomForest(
        scenario.configspace, log_y=True, max_leaf_nodes=2**14, seed=seed, **trees
    )
    tuner = MultiFidelityFacade(
        scenario,
        lambda config, seed, budget: 0.0,
        model=forest,
        overwrite=True,
        logging_level=False,
    )
    while not runs.is_spent:
        trial = tuner.ask()
        tuner.tell(trial, TrialValue(-runs.score(trial.config, trial.budget)), save=False)


def dehb(runs, seed, folder):
    from dehb import DEHB

    tuner = DEHB(
        cs=config_space(runs, seed),
        dimensions=len(runs.names),
        min_fidelity=1,
        max_fidelity=runs.most,
        eta=FACTOR,
        n_workers=1,
        seed=seed,
        output_path=folder,
        save_freq="end",
        log_level="ERROR",
    )
    while not runs.is_spent:
        job = tuner.ask()
        score = runs.score(job["config"], job["fidelity"])
        tuner.tell(job, {"fitness": -score, "cost": job["fidelity"]})


def main():
    """Each search writes its trials: the recorded config and seed, and the fidelity reached."""
    job = json.loads(Path(sys.argv[1]).read_text())
    tune = {"Optuna": optuna_tpe, "SMAC3": smac, "DEHB": dehb}[job["tuner"]]
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for search in job["searches"]:
        with np.load(search["task"]) as task, tempfile.TemporaryDirectory() as folder:
            scores = task["scores"][:, search["seeds"]]
            runs = Trainings(task["places"], scores, search["trainings"], search["seed"])
            tune(runs, search["seed"], Path(folder))
        Path(search["out"]).write_text(json.dumps([*runs.trials.values()]))
    print(len(job["searches"]))


if __name__ == "__main__":
    main()
