"""The varied hyperparameters as axes of figures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.report.plotly_json import label
from jaxtune.store.run_data import RunData, experiment_of

if TYPE_CHECKING:
    import pandas as pd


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


def ranks_of(scores: "pd.Series") -> np.ndarray:
    """Of scores that are in order. Equal neighbours share one, as their order says nothing."""
    scores = scores.fillna(np.inf)
    return (scores != scores.shift()).cumsum().to_numpy()
