"""Ranges that a search has found too narrow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.report.axes import Axis, ranks_of

if TYPE_CHECKING:
    import pandas as pd

_EDGE = 0.1  # of a range
_CHANCE = 0.05  # that a run in which no hyperparameter matters is told of an edge
_FEWEST, _FEWEST_OPTIONS = 5, 3


class Edge(NamedTuple):
    """The `side` of an axis, low or high, towards which scores rise, and at which the winner is."""

    axis: Axis
    side: str
    bound: float
    other_bound: float

    def widened(self, limit: float | None) -> JsonObject | None:
        """The range or the list, reaching further but short of any `limit`. None if it cannot."""
        form, bound = self.axis.form, self.bound
        kind = next((name for name in ("grid", "choice") if name in form), None)
        inner = self.other_bound
        if kind:
            inner = sorted(set(form[kind]), key=lambda value: abs(value - bound))[1]
        further = 2 * bound - inner
        if self.axis.is_log:
            further = bound * (bound / inner if kind else 10 if self.side == "high" else 0.1)
        if limit is not None and (further - limit) * (bound - inner) >= 0:
            further = (bound + limit) / 2
        further = round(further) if isinstance(bound, int) else float(f"{further:.6g}")
        if (further - bound) * (bound - inner) <= 0 or further == limit:
            return None
        if kind:
            return {kind: sorted([*form[kind], further])}
        steps = (further - bound) / (form.get("step") or further - bound)
        return form | {self.side: further} if np.isclose(steps, round(steps)) else None


def edges_of(ranked: "pd.DataFrame", axes: list[Axis]) -> Iterator[Edge]:
    """Where the winner and the best tenth of the `ranked` rows lie at the end of a trend."""
    from scipy.stats import kendalltau  # slow to import

    scored = ranked.dropna(subset="score")
    if len(scored) < _FEWEST or (scored["score"] == scored["score"].iloc[0]).mean() > 0.5:
        return
    ranks = ranks_of(scored["score"])
    for axis in axes:
        listed = axis.form.get("grid") or axis.form.get("choice") or []
        is_range = "low" in axis.form
        ends = [axis.form["low"], axis.form["high"]] if is_range else listed
        if axis.options is not None or (not is_range and len(listed) < _FEWEST_OPTIONS):
            continue
        if any(isinstance(end, str | None) for end in ends) or (axis.is_log and min(ends) <= 0):
            continue
        low, high = axis.coordinates([min(ends), max(ends)])
        places = (axis.coordinates(scored[axis.name]) - low) / (high - low)
        sides = [("low", min(ends), max(ends), places), ("high", max(ends), min(ends), 1 - places)]
        for side, bound, other, gap in sides:
            best = gap[: max(len(gap) // 10, 2)]
            if abs(gap[0]) <= (_EDGE if is_range else 1e-9) and np.median(best) <= 2 * _EDGE:
                trend = kendalltau(ranks, gap, nan_policy="omit", alternative="greater")
                if trend.pvalue < _CHANCE / (2 * len(axes)):
                    yield Edge(axis, side, bound, other)
