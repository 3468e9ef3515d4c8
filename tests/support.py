"""Ways into the engine and the learners, for tests that look below a run folder."""

import dataclasses
import json
import os
import warnings
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.engine.population import Population
from jaxtune.native import library
from jaxtune.native.building import Unavailable
from jaxtune.setup.hardware import hardware_for
from jaxtune.setup.odd_sizes import warn_of_odd_sizes
from jaxtune.setup.plan import plan_for
from jaxtune.setup.resolve import resolve
from jaxtune.space.hparam_table import HparamTable

ROOT = Path(__file__).parent.parent
PROBES = ROOT / "tests" / "probes.py"
HILL_CLIMBING = f"{ROOT}/experiments/hill_climbing.py:HillClimbing"
MEDIAN_STOPPING = f"{ROOT}/experiments/median_stopping.py:MedianStopping"


def small(hparams=(), **keys):
    """An experiment on which most tests of whole runs agree, so that they share programs."""
    fixed = {"n_envs": 2, "n_steps": 8, "n_epochs": 2, "batch_size": 8, "net_arch": [8]}
    defaults = {"env": f"{PROBES}:Drift", "total_steps": 160, "trials": 4, "validate": None}
    if "budget" not in keys:  # one wave with no stops, whatever the test's size
        defaults["search"] = "sobol"
    keys["run"] = {"devices": 2, "report": False} | keys.get("run", {})
    searched = {"learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}}
    evaluation = {"every": 32, "episodes": 4} | keys.pop("eval", {})
    return defaults | keys | {"hparams": fixed | searched | dict(hparams), "eval": evaluation}


def tune(hparams=(), out=None, **keys):
    return jt.tune(small(hparams, **keys), out=out, quiet=True)


def source_of(experiment):
    source = Source()
    source.update(experiment)
    return source


def spec_of(experiment, stored=None):
    """`stored` is the manifest of a run that it resumes, as `manifest_of` gives."""
    spec = resolve(source_of(experiment), stored)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a member ends at a whole rollout")
        warn_of_odd_sizes(spec)
    return spec


def manifest_of(spec):
    return json.loads(json.dumps(spec.manifest(spec.draws)))


def plan_of(experiment, room=None):
    spec = spec_of(experiment)
    hardware = hardware_for(spec.experiment.run)
    return plan_for(spec, dataclasses.replace(hardware, room=room or hardware.room))


def program_of(plan, **layout_changes):
    (cohort,) = plan.cohorts
    layout = dataclasses.replace(cohort.layout, **layout_changes)
    return cohort.blueprint.program(layout, plan.hardware.devices)


def values_of(plan):
    """Each member's encoded hyperparameters at the start."""
    configs = np.repeat(plan.spec.configs, plan.spec.experiment.seeds)
    return HparamTable(plan.spec.space.declared, configs).values_at(np.zeros(len(configs), int))


def population_of(plan, program=None, trials=None):
    """The plan's members, with the random streams of `trials` if those are given."""
    members = np.arange(plan.spec.sizes.trials * plan.spec.experiment.seeds)
    identities = np.array([(0, trial, 0) for trial in (members if trials is None else trials)])
    values = values_of(plan)
    updates, total = np.ones((len(members), 1)), plan.spec.experiment.total_steps
    program = program or program_of(plan)
    blueprint = plan.cohorts[0].blueprint
    rollout = blueprint.driver.rollout(program, workers=None)
    evaluator = blueprint.scoring_driver.evaluator(program, None, between_calls=lambda: None)
    return Population(program, rollout, evaluator, identities, values, total, updates)


def train(population, targets):
    targets = np.broadcast_to(targets, population.steps.shape)
    while population.is_short_of(targets).any():
        population.train_towards(targets)
    return population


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


def native_library(instruction_set=None):
    """It skips the test on a machine that cannot run those kernels, or in CI fails for none."""
    try:
        if instruction_set is None:
            return library.widest()
        if instruction_set in library.runnable():
            return library.load(instruction_set)
    except Unavailable as reason:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(reason))
    pytest.skip(f"this CPU has no {instruction_set}")
