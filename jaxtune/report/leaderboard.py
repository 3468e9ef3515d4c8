"""The table of a run's candidates that the terminal and the page show."""

from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.text import plain, table
from jaxtune.store.run_data import (
    RunData,
    candidates_of,
    leaders_of,
    objective_of,
    ranked_candidates,
    tasks_of,
)

if TYPE_CHECKING:
    import pandas as pd

_MOST_TASKS = 6


def leaderboard(result: RunData) -> "pd.DataFrame":
    """The candidates, best first, with the columns that say something in this run."""
    candidates, ranked = candidates_of(result), ranked_candidates(result)
    retrainings = _retrainings(result)
    columns = [*candidates.key] if candidates.seeds > 1 else ["trial"]
    objective, tasks = objective_of(result), tasks_of(result).names
    columns += ["validated", *retrainings, *objective.score_columns, *objective.columns]
    columns += [f"score.{name}" for name in tasks if len(tasks) <= _MOST_TASKS] + ["win_rate"]
    if candidates.size > candidates.tasks:
        columns.insert(columns.index("score") + 1, "score_std")
    columns += [name for name in candidates.counted_statuses if ranked[name].any()]
    shown = ranked.assign(**retrainings).filter([*columns, "steps", *result.varied])
    for name in result.varied:  # an empty cell is null, unless the trial is yet to be drawn
        is_null = shown[name].isna() & (shown["steps"] > 0)
        shown[name] = shown[name].astype(object).mask(is_null, "null")
    return shown


def _retrainings(result: RunData) -> dict[str, np.ndarray]:
    """Columns of how many each leader had, if they differ, and of how many gave no score."""
    leaders, counts = leaders_of(result), {}
    if len({x.seeds + x.lost for x in leaders}) > 1:
        counts["retrained"] = [x.seeds + x.lost for x in leaders]
    if any(x.lost for x in leaders):
        counts["lost"] = [x.lost for x in leaders]
    others = [np.nan] * (len(ranked_candidates(result)) - len(leaders))
    return {name: np.array([*column, *others], object) for name, column in counts.items()}


def frame_text(frame: "pd.DataFrame") -> str:
    return plain(table(list(frame.columns), frame.astype(object).itertuples(index=False)))
