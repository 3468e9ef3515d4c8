"""Runs side by side."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.report.terminal import outcome
from tests.scripted import scripted_run
from tests.store.archives import unpack

HOSTILE = "<img src=x onerror=alert(1)>"


def run(out, rate, hparams=(), luck=0, **keys):
    def score(config, step, trial, seed):
        return np.log10(rate) + np.random.default_rng([luck, step, seed]).normal(scale=0.3)

    hparams = {"learning_rate": jt.Grid([rate])} | dict(hparams)
    keys = {"trials": None, "seeds": 2, "validate": {"top": 1, "seeds": 8}} | keys
    return scripted_run(score, out, hparams=hparams, **keys)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {
        "fast": run(folder / "fast", 0.01),
        "again": run(folder / "again", 0.011, seed=2),
        "slow": run(folder / HOSTILE, 1e-5, luck=1),
        "unvalidated": run(folder / "unvalidated", 0.01, validate=None, seeds=1),
        "by length": run(folder / "by length", 0.01, eval={"metric": "length"}),
    }


def test_the_table_has_each_runs_cost_and_validated_winner(runs):
    compared = jt.compare(runs["fast"], runs["slow"].path)
    row, fast = compared.table.iloc[0], runs["fast"]
    assert row[["run", "env", "algo", "steps"]].tolist() == ["fast", "probes.py:Drift", "ppo", 1600]
    assert row[["validated", "low", "high"]].tolist() == [*fast.best.validation.values()]
    assert compared.settings.index.tolist() == ["hparams.learning_rate"]


def test_a_difference_is_held_against_welchs_interval(runs):
    (verdict,) = jt.compare(runs["slow"], runs["fast"]).verdict
    scores = [runs[name].validation["score"] for name in ("fast", "slow")]
    low, high = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
    gap = f"{(low + high) / 2:.4g} ± {(high - low) / 2:.4g}"
    assert verdict == f"fast is ahead of {HOSTILE} by {gap}, which is beyond noise."
    assert jt.compare([runs["fast"], runs["again"]]).verdict[0].endswith("within noise.")


def test_the_seeds_of_a_lone_trial_give_its_interval(runs):
    alone = run("alone", 1e-5, validate=None, seeds=8, luck=2)
    compared = jt.compare(alone, runs["fast"])
    interval = stats.ttest_1samp(alone.members["score"], 0).confidence_interval()
    assert compared.table.loc[0, ["low", "high", "seeds"]].tolist() == pytest.approx([*interval, 8])
    assert compared.verdict[0].endswith("beyond noise.")
    assert f"(95% interval {interval.low:.4g} to {interval.high:.4g})" in outcome(alone)
    with pytest.raises(jt.ConfigError, match="is no page"):
        compared.write("figure.pdf")


def test_it_says_what_cannot_be_compared(runs):
    (verdict,) = jt.compare(runs["fast"], runs["by length"]).verdict
    assert verdict.endswith("compared with fast: they are scored differently, in eval.metric.")
    (verdict,) = jt.compare(runs["fast"], runs["unvalidated"]).verdict
    assert verdict.startswith("unvalidated has no validated winner")


def test_the_page_draws_every_run_and_keeps_names_as_text(runs, opened):
    released = unpack("format-1/pb2/interrupted", "released")
    folders = [*(run.path for run in runs.values()), released]
    done = CliRunner().invoke(app, ["compare", *map(str, folders)])
    assert done.exit_code == 0, done.output
    assert "released has not run to its end." in done.stdout
    page = opened(Path("comparison.html"))
    assert page.locator("h1").inner_text() == "6 runs compared"
    assert page.locator("img").count() == 0
    names = page.locator("table").first.locator("td:first-child").all_inner_texts()
    assert names == [folder.name for folder in folders]
    legend = page.locator(".plots > div").nth(3).locator(".legendtext")
    assert legend.all_text_contents() == names[:4]


def test_winners_differ_in_values_that_no_run_varied_too(runs):
    fixed = run("fixed", 0.01, {"learning_rate": 0.01, "gamma": 0.5}, validate=None)
    jt.compare(runs["fast"], fixed).write("page.html")
    table = Path("page.html").read_text("utf-8").split("Where the winners differ")[1]
    cells = re.findall(r">([^<]+)", table.partition("</table>")[0])
    assert cells == ["key", "fast", "fixed", "gamma", "0.99", "0.5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fast"], "Name two or more"),
        (["fast", "fast"], "named twice"),
        (["fast", "nowhere"], "nowhere"),
        (["fast", "slow", "--out", "results.csv"], "ends in .html"),
    ],
)
def test_bad_arguments_are_refused(runs, arguments, message):
    paths = [str(runs[name].path) if name in runs else name for name in arguments]
    done = CliRunner().invoke(app, ["compare", *paths])
    assert done.exit_code == 2
    assert message in done.stderr
