"""The best policies that members have had, since one that has solved a task may forget it again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from jaxtune.selection.members import Members
from jaxtune.selection.objective import Objective
from jaxtune.store.agent_copies import AgentCopy
from jaxtune.store.checkpoints import Arrays

MOST_SNAPSHOTS = 8  # for each task, so that a wide run's memory and checkpoints do not double

CopyAgents = Callable[[np.ndarray], Sequence[AgentCopy]]
"""Copies the agents of these members as they are now. It gives none if they have no agents."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The agent of the `member` in that row, at the evaluation at `step`.

    `badness` has its violation of any constraints, and then its score, turned so lower is better.
    """

    member: int
    step: int
    badness: list[float]
    copy: AgentCopy


class Snapshots:
    """Each member's best evaluated policy, for the members whose best is among the run's best.

    They do not depend on the order in which members are evaluated. Of equal scores the later wins.
    """

    def __init__(self, saved: Arrays | None = None) -> None:
        copies = (AgentCopy.from_array(array) for array in (saved or {}).values())
        self._kept = [Snapshot(**copy.notes["snapshot"], copy=copy) for copy in copies]

    def __iter__(self) -> Iterator[Snapshot]:
        return iter(sorted(self._kept, key=lambda x: (x.badness, -x.step, x.member)))

    def saved(self) -> Arrays:
        """As a section of a checkpoint."""
        return {f"{x.member}-{x.step}": x.copy.as_array() for x in self}

    def update(
        self, rows: np.ndarray, members: Members, objective: Objective, copy_agents: CopyAgents
    ) -> None:
        """Keep those of these members, just evaluated, that are now among the best."""
        rows = rows[~np.isnan(members.score[rows])]
        badness = badness_of(members, objective, rows)
        entries = [(x.badness, -x.step, x.member) for x in self._kept]
        entries += zip(badness, (-members.steps[rows]).tolist(), rows.tolist(), strict=True)
        by_task: dict[int, dict[int, tuple[int, list[float]]]] = {}
        for bad, minus_step, row in sorted(entries):
            if len(its := by_task.setdefault(members.task[row], {})) < MOST_SNAPSHOTS:
                its.setdefault(row, (-minus_step, bad))
        best = {row: entry for its in by_task.values() for row, entry in its.items()}
        self._kept = [x for x in self._kept if best.get(x.member) == (x.step, x.badness)]
        if new := sorted(best.keys() - {x.member for x in self._kept}):
            for row, (notes, arrays) in zip(new, copy_agents(np.array(new)), strict=False):
                step, bad = best[row]
                notes = notes | {"snapshot": {"member": row, "step": step, "badness": bad}}
                self._kept.append(Snapshot(row, step, bad, AgentCopy(notes, arrays)))


def badness_of(members: Members, objective: Objective, rows: np.ndarray) -> list[list[float]]:
    """As a `Snapshot` has it, by those members' last evaluations."""
    violation = objective.violation({k: x[rows] for k, x in members.recorded.items()}, len(rows))
    return np.column_stack([violation, -objective.utility(members.score[rows])]).tolist()
