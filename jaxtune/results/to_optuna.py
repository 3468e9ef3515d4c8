"""Export a run as an Optuna study, with an Optuna trial for each of its candidates."""

import math
from typing import TYPE_CHECKING, Any

from jaxtune.core.errors import ConfigError
from jaxtune.space.forms import Range, holds
from jaxtune.space.optuna_distributions import distribution_of, quiet_optuna
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    curves_of,
    experiment_of,
    members_of,
    objective_of,
)

if TYPE_CHECKING:
    from optuna import Study
    from optuna.storages import BaseStorage


def study_of(result: RunData, storage: "str | BaseStorage | None", name: str) -> "Study":
    candidates, table = candidates_of(result), members_of(result)
    named_by, ranking = [*candidates.key], candidates.rank(table, objective_of(result))
    members: Any = result.members[result.members["status"] != "pending"]
    written = experiment_of(result)["hparams"]
    forms = {key: _form(written[key], members[key].tolist()) for key in result.varied}
    distributions = {key: distribution_of(form) for key, form in forms.items()}
    curves: dict[object, Any] = dict(iter(curves_of(result).groupby(named_by)))
    with quiet_optuna() as optuna:
        try:
            direction = f"{result.summary['mode']}imize"
            study = optuna.create_study(storage=storage, study_name=name, direction=direction)
        except optuna.exceptions.DuplicatedStudyError:
            problem = f"the storage already has a study called {name}. Give another study_name."
            raise ConfigError(problem) from None
        for who, rows in members.groupby(named_by):
            number = candidates.number_of((who[0], who[-1]))
            score, state = float(ranking.score[number]), optuna.trial.TrialState.COMPLETE
            recorded = {name: _plain(float(x[number])) for name, x in ranking.recorded.items()}
            # Where Optuna keeps them, so that its best trial is a feasible one.
            constraints = {"constraints": [float(ranking.excess[number])]}
            if rows["score"].isna().any():
                state = optuna.trial.TrialState.FAIL
            elif "rung" in rows and (rows["status"] == "stopped").any():
                state = optuna.trial.TrialState.PRUNED
            curve = curves[who].groupby("step")["score"].mean().dropna() if who in curves else {}
            trial = optuna.trial.create_trial(
                state=state,
                value=None if state == optuna.trial.TrialState.FAIL else score,
                params={key: _plain(rows[key].tolist()[0], forms[key]) for key in forms},
                distributions=distributions,
                intermediate_values={int(step): value for step, value in curve.items()},
                user_attrs=dict(zip(named_by, map(int, who), strict=True)) | recorded,
                system_attrs=constraints if result.summary["constraints"] else {},
            )
            study.add_trial(trial)
    return study


def _plain(value: Any, form: object = None) -> Any:
    if isinstance(form, Range):
        return type(form.low)(value)
    return None if isinstance(value, float) and math.isnan(value) else value


def _form(written: object, values: list[object]) -> Range | list[object]:
    """The range that was searched, widened for any included trial, or else the values seen."""
    seen = list(dict.fromkeys(map(_plain, values)))
    if (
        not isinstance(written, dict)
        or "low" not in written
        or any(isinstance(x, str | None) for x in seen)
    ):
        return seen
    form = Range(**written)
    if all(holds(form, value) for value in seen):
        return form
    low, high = (type(form.low)(pick([form.low, form.high, *seen])) for pick in (min, max))
    return Range(low, high, form.log and low > 0)
