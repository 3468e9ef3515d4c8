"""Adding trials to a search that has finished."""

import signal
from pathlib import Path

import numpy as np
import pytest

import jaxtune as jt
from tests.scripted import by_rate, scripted_run
from tests.support import small, tune

WIDE = {"learning_rate": jt.Range(1e-6, 1, log=True)}
SEARCHES = {
    "auto": {"search": "auto", "trials": 32},
    "a small auto": {"search": "auto", "trials": 8},
    "halving": {"scheduler": "halving", "trials": 9},
    "tpe under halving": {"search": "tpe", "scheduler": "halving", "trials": 12},
}
each_search = pytest.mark.parametrize("keys", SEARCHES.values(), ids=SEARCHES)


@each_search
def test_the_earlier_trials_stay_as_they_were_and_the_winner_is_validated_anew(keys):
    before = scripted_run(out="run", hparams=WIDE, validate="auto", **keys)

    def score(config, step, trial, seed):
        return by_rate(config, step, trial, seed) + 5 * (trial >= keys["trials"])

    after = scripted_run(score, config="run", trials=keys["trials"] + 24)
    assert after.members.head(keys["trials"]).equals(before.members)
    assert after.metrics.head(len(before.metrics)).equals(before.metrics)
    assert after.members["learning_rate"].nunique() == keys["trials"] + 24
    assert after.best.trial >= keys["trials"]
    assert after.best.trial in set(after.validation["trial"])
    assert after.summary["env_steps"] == after.members["steps"].sum()
    assert scripted_run(config="run").best == after.best


@pytest.mark.parametrize("first", [8, 32])
def test_auto_learns_from_all_earlier_trials(first):
    scripted_run(out="run", hparams=WIDE, search="auto", trials=first)
    rates = scripted_run(config="run", trials=first + 12).members["learning_rate"][first:]
    assert abs(np.log10(rates) + 3).mean() < 0.75  # where draws at random are 1.5 away


def test_added_waves_are_halved_like_the_first():
    scripted_run(out="run", scheduler="halving", trials=9)
    steps = scripted_run(config="run", trials=36).members["steps"][9:]
    assert steps.value_counts().to_dict() == {32: 18, 96: 6, 160: 3}


@each_search
def test_an_interrupted_extension_ends_as_an_unbroken_one(keys):
    def interrupt(rows):
        signal.raise_signal(signal.SIGINT)

    more = small(WIDE, validate="auto", **keys | {"trials": keys["trials"] + 24})
    for out in ("broken", "whole"):
        scripted_run(out=out, hparams=WIDE, validate="auto", **keys)
    with pytest.raises(KeyboardInterrupt):
        scripted_run(config=more, out="broken", callbacks=[interrupt])
    scripted_run(config="broken")
    scripted_run(config=more, out="whole")
    for name in ("results.csv", "metrics.csv", "validation.csv"):
        assert Path("broken", name).read_text() == Path("whole", name).read_text()


def test_a_wider_wave_with_new_structures_trains_and_old_policies_still_load():
    hparams = {"net_arch": jt.Choice([[8], [4]])}
    before = tune(hparams, "run", scheduler="halving", trials=2, total_steps=96)
    action, _ = before.policy(0).predict(np.ones(2), deterministic=True)
    after = jt.tune("run", trials=8, quiet=True)
    assert after.summary["shifts"] == 2
    assert after.members["score"].notna().all()
    assert np.array_equal(after.policy(0, 0).predict(np.ones(2), deterministic=True)[0], action)


@pytest.mark.parametrize("more", [{"trials": 32}, {"total_steps": 320}], ids=str)
@pytest.mark.parametrize(("key", "limit"), [("score", 4.0), ("time", "0.001s")])
def test_an_extension_that_could_not_train_is_refused_and_nothing_is_lost(more, key, limit):
    scripted_run(out="run", trials=16, validate="auto")
    files = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    with pytest.raises(jt.ConfigError, match=f"stop.{key}: .* Raise it, or set it to null"):
        scripted_run(config="run", stop={key: limit}, **more)
    assert all(path.read_bytes() == content for path, content in files.items())


def test_the_cost_counts_every_validation():
    before = scripted_run(out="run", trials=16, validate="auto")
    after = scripted_run(config="run", trials=32)
    steps = before.validation["steps"].sum() + after.validation["steps"].sum()
    assert after.summary["validation"]["steps"] == steps
