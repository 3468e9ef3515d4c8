"""The rows of validation.csv, with each retraining's tasks taken together."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import Row
from jaxtune.selection.members import Members
from jaxtune.selection.objective import Objective

_WORST_FIRST = ("diverged", "failed", "finished")


def over_tasks(rows: Sequence[Row], tuning: Members, objective: Objective) -> list[Row]:
    """A row for each seed of each leader, with the mean of its normalised scores.

    Each recorded metric is a list, with its value on each task. `tuning` sets the scale.
    """
    rows_of: dict[object, list[Row]] = defaultdict(list)
    for row in rows:  # those of a seed come in the order of their tasks
        rows_of[row["trial"], row["population"], row["seed"]].append(row)
    scale, tasks, found = tuning.scale, np.arange(len(tuning.tasks)), []
    for its in rows_of.values():
        row = {name: its[0][name] for name in ("trial", "seed", "population")}
        for name in its[0].keys() & {"score", "curve_score"}:
            row[name] = float(scale.normalised([each[name] for each in its], tasks).mean())
        row["status"] = min((each["status"] for each in its), key=_WORST_FIRST.index)
        found.append(row | {name: [each[name] for each in its] for name in objective.record})
    return found
