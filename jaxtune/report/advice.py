"""What to try next, where a run's data show it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.text import brief, counted
from jaxtune.report.axes import axes_of
from jaxtune.report.commands import (
    more_retrainings,
    more_steps,
    more_trials,
    retrain_command,
    search_command,
)
from jaxtune.report.edges import edges_of
from jaxtune.space.env_hparams import PREFIX
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    curves_of,
    experiment_of,
    leaders_of,
    members_of,
    objective_of,
    steps_of_a_training,
    tasks_of,
    trained_candidates,
    tuned_a_function,
)

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_TO_TIE, _LEADERS, _FEWEST_EVALUATIONS, _POINTS = 4, 5, 6, 10
_NARROW = 0.1  # a range, as a share of its scores


def what_to_try(result: RunData) -> list[str]:
    if result.best is None:
        return []
    ranked = trained_candidates(result)
    if not result.best.feasible:
        return [_towards_the_feasible(result)]
    finished = ranked[ranked["steps"] >= steps_of_a_training(result)].dropna(subset="score")
    if tie := _tie(result, finished):
        return [tie]
    notes = [*_doubtful_ranges(result), *_wider_ranges(result, ranked), *_few_retrainings(result)]
    if is_rising(_leaders_curve(result, finished)):
        longer = f"To train the winner for longer: {retrain_command(result, more_steps(result, 2))}"
        longer = "Let the function train for longer." if tuned_a_function(result) else longer
        notes.append(f"The leaders' scores were still improving at the end. {longer}")
    return notes


def _towards_the_feasible(result: RunData) -> str:
    """Learners do not see the constraints, so something that is searched must move the metric."""
    forms = experiment_of(result)["hparams"]
    if tuned_a_function(result):
        return "In a new run, widen the ranges, or loosen the bound."
    if not any(name.startswith(PREFIX) for name in result.varied):
        return (
            "Learners do not see the constraints. Put a penalty in the reward, and search its "
            "weight under hparams.env."
        )
    advice = "In a new run, widen the ranges under hparams.env, or loosen the bound."
    is_drawn = any(isinstance(x, dict) and "low" in x for x in forms.values())
    can_go_on = is_drawn and not result.summary["clones"]
    return f"{advice} Or search on: {more_trials(result)}" if can_go_on else advice


def _doubtful_ranges(result: RunData) -> Iterator[str]:
    """Where a range that the run has found may give a task too much weight, or too little."""
    members, utility = members_of(result), objective_of(result).utility
    low, high, is_given = members.scale
    for task in np.flatnonzero(~is_given).tolist():
        name, width = brief(members.tasks.names[task]), high[task] - low[task]
        lead = utility(members.score[members.task == task]) - max(
            utility(low)[task], utility(high)[task]
        )
        found = f"The range that was found for {name} is {brief(low[task])} to {brief(high[task])}"
        if far := int((lead > width).sum()):
            problem = f"so {counted(far, 'score')} far better than that count for little more"
        elif width < _NARROW * max(abs(low[task]), abs(high[task])):
            problem = "so differences that may be noise count in full"
        else:
            continue
        yield f"{found}, {problem}. If that is wrong, give the task a range."


def _wider_ranges(result: RunData, ranked: "pd.DataFrame") -> Iterator[str]:
    if not result.lineage.empty:  # a clone's last values say little of the score that it inherited
        return
    for edge in edges_of(ranked, axes_of(result, ranked)):
        limits = result.summary["limits"].get(edge.axis.name)
        if limits and (wider := edge.widened(limits[edge.side])):
            command = search_command(result, {f"hparams.{edge.axis.name}": wider})
            side = "lower" if edge.side == "low" else "upper"
            yield (
                f"The best values of {edge.axis.name} sit at the {side} edge of its range, "
                f"{brief(edge.bound)}. To search further: {command}"
            )


def _few_retrainings(result: RunData) -> list[str]:
    leaders = leaders_of(result)
    if not leaders or leaders[0].low is not None or leaders[0].has_no_spread:
        return []
    return [f"For an interval, retrain the leaders on more seeds: {more_retrainings(result)}"]


def _tie(result: RunData, finished: "pd.DataFrame") -> str | None:
    objective = objective_of(result)
    best = finished["score"].agg(objective.mode)
    tied = int((finished["score"] == best).sum())
    if len(finished) < _FEWEST_TO_TIE or tied <= len(finished) / 2:
        return None
    who = f"{tied:,} of the {len(finished):,} {candidates_of(result).noun}s"
    if tuned_a_function(result):
        return f"{who} that finished tie at {brief(best)}. Return a score that tells them apart."
    if (objective.utility(curves_of(result)["score"].to_numpy()) >= objective.utility(best)).all():
        longer = search_command(result, more_steps(result, 4))
        return (
            f"{who} that finished tie at {brief(best)}, and none ever did worse. If the task is "
            "too easy, score on a harder eval.env. If they have learnt nothing, search a shaped "
            f"reward with hparams.env, or for longer: {longer}"
        )
    return (
        f"{who} that finished tie at {brief(best)}, which may be the most there is. To tell them "
        "apart, start a run with a lower total_steps, or score on a harder eval.env."
    )


def _leaders_curve(result: RunData, finished: "pd.DataFrame") -> np.ndarray:
    """Their mean score at even steps, with higher being better. Empty if too little is known."""
    leaders = finished[[*candidates_of(result).key]].head(_LEADERS)
    rows = curves_of(result).merge(leaders).dropna(subset="score")
    members = [its for _, its in rows.groupby(["trial", "seed"])]
    points = min([_POINTS, *map(len, members)])
    if not members or points < _FEWEST_EVALUATIONS:
        return np.empty(0)
    steps = np.linspace(0, max(tasks_of(result).steps), points + 1)[1:]
    curve = np.mean([np.interp(steps, its["step"], its["score"]) for its in members], axis=0)
    return objective_of(result).utility(curve)


def is_rising(curve: np.ndarray) -> bool:
    """Whether its last third gains a tenth of its range, beyond noise, and has not levelled off."""
    if not len(curve):
        return False
    third = len(curve) // 3
    gain = curve[-third:].mean() - curve[-2 * third : -third].mean()
    noise = np.diff(curve, 2).std() / np.sqrt(6)  # of one point, whatever the trend
    is_clear = gain > max(0.1 * np.ptp(curve), 3 * noise * np.sqrt(2 / third))
    return bool(is_clear and curve[-1] - curve[-3] > 0.02 * np.ptp(curve))
