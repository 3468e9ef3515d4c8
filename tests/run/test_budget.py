"""`budget`, on a clock that counts steps, so that no test depends on this machine's speed."""

import signal
import time
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.engine.devices.joining import Rendezvous
from jaxtune.run import budget, speed
from jaxtune.run.launch import Launch
from jaxtune.run.training.trainer import EngineTrainer
from jaxtune.setup.hardware import hardware_for
from jaxtune.setup.plan import plan_for
from jaxtune.store.checkpoints import Checkpoints
from tests.run import score_probes
from tests.scripted import ScriptedShift, ScriptedTrainer, by_rate, scripted_run, scripted_spec
from tests.support import PROBES, counting_compiles, small, source_of

SECONDS_A_TRAINING = 2.0


@pytest.fixture
def clock(monkeypatch):
    """Training is all that takes time, and it is half as slow again as the first timing says."""
    spent, train = [0.0], ScriptedShift.train

    def counted(shift):
        before = shift._state.env_steps
        train(shift)
        spent[0] += 1.5 * SECONDS_A_TRAINING * (shift._state.env_steps - before) / 160

    def timed(job, trainer, rows, limit):
        return speed.Timing(SECONDS_A_TRAINING * len(rows), 0, 1)

    monkeypatch.setattr(ScriptedShift, "train", counted)
    monkeypatch.setattr(budget, "time_training", timed)
    monkeypatch.setattr(budget.Budget, "_spent", property(lambda self: spent[0]))
    return spent


def timed(**keys):
    return small(**{"trials": None, "budget": "60s", "validate": "auto"} | keys)


def tables(result):
    return {path.name: path.read_text() for path in result.path.glob("*.csv")}


def test_it_ends_on_time_though_the_machine_slows_and_its_config_repeats_it(clock):
    result = scripted_run(config=timed())
    assert clock[0] == pytest.approx(60, rel=0.1)
    assert (result.summary["budget"], result.summary["scheduler"]) == ("60s", "halving")
    assert result.members["steps"][result.best.trial] == 160
    assert len(result.summary["validation"]["leaders"]) >= 2
    assert tables(scripted_run(config=result.path / "config.yaml")) == tables(result)


def test_it_ends_on_time_though_evaluation_episodes_grow(clock, monkeypatch):
    evaluate = ScriptedShift.evaluate

    def counted(shift):
        (found,) = evaluate(shift)
        found.episodes.lengths *= 4
        clock[0] += found.episodes.lengths.sum()
        return [found]

    def timed_with_short_episodes(job, trainer, rows, limit):
        return speed.Timing(1.5 * SECONDS_A_TRAINING * len(rows), 5 * len(rows), length=0.6)

    monkeypatch.setattr(ScriptedShift, "evaluate", counted)
    monkeypatch.setattr(budget, "time_training", timed_with_short_episodes)
    assert scripted_run(config=timed(budget="400s")).best.validation
    assert clock[0] == pytest.approx(400, rel=0.15)


def test_it_resumes_with_the_sizes_that_it_chose(clock):
    def interrupt(rows):
        if rows["trial"].max() >= 16:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        scripted_run(config=timed(), out="run", callbacks=[interrupt])
    config = Path("run/config.yaml").read_text()
    with pytest.raises(jt.ConfigError, match="not finished, with its budget of 60s"):
        scripted_run(config=timed(budget="2m"), out="run")
    result = scripted_run(config=timed(budget="1m"), out="run")
    assert Path("run/config.yaml").read_text() == config
    assert result.best.validation


def test_it_ends_on_time_over_tasks_of_different_lengths(clock, monkeypatch):
    def timed_by_task(job, trainer, rows, limit):
        steps = job.tasks.steps[rows[0] % len(job.tasks)]
        return speed.Timing(SECONDS_A_TRAINING * len(rows) * steps / 160, 0, 1)

    monkeypatch.setattr(budget, "time_training", timed_by_task)
    tasks = [small()["env"], {"env": f"{PROBES}:Constant", "total_steps": 480}]
    result = scripted_run(config=timed(env=None, tasks=tasks, budget="300s"))
    assert clock[0] == pytest.approx(300, rel=0.1)
    assert result.tasks["validated"].notna().all()


@pytest.mark.parametrize(
    ("first", "slack"),  # one wave cannot make up for a machine that has slowed
    [
        ({}, 0.12),
        ({"budget": None, "trials": 8, "search": "auto"}, 0.12),
        ({"search": "sobol"}, 0.25),
    ],
)
def test_a_further_budget_adds_waves_and_ends_on_time(clock, first, slack):
    before = scripted_run(config=timed(**first), out="run")
    for _ in range(2):
        clock[0] = 0
        result = scripted_run(config="run", budget="240s")
        assert clock[0] == pytest.approx(240, rel=slack)
        assert len(result.trials) > len(before.trials) + 8
        assert result.members.head(len(before.members)).equals(before.members)
        assert result.best.validation
        before = result
    assert result.summary["budget"].endswith("240s + 240s")
    clock[0] = 0
    assert tables(scripted_run(config="run")) == tables(result)
    assert clock[0] == 0


def test_a_file_that_is_run_again_spends_no_budget_twice(clock):
    scripted_run(config=timed(), out="run")
    scripted_run(config=timed(budget="90s"), out="run")
    clock[0] = 0
    for time_given in ("60s", "90s"):
        scripted_run(config=timed(budget=time_given), out="run")
    assert clock[0] == 0


def test_an_interrupted_further_budget_resumes_by_the_same_command(clock):
    trials = len(scripted_run(config=timed(), out="run").trials)
    with pytest.raises(KeyboardInterrupt):
        scripted_run(config="run", budget="90s", callbacks=[lambda _: signal.raise_signal(2)])
    result = scripted_run(config="run", budget="90s")
    assert (result.summary["budget"], result.summary["status"]) == ("60s + 90s", "finished")
    assert len(result.trials) > trials


