"""The one rule that orders trials and members."""

from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    order: np.ndarray  # trials, best first
    score: np.ndarray  # [trials]: the mean over the members that have one, else NaN
    merit: np.ndarray  # [trials]: likewise, of what they are ranked by
    is_whole: np.ndarray  # [trials]: every member has a score
    rank: np.ndarray  # [trials]: from 0 for the best, and equal for those that tie


def _badness(score: np.ndarray, mode: str) -> np.ndarray:
    return np.nan_to_num(-score if mode == "max" else score, nan=np.inf)


def rank_trials(
    is_lost: np.ndarray,
    score: np.ndarray,
    mode: str,
    rung: np.ndarray | int = 0,
    by: np.ndarray | None = None,
) -> Ranking:
    """Order trials by their mean over seeds, of `by` or else of `score`.

    The arrays are [trials, seeds]. A diverged or failed seed ranks its trial down, a higher rung
    up. Ties go to the lower trial.
    """
    scored = (~np.isnan(score)).sum(axis=1)
    mean, merit = (
        np.where(scored, np.nansum(values, axis=1) / np.maximum(scored, 1), np.nan)
        for values in (score, score if by is None else by)
    )
    is_whole, reached = scored == score.shape[1], np.broadcast_to(rung, score.shape).max(axis=1)
    keys = np.stack([_badness(merit, mode), -reached, ~is_whole, is_lost.any(axis=1), scored == 0])
    keys[1, scored == 0] = 0
    order = np.lexsort(keys)
    rank = np.empty(len(order), int)
    rank[order] = np.r_[0, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0).cumsum()]
    return Ranking(order, mean, merit, is_whole, rank)


def rank_members(score: np.ndarray, mode: str, rung: np.ndarray | int = 0) -> np.ndarray:
    """The indices of the members, best first."""
    column = score[:, None]
    return rank_trials(np.isnan(column), column, mode, np.reshape(rung, (-1, 1))).order


def best_member(score: np.ndarray, mode: str, rung: np.ndarray | int = 0) -> int | None:
    return None if np.isnan(score).all() else int(rank_members(score, mode, rung)[0])
