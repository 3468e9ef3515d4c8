"""Ranking by the curve, the race among the leaders, and its intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import jaxtune as jt
from jaxtune.report.outcome import outcome
from jaxtune.report.page import page
from jaxtune.run import choices
from jaxtune.run.leaders import Leader, find_winner, worth_retraining
from jaxtune.run.state import RunState
from jaxtune.run.validation import race
from jaxtune.search.checked_scheduler import Copy
from jaxtune.selection.estimates import Collapses, estimates, is_clearly_ahead
from jaxtune.setup.retrainings import Retrainings, default_race, race_of, race_within
from tests.support import score, small, study_of, tune

NAN, SEEN = np.nan, Collapses(trainings=32)


def rows(*scores, curves=None, status="diverged"):
    return [
        {"trial": trial, "population": None, "score": value}
        | {"status": status if np.isnan(value) else "finished"}
        | ({"curve_score": curves[trial]} if curves else {})
        for trial, its in enumerate(scores)
        for value in its
    ]


def state_with(curves, **keys):
    state = RunState(study_of(small(trials=len(curves), **keys)))
    for nth, scores in enumerate(np.transpose(curves), start=1):
        score(state, range(len(curves)), 32 * nth, scores)
    return state


@pytest.mark.parametrize(("rank_by", "order"), [("curve", [1, 0, 2]), ("last", [0, 1, 2])])
def test_leaders_searches_and_halving_follow_rank_by_and_the_score_stays_the_last(rank_by, order):
    keys = {"eval": {"rank_by": rank_by}, "scheduler": jt.Halving(min_steps=96)}
    state = state_with([[0, 0, 10], [9, 9, 9], [99, 90, NAN]], **keys)
    ranking = state.ranking()
    assert ranking.order.tolist() == order
    assert ranking.score[:2].tolist() == [10, 9]
    assert ranking.merit[:2].tolist() == ([5, 9] if rank_by == "curve" else [10, 9])
    assert find_winner(state.study, state).trial == order[0]
    choices.stop_trials(state.study, state, range(3))
    assert np.flatnonzero(~state.stopped).tolist() == order[:1]


def test_a_clone_takes_its_donors_curve_and_pbt_ranks_by_the_last_score_by_default():
    assert study_of(small(scheduler="pbt")).experiment.eval.rank_by == "last"
    state = state_with([[0, 0], [3, 6]], scheduler=jt.PBT(interval=64), eval={"rank_by": "curve"})
    state.record_copies([Copy(0, 1, {"learning_rate": 0.001})], {})
    assert state.curve_score.tolist() == [5, 5]


@pytest.mark.parametrize(("mode", "expected"), [("max", [3, 2, 0]), ("min", [1, 0, 2])])
def test_of_trials_whose_last_scores_tie_the_best_all_along_are_retrained(mode, expected):
    curves = [[300, 500], [100, 500], [500, 500], [0, 501]]
    state = state_with(curves, eval={"mode": mode, "rank_by": "last"})
    assert [leader.trial for leader in worth_retraining(state.study, state, 3)] == expected


def test_the_winner_is_chosen_by_its_retrainings():
    ranked = estimates(rows([1, 2, 3], [90, NAN, 91], [10, 11, 12], [NAN] * 3), "max", SEEN)
    assert [(x.trial, x.mean, x.lost) for x in ranked] == [(2, 11, 0), (0, 2, 0), (1, 90.5, 1)]
    assert is_clearly_ahead(ranked[:2], "max")
    assert not is_clearly_ahead(ranked, "max")
    assert is_clearly_ahead(estimates(rows([10, 11, 12], [1, 2, 3]), "min", SEEN), "min")
    for scores, is_clear in [([[5] * 3] * 2, False), ([[1, 1], [0, 0]], False)]:
        assert is_clearly_ahead(estimates(rows(*scores), "max", SEEN), "max") == is_clear
    assert is_clearly_ahead(estimates(rows([1] * 3, [0] * 3), "max", SEEN), "max")


def test_the_best_mean_wins_and_curves_only_break_ties():
    assert estimates(rows([10, 12], [9, 11], curves=[1, 5]), "max", SEEN)[0].trial == 0
    assert estimates(rows([10, 12], [11, 11], curves=[1, 5]), "max", SEEN)[0].trial == 1


def test_an_environments_odd_failure_is_not_held_against_a_config():
    ranked = estimates(rows([1, 2], [90, NAN, 91], [99, NAN, NAN], status="failed"), "max", SEEN)
    assert [(x.trial, x.lost, x.diverged) for x in ranked] == [(1, 1, 0), (0, 0, 0), (2, 2, 0)]

    state = RunState(study_of(small(trials=3, seeds=2)))
    score(state, range(6), 32, [1, 1, 5, NAN, 9, NAN])
    state.failed[3] = True
    assert state.ranking().order.tolist() == [1, 0, 2]


def test_a_leader_whose_only_retraining_failed_gets_another():
    def retrain(leaders, nths):
        scores = ([NAN if (trial, nth) == (3, 0) else trial for nth in nths] for trial in range(4))
        drawn = rows(*scores, status="failed")
        return [row for row in drawn if row["trial"] in [x.trial for x in leaders]]

    leaders = [Leader(trial, None, 0, NAN, {}) for trial in range(4)]
    found = race([Retrainings(4, 1), Retrainings(2, 3)], leaders, "max", retrain)
    assert estimates(found, "max", SEEN)[0].trial == 3


def test_the_best_last_score_is_retrained_however_noisy_the_curves():
    state = state_with([[90, 10, 90, 80], [80, 10, 90, 79], [70, 10, 90, 78], [0, 0, 0, 81]])
    assert state.ranking().order.tolist() == [0, 1, 2, 3]
    assert [leader.trial for leader in worth_retraining(state.study, state, 2)] == [0, 3]


@pytest.mark.parametrize(("curves", "seeds"), [([8, 5], 3), ([5, 8], 8)])
def test_tie_breaks_are_held_while_scores_and_curves_disagree(curves, seeds):
    def retrain(leaders, nths):
        drawn = rows(
            *([10 - trial + nth % 2 * 5 for nth in nths] for trial in (0, 1)), curves=curves
        )
        return [row for row in drawn if row["trial"] in [x.trial for x in leaders]]

    rounds = [Retrainings(2, 3), *[Retrainings(2, 1, is_tie_break=True)] * 5]
    found = race(rounds, [Leader(trial, None, 0, NAN, {}) for trial in (0, 1)], "max", retrain)
    assert [(x.trial, x.seeds) for x in estimates(found, "max", SEEN)] == [(0, seeds), (1, seeds)]


def test_a_leader_whose_seeds_missed_a_failure_is_as_unsure_as_its_rivals():
    lucky, other = estimates(rows([500] * 4, [500, 500, 500, 100]), "max", SEEN)
    assert lucky.high - 500 == pytest.approx(stats.t.ppf(0.975, 3) * np.sqrt(20_000 / 4))
    assert (other.low, other.high) == pytest.approx(stats.t.interval(0.95, 3, 400, 100))


def raced(rounds, draw, baseline=None):
    def retrain(leaders, nths):
        drawn = [(x.trial, draw(x.trial)) for x in leaders for _ in nths]
        fixed = {"population": None, "status": "finished"}
        return [{"trial": trial, "score": value, **fixed} for trial, value in drawn]

    rounds = [Retrainings(*each) for each in rounds]
    leaders = [Leader(trial, None, 0, NAN, {}) for trial in range(rounds[0].top)]
    return estimates(race(rounds, leaders, "max", retrain, baseline), "max", SEEN, baseline)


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


@pytest.mark.parametrize(
    ("mode", "verdict"),
    [("max", "It is clearly better than the baseline (trial 0), which"), ("min", "It is the base")],
)
def test_the_first_included_trial_is_retrained_and_compared_with_the_winner(mode, verdict):
    result = tune(
        {"learning_rate": jt.Range(0.02, 0.03)},
        include=[{"learning_rate": 0}],
        trials=3,
        total_steps=640,
        eval={"mode": mode, "every": 160},
        validate={"retrainings": 24},
    )
    seeds = result.validation.groupby("trial").size()
    assert seeds[0] == seeds.max() > 3
    assert verdict in outcome(result)
    assert verdict in page(result)


def test_an_included_trial_that_is_retrained_outside_a_race_is_not_called_a_baseline():
    result = tune(include=[{}], trials=1, validate={"top": 2, "seeds": 2})
    assert set(result.validation["trial"]) == {0, 1}
    assert result.summary["validation"]["baseline"] is None
    assert "baseline" not in outcome(result).replace(str(result.path), "")


@pytest.mark.parametrize(
    "keys", [{"validate": {"top": 2}}, {"scheduler": "pbt"}, {"include": [{}] * 2, "trials": 0}]
)
def test_only_a_race_in_a_search_without_clones_has_a_baseline(keys):
    search = {"include": [{}], "validate": {"retrainings": 8}}
    assert study_of(small(**search)).baseline == 0
    assert study_of(small(**search | keys)).baseline is None


def test_among_equal_leaders_intervals_hold_and_none_is_clearly_ahead():
    rng = np.random.default_rng(0)
    races = [raced(race_of(8, 32), lambda trial: rng.normal()) for _ in range(400)]
    assert np.mean([x.low < 0 < x.high for x, *_ in races if x.low]) >= 0.92
    assert np.mean([is_clearly_ahead(ranked, "max") for ranked in races]) <= 0.05


@pytest.mark.parametrize(
    ("trials", "seeds", "now", "as_released"),
    [
        (1, 64, [], []),
        (7, 1, [], []),
        (8, 1, [(2, 2)], [(1, 2)]),
        (32, 1, [(2, 3)], [(2, 4)]),
        (52, 1, [(4, 1), (2, 3)], [(3, 4)]),
        (2, 32, [(2, 3), (2, 3)], [(2, 8)]),
        (999, 1, [(13, 4), (7, 7), (4, 14)], [(10, 16)]),
    ],
)
def test_the_sizes_of_automatic_validation(trials, seeds, now, as_released):
    study = study_of(small(validate="auto", total_steps=10**6))
    experiment = study.experiment.model_copy(update={"seeds": seeds})
    study = replace(study, experiment=experiment, configs=study.configs[:1] * trials)
    assert [x[:2] for x in study.retrainings if not x.is_tie_break] == now
    assert [x[:2] for x in replace(study, stored={"races": False}).retrainings] == as_released


def test_short_trainings_are_retrained_more_often():
    rounds = study_of(small(validate="auto", trials=8)).retrainings
    assert rounds == default_race(80, 0, 8, has_baseline=False)


def test_a_race_never_takes_more_than_it_is_given():
    for retrainings in range(4, 300):
        rounds = race_within(retrainings, 1000, has_baseline=False)
        assert 0.7 * retrainings <= sum(x.top * x.seeds for x in rounds) <= retrainings
        assert min(x.top for x in rounds) >= 2


def test_a_run_that_time_cuts_short_says_so_first_and_has_no_barely_trained_winner(tmp_path):
    hurried = {"total_steps": 1600, "eval": {"every": 32}, "out": "run"}
    with pytest.warns(jt.JaxtuneWarning, match="There is no winner, as stop.time came before"):
        result = tune(stop={"time": "0.001s"}, **hurried)
    assert outcome(result).startswith("stop.time cut this run short at step 16 of 1,600.")
    assert "cut this run short" in page(result)
    assert (result.best, (result.path / "best.yaml").exists()) == (None, False)
    assert result.best_agent.score == result.members["score"].max()

    result = tune(**hurried)
    assert (result.summary["cut_short"], result.best.trial) == (None, result.trials["trial"][0])
    due = result.metrics.query("step > 16").groupby("trial")[["score", "step"]]
    curves = due.apply(lambda x: np.average(x["score"], weights=x["step"]))
    assert result.members["curve_score"].tolist() == pytest.approx(curves.tolist())


def test_in_a_run_that_is_cut_short_a_trained_trial_beats_a_lucky_start():
    state = RunState(study_of(small(trials=2)))
    score(state, [0, 1], [160, 16], [1, 9])
    state.record_cut("tuning")
    assert find_winner(state.study, state).trial == 0
