"""``search.warm_start``: the trials of earlier runs, as more history for a sampler."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from jaxtune.config.references import wherever_it_is
from jaxtune.config.writing import as_data
from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Forms, Trial
from jaxtune.space.forms import Choice, Range, draw, nearest_in, position

# A trial this far outside a range, as a share of its width, still speaks for the nearest end.
_MARGIN = 0.25
_OUTSIDE = object()


class EarlierRun(TypedDict):
    """What is learnt from one run. The manifest keeps it, so its folder is read only once."""

    path: str
    settings: JsonObject  # those that its scores depend on
    is_comparable: bool  # whether those are this run's
    varied: dict[str, list[Any]]  # each trial's values
    fixed: JsonObject
    scores: list[float | None]  # higher is better
    ranks: list[int]


def trials_of(run: EarlierRun, forms: Forms) -> list[Trial]:
    """Those of its trials that lie in or near the space, each moved into it.

    A hyperparameter that it lacked, or had fixed far from here, is spread at random. So the
    sampler learns nothing of that one, and the rest is not lost.
    """
    n, rng, columns = len(run["ranks"]), np.random.default_rng(0), {}
    for name, form in forms.items():
        fixed = _moved_into(form, run["fixed"][name]) if name in run["fixed"] else _OUTSIDE
        if name in run["varied"]:
            columns[name] = [_moved_into(form, value) for value in run["varied"][name]]
        elif fixed is not _OUTSIDE:
            columns[name] = [fixed] * n
        else:
            columns[name] = [draw(form, unit) for unit in rng.random(n).tolist()]
    trials = []
    for nth, (score, rank) in enumerate(zip(run["scores"], run["ranks"], strict=True)):
        hparams = {name: column[nth] for name, column in columns.items()}
        if all(value is not _OUTSIDE for value in hparams.values()):
            is_known = run["is_comparable"] and score is not None
            trials.append(Trial(hparams, score if is_known else math.nan, rank))  # type: ignore[arg-type]
    return trials


def is_in_reach(form: Range | Choice, value: object) -> bool:
    """Whether `value` lies in or near the range or the choice."""
    return _moved_into(form, value) is not _OUTSIDE


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _moved_into(form: Range | Choice, value: Any) -> object:
    if isinstance(form, Range):
        is_near = _is_number(value) and not (form.log and value <= 0)
        is_near = is_near and -_MARGIN <= position(form, value) <= 1 + _MARGIN
        return nearest_in(form, value) if is_near else _OUTSIDE
    for option in form.values:
        if wherever_it_is(as_data(option)) == wherever_it_is(value):
            return option
    are_numbers = all(map(_is_number, [value, *form.values]))
    if are_numbers and min(form.values) < value < max(form.values):
        return min(form.values, key=lambda option: abs(option - value))
    return _OUTSIDE


def merged(
    comparable: Sequence[list[Trial]], others: Sequence[list[Trial]], own: list[Trial]
) -> list[Trial]:
    """One history, with this run's `own` trials last, and with ranks that hold across the runs.

    Its own and the `comparable` runs' trials are ordered by their scores. A trial of the `others`
    stands where the same share of those is ahead of it as in its own run.
    """
    from scipy.stats import rankdata  # slow to import

    def shares(keys: Sequence[float] | np.ndarray) -> np.ndarray:
        return (rankdata(keys) - 0.5) / max(len(keys), 1)

    pooled = [*comparable, own]
    worth = np.concatenate([in_order_of_rank(run) for run in pooled])
    worth[[math.isnan(trial.score) for run in pooled for trial in run]] = -np.inf
    within = np.concatenate([shares([trial.rank for trial in run]) for run in pooled])
    places = [shares([trial.rank for trial in run]) for run in others]
    places.append(shares(rankdata(-worth, "dense") + within))  # which only breaks ties
    ranks = rankdata(np.concatenate(places), "min").tolist()
    trials = [trial for run in [*others, *pooled] for trial in run]
    return [trial._replace(rank=int(rank) - 1) for trial, rank in zip(trials, ranks, strict=True)]


def in_order_of_rank(trials: Sequence[Trial]) -> np.ndarray:
    """Their scores, lowered so that none is better than that of a trial that ranks above it.

    A trial that was stopped early, or lost a seed, may have scored well. One with no score gets
    the worst.
    """
    order = np.argsort([trial.rank for trial in trials], kind="stable")
    values = np.empty(len(trials))
    values[order] = np.fmin.accumulate([trials[nth].score for nth in order])
    return values
