"""What people read after a run: the page in a real browser, figures, TensorBoard and callbacks."""

import json
import shutil
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.report.page import write_report
from jaxtune.run.display import say
from jaxtune.selection.lineage import ancestry
from jaxtune.store.csv_files import csv_text, fingerprint, read_csv
from tests.scripted import scripted_run
from tests.support import small, small_pbt

HOSTILE = "<img src=x onerror=alert(1)>"
WITH_REPORT = {"report": True}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    grid = {"gamma": jt.Grid([0.5, 0.9, 1]), "learning_rate": jt.Grid([1e-4, 1e-3, 1e-2, 1e30])}
    keys = {"trials": None, "seeds": 2, "name": HOSTILE, "validate": {"top": 2, "seeds": 3}}
    return scripted_run(out=tmp_path_factory.mktemp("sweep"), hparams=grid, run=WITH_REPORT, **keys)


@pytest.fixture(scope="module")
def pbt(tmp_path_factory):
    def score(config, step, trial, seed):
        return step / 32 + np.random.default_rng([step, trial, seed]).normal()

    return scripted_run(score, tmp_path_factory.mktemp("pbt"), **small_pbt(run=WITH_REPORT))


def test_the_page_of_a_sweep_opens_with_the_answer_draws_and_sorts(sweep, opened):
    page = opened(sweep.path / "report.html")
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.locator("img").count() == 0
    answer = page.locator(".answer").inner_text()
    validated = "{mean:.4g} (95% interval {low:.4g} to {high:.4g})".format(**sweep.best.validation)
    assert answer.startswith(f"Best: trial {sweep.best.trial}, scoring {validated}.")
    assert f"In tuning it scored {sweep.best.score:.4g}." in answer
    assert answer.endswith("best.yaml")
    assert page.locator("h2").all_inner_texts() == [
        "Leaderboard",
        "Learning curves",
        "The leaders' losses",
        "The grid",
        "Score against each hyperparameter",
        "All hyperparameters together",
        "What matters",
        "What diverged or failed",
        "Where the time went",
    ]
    assert page.locator(".js-plotly-plot").count() == 8

    board = page.locator("table").first
    for order in (sweep.trials["score"].idxmax(), sweep.trials["score"].idxmin()):
        board.get_by_role("button", name="score", exact=True).click()
        trials = board.locator("td:first-child").all_inner_texts()
        assert trials[0] == str(sweep.trials["trial"][order])
        assert set(trials[-3:]) == {*map(str, sweep.trials["trial"].tail(3))}


def test_the_page_of_pbt_has_the_family_tree_and_the_schedule(pbt, opened):
    headings = opened(pbt.path / "report.html").locator("h2").all_inner_texts()
    assert {"Family tree", "The winner's schedule"} <= {*headings}


def test_figures_from_python_show_the_runs_numbers(sweep, pbt):
    best, trials = sweep.best, sweep.trials.set_index(["learning_rate", "gamma"])["score"]
    *_, band, curve = sweep.plot.curves().data
    assert (curve.name, curve.y[-1]) == (f"trial {best.trial}", pytest.approx(best.score))
    assert band.y[4] == sweep.trials["score_max"][0]
    assert sweep.plot.heat_map().data[0].z[1][2] == trials[1e-3, 1]
    against = sweep.plot.score("learning_rate")
    assert (against.layout.xaxis.type, against.data[2].x) == ("log", (1e30,) * 3)
    assert sweep.plot.importances().data[0].y[0] == "learning_rate"
    assert sweep.plot.parallel().layout.xaxis.ticktext == ("learning_rate", "gamma", "score")
    assert "validating" in sweep.plot.time().data[0].y
    assert "plotly" in "".join(sweep.plot.time()._repr_html_())

    assert pbt.plot.family_tree().data[2].y[-1] == pbt.best.trial
    schedule = pbt.best.hparams["learning_rate"]["schedule"]
    assert [*pbt.plot.schedule("learning_rate").data[0].y[:-1]] == [*schedule.values()]
    with pytest.raises(jt.ConfigError, match="needs a copy made by PBT"):
        sweep.plot.family_tree()


