"""Comparing runs over the same tasks, and the figures of tasks and constraints."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxtune as jt
from jaxtune.report.comparison_page import best_so_far
from jaxtune.report.page import write_report
from jaxtune.store.run_data import curves_of
from tests.run.test_constraints import constrained, greed
from tests.run.test_tasks import NAMES, THREE, Wage, on, pulled_apart
from tests.scripted import scripted_run

SCALES, HOSTILE = [1000, 1, 30], "<img src=x onerror=alert(1)>"


def run(out, level, order=(0, 1, 2), has_ranges=True, diverges=(), **keys):
    """Its scores lie about `level` times each task's scale."""

    def score(config, step, trial, seed):
        task = order[config["task"]]
        luck = np.random.default_rng([task, step, seed, int(100 * level)]).normal(scale=0.1)
        return np.nan if (task, seed) in diverges else SCALES[task] * (level + luck)

    tasks = [{"env": THREE[x], "range": [0, SCALES[x]] if has_ranges else None} for x in order]
    keys = {"trials": 8, "validate": {"top": 1, "seeds": 12}} | keys
    return scripted_run(score, out, on(tasks, **keys))


def normalised(result):
    rows = result.validation
    return [rows[rows["task"] == name]["score"] / x for name, x in zip(NAMES, SCALES, strict=True)]


def test_the_statistics_are_those_of_the_winners_retrainings_whatever_the_order_of_tasks():
    low, high = run("low", 0.4), run("high", 0.55, order=(2, 0, 1))
    compared = jt.compare(low, high)
    means = [stats.trim_mean(np.concatenate(normalised(x)), 0.25) for x in (low, high)]
    assert compared.iqm["iqm"].tolist() == pytest.approx(means)
    assert compared.iqm[["seeds", "steps"]].values.tolist() == [[12, (8 + 12) * 3 * 160]] * 2
    pairs = zip(normalised(high), normalised(low), strict=True)
    chance = np.mean([stats.mannwhitneyu(*pair).statistic / 144 for pair in pairs])
    ((*who, probability, _, _),) = compared.improvement.values.tolist()
    assert (who, probability) == (["high", "low"], pytest.approx(chance))
    point = compared.profiles.query("run == 'low'").iloc[10]
    above = np.concatenate(normalised(low)) > point["threshold"] + 1e-12
    assert point["fraction"] == pytest.approx(above.mean())
    assert "On a random task, high beats low with a probability of 0.8" in str(compared)


def test_runs_that_found_their_own_ranges_are_put_on_one_scale():
    low, high = run("low", 0.1, has_ranges=False), run("high", 0.9, has_ranges=False)
    assert abs(low.best.validation["mean"] - high.best.validation["mean"]) < 0.3
    compared = jt.compare(low, high)
    for scores in (compared.table["validated"], compared.table["score"], compared.iqm["iqm"]):
        assert scores[1] - scores[0] > 0.5
    assert compared.verdict[0].startswith("By the mean score, high is ahead of low")
    assert "had different ranges" in compared.verdict[-1]


def test_where_lower_is_better_the_lower_run_improves():
    runs = [run(str(x), x, eval={"mode": "min"}) for x in (0.2, 0.8)]
    assert jt.compare(runs).improvement.values[0, :3].tolist() == ["0.2", "0.8", 1]


def test_a_retraining_that_diverged_counts_as_the_worst():
    compared = jt.compare(run("a", 0.5, diverges=[(1, 3)]), run("b", 0.5))
    assert compared.scores.query("score != score")["normalised"].tolist() == [-np.inf]
    assert compared.profiles.groupby("run")["fraction"].max().tolist() == pytest.approx(
        [35 / 36, 1]
    )


def test_the_seeds_of_a_single_trial_count_and_too_few_do_not():
    alone = run("alone", 0.5, trials=1, seeds=10, validate=None)
    compared = jt.compare(alone, run("few", 0.5, validate={"top": 1, "seeds": 2}))
    assert compared.iqm[["run", "seeds"]].values.tolist() == [["alone", 10]]
    assert "With under 10 seeds on a task (few)" in compared.verdict[-2]
    assert {x for trace in compared.plot.iqm().data for x in trace.x} >= {*compared.iqm["iqm"]}


