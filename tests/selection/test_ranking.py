"""From episodes to scores, and from the table of members to a ranking."""

from types import SimpleNamespace

import numpy as np
import pytest

from jaxtune.selection.candidates import Candidates
from jaxtune.selection.members import Members
from jaxtune.selection.objective import Objective

NAN = np.nan


def order_of(scores, mode="max", failed=()):
    members = Members(*np.shape(scores))
    members.score[:] = np.ravel(scores)
    members.dropped[:], members.failed[list(failed)] = np.isnan(members.score), True
    return Candidates(members.seeds).rank(members, Objective(mode)).order.tolist()


@pytest.mark.parametrize(
    ("aggregate", "score"), [("mean", 16), ("median", 3.5), ("iqm", 4), ("min", 0), ("max", 100)]
)
def test_aggregates(aggregate, score):
    played = SimpleNamespace(
        info={}, returns=[[100, 0, 1, 2, 3, 4, 7, 11]], lengths=None, metric=None
    )
    assert Objective(aggregate=aggregate).scores(played).tolist() == [score]


def test_a_lost_seed_ranks_its_trial_down_and_ties_go_to_the_lower():
    scores = [[99, NAN], [NAN, NAN], [1, 3], [2, 2], [0, 0]]
    assert order_of(scores) == [2, 3, 4, 0, 1]
    assert order_of(scores, "min") == [4, 2, 3, 0, 1]


def test_an_environments_failure_is_not_held_against_a_trial():
    assert order_of([[1, 1], [5, NAN], [9, NAN]], failed=[3]) == [1, 0, 2]


def test_an_evaluation_without_a_score_leaves_the_rest_of_the_curve():
    members, rows = Members(2, 1), np.arange(2)
    for step, scores in [(10, [NAN, -6]), (20, [-9, -6])]:
        members.steps[:], members.score[:] = step, scores
        members.extend_curves(rows, np.full(2, 20), every=10, sign=1)
    assert members.curve_score.tolist() == [-9, -6]
    assert Candidates(1).rank(members, Objective(rank_by="curve")).order.tolist() == [1, 0]