def test_a_large_family_shows_its_leaders_ancestors(pbt, monkeypatch):
    monkeypatch.setattr("jaxtune.report.family_tree._MOST_MEMBERS", 2)
    figure = pbt.plot.family_tree()
    _, winners, evaluations = figure.data
    names = figure.layout.yaxis.ticktext
    assert (len(names), names[int(winners.y[-1])]) == (4, f"trial {pbt.best.trial}")
    shown = {*zip(evaluations.customdata, evaluations.x, evaluations.marker.color, strict=True)}
    its = pbt.metrics.query(f"seed == {pbt.best.seed}")
    assert shown < {*zip(its["trial"], its["step"], its["score"], strict=True)}
    chain = ancestry(pbt.lineage.to_dict("records"), pbt.best.trial, pbt.best.seed)
    on_path = {*zip(winners.x, winners.y, strict=True)}
    nodes = zip(evaluations.customdata, evaluations.x, evaluations.y, strict=True)
    hosts = {(trial, step) for trial, step, y in nodes if (step, y) in on_path}
    assert {(copy["donor"], copy["donor_step"]) for copy in chain} <= hosts
    assert chain


@pytest.mark.release
def test_the_page_of_1000_trials_with_many_evaluations_stays_small(sweep, opened):
    shutil.copytree(sweep.path, "large")
    rng, trials, steps = np.random.default_rng(0), np.arange(1000), np.arange(1, 301) * 1000
    members = pd.DataFrame({"trial": trials, "seed": 0, "status": "finished", "steps": steps[-1]})
    numbers = ["score", "curve_score", *sweep.varied]
    members = members.assign(**{name: rng.random(1000) for name in numbers})
    members.to_csv("large/results.csv", index=False)
    metrics = members[["trial", "seed"]].merge(pd.DataFrame({"step": steps}), how="cross")
    metrics.assign(score=rng.random(len(metrics))).to_csv("large/metrics.csv", index=False)
    manifest = json.loads(Path("large/manifest.json").read_text())
    manifest["experiment"]["hparams"] |= {name: {"low": 0, "high": 1} for name in sweep.varied}
    manifest["experiment"]["search"] = {"type": "tpe", "wave": 125}
    Path("large/manifest.json").write_text(json.dumps(manifest))
    summary = json.loads(Path("large/summary.json").read_text())
    for name in ("results.csv", "metrics.csv"):
        summary["tables"][name] = fingerprint(Path("large", name).read_bytes())
    Path("large/summary.json").write_text(json.dumps(summary))
    write_report(large := jt.load(Path("large").resolve()))
    assert Path("large/report.html").stat().st_size < 7e6
    page = opened(large.path / "report.html")
    assert page.locator("tbody").first.locator("tr").count() == 1000
    assert page.get_by_text("the first 125 trials").count() == 1


def test_odd_runs_get_their_report():
    hparams = {"target_kl": jt.Range(0.1, 1), "norm_obs": jt.Choice([True, False])}
    hparams |= {"ent_coef": jt.Schedule({0: 0.1, 64: 0}), "max_grad_norm": jt.Choice([None, 1])}
    keys = {"trials": 16, "include": [{}], "search": {"type": "tpe", "wave": 8}}
    result = scripted_run(hparams=hparams, stop={"score": -1e9}, run=WITH_REPORT, **keys)
    assert result.members["status"].value_counts().to_dict() == {"stopped": 9, "pending": 8}
    assert "<td>null</td>" in (result.path / "report.html").read_text()
    assert result.plot.score("target_kl").layout.xaxis.ticktext is None
    assert result.plot.score("norm_obs").layout.xaxis.ticktext == ("false", "true")
    assert len(result.to_optuna().trials) == 9


