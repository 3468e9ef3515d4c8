"""Ways into the engine and the learners, for tests that look below a run folder."""

import dataclasses
import warnings
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.engine.compiled_envs import CompiledEvaluator, CompiledRollout
from jaxtune.engine.evaluate import EpisodeStats
from jaxtune.engine.member import Tally
from jaxtune.engine.population import Evaluation, Population
from jaxtune.engine.program import Program
from jaxtune.setup.resolve import prepare
from jaxtune.space.hparam_table import HparamTable

ROOT = Path(__file__).parent.parent
PROBES = ROOT / "tests" / "probes.py"
HILL_CLIMBING = f"{ROOT}/experiments/hill_climbing.py:HillClimbing"
MEDIAN_STOPPING = f"{ROOT}/experiments/median_stopping.py:MedianStopping"


def small(hparams=(), **keys):
    """An experiment on which most tests of whole runs agree, so that they share programs."""
    fixed = {"n_envs": 2, "n_steps": 8, "n_epochs": 2, "batch_size": 8, "net_arch": [8]}
    defaults = {"env": f"{PROBES}:Drift", "total_steps": 160, "trials": 4, "validate": None}
    keys["run"] = {"devices": 2, "report": False} | keys.get("run", {})
    searched = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    evaluation = {"every": 32, "episodes": 4} | keys.pop("eval", {})
    return defaults | keys | {"hparams": fixed | searched | dict(hparams), "eval": evaluation}


def tune(hparams=(), out=None, **keys):
    return jt.tune(small(hparams, **keys), out=out, quiet=True)


def study_of(experiment, room=None):
    source = Source()
    source.update(experiment)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a member ends at a whole rollout")
        return prepare(source, room=room)


spec_of = plan_of = study_of


def program_of(study, **plan_changes):
    (cohort,) = study.cohorts
    plan = dataclasses.replace(cohort.plan, **plan_changes)
    return Program(cohort.workload, plan, study.hardware.devices, study.scheduler.clones)


def values_of(study):
    """Each member's encoded hyperparameters at the start."""
    configs = np.repeat(study.configs, study.experiment.seeds)
    return HparamTable(study.space.declared, configs).values_at(np.zeros(len(configs), int))


def population_of(study, program=None, trials=None):
    """The study's members, with the random streams of `trials` if those are given."""
    members = np.arange(study.n_members)
    identities = np.array([(0, trial, 0) for trial in (members if trials is None else trials)])
    values = values_of(study)
    updates, total = np.ones((len(members), 1)), study.experiment.total_steps
    program = program or program_of(study)
    parts = CompiledRollout(), CompiledEvaluator(program.plan)
    return Population(program, *parts, identities, values, total, updates)


def train(population, targets):
    targets = np.broadcast_to(targets, population.steps.shape)
    while population.is_short_of(targets).any():
        population.train_towards(targets)
    return population


def score(state, members, steps, scores):
    """Tell a run state that `members` have reached `steps` and `scores`. NaN is divergence."""
    members, n = np.asarray(members), len(members)
    returns = np.array(scores, float)[:, None]
    dropped = np.isnan(returns[:, 0])
    steps = np.where(dropped, state.steps[members] + 1, steps)
    state.record_progress(members, steps, dropped, {})
    stats = EpisodeStats(returns, np.ones((n, 1)), np.zeros((n, 1), bool), ~dropped)
    evaluation = Evaluation(stats, {}, Tally(np.zeros(n), np.zeros(n)), {})
    state.record_evaluation(members, np.ones(n, bool), evaluation)


def row(tree, nth):
    return jax.tree.map(lambda x: x[nth], tree)


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


@contextmanager
def counting_compiles():
    """Gives a list of the programs that XLA is asked for, cached on disk or not."""
    compiled = []

    def listen(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            compiled.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def small_pbt(hparams=(), **keys):
    """Loop hyperparameters are mutated too."""
    mutated = {"n_steps": {"low": 4, "high": 12, "step": 4}, "n_epochs": {"low": 1, "high": 3}}
    mutated |= {"norm_obs": True, "lr_schedule": "linear"}
    defaults = {"scheduler": {"type": "pbt", "interval": 48}, "total_steps": 320, "seeds": 2}
    return small(mutated | dict(hparams), **defaults | keys)
