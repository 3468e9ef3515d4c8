"""`budget`, on a clock that counts steps, so that no test depends on this machine's speed."""

import signal
import time
from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.engine.population import Population
from jaxtune.run import budget
from tests.support import small, study_of

SECONDS_A_TRAINING = 2.0


@pytest.fixture
def clock(monkeypatch):
    """Training is all that takes time, and it is half as slow again as the first timing says."""
    spent, train = [0.0], Population.train_towards

    def counted(population, targets):
        before = population.steps.sum()
        train(population, targets)
        spent[0] += 1.5 * SECONDS_A_TRAINING * (population.steps.sum() - before) / 160

    def timed(study, session, members, limit):
        return budget.Timing(SECONDS_A_TRAINING * sum(map(len, members.values())), 0, 1)

    monkeypatch.setattr(Population, "train_towards", counted)
    monkeypatch.setattr(budget, "_seconds_to_train", timed)
    monkeypatch.setattr(budget.Budget, "_spent", property(lambda self: spent[0]))
    return spent


def timed(**keys):
    return small(**{"trials": None, "budget": "60s", "validate": "auto"} | keys)


def tables(result):
    return {path.name: path.read_text() for path in result.path.glob("*.csv")}


def test_it_ends_on_time_though_the_machine_slows_and_its_config_repeats_it(clock):
    result = jt.tune(timed(), quiet=True)
    assert clock[0] == pytest.approx(60, rel=0.1)
    assert (result.summary["budget"], result.summary["scheduler"]) == ("60s", "halving")
    assert result.members["steps"][result.best.trial] == 160
    assert len(result.summary["validation"]["leaders"]) >= 2
    assert tables(jt.tune(result.path / "config.yaml", quiet=True)) == tables(result)


def test_it_ends_on_time_though_evaluation_episodes_grow(clock, monkeypatch):
    evaluate = Population.evaluate

    def counted(population, wanted):
        found = evaluate(population, wanted)
        clock[0] += found.stats.lengths[wanted].mean(axis=1).sum()
        return found

    def timed_with_short_episodes(study, session, members, limit):
        n = sum(map(len, members.values()))
        return budget.Timing(1.5 * SECONDS_A_TRAINING * n, evaluating=5 * n, length=0.6)

    monkeypatch.setattr(Population, "evaluate", counted)
    monkeypatch.setattr(budget, "_seconds_to_train", timed_with_short_episodes)
    assert jt.tune(timed(budget="400s"), quiet=True).best.validation
    assert clock[0] == pytest.approx(400, rel=0.15)


def test_it_resumes_with_the_sizes_that_it_chose(clock):
    def interrupt(rows):
        if rows["trial"].max() >= 16:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        jt.tune(timed(), out="run", quiet=True, callbacks=[interrupt])
    config = Path("run/config.yaml").read_text()
    with pytest.raises(jt.ConfigError, match="began with a budget of 60s"):
        jt.tune(timed(budget="2m"), out="run")
    result = jt.tune(timed(budget="1m"), out="run", quiet=True)
    assert Path("run/config.yaml").read_text() == config
    assert result.best.validation


def test_too_little_time_is_refused_with_the_time_that_is_needed(clock):
    with pytest.raises(jt.ConfigError, match="4 trials and validation take about 18 s"):
        jt.tune(timed(budget="5s"), out="run", quiet=True)
    assert not Path("run").exists()


def test_the_timing_foresees_the_whole_from_a_part(monkeypatch):
    now, train = [0.0], Population.train_towards

    def counted(population, targets):
        before = population.steps.sum()
        train(population, targets)
        now[0] += (population.steps.sum() - before) / 1000

    monkeypatch.setattr(Population, "train_towards", counted)
    study = study_of(small(total_steps=10**6, scheduler=jt.PBT(interval=16)))
    session = budget.Session(study, lambda: None)
    session.compile(study.cohorts[0])
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    assert budget._seconds_to_train(study, session, study.shifts[0], 1).training == pytest.approx(
        4000
    )
    assert now[0] < 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"trials": 8}, "chooses trials itself"),
        ({"search": {"type": "tpe", "wave": 8}}, "chooses search.wave itself"),
        ({"hparams": {"learning_rate": jt.Grid([0.1, 0.2])}}, "no trials to size"),
    ],
)
def test_what_a_budget_cannot_size_is_refused(keys, message):
    with pytest.raises(jt.ConfigError, match=message):
        study_of(timed(**keys))


def test_a_budget_has_waves_on_a_grid_and_a_population_that_fits_in_memory():
    assert len(study_of(timed(hparams={"gamma": jt.Grid([0.8, 0.9, 0.99])})).waves) == 2
    study = study_of(timed(scheduler="pbt", run={"max_memory": "2MB"}))
    wide = study.plan_anew(study.sizes._replace(waves=[3000]))
    assert 16 < wide.experiment.trials < 3000


def test_a_budget_replaces_a_files_trials_and_the_other_way_round():
    Path("x.yaml").write_text("trials: 8")
    source = Source(Path("x.yaml"))
    source.override("budget=2m")
    assert source.data == {"budget": "2m"}
    source.update({"trials": 4})
    assert source.data == {"trials": 4}
