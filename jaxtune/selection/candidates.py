"""What a run ranks, and the one rule that ranks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from jaxtune.selection import lineage
from jaxtune.selection.constraints import excess_of
from jaxtune.selection.members import Members
from jaxtune.selection.objective import Objective

Who = tuple[int, int | None]
"""A candidate's trial, and its seed where members are ranked one by one."""


class Ranking(NamedTuple):
    """Each array but `order` has a row for each candidate."""

    order: np.ndarray  # the candidates, best first
    rank: np.ndarray  # from 0 for the best, and equal for those that tie
    score: np.ndarray  # the mean over the members that have one, and then over tasks, or else NaN
    utility: np.ndarray  # likewise, of what they are ranked by. Higher is better
    is_complete: np.ndarray  # every member has a score, or a failed environment
    recorded: dict[str, np.ndarray]  # the means of the recorded metrics
    excess: np.ndarray  # over the constraints. It is 0 or less for the feasible

    @property
    def violation(self) -> np.ndarray:
        return np.maximum(self.excess, 0)

    @property
    def is_eligible(self) -> np.ndarray:
        """Whole and feasible."""
        return self.is_complete & (self.violation == 0)


def rank(members: Members, objective: Objective, rows: np.ndarray) -> Ranking:
    """Order candidates, given the `rows` [candidates, members of each].

    A diverged member ranks its candidate down, and a higher rung may rank it up. Then the feasible
    come first, and the others by how near they are. Ties go to the earlier one.
    """
    by_task = rows.reshape(len(rows), max(rows.shape[1] // members.seeds, 1), -1)
    scale, tasks = members.scale, members.task[by_task]
    score, curve = (
        scale.normalised(x[by_task], tasks) for x in (members.score, members.curve_score)
    )
    has_score, dropped, failed = ~np.isnan(score), members.dropped[by_task], members.failed[by_task]

    def over_seeds(values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # NaN where no seed has a score
            return np.where(has_score, values, 0).sum(axis=2) / has_score.sum(axis=2)

    to_rank_by = objective.to_rank_by(score, curve, members.noise)
    mean, utility = (over_seeds(x).mean(axis=1) for x in (score, objective.utility(to_rank_by)))
    recorded = {
        name: objective.over_tasks(name, over_seeds(members.recorded[name][by_task]))
        for name in objective.record
    }
    excess, is_scored = excess_of(objective.bounds, recorded, len(rows)), ~np.isnan(mean)
    is_complete = (has_score | failed).all(axis=(1, 2)) & is_scored
    rung = np.where(is_scored, members.rung_to_rank_by[rows].max(axis=1), 0)
    is_blamed = (dropped & ~failed).any(axis=(1, 2)) | dropped.all(axis=2).any(axis=1)
    badness = np.nan_to_num(-utility, nan=np.inf), np.maximum(excess, 0)
    keys = np.stack([*badness, -rung, ~is_complete, is_blamed, ~is_scored])
    order = np.lexsort(keys)
    ranks = np.empty(len(order), int)
    ranks[order] = np.r_[0, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0).cumsum()]
    return Ranking(order, ranks, mean, utility, is_complete, recorded, excess)


def best_member(members: Members, objective: Objective, among: np.ndarray) -> int | None:
    """The row of the one with the best last score, if any of those rows has a score."""
    ranking = rank(members, objective.by_last_score(), among[:, None])
    best = int(among[ranking.order[0]])
    return None if np.isnan(members.score[best]) else best


@dataclass(frozen=True)
class Candidates:
    """What can win a run, numbered from 0. Usually those are trials, with all their members."""

    seeds: int
    tasks: int = 1

    noun: ClassVar[str] = "trial"
    key: ClassVar[tuple[str, ...]] = ("trial",)
    """The columns of a table that name one."""
    counted_statuses: ClassVar[tuple[str, ...]] = ("diverged", "failed")
    """A leaderboard tells how many of each one's members have these."""

    @staticmethod
    def of(seeds: int, clones: bool, tasks: int = 1) -> "Candidates":
        return Clones(seeds) if clones else Candidates(seeds, tasks)

    @property
    def size(self) -> int:
        """The members of each."""
        return self.seeds * self.tasks

    def count(self, trials: int) -> int:
        return trials * self.seeds * self.tasks // self.size

    def number_of(self, who: Who) -> int:
        return who[0]

    def who(self, number: int) -> Who:
        return int(number), None

    def name_of(self, who: Who) -> str:
        trial, seed = who
        has_seed = seed is not None and self.seeds > 1
        return f"trial {trial}, seed {seed}" if has_seed else f"trial {trial}"

    def rows(self, members: Members) -> np.ndarray:
        """[candidates, size]: the members of each."""
        return np.arange(len(members)).reshape(-1, self.size)

    def rank(self, members: Members, objective: Objective) -> Ranking:
        return rank(members, objective, self.rows(members))

    def rivals(self, structures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The groups that a scheduler compares, as `rows`, given each structure's members."""
        return [np.sort(np.concatenate(structures)).reshape(-1, self.size)]

    def baseline(self, included: int, trials: int) -> int | None:
        """The trial that others must beat: the first included one, in a search."""
        return 0 if 0 < included < trials else None

    def lineage_columns(self, inherited: Sequence[str]) -> list[str]:
        """Those of lineage.csv, if there is one."""
        return []


class Clones(Candidates):
    """Members that copy each other are ranked one by one, as a trial's seeds part ways."""

    noun = "member"
    key = ("trial", "seed")
    counted_statuses = ()

    @property
    def size(self) -> int:
        return 1

    def number_of(self, who: Who) -> int:
        return who[0] * self.seeds + (who[1] or 0)

    def who(self, number: int) -> Who:
        return divmod(int(number), self.seeds)

    def rivals(self, structures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The members of one structure and one seed are a population."""
        return [its[seed :: self.seeds, None] for its in structures for seed in range(self.seeds)]

    def baseline(self, included: int, trials: int) -> int | None:
        return None

    def lineage_columns(self, inherited: Sequence[str]) -> list[str]:
        return lineage.columns(inherited)
