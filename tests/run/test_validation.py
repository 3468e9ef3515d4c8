"""Who leads, who is retrained and how often, on scripted scores."""

from dataclasses import replace

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.report.page import page
from jaxtune.report.terminal import outcome
from jaxtune.run import rounds
from jaxtune.run.leaders import find_winner, worth_retraining
from jaxtune.search.checked_scheduler import Copy
from jaxtune.selection.race_sizes import RaceSizes
from jaxtune.store.upgrades import format_1
from tests.scripted import ScriptedTrainer, record, scripted_run, scripted_spec, state_of
from tests.support import small

NAN, CHEAP = np.nan, ScriptedTrainer.costs.cheap_steps


def validation_of(spec):
    return spec.validation(spec.sizes, CHEAP)


def state_with(curves, **keys):
    state = state_of(small(trials=len(curves), **keys))
    for nth, scores in enumerate(np.transpose(curves), start=1):
        record(state, range(len(curves)), 32 * nth, scores)
    return state


@pytest.mark.parametrize(("rank_by", "order"), [("curve", [1, 0, 2]), ("last", [0, 1, 2])])
def test_leaders_searches_and_halving_follow_rank_by_and_the_score_stays_the_last(rank_by, order):
    keys = {"eval": {"rank_by": rank_by}, "scheduler": jt.Halving(min_steps=96)}
    state = state_with([[0, 0, 10], [9, 9, 9], [99, 90, NAN]], **keys)
    ranking = state.ranking()
    assert ranking.order.tolist() == order
    assert ranking.score[:2].tolist() == [10, 9]
    assert ranking.utility[:2].tolist() == ([5, 9] if rank_by == "curve" else [10, 9])
    assert find_winner(state, None).leader.trial == order[0]
    state.record_round(*rounds.hold_round(state, range(3)))
    assert np.flatnonzero(~state.members.stopped).tolist() == order[:1]


def test_a_clone_takes_its_donors_curve_and_pbt_ranks_by_the_last_score_by_default():
    assert scripted_spec(small(scheduler="pbt")).objective.rank_by == "last"
    state = state_with([[0, 0], [3, 6]], scheduler=jt.PBT(interval=64), eval={"rank_by": "curve"})
    state.record_round(np.arange(2), np.zeros(2, bool), [Copy(0, 1, {"learning_rate": 0.001})], {})
    assert state.members.curve_score.tolist() == [5, 5]


@pytest.mark.parametrize(("mode", "expected"), [("max", [3, 2, 0]), ("min", [1, 0, 2])])
def test_of_trials_whose_last_scores_tie_the_best_all_along_are_retrained(mode, expected):
    curves = [[300, 500], [100, 500], [500, 500], [0, 501]]
    state = state_with(curves, eval={"mode": mode, "rank_by": "last"})
    assert [leader.trial for leader in worth_retraining(state, 3, None)] == expected


def test_the_best_last_score_is_retrained_however_noisy_the_curves():
    state = state_with([[90, 10, 90, 80], [80, 10, 90, 79], [70, 10, 90, 78], [0, 0, 0, 81]])
    assert state.ranking().order.tolist() == [0, 1, 2, 3]
    assert [leader.trial for leader in worth_retraining(state, 2, None)] == [0, 3]


@pytest.mark.parametrize(
    ("mode", "verdict"),
    [("max", "It is clearly better than the baseline (trial 0), which"), ("min", "It is the base")],
)
def test_the_first_included_trial_is_retrained_and_compared_with_the_winner(mode, verdict):
    result = scripted_run(
        hparams={"learning_rate": jt.Range(0.02, 0.03)},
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
    result = scripted_run(include=[{}], trials=1, validate={"top": 2, "seeds": 2})
    assert set(result.validation["trial"]) == {0, 1}
    assert result.summary["validation"]["baseline"] is None
    assert "baseline" not in outcome(result).replace(str(result.path), "")


@pytest.mark.parametrize(
    "keys", [{"validate": {"top": 2}}, {"scheduler": "pbt"}, {"include": [{}] * 2, "trials": 0}]
)
def test_only_a_race_in_a_search_without_clones_has_a_baseline(keys):
    search = {"include": [{}], "validate": {"retrainings": 8}}
    assert validation_of(scripted_spec(small(**search))).baseline == 0
    assert validation_of(scripted_spec(small(**search | keys))).baseline is None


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
    spec = scripted_spec(small(validate="auto", total_steps=10**6, trials=trials, seeds=seeds))
    assert [x[:2] for x in validation_of(spec).rounds if not x.is_tie_break] == now
    released = replace(spec, conventions=format_1.CONVENTIONS)
    assert [x[:2] for x in validation_of(released).rounds] == as_released


def test_short_trainings_are_retrained_more_often():
    rounds = validation_of(scripted_spec(small(validate="auto", trials=8))).rounds
    assert rounds == RaceSizes().by_default(8, 80, 0, 8, has_baseline=False)


def test_a_run_that_time_cuts_short_says_so_first_and_has_no_barely_trained_winner(tmp_path):
    hurried = {"total_steps": 1600, "eval": {"every": 32}, "out": "run"}
    with pytest.warns(jt.JaxtuneWarning, match="There is no winner, as stop.time came before"):
        result = scripted_run(stop={"time": "0.001s"}, **hurried)
    assert outcome(result).startswith("stop.time cut this run short at step 16 of 1,600.")
    assert "cut this run short" in page(result)
    assert (result.best, (result.path / "best.yaml").exists()) == (None, False)
    assert result.best_agent.score == result.members["score"].max()

    result = scripted_run(**hurried)
    assert (result.summary["cut_short"], result.best.trial) == (None, result.trials["trial"][0])
    due = result.metrics.query("step > 16").groupby("trial")[["score", "step"]]
    curves = due.apply(lambda x: np.average(x["score"], weights=x["step"]))
    assert result.members["curve_score"].tolist() == pytest.approx(curves.tolist())


def test_in_a_run_that_is_cut_short_a_trained_trial_beats_a_lucky_start():
    state = state_of(small(trials=2))
    record(state, [0, 1], [160, 16], [1, 9])
    state.cut_short = "tuning"
    assert find_winner(state, None).leader.trial == 0


def test_validating_again_keeps_the_winner_that_tuning_had_not_put_first():
    def score(config, step, trial, seed):
        return -trial if seed == 0 else trial + seed / 100

    assert scripted_run(score, "run", validate={"top": 3, "seeds": 2}).best.trial == 2
    again = scripted_run(score, config="run", validate={"top": 1, "seeds": 10})
    assert (again.best.trial, len(again.validation)) == (2, 10)


def test_a_run_that_reached_stop_score_says_so():
    line = "The run ended when a trial reached stop.score, 2."
    assert line in outcome(scripted_run(lambda c, step, *_: step / 32, stop={"score": 2}))
    assert line not in outcome(scripted_run(lambda *_: 1.0, stop={"score": 2}))
