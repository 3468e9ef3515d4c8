"""What a run's recorded metrics came to, and whether they keep their bounds, in sentences."""

from collections.abc import Mapping

from jaxtune.config.compared_settings import bound_text
from jaxtune.core.text import brief, with_interval
from jaxtune.core.types import JsonObject
from jaxtune.store.run_data import RunData, objective_of, ranked_candidates

_MOST_NAMED = 8
_VERDICTS = {
    (True, True): "is clearly met",
    (True, False): "is met, but not clearly",
    (False, False): "is not met, though not clearly",
    (False, True): "is clearly not met",
}


def nothing_feasible(result: RunData) -> list[str]:
    """What is said first, if the winner breaks a bound."""
    if result.best is None or result.best.feasible:
        return []
    broken = [name for name, x in result.best.metrics.items() if x["is_met"] is False]
    bounds = " and ".join(bound_text(x, *result.summary["constraints"][x].values()) for x in broken)
    which = "no trial"
    if ranked_candidates(result)["feasible"].any():
        which += " that was retrained" if result.best.validation else " that trained to the end"
    return [f"Nothing is feasible: {which} has {bounds}. The winner is only the nearest."]


def broken_by_retrainings(result: RunData) -> list[str]:
    """A bound is on the mean over seeds, so a feasible config may still train agents past it."""
    best, objective = result.best, objective_of(result)
    if best is None or not best.feasible or not objective.bounds:
        return []
    rows = result.validation.query(f"status == 'finished' and trial == {best.trial}")
    rows = rows[rows["population"] == best.seed] if "population" in rows else rows
    means = {bound.metric: rows[bound.metric].to_numpy(float) for bound in objective.bounds}
    broken = rows["seed"][objective.violation(means, len(rows)) > 0].nunique()
    line = f"That is the mean: {broken} of its {rows['seed'].nunique()} retrainings broke a bound."
    return [line] if broken else []


def metric_lines(
    result: RunData, metrics: Mapping[str, JsonObject], whose: str, where: str = ""
) -> list[str]:
    """One for each metric that has a bound, and one for the others."""
    bounds, lines = result.summary["constraints"], []
    for name in (x for x in metrics if x in bounds):
        found = metrics[name]
        bound = bound_text(name, *bounds[name].values()).removeprefix(f"{brief(name)} ")
        verdict = _VERDICTS[found["is_met"], found["is_clear"]]
        if found["low"] is None:
            verdict = (
                f"is {'' if found['is_met'] else 'not '}met, on too little to tell how clearly"
            )
        lines.append(f"{whose} {_told(name, found)}{where}, so the bound of {bound} {verdict}.")
    others = [_told(name, x) for name, x in metrics.items() if name not in bounds][:_MOST_NAMED]
    return lines + [f"{whose} {', and its '.join(others)}."] * bool(others)


def _told(name: str, found: JsonObject) -> str:
    if found["mean"] is None:
        return f"{brief(name)} is not finite"
    return f"{brief(name)} is {with_interval(found['mean'], found['low'], found['high'])}"
