"""What to try next, where a run's data show it."""

from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.text import brief
from jaxtune.results.axes import axes_of, edge_notes, entries_of
from jaxtune.results.run_data import RunData, experiment_of, is_pbt

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_TO_TIE, _LEADERS, _FEWEST_EVALUATIONS, _POINTS = 4, 5, 6, 10
_FEW_RETRAININGS = 2


def what_to_try(result: RunData) -> list[str]:
    if result.best is None:
        return []
    entries = entries_of(result)
    total = experiment_of(result)["total_steps"]
    finished = entries[entries["steps"] >= total].dropna(subset="score")
    if tie := _tie(result, finished):
        return [tie]
    notes = edge_notes(entries, axes_of(result, entries)) + _few_retrainings(result)
    if is_rising(_leaders_curve(result, finished, total)):
        notes.append(
            "The leaders' scores were still improving at the end. Raise total_steps, or train the "
            "best agent further with init_from."
        )
    return notes


def _few_retrainings(result: RunData) -> list[str]:
    leaders = (result.summary["validation"] or {}).get("leaders")
    if not leaders or leaders[0]["low"] is None or leaders[0]["seeds"] > _FEW_RETRAININGS:
        return []
    return [
        f"The winner's interval is wide, as it rests on {leaders[0]['seeds']} retrainings. For a "
        "narrower one, resume the run with validate.retrainings=24."
    ]


def _tie(result: RunData, finished: "pd.DataFrame") -> str | None:
    best = finished["score"].agg(result.summary["mode"])
    tied = int((finished["score"] == best).sum())
    if len(finished) < _FEWEST_TO_TIE or tied <= len(finished) / 2:
        return None
    who = f"{tied:,} of the {len(finished):,} {'members' if is_pbt(result) else 'trials'}"
    scores, sign = result.metrics["score"], 1 if result.summary["mode"] == "max" else -1
    if (sign * scores >= sign * best).all():
        return (
            f"{who} that finished tie at {brief(best)}, and none ever did worse. If they have "
            "learnt nothing, raise total_steps, or search a shaped reward with hparams.env. If the "
            "task is too easy, score on a harder eval.env."
        )
    return (
        f"{who} that finished tie at {brief(best)}, which may be the most there is. To tell them "
        "apart, lower total_steps, or score on a harder eval.env."
    )


def _leaders_curve(result: RunData, finished: "pd.DataFrame", total: int) -> np.ndarray:
    """Their mean score at even steps, with higher being better. Empty if too little is known."""
    key = ["trial", "seed"] if is_pbt(result) else ["trial"]
    rows = result.metrics.merge(finished[key].head(_LEADERS)).dropna(subset="score")
    members = [its for _, its in rows.groupby(["trial", "seed"])]
    points = min([_POINTS, *map(len, members)])
    if not members or points < _FEWEST_EVALUATIONS:
        return np.empty(0)
    steps = np.linspace(0, total, points + 1)[1:]
    curve = np.mean([np.interp(steps, its["step"], its["score"]) for its in members], axis=0)
    return curve if result.summary["mode"] == "max" else -curve


def is_rising(curve: np.ndarray) -> bool:
    """Whether its last third gains a tenth of its range, beyond noise, and has not levelled off."""
    if not len(curve):
        return False
    third = len(curve) // 3
    gain = curve[-third:].mean() - curve[-2 * third : -third].mean()
    noise = np.diff(curve, 2).std() / np.sqrt(6)  # of one point, whatever the trend
    is_clear = gain > max(0.1 * np.ptp(curve), 3 * noise * np.sqrt(2 / third))
    return bool(is_clear and curve[-1] - curve[-3] > 0.02 * np.ptp(curve))
