"""The varied hyperparameters as axes of figures, and their importances."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.report.traces import label, spread_out
from jaxtune.space.distributions import distribution_of, quiet_optuna
from jaxtune.space.forms import Range
from jaxtune.store.run_data import RunData, experiment_of

if TYPE_CHECKING:
    import pandas as pd

MOST_FOR_IMPORTANCES = 2000  # from all ranks alike. Optuna's time grows with the square of them
_FEWEST_FOR_A_TREND, _FEWEST_EARLY = 8, 64


@dataclass(frozen=True)
class Axis:
    """How one hyperparameter's values are placed along an axis of a figure."""

    name: str
    form: JsonObject  # the range, choice or grid, as the experiment wrote it
    is_log: bool
    options: list[str] | None  # the labels of a categorical axis, in order

    @classmethod
    def of(cls, name: str, form: object, values: "pd.Series") -> "Axis":
        form = form if isinstance(form, dict) else {}
        if values.dtype.kind not in "if" or (values.isna().any() and "low" not in form):
            is_mixed = len({isinstance(value, str) for value in values}) > 1  # as auto and numbers
            labels = map(
                label, sorted(values, key=str) if is_mixed else values.sort_values().tolist()
            )
            return cls(name, form, False, list(dict.fromkeys(labels)))
        is_wide = "low" not in form and values.max() >= 50 * values.min()
        return cls(name, form, bool(values.min() > 0 and (form.get("log") or is_wide)), None)

    def coordinates(self, values: Iterable[object]) -> np.ndarray:
        if self.options is not None:
            return np.array([self.options.index(label(value)) for value in values], float)
        return np.log10(np.asarray(values, float)) if self.is_log else np.asarray(values, float)

    def plotted(self, values: "pd.Series") -> np.ndarray:
        return np.asarray(values, float) if self.options is None else self.coordinates(values)

    def layout(self, values: "pd.Series") -> JsonObject:
        shown: JsonObject = {"title": {"text": label(self.name)}}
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


def axes_of(result: RunData, ranked: "pd.DataFrame") -> list[Axis]:
    forms = experiment_of(result)["hparams"]
    axes = [Axis.of(name, forms[name], ranked[name]) for name in result.varied]
    return [axis for axis in axes if ranked[axis.name].nunique(dropna=axis.options is None) > 1]


def evenly_drawn(result: RunData, ranked: "pd.DataFrame") -> "pd.DataFrame":
    """The rows to judge importance by: only the early ones, if the search is adaptive.

    Such a search soon draws only good values of what matters most, which hides that it matters.
    """
    experiment = experiment_of(result)
    if wave := experiment["search"]["wave"]:
        first = max(np.ravel(wave)[0], _FEWEST_EARLY)
        return ranked[ranked["trial"] < len(experiment["include"]) + first]
    return ranked


def ranks_of(scores: "pd.Series") -> np.ndarray:
    """Of scores that are in order. Equal neighbours share one, as their order says nothing."""
    scores = scores.fillna(np.inf)
    return (scores != scores.shift()).cumsum().to_numpy()


def importances(ranked: "pd.DataFrame", axes: list[Axis]) -> dict[str, float]:
    """Each hyperparameter's importance, by Optuna's PED-ANOVA on ranks, so divergence counts."""
    ranked_by = "curve_score" if "curve_score" in ranked else "score"
    if len(ranked) < _FEWEST_FOR_A_TREND or len(axes) < 2 or ranked[ranked_by].nunique() < 2:
        return {}
    ranked = ranked.iloc[spread_out(len(ranked), MOST_FOR_IMPORTANCES)]
    columns = {axis.name: axis.coordinates(ranked[axis.name]) for axis in axes}
    # An included trial may have null where the others have a range.
    is_known = ~np.isnan([*columns.values()]).any(axis=0)
    ranges = {axis.name for axis in axes if "low" in axis.form}
    ranks = ranks_of(ranked[ranked_by])[is_known].tolist()
    known = {name: column[is_known].tolist() for name, column in columns.items()}
    # The best quarter, but never reaching into those that tie for last.
    ahead = sum(rank < max(ranks) for rank in ranks)
    if ahead < 2:
        return {}
    share = min(0.25, (ahead - 0.5) / len(ranks))
    spans = {
        name: distribution_of(Range(min(x), max(x)) if name in ranges else sorted(set(x)))
        for name, x in known.items()
    }
    with quiet_optuna() as optuna:
        study = optuna.create_study()
        for nth, rank in enumerate(ranks):
            params = {name: values[nth] for name, values in known.items()}
            trial = optuna.trial.create_trial(params=params, distributions=spans, value=rank)
            study.add_trial(trial)
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=share)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
