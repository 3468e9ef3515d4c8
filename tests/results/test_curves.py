"""The learning curves and the leaders' losses, also where some values are far off."""

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.report import plotly_json
from jaxtune.report.page import page as report_page
from jaxtune.report.y_range import readable
from tests.scripted import ScriptedTrainer, by_rate, scripted_run

HOSTILE = "<img src=x onerror=alert(1)>"


def far_off_at_first(config, step, trial, seed):
    return -1e6 if (step, trial) == (32, 1) else by_rate(config, step, trial, seed)


def range_of(*curves):
    data = [plotly_json.line(range(len(curve)), curve, "black") for curve in curves]
    figure = readable(plotly_json.figure(data, "x", "y"), [curves[0][-1]])
    return figure["layout"]["yaxis"].get("range")


def test_one_early_score_does_not_flatten_the_page_or_a_comparison(opened):
    result = scripted_run(far_off_at_first, "far", trials=8, run={"report": True})
    usual = result.metrics.query("score > -1e6")["score"]
    page = opened(result.path / "report.html")
    curves = page.locator(".js-plotly-plot").first
    low, high = curves.evaluate("plot => plot.layout.yaxis.range")
    assert low < usual.min() < usual.max() < high < low + 1.2 * np.ptp(usual)
    assert curves.locator(".annotation-text").text_content() == "Off the scale: ▼ down to -1e+06"
    assert any(-1e6 in trace.y for trace in result.plot.curves().data)

    def all_far_off(config, step, trial, seed):
        return -1e6 if step == 32 else by_rate(config, step, trial, seed)

    both = jt.compare(result, scripted_run(all_far_off, "farther"))
    both.write(path := result.path / "both.html")
    assert opened(path).get_by_text("Off the scale").count() == 3


@pytest.mark.parametrize(
    "curves",
    [
        [[-500, -90, -82, -80, -81, -80]],
        [[9, 20, 500, 500, 500, 500], [9, 9, 9, 9, 9, 9]],
        [[0, 0, 0, 0, 0, 1], *[[0] * 6] * 20],
        [[3, 3, 3]],
        [[7]],
        [[np.nan, np.nan]],
    ],
    ids=["a quick climb", "a ceiling", "one that learns late", "flat", "one point", "no score"],
)
def test_ordinary_learning_stays_in_view(curves):
    assert range_of(*curves) is None


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("where", [0, 1])
def test_a_far_off_value_is_left_out_on_either_side(sign, where):
    curve = [*range(11)]
    curve.insert(where, sign * 1e5)
    assert range_of(curve) == pytest.approx([-0.8, 10.8])


def test_the_losses_are_the_leaders_in_their_colours():
    result = scripted_run(trials=8, seeds=2)
    losses, curves = result.plot.losses("loss"), result.plot.curves()
    colours = [(trace.name, trace.line.color) for trace in losses.data]
    assert colours == [(x.name, x.line.color) for x in curves.data[1:] if x.name]
    assert losses.data[-1].name == f"trial {result.best.trial}"
    assert losses.data[-1].y == pytest.approx(1 / np.arange(32, 161, 32))
    with pytest.raises(jt.ConfigError, match="not among the leaders' losses"):
        result.plot.losses("lost")


def test_a_learners_name_for_a_loss_stays_text_and_a_loss_without_numbers_is_left_out(opened):
    class Named(ScriptedTrainer):
        metrics = ("train_return", HOSTILE, "unknown", "cut_episodes")

        def start(self, state, rows, saved):
            shift = super().start(state, rows, saved)
            evaluate = shift.evaluate

            def renamed():
                (evaluated,) = evaluate()
                loss = evaluated.metrics.pop("loss")
                evaluated.metrics.update({HOSTILE: loss, "unknown": loss * np.inf})
                return [evaluated]

            shift.evaluate = renamed
            return shift

    page = opened(scripted_run(trainer=Named, run={"report": True}).path / "report.html")
    titles = page.locator(".ytitle").all_text_contents()
    assert (HOSTILE in titles, "unknown" in titles, page.locator("img").count()) == (True, False, 0)


def test_a_run_without_an_evaluation_has_a_page_without_curves():
    with pytest.raises(ZeroDivisionError):
        scripted_run(lambda *_: 1 / 0, "run")
    result = jt.load("run")
    assert result.metrics.empty
    assert "<h2>Learning curves" not in report_page(result)
