"""Which hyperparameters matter: how far each tells the best trials from the rest."""

import numpy as np
import pandas as pd

from jaxtune.report.axes import Axis, ranks_of
from jaxtune.report.plotly_json import spread_out
from jaxtune.space.forms import Range
from jaxtune.space.optuna_distributions import distribution_of, quiet_optuna
from jaxtune.store.run_data import RunData, experiment_of

MOST_FOR_IMPORTANCES = 2000  # from all ranks alike. Optuna's time grows with the square of them
_FEWEST_FOR_A_TREND, _FEWEST_EARLY = 8, 64


def evenly_drawn(result: RunData, ranked: pd.DataFrame) -> pd.DataFrame:
    """The rows to judge importance by: only the early ones, if the search is adaptive.

    Such a search soon draws only good values of what matters most, which hides that it matters.
    """
    experiment = experiment_of(result)
    if wave := experiment["search"]["wave"]:
        first = max(np.ravel(wave)[0], _FEWEST_EARLY)
        return ranked[ranked["trial"] < len(experiment["include"]) + first]
    return ranked


def importances(ranked: pd.DataFrame, axes: list[Axis]) -> dict[str, float]:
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
