"""The one rule that orders trials and members."""

from typing import NamedTuple

import numpy as np


class Standings(NamedTuple):
    order: np.ndarray  # trials, best first
    score: np.ndarray  # [trials]: the mean over the members that have one, else NaN
    is_whole: np.ndarray  # [trials]: every member has a score


def _badness(score: np.ndarray, mode: str) -> np.ndarray:
    return np.nan_to_num(-score if mode == "max" else score, nan=np.inf)


def rank_trials(is_lost: np.ndarray, score: np.ndarray, mode: str) -> Standings:
    """Both arrays are [trials, seeds]. A lost seed ranks its trial down; ties go to the lower."""
    scored = (~np.isnan(score)).sum(axis=1)
    mean = np.where(scored, np.nansum(score, axis=1) / np.maximum(scored, 1), np.nan)
    has_lost_a_seed = is_lost.any(axis=1)
    is_whole = scored == score.shape[1]
    order = np.lexsort((_badness(mean, mode), ~is_whole, has_lost_a_seed, scored == 0))
    return Standings(order, mean, is_whole)


def best_member(score: np.ndarray, mode: str) -> int | None:
    return None if np.isnan(score).all() else int(_badness(score, mode).argmin())
