"""A user's copy of a built-in algorithm's file can do all that the built-in one does."""

import numpy as np
import optuna
import pytest

import jaxtune as jt
from jaxtune.config.references import resolve
from jaxtune.config.schema import parse_experiment
from jaxtune.search.checked_sampler import trials_on_offer
from jaxtune.search.registry import SAMPLERS, SCHEDULERS
from jaxtune.search.resolve import resolve_search
from jaxtune.search.samplers.optuna_sampler import adapted
from jaxtune.search.samplers.warm_start import EarlierRun
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import SearchSpace
from tests.search.support import copy_of

# Such as the warning that it has changed its own attributes.
pytestmark = pytest.mark.filterwarnings("error::jaxtune.JaxtuneWarning")

RATES = {"learning_rate": jt.Range(1e-4, 1e-2, log=True)}
SPACE = SearchSpace(jt.PPO.hyperparameters, as_written(RATES | {"gamma": jt.Range(0.9, 1)}))
EARLIER = EarlierRun(
    path="earlier",
    settings={},
    is_comparable=True,
    varied={"gamma": np.linspace(0.9, 1, 8).tolist()},
    fixed={},
    scores=[*range(8, 0, -1)],
    ranks=[*range(8)],
)


def resolved(earlier=(), **keys):
    written = as_written({"env": "any", "total_steps": 10**6, "trials": 16} | keys)
    return resolve_search(parse_experiment(written), SPACE, earlier)


def searched(kind, **keys):
    """Its waves, and all that it draws. Or else the key at which it is refused."""
    earlier = [EARLIER] * ("warm_start" in keys)
    try:
        _, sampler, _ = resolved(earlier, search={"type": kind, **keys}, scheduler=None)
    except jt.ConfigError as error:
        return error.key
    configs, state = [], {}
    while len(configs) < 16:
        scores = np.array([config["gamma"] for config in configs])
        ranks = (-scores).argsort().argsort()
        new, state = sampler.draw(configs, scores, ranks, sampler.spec.wave or 16, state)
        configs += new
    return sampler.spec.wave, configs, state


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("keys", [{"wave": None}, {"wave": 8, "warm_start": "earlier"}])
def test_a_samplers_copy_draws_the_same(name, keys):
    assert searched(copy_of(SAMPLERS[name]), **keys) == searched(name, **keys)


def test_a_copy_of_the_adapter_to_optuna_keeps_its_generations_and_its_grid():
    mine, cma = resolve(copy_of(adapted)), optuna.samplers.CmaEsSampler(seed=0)
    assert searched(mine(cma)) == searched(cma)
    assert searched(mine(cma))[0] == 6
    assert searched(mine(cma), warm_start="earlier") == ("search", "warm_start")
    grid = optuna.samplers.GridSampler({"learning_rate": [1e-3], "gamma": [0.9, 1]})
    search = parse_experiment({"env": "any", "total_steps": 1, "search": mine(grid)}).search
    assert trials_on_offer(search, SPACE, 16) == 2


def scheduled(kind):
    """What a run knows of it. test_scheduler_contract.py compares their decisions."""
    experiment, _, scheduler = resolved(scheduler=kind)
    known = scheduler.rounds, scheduler.fewest_trials, scheduler.survivors(16, 1)
    return experiment.scheduler.settings, experiment.eval, known


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_schedulers_copy_fills_in_the_same_defaults(name):
    assert scheduled(copy_of(SCHEDULERS[name])) == scheduled(name)


def test_a_subclass_of_the_settings_is_checked_and_recorded_too():
    class Early(jt.Halving):
        pass

    spec = resolved(scheduler=Early(factor="2"))[0].scheduler
    assert (spec.type, spec.settings) == (Early, {"factor": 2, "min_steps": 200_000})
    with pytest.raises(jt.ConfigError, match=r"scheduler\.factor: must be from 2"):
        resolved(scheduler=Early(factor=1))
