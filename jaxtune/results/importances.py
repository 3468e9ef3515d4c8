"""How much each hyperparameter matters, by Optuna's PED-ANOVA."""

from jaxtune.config.distributions import distribution_of, quiet_optuna
from jaxtune.config.values import Range


def importances_of(
    columns: dict[str, list[float]], ranges: set[str], ranks: list[int]
) -> dict[str, float]:
    """Columns that are not among the `ranges` count as choices. A lower rank is better."""
    # The best quarter, but never reaching into those that tie for last.
    ahead = sum(rank < max(ranks) for rank in ranks)
    if ahead < 2:
        return {}
    share = min(0.25, (ahead - 0.5) / len(ranks))
    spans = {
        name: distribution_of(Range(min(x), max(x)) if name in ranges else sorted(set(x)))
        for name, x in columns.items()
    }
    with quiet_optuna() as optuna:
        study = optuna.create_study()
        for nth, rank in enumerate(ranks):
            params = {name: values[nth] for name, values in columns.items()}
            study.add_trial(
                optuna.trial.create_trial(params=params, distributions=spans, value=rank)
            )
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=share)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
