"""What a run ranks, and the one rule that ranks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from jaxtune.selection import lineage
from jaxtune.selection.members import Members
from jaxtune.selection.objective import Objective

Who = tuple[int, int | None]
"""A candidate's trial, and its seed where members are ranked one by one."""


class Ranking(NamedTuple):
    """Each array but `order` has a row for each candidate."""

    order: np.ndarray  # the candidates, best first
    rank: np.ndarray  # from 0 for the best, and equal for those that tie
    score: np.ndarray  # the mean over the members that have one, or else NaN
    utility: np.ndarray  # likewise, of what they are ranked by. Higher is better
    is_whole: np.ndarray  # every member has a score, or a failed environment


def rank(members: Members, objective: Objective, rows: np.ndarray) -> Ranking:
    """Order candidates, given the `rows` [candidates, members of each].

    A diverged member ranks its candidate down, and a higher rung may rank it up. Ties go to the
    earlier one.
    """
    score, dropped, failed = members.score[rows], members.dropped[rows], members.failed[rows]
    to_rank_by = objective.to_rank_by(score, members.curve_score[rows], members.noise)
    scored = (~np.isnan(score)).sum(axis=1)
    mean, utility = (
        np.where(scored, np.nansum(values, axis=1) / np.maximum(scored, 1), np.nan)
        for values in (score, objective.utility(to_rank_by))
    )
    is_whole = (~np.isnan(score) | failed).all(axis=1) & (scored > 0)
    rung = np.where(scored, members.rung_to_rank_by[rows].max(axis=1), 0)
    is_blamed = (dropped & ~failed).any(axis=1) | dropped.all(axis=1)
    keys = np.stack([np.nan_to_num(-utility, nan=np.inf), -rung, ~is_whole, is_blamed, scored == 0])
    order = np.lexsort(keys)
    ranks = np.empty(len(order), int)
    ranks[order] = np.r_[0, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0).cumsum()]
    return Ranking(order, ranks, mean, utility, is_whole)


def best_member(members: Members, objective: Objective, among: np.ndarray) -> int | None:
    """The row of the one with the best last score, if any of those rows has a score."""
    ranking = rank(members, Objective(objective.mode), among[:, None])
    best = int(among[ranking.order[0]])
    return None if np.isnan(members.score[best]) else best


@dataclass(frozen=True)
class Candidates:
    """What can win a run, numbered from 0. Usually those are trials, each with all its `seeds`."""

    seeds: int

    noun: ClassVar[str] = "trial"
    key: ClassVar[tuple[str, ...]] = ("trial",)
    """The columns of a table that name one."""
    counted_statuses: ClassVar[tuple[str, ...]] = ("diverged", "failed")
    """A leaderboard tells how many of each one's members have these."""

    @staticmethod
    def of(seeds: int, clones: bool) -> "Candidates":
        return Clones(seeds) if clones else Candidates(seeds)

    @property
    def size(self) -> int:
        """The members of each."""
        return self.seeds

    def count(self, trials: int) -> int:
        return trials * self.seeds // self.size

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
        return [np.sort(np.concatenate(structures)).reshape(-1, self.seeds)]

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