def test_a_further_budget_validates_no_less_than_the_run_had(clock):
    scripted_run(out="auto", search="auto", trials=32, validate="auto")
    clock[0] = 0
    with pytest.raises(jt.ConfigError, match="4 trials and validation take about"):
        scripted_run(config="auto", budget="25s")
    assert len(scripted_run(config="auto", budget="70s").validation) >= 14


def test_a_further_budget_does_not_pay_for_earlier_trials(clock):
    scripted_run(out="run")
    with pytest.raises(jt.ConfigError, match="earlier ones have steps left"):
        scripted_run(config="run", budget="90s", total_steps=320)


def test_a_file_with_a_budget_takes_more_trials(clock):
    trials = len(scripted_run(config=timed(), out="run").trials) + 8
    assert len(scripted_run(config=timed(budget=None, trials=trials), out="run").trials) == trials


def test_pbt_takes_no_further_budget(clock):
    scripted_run(out="run", scheduler=jt.PBT(interval=32))
    with pytest.raises(jt.ConfigError, match="budget: cannot add trials, as a scheduler's popul"):
        scripted_run(config="run", budget="90s")


def test_too_little_time_is_refused_with_the_time_that_is_needed(clock):
    with pytest.raises(jt.ConfigError, match="4 trials and validation take about 18 s"):
        scripted_run(config=timed(budget="5s"), out="run")
    assert not Path("run").exists()


def test_the_timing_foresees_the_whole_from_a_part(monkeypatch):
    now, train = [0.0], ScriptedShift.train

    def counted(shift):
        before = shift._state.env_steps
        train(shift)
        now[0] += (shift._state.env_steps - before) / 1000

    monkeypatch.setattr(ScriptedShift, "train", counted)
    spec = scripted_spec(small(total_steps=10**6, scheduler=jt.PBT(interval=16)))
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    timing = speed.time_training(spec.job, ScriptedTrainer(spec, by_rate), np.arange(4), limit=1)
    assert timing.training == pytest.approx(4000)
    assert now[0] < 2


def test_the_timing_looks_past_the_cheap_steps_before_learning_starts(monkeypatch):
    now, train = [0.0], ScriptedShift.train

    def counted(shift):
        now[0] += 0.1 * (shift._state.members.steps[0] >= 100)
        train(shift)

    monkeypatch.setattr(ScriptedShift, "train", counted)
    hparams = {"n_envs": 1, "train_freq": 4, "learning_starts": 100}
    spec = scripted_spec(small(algo="sac", total_steps=4100, trials=1) | {"hparams": hparams})
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    timing = speed.time_training(spec.job, ScriptedTrainer(spec, by_rate), np.arange(1), limit=1)
    assert timing.training == pytest.approx(100)


def test_the_engine_is_timed_and_then_trains_in_the_same_program(monkeypatch):
    monkeypatch.setattr(budget, "_MOST_WIDTHS", 1)
    monkeypatch.setattr(budget, "_most_within", lambda seconds, needs, low, high: max(low, 4))
    with counting_compiles() as compiled:
        result = score_probes.tune(
            budget="10m", total_steps=32, hparams={"end": jt.Range(1.0, 2.0)}
        )
    assert compiled.count("jit(train)") == 1
    assert (len(result.trials), len(result.validation)) == (16 + 4, 4)


def test_running_out_of_memory_while_timing_goes_on_in_less(monkeypatch):
    errors = [jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")]

    def timed_once_it_fits(job, trainer, rows, limit):
        if errors:
            raise errors.pop()
        return speed.Timing(len(rows), 0, 1)

    monkeypatch.setattr(budget, "time_training", timed_once_it_fits)
    monkeypatch.setattr(budget, "_MOST_WIDTHS", 1)
    source = source_of(
        score_probes.COMMON | {"budget": "10m", "hparams": {"end": jt.Range(1.0, 2.0)}}
    )
    with pytest.warns(jt.JaxtuneWarning, match="ran out of memory"):
        (told,) = Launch(source, None, Rendezvous(), time.monotonic()).dry_run()
    assert "Budget:   sized for 10m" in told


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
        scripted_spec(timed(**keys))


def test_a_budget_has_waves_on_a_grid_and_a_population_that_fits_in_memory():
    spec = scripted_spec(timed(hparams={"gamma": jt.Grid([0.8, 0.9, 0.99])}))
    assert len(budget._to_be_timed(spec, lambda x: ScriptedTrainer(x, by_rate))[0].sizes.waves) == 2
    spec = scripted_spec(timed(scheduler="pbt", run={"max_memory": "2MB"}))
    hardware = hardware_for(spec.experiment.run)
    wide, _ = budget._with_waves(spec, [1200], lambda x: EngineTrainer(plan_for(x, hardware)))
    assert 16 < wide.experiment.trials < 1200


def test_a_budget_replaces_a_files_trials_and_the_other_way_round():
    Path("x.yaml").write_text("trials: 8")
    source = Source(Path("x.yaml"))
    source.override("budget=2m")
    assert source.data == {"budget": "2m"}
    source.update({"trials": 4})
    assert source.data == {"trials": 4}


def test_a_wave_that_has_ended_outlasts_a_kill(clock):
    def die(rows):
        if rows["trial"].min() > 0 and rows["step"].max() == 32:
            raise SystemExit

    with pytest.raises(SystemExit):
        scripted_run(config=timed(), out="run", callbacks=[die])
    assert Checkpoints(Path("run")).newest().sections["ledger"]["steps"].max() == 160
