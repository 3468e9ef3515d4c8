"""Which hyperparameters matter, with what uncertainty, or why a run cannot tell."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxtune.core.text import counted
from jaxtune.report.axes import Axis, axes_of
from jaxtune.report.main_effects import (
    Effect,
    crossed_effects,
    curve_terms,
    main_effects,
    mid_ranks,
    option_terms,
)
from jaxtune.report.plotly_json import spread_out
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    experiment_of,
    members_of,
    objective_of,
    trained_candidates,
)

_CHANCE = 0.05  # that a run in which no hyperparameter matters is told that one does
_FEWEST, _FEWEST_EARLY, _MOST = 8, 64, 5000
_SHARES = ("importance", "low", "high")


class Importances(NamedTuple):
    """A row for each hyperparameter, or no row where the trials cannot tell.

    Attributes:
        caption: what the table shows and from which trials, or else why it has no row.
    """

    table: pd.DataFrame
    caption: str

    def as_text(self) -> pd.DataFrame:
        """The table as people read it."""
        shares = {name: self.table[name].map("{:.0%}".format) for name in _SHARES}
        matters = self.table["matters"].map({True: "yes", False: "unclear"})
        return self.table.assign(**shares, matters=matters)


def importances(result: RunData) -> Importances:
    """Each hyperparameter's share of the variance in the ranks that the run gave its trials."""
    if not result.lineage.empty:
        return _untold("members copied each other, so their last values say little of their scores")
    ranked = trained_candidates(result)
    # The last value of a schedule only tells how far its trial got.
    axes = [axis for axis in axes_of(result, ranked) if "schedule" not in axis.form]
    if not axes:
        return _untold("no hyperparameter differs between the trials")
    trials, which = _trials_to_judge(result, ranked)
    if len(trials) < _FEWEST:
        return _untold(f"it takes at least {_FEWEST} trials, and there are {len(trials)} to go by")
    ranks = mid_ranks(_ranks(result, ranked)[trials["trial"]].to_numpy())
    if np.ptp(ranks) == 0:
        return _untold(f"{which} all tie")
    table = _table(_effects(trials, ranks, axes))
    if not table["matters"].any():
        return _untold(f"in {which}, no hyperparameter's effect is clear of chance")
    caption = f"What matters, as shares of the variance in the ranks of {which} (95% intervals):"
    return Importances(table, caption)


def _untold(why: str) -> Importances:
    return Importances(_table({}), f"What matters cannot be told: {why}.")


def _table(effects: Mapping[str, Effect]) -> pd.DataFrame:
    rows = [(name, *effect.share, effect.matters) for name, effect in effects.items()]
    table = pd.DataFrame(rows, columns=["hyperparameter", *_SHARES, "matters"])
    table = table.astype({"matters": bool, **dict.fromkeys(_SHARES, float)})
    return table.sort_values(["matters", "importance"], ascending=False, ignore_index=True)


def _trials_to_judge(result: RunData, ranked: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Their rows, and words for them. A failed environment says nothing of a trial's values."""
    has_outcome = ranked["score"].notna() | (ranked["diverged"] > 0)
    trials = ranked[has_outcome].drop_duplicates("trial")
    early = trials[trials["trial"] < _evenly_drawn(result)]
    which = counted(len(early), "trial")
    which = f"the first {which}" if len(early) < len(trials) else which
    if len(early) > _MOST:
        return early.iloc[spread_out(len(early), _MOST)], f"{_MOST:,} of {which}"
    return early, which


def _evenly_drawn(result: RunData) -> float:
    """How many trials to go by: only the early ones, if the search is adaptive.

    Such a search soon draws only good values of what matters most, which hides that it matters.
    """
    experiment = experiment_of(result)
    if not (wave := experiment["search"]["wave"]):
        return np.inf
    grids = [form.get("grid") for form in experiment["hparams"].values() if isinstance(form, dict)]
    points = np.prod([len(grid) for grid in grids if grid])
    return float(len(experiment["include"]) + max(np.ravel(wave)[0], _FEWEST_EARLY * points))


def _ranks(result: RunData, ranked: pd.DataFrame) -> pd.Series:
    """By trial, as tuning gave them: the diverged last, and those that halving stopped by rung."""
    candidates = candidates_of(result)
    ranking = candidates.rank(members_of(result), objective_of(result))
    keys = ranked.reindex(columns=["trial", "seed"], fill_value=0).itertuples(index=False)
    ranks = ranking.rank[[candidates.number_of(who) for who in keys]]
    return pd.Series(ranks, ranked["trial"]).groupby(level=0).mean()


def _effects(trials: pd.DataFrame, ranks: np.ndarray, axes: list[Axis]) -> dict[str, Effect]:
    drawn = [axis for axis in axes if "grid" not in axis.form]
    grids = [axis for axis in axes if "grid" in axis.form]
    if grids and any("low" in axis.form for axis in drawn):
        values = np.column_stack([axis.coordinates(trials[axis.name]) for axis in drawn])
        values = np.nan_to_num(values, nan=np.inf)  # so that nulls are equal
        _, firsts, draw = np.unique(values, axis=0, return_index=True, return_inverse=True)
        if len(firsts) > 1:
            terms = _terms(trials.iloc[firsts], drawn), _terms(trials, grids)
            return crossed_effects(ranks, draw.ravel(), *terms, _CHANCE)
    return main_effects(ranks, _terms(trials, axes), _CHANCE)


def _terms(trials: pd.DataFrame, axes: list[Axis]) -> dict[str, np.ndarray]:
    terms = {}
    for axis in axes:
        values = axis.coordinates(trials[axis.name])
        terms[axis.name] = option_terms(values) if axis.options else curve_terms(values)
    return terms
