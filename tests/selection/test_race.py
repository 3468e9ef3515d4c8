"""The race among the leaders, and its intervals."""

import numpy as np
import pytest
from scipy import stats

from jaxtune.selection.estimates import Collapses, estimates, is_clearly_ahead
from jaxtune.selection.objective import Objective
from jaxtune.selection.race import Leader, race
from jaxtune.selection.race_sizes import RaceSizes, Retrainings, race_of

NAN, SEEN = np.nan, Collapses(trainings=32)
MAX, MIN = Objective("max", "curve"), Objective("min", "curve")


def rows(*scores, curves=None, status="diverged"):
    return [
        {"trial": trial, "population": None, "score": value}
        | {"status": status if np.isnan(value) else "finished"}
        | ({"curve_score": curves[trial]} if curves else {})
        for trial, its in enumerate(scores)
        for value in its
    ]


def test_the_winner_is_chosen_by_its_retrainings():
    ranked = estimates(rows([1, 2, 3], [90, NAN, 91], [10, 11, 12], [NAN] * 3), MAX, SEEN)
    assert [(x.trial, x.mean, x.lost) for x in ranked] == [(2, 11, 0), (0, 2, 0), (1, 90.5, 1)]
    assert is_clearly_ahead(ranked[:2], MAX)
    assert not is_clearly_ahead(ranked, MAX)
    assert is_clearly_ahead(estimates(rows([10, 11, 12], [1, 2, 3]), MIN, SEEN), MIN)
    for scores, is_clear in [([[5] * 3] * 2, False), ([[1, 1], [0, 0]], False)]:
        assert is_clearly_ahead(estimates(rows(*scores), MAX, SEEN), MAX) == is_clear
    assert is_clearly_ahead(estimates(rows([1] * 3, [0] * 3), MAX, SEEN), MAX)


def test_the_best_mean_wins_and_curves_only_break_ties():
    assert estimates(rows([10, 12], [9, 11], curves=[1, 5]), MAX, SEEN)[0].trial == 0
    assert estimates(rows([10, 12], [11, 11], curves=[1, 5]), MAX, SEEN)[0].trial == 1


def test_an_environments_odd_failure_is_not_held_against_a_config():
    ranked = estimates(rows([1, 2], [90, NAN, 91], [99, NAN, NAN], status="failed"), MAX, SEEN)
    assert [(x.trial, x.lost, x.diverged) for x in ranked] == [(1, 1, 0), (0, 0, 0), (2, 2, 0)]


def test_a_leader_whose_only_retraining_failed_gets_another():
    def retrain(leaders, nths):
        scores = ([NAN if (trial, nth) == (3, 0) else trial for nth in nths] for trial in range(4))
        drawn = rows(*scores, status="failed")
        return [row for row in drawn if row["trial"] in [x.trial for x in leaders]]

    leaders = [Leader(trial, None, 0, NAN, {}) for trial in range(4)]
    found = race([Retrainings(4, 1), Retrainings(2, 3)], leaders, MAX, retrain)
    assert estimates(found, MAX, SEEN)[0].trial == 3


@pytest.mark.parametrize(("curves", "seeds"), [([8, 5], 3), ([5, 8], 8)])
def test_tie_breaks_are_held_while_scores_and_curves_disagree(curves, seeds):
    def retrain(leaders, nths):
        drawn = rows(
            *([10 - trial + nth % 2 * 5 for nth in nths] for trial in (0, 1)), curves=curves
        )
        return [row for row in drawn if row["trial"] in [x.trial for x in leaders]]

    rounds = [Retrainings(2, 3), *[Retrainings(2, 1, is_tie_break=True)] * 5]
    found = race(rounds, [Leader(trial, None, 0, NAN, {}) for trial in (0, 1)], MAX, retrain)
    assert [(x.trial, x.seeds) for x in estimates(found, MAX, SEEN)] == [(0, seeds), (1, seeds)]


def test_a_leader_whose_seeds_missed_a_failure_is_as_unsure_as_its_rivals():
    lucky, other = estimates(rows([500] * 4, [500, 500, 500, 100]), MAX, SEEN)
    assert lucky.high - 500 == pytest.approx(stats.t.ppf(0.975, 3) * np.sqrt(20_000 / 4))
    assert (other.low, other.high) == pytest.approx(stats.t.interval(0.95, 3, 400, 100))


def raced(rounds, draw, baseline=None):
    def retrain(leaders, nths):
        drawn = [(x.trial, draw(x.trial)) for x in leaders for _ in nths]
        fixed = {"population": None, "status": "finished"}
        return [{"trial": trial, "score": value, **fixed} for trial, value in drawn]

    rounds = [Retrainings(*each) for each in rounds]
    leaders = [Leader(trial, None, 0, NAN, {}) for trial in range(rounds[0].top)]
    return estimates(race(rounds, leaders, MAX, retrain, baseline), MAX, SEEN, baseline)


def test_seeds_go_to_the_leaders_in_doubt_and_two_are_always_compared():
    rng, rounds = np.random.default_rng(0), [(6, 5), (4, 3), (2, 8)]
    for means, seeds in [
        ([0, 0, 0, 0, 0, 0], [16, 16, 8, 8, 5, 5]),
        ([99, 0, 0, 0, 0, 0], [16, 16, 5, 5, 5, 5]),
    ]:
        ranked = raced(rounds, lambda trial, means=means: rng.normal(means[trial]))
        assert sorted((each.seeds for each in ranked), reverse=True) == seeds


def test_a_baseline_stays_in_every_round_and_its_spread_leaves_the_leaders_intervals_alone():
    rng, rounds = np.random.default_rng(0), race_of(40, 32, has_baseline=True)
    assert rounds == [x._replace(top=x.top + 1) for x in race_of(40, 32)]
    ranked = raced(rounds, lambda trial: rng.normal(*((0, 1) if trial else (-9000, 1000))), 0)
    winner, (baseline,) = ranked[0], [each for each in ranked if each.trial == 0]
    assert baseline.seeds == winner.seeds == sum(each.seeds for each in rounds)
    assert sum(each.seeds for each in ranked) <= 40 + baseline.seeds
    assert winner.high - winner.low < 3


def test_among_equal_leaders_intervals_hold_and_none_is_clearly_ahead():
    rng = np.random.default_rng(0)
    races = [raced(race_of(8, 32), lambda trial: rng.normal()) for _ in range(400)]
    assert np.mean([x.low < 0 < x.high for x, *_ in races if x.low]) >= 0.92
    assert np.mean([is_clearly_ahead(ranked, MAX) for ranked in races]) <= 0.05


def test_a_race_never_takes_more_than_it_is_given():
    for retrainings in range(4, 300):
        rounds = RaceSizes().within(retrainings, 1000, has_baseline=False)
        assert 0.7 * retrainings <= sum(x.top * x.seeds for x in rounds) <= retrainings
        assert min(x.top for x in rounds) >= 2