def test_seeds_that_chose_a_winner_are_said_to_flatter_it():
    raced = run("raced", 0.5, validate={"top": 2, "seeds": 10})
    *_, doubt, advice = jt.compare(raced, run("single", 0.4)).verdict
    assert doubt == "The seeds of raced also chose a winner, so they flatter it."
    assert advice.startswith("For a paper, compare this run in place of raced: ")
    assert "raced/best.yaml" in advice


def test_other_tasks_are_not_compared_and_an_infeasible_winner_is_not_ahead():
    compared = jt.compare(run("all", 0.5), run("two", 0.5, order=(0, 1)))
    assert "cannot be compared" in compared.verdict[0]
    assert compared.improvement.empty
    greedy = constrained() | {
        "hparams": constrained()["hparams"] | {"ent_coef": jt.Range(0.8, 1.0)}
    }
    runs = scripted_run(greed, "fair", constrained()), scripted_run(greed, "greedy", greedy)
    assert jt.compare(runs).verdict == [
        "The winner of greedy is not feasible, so its score does not count."
    ]


def test_the_page_of_a_comparison_has_the_statistics_figures(opened):
    jt.compare(run("low", 0.4), run(HOSTILE, 0.6)).write("page.html")
    text = opened(Path("page.html")).inner_text("body")
    for words in ("interquartile mean", "probability of improvement", "fraction of retrainings"):
        assert words in text


def test_the_report_has_each_task_and_its_curves_are_of_normalised_scores(opened):
    tasks = [{"env": env, "range": [0, x]} for env, x in zip(THREE, SCALES, strict=True)]
    tasks[1] |= {"name": HOSTILE, "total_steps": 320}
    result = scripted_run(pulled_apart, config=on(tasks, search="auto"))
    winner = result.plot.curves().data[-1]
    assert (winner.x[-1], winner.y[-1]) == (320, pytest.approx(result.best.score))
    assert result.plot.curves(0).data[-1].y[-1] == pytest.approx(result.tasks["score"][0])
    write_report(result)
    assert f"Curves and losses on {HOSTILE}" in opened(result.path / "report.html").inner_text(
        "body"
    )


def test_the_report_plots_the_score_against_a_metric_with_its_bound_and_front(opened):
    def wasteful(config, step, trial, seed):
        return {"return": config["ent_coef"], "cost": config["ent_coef"] + 0.5 * (trial % 2)}

    result = scripted_run(wasteful, config=constrained())
    figure = result.plot.trade_off("info.cost")
    traces = {trace.name: trace for trace in figure.data}
    assert figure.layout.shapes[0].x0 == 0.4
    assert (
        max(traces["feasible"].x) < traces["the winner"].x[0] <= 0.4 < min(traces["infeasible"].x)
    )
    assert {*result.members["info.cost"][::2]} <= {*traces["Pareto front"].x}
    assert len(traces["Pareto front"].x) < 20
    write_report(result)
    assert "Pareto front" in opened(result.path / "report.html").inner_text("body")


def test_tasks_on_one_environment_are_paired_by_their_steps():
    tasks = [
        {"env": THREE[0], "total_steps": x, "range": [0, x], "name": f"to {x}"} for x in (160, 640)
    ]
    runs = [
        scripted_run(lambda config, step, *_: step / 2, out, on(its, total_steps=None, trials=8))
        for out, its in [("a", tasks), ("b", tasks[::-1])]
    ]
    assert set(jt.compare(runs).scores["normalised"]) == {0.5}


def test_an_infeasible_winner_has_no_statistics_and_no_best_score_so_far():
    def experiment(low):
        tasks = [{"env": {"id": Wage, "params": {"wage": x}}, "range": [0, 1]} for x in (1.0, 2.0)]
        scoring = {"constraints": {"info.cost": {"max": 0.4}}}
        return on(tasks, {"ent_coef": jt.Range(low, 1.0)}, eval=scoring, trials=8)

    fair, greedy = (scripted_run(greed, str(low), experiment(low)) for low in (0.0, 0.8))
    compared = jt.compare(fair, greedy)
    assert (compared.iqm["run"].tolist(), len(compared.improvement)) == (["0.0"], 0)
    compared.write("page.html")
    assert np.nanmax(best_so_far(fair, curves_of(fair))[1]) < 0.42
    alone = scripted_run(greed, config=constrained())
    assert np.nanmax(best_so_far(alone, alone.metrics)[1]) < 0.42