def test_a_live_run_can_be_reported_and_a_callback_can_stop_it():
    seen = []

    def watch(rows):
        seen.append(rows)
        if len(seen) == 1:
            told = CliRunner().invoke(app, ["report", "run"])
            assert "The run is not finished; its status is running." in told.stdout, told.output
            assert "This run has not finished" in Path("run/report.html").read_text()
        return rows["step"].max() >= 64

    result = scripted_run(out="run", callbacks=[len, watch], run=WITH_REPORT)
    assert pd.concat(seen, ignore_index=True).equals(result.metrics)
    assert set(result.members["status"]) == {"stopped"}
    assert (result.summary["status"], len(seen)) == ("finished", 2)
    assert "This run has not finished" not in Path("run/report.html").read_text()


def events_in(path):
    content = path.read_bytes()
    while content:
        (size,) = struct.unpack("<Q", content[:8])
        yield Event.FromString(content[12 : 12 + size])
        content = content[16 + size :]


def test_a_faulty_callback_loses_nothing_and_tensorboard_has_each_point_once():
    keys = {"out": "run", "run": {"tensorboard": True}}
    with pytest.raises(ZeroDivisionError):
        scripted_run(callbacks=[lambda rows: 1 / 0], **keys)
    result = scripted_run(**keys)
    assert len(list(Path("run/tensorboard").iterdir())) == 4
    (file,) = Path("run/tensorboard/trial-2-seed-0").iterdir()
    values = [(event.step, value) for event in events_in(file) for value in event.summary.value]
    rows = result.metrics.query("trial == 2")
    for tag, column in (("score", "score"), ("hparams/learning_rate", "learning_rate")):
        steps, curve = zip(
            *((step, v.simple_value) for step, v in values if v.tag == tag), strict=True
        )
        assert (list(steps), curve) == (rows["step"].tolist(), pytest.approx(rows[column].tolist()))
    assert "_hparams_/session_start_info" in {value.tag for _, value in values}


def test_tensorboard_has_the_last_values_under_pbt_and_one_type_in_a_column():
    experiment = small_pbt({"max_grad_norm": jt.Choice([None, 1, 0.5])}, run={"tensorboard": True})
    result = scripted_run(lambda config, *_: -(config["max_grad_norm"] or 0), **experiment)
    for member in result.members.itertuples():
        (file,) = (result.path / f"tensorboard/trial-{member.trial}-seed-{member.seed}").iterdir()
        values = [value for event in events_in(file) for value in event.summary.value]
        (start,) = [value for value in values if value.tag == "_hparams_/session_start_info"]
        shown = HParamsPluginData.FromString(start.metadata.plugin_data.content).session_start_info
        assert shown.hparams["learning_rate"].number_value == member.learning_rate
        expected = f"{member.max_grad_norm:g}".replace("nan", "null")
        assert shown.hparams["max_grad_norm"].string_value == expected
    assert result.members["max_grad_norm"].isna().any()


def test_a_notebook_shows_a_result_as_the_command_line_does(sweep):
    printer = mock.Mock()
    sweep._repr_pretty_(printer, False)
    assert printer.text.call_args.args[0] + "\n" == (
        CliRunner().invoke(app, ["report", str(sweep.path)]).stdout
    )
    assert sweep.trials["validated"][0] == sweep.best.validation["mean"]
    assert sweep.trials["validated"].count() == 2


def test_users_text_stays_text_in_spreadsheets_and_terminals(capsys):
    texts = ["=1+1", "@SUM(A1)", "-x", "+x", "\t=1", "'quoted", "plain"]
    written = csv_text(["=name", "n"], [{"=name": text, "n": -1.5} for text in texts])
    assert not any(line.startswith(tuple("=@-+\t")) for line in written.splitlines())
    assert read_csv(written.encode()).to_dict("list") == {"=name": texts, "n": [-1.5] * 7}

    Path("x.json").write_text(json.dumps(small({"\x1b[2Jgamma": 1})))
    assert "hparams.?[2Jgamma" in CliRunner().invoke(app, ["sweep", "x.json"]).stderr
    say("[bold]a\x1b]0;title\x07")
    assert capsys.readouterr().err == "[bold]a?]0;title?\n"
