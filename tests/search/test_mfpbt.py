"""MF-PBT's rounds, on two sub-populations of four."""

import numpy as np
import pytest

import jaxtune as jt
from tests.search.support import spec_with

RATES = [0.001 * nth for nth in range(1, 9)]


@pytest.fixture(scope="module")
def decide():
    settings = jt.MFPBT(interval=16, periods=[1, 3], factors=[1.1], resample_probability=0)
    scheduler = spec_with(trials=8, scheduler=settings).scheduler

    def decide(number, scores):
        scores, hparams = np.array(scores, float), {"learning_rate": RATES}
        shown = jt.Round(
            number, 0, np.arange(8), scores, scores, hparams, scheduler.space, (0,) * 5
        )
        _, copies, state = scheduler.decide(shown, {"rounds": number - 1})
        assert state == {"rounds": number}
        return {x.member: (x.donor, round(x.hparams["learning_rate"], 6)) for x in copies}

    return decide


def test_a_sub_population_changes_only_in_its_own_rounds(decide):
    scores = [8, 7, 6, 5, 4, 3, 2, 1]
    assert decide(2, scores) == {3: (0, 0.0011)}
    assert decide(3, scores).keys() == {3, 6, 7}


def test_values_come_along_only_from_a_slower_sub_population(decide):
    assert decide(1, [4, 3, 2, 1, 5, 8, 7, 6])[2] == (5, 0.006)
    assert decide(3, [8, 7, 6, 5, 3, 4, 2, 1])[6] == (0, 0.006), "those of its own best"


def test_the_diverged_come_back_at_once_even_if_their_whole_sub_population_is_lost(decide):
    assert decide(1, [8, 7, 6, 5, 4, np.nan, 2, 1])[5] == (4, 0.0055)
    lost = decide(1, [7, 8, 6, 5, *[np.nan] * 4])
    assert [lost[member][0] for member in range(4, 8)] == [1] * 4
    assert decide(3, [np.nan] * 8) == {}


def test_its_sub_populations_must_have_members():
    spec = spec_with(trials=13, scheduler="mfpbt")
    assert spec.written["scheduler"]["periods"] == [1, 10, 25]
    with pytest.raises(jt.ConfigError, match="2 sub-populations need 8 trials, and there are 4"):
        spec_with(scheduler="mfpbt")
    with pytest.raises(jt.ConfigError, match="rising"):
        spec_with(scheduler={"type": "mfpbt", "periods": [5, 1]})
