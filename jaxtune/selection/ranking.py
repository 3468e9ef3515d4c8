"""The one rule that orders trials and members."""

from typing import NamedTuple

import numpy as np

_DEVIATIONS = 4  # of one evaluation's noise
_TIE_BREAK = 1e-9


class Ranking(NamedTuple):
    order: np.ndarray  # trials, best first
    score: np.ndarray  # [trials]: the mean over the members that have one, else NaN
    merit: np.ndarray  # [trials]: likewise, of what they are ranked by
    is_whole: np.ndarray  # [trials]: every member has a score, or a failed environment
    rank: np.ndarray  # [trials]: from 0 for the best, and equal for those that tie


def merit_of(score: np.ndarray, curve_score: np.ndarray, noise: float | None) -> np.ndarray:
    """Curve scores, kept as near to the last scores as the `noise` of an evaluation explains.

    So a curve decides between last scores that luck could have swapped, and between no others.
    """
    if noise is None:
        return curve_score
    near = np.clip(curve_score, score - _DEVIATIONS * noise, score + _DEVIATIONS * noise)
    return near + _TIE_BREAK * (curve_score - near)


def _badness(score: np.ndarray, mode: str) -> np.ndarray:
    return np.nan_to_num(-score if mode == "max" else score, nan=np.inf)


def rank_trials(
    is_lost: np.ndarray,
    score: np.ndarray,
    mode: str,
    rung: np.ndarray | int = 0,
    by: np.ndarray | None = None,
    failed: np.ndarray | bool = False,
) -> Ranking:
    """Order trials by their mean over seeds, of `by` or else of `score`.

    The arrays are [trials, seeds]. A lost seed ranks its trial down, unless it was lost because
    its environment `failed`. A higher rung ranks it up. Ties go to the lower trial.
    """
    scored = (~np.isnan(score)).sum(axis=1)
    mean, merit = (
        np.where(scored, np.nansum(values, axis=1) / np.maximum(scored, 1), np.nan)
        for values in (score, score if by is None else by)
    )
    is_whole = (~np.isnan(score) | failed).all(axis=1) & (scored > 0)
    reached = np.broadcast_to(rung, score.shape).max(axis=1)
    is_blamed = (is_lost & np.logical_not(failed)).any(axis=1) | (is_lost.all(axis=1))
    keys = np.stack([_badness(merit, mode), -reached, ~is_whole, is_blamed, scored == 0])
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
