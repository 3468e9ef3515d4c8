"""A run's varied hyperparameters as a figure's axes, and what the scores say of each."""

import math
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtune.core.text import brief
from jaxtune.results.importances import importances_of
from jaxtune.results.run_data import RunData, experiment_of, ranked_entries

if TYPE_CHECKING:
    import pandas as pd

_EDGE = 0.1
_FEWEST_FOR_A_TREND, _FEWEST_EARLY = 8, 64


def label(value: Any) -> str:
    """Escaped, as Plotly reads tags in its text. An empty cell of a hyperparameter is null."""
    return "null" if value != value else escape(brief(value), quote=False)


def numbers(values: Any) -> list[Any]:
    """With None, which Plotly leaves out, for NaN."""
    return [None if x != x else x for x in np.asarray(values, float).tolist()]


@dataclass(frozen=True)
class Axis:
    """`form` is as the experiment wrote it. `options` are the places of what is not a number."""

    name: str
    form: Any
    is_log: bool
    options: list[str] | None

    @classmethod
    def of(cls, name: str, form: Any, values: "pd.Series") -> "Axis":
        form = form if isinstance(form, dict) else {}
        if values.dtype.kind not in "if" or (values.isna().any() and "low" not in form):
            return cls(
                name, form, False, list(dict.fromkeys(map(label, values.sort_values().tolist())))
            )
        is_wide = "low" not in form and values.max() >= 50 * values.min()
        return cls(name, form, bool(values.min() > 0 and (form.get("log") or is_wide)), None)

    def coordinates(self, values: Any) -> np.ndarray:
        if self.options is not None:
            return np.array([self.options.index(label(value)) for value in list(values)], float)
        return np.log10(np.asarray(values, float)) if self.is_log else np.asarray(values, float)

    def plotted(self, values: "pd.Series") -> list[Any]:
        return numbers(values if self.options is None else self.coordinates(values))

    def layout(self, values: "pd.Series") -> dict[str, Any]:
        shown: dict[str, Any] = {"title": {"text": label(self.name)}}
        if self.options is not None:
            places = {"tickvals": [*range(len(self.options))], "ticktext": self.options}
            return shown | places | {"range": [-0.5, len(self.options) - 0.5]}
        smallest = values.min() if self.is_log else values.abs().max()
        is_short = smallest >= 1e-3 and values.abs().max() < 1e6
        shown["exponentformat"] = "none" if is_short else "e"
        if not self.is_log:
            return shown
        # Plotly's own choice crowds a few decades with every digit.
        decades = np.log10(values.max() / values.min())
        if decades > 0.6:
            shown["dtick"] = "D2" if decades < 2.2 else math.ceil(decades / 5)
        return shown | {"type": "log", "minorloglabels": "complete"}


def entries_of(result: RunData) -> "pd.DataFrame":
    """What is ranked, best first: trials, or under PBT members. Those yet to train are left out."""
    ranked = ranked_entries(result)
    return ranked[ranked["steps"] > 0].reset_index(drop=True)


def axes_of(result: RunData, entries: "pd.DataFrame") -> list[Axis]:
    forms = experiment_of(result)["hparams"]
    axes = [Axis.of(name, forms[name], entries[name]) for name in result.varied]
    return [axis for axis in axes if entries[axis.name].nunique(dropna=axis.options is None) > 1]


def edge_notes(entries: "pd.DataFrame", axes: list[Axis]) -> list[str]:
    """Where the winner, and the median of the best tenth, both lie at one end of what was tried."""
    scored, notes = entries.dropna(subset="score"), []
    best = scored.head(max(len(scored) // 10, 2))
    if len(scored) < 3 or (scored["score"] == best["score"].iloc[0]).sum() > len(scored) / 2:
        return []
    for axis in axes:
        listed = axis.form.get("grid") or axis.form.get("choice") or []
        ends = [axis.form["low"], axis.form["high"]] if "low" in axis.form else listed
        if axis.options is not None or ("low" not in axis.form and len(listed) < 3):
            continue
        if None in ends or (axis.is_log and min(ends) <= 0):
            continue
        low, high = axis.coordinates([min(ends), max(ends)])
        places = (axis.coordinates(best[axis.name]) - low) / (high - low)
        for side, bound, gap in (("lower", min(ends), places), ("upper", max(ends), 1 - places)):
            if abs(gap[0]) <= _EDGE and np.median(gap) <= 2 * _EDGE:
                notes.append(
                    f"The best values of {axis.name} sit at the {side} edge of its range, "
                    f"{brief(bound)}. If it can go further, try that."
                )
    return notes


def evenly_drawn(result: RunData, entries: "pd.DataFrame") -> "pd.DataFrame":
    """A search that learns soon draws only good values of what matters most, which hides that."""
    experiment = experiment_of(result)
    if wave := experiment["search"]["wave"]:
        return entries[entries["trial"] < len(experiment["include"]) + max(wave, _FEWEST_EARLY)]
    return entries


def importances(entries: "pd.DataFrame", axes: list[Axis]) -> dict[str, float]:
    """By Optuna's PED-ANOVA on the ranking, so what makes trials diverge counts too."""
    if len(entries) < _FEWEST_FOR_A_TREND or len(axes) < 2 or entries["score"].nunique() < 2:
        return {}
    columns = {axis.name: axis.coordinates(entries[axis.name]) for axis in axes}
    # An included trial may have null where the others have a range.
    is_known = ~np.isnan([*columns.values()]).any(axis=0)
    ranges = {axis.name for axis in axes if "low" in axis.form}
    # Entries are in order, and equal neighbours share a rank.
    ranks: Any = entries["score"].fillna(np.inf).pipe(lambda s: s != s.shift()).cumsum()
    return importances_of(
        {name: x[is_known].tolist() for name, x in columns.items()},
        ranges,
        ranks[is_known].tolist(),
    )
