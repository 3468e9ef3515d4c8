"""Wide waves and populations get distinct proposals, in time and space in proportion."""

import jax
import numpy as np
import optuna

import jaxtune as jt
from jaxtune.search.samplers.gp import GpSampler
from jaxtune.search.samplers.tpe import TpeSampler
from tests.search.test_schedulers import SCHEDULERS

SPACE = {"x": jt.Range(0.0, 1.0), "y": jt.Range(0.0, 1.0)}


def history_of(n):
    points = np.random.default_rng(0).random((n, 2))
    ranks = abs(points - 0.2).sum(axis=1).argsort().argsort()
    pairs = zip(points.tolist(), ranks.tolist(), strict=True)
    return [jt.Trial({"x": x, "y": y}, -rank, rank) for (x, y), rank in pairs]


def test_a_gp_wave_wider_than_its_candidates_is_distinct_and_still_chooses():
    draws = GpSampler().propose(SPACE, history_of(64), 1500, np.random.default_rng(0), {})
    points = np.array([[draw["x"], draw["y"]] for draw in draws])
    assert len(np.unique(points, axis=0)) == 1500
    assert np.median(abs(points[-128:] - 0.2).sum(axis=1)) < 0.2, "blind draws miss by 0.7"


def test_a_gp_repeats_a_config_only_once_it_has_tried_them_all():
    space = {"x": jt.Range(0.0, 1.0, step=0.25), "y": jt.Choice([0.0, 1.0])}
    history = [jt.Trial({"x": x / 4, "y": 0.0}, -x, x) for x in range(4)]
    draws = GpSampler().propose(space, history, 10, np.random.default_rng(0), {})
    assert len({repr(draw) for draw in draws}) == 10


def test_pb2s_clones_all_differ():
    scheduler, n = SCHEDULERS["pb2"], 3000
    x = np.random.default_rng(0).random(n, np.float32)
    values = {"vf_coef": x, "n_epochs": np.full(n, 2, np.int32)}
    step = jax.jit(scheduler.step)
    _, donors, new = step(scheduler.initial_state(n), jax.random.key(0), -abs(x - 0.3), values)
    picked = np.asarray(new["vf_coef"])[donors != np.arange(n)]
    assert len(set(picked)) == len(picked) == 750
    assert np.median(abs(picked - 0.3)) < 0.15, "blind draws miss by 0.25"


def test_tpe_is_told_a_bounded_number_of_trials_and_the_best_among_them(monkeypatch):
    known, ask = [], optuna.Study.ask

    def watched(study, distributions):
        values = [trial.value for trial in study.get_trials(deepcopy=False)]
        known.append((len(values), set(range(25)) <= set(values)))
        return ask(study, distributions)

    monkeypatch.setattr(optuna.Study, "ask", watched)
    draws = TpeSampler().propose(SPACE, history_of(5000), 140, np.random.default_rng(0), {})
    assert (len(draws), max(known), min(known)) == (140, (256 + 127, True), (256, True))
