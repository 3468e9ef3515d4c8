import gc
import importlib
import math
import tracemalloc
import weakref
from pathlib import Path

import jax
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.engine.devices import machine
from jaxtune.engine.memory import MemoryLimit
from jaxtune.engine.population import Population
from jaxtune.engine.program import Program
from jaxtune.engine.shapes import bytes_of
from jaxtune.run.training.shift import EngineShift
from jaxtune.store.checkpoints import Checkpoint, Checkpoints, named
from tests.engine.support import tiny
from tests.support import counting_compiles, plan_of, population_of, program_of, small


@pytest.mark.parametrize(
    ("hparams", "name"),
    [
        ({"n_steps": 512, "batch_size": 256, "net_arch": [64, 64]}, "blocks"),
        ({"n_steps": 64, "batch_size": None, "n_epochs": 1, "net_arch": [64]}, "vmap"),
        pytest.param(
            {
                "n_steps": jt.Range(16, 512),
                "batch_size": None,
                "network": "lstm",
                "lstm_hidden_size": 32,
            },
            "vmap",
            marks=pytest.mark.release,
        ),
    ],
)
def test_the_estimate_covers_what_xla_allocates_and_is_not_far_above(hparams, name):
    plan = plan_of(small(hparams, trials=16, run={"devices": 1, "plan": name}))
    function, shapes = program_of(plan).signatures()["train"]
    allocated = function.lower(*shapes).compile().memory_analysis()
    used = allocated.argument_size_in_bytes + allocated.temp_size_in_bytes
    assert used <= plan.memory <= 3 * used


def test_the_plan_does_not_grow_with_the_budget():
    short, long = (plan_of(tiny(total_steps=steps)) for steps in (10**4, 10**12))
    assert short.memory == long.memory


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return jt.tune(tiny(trials=12), out=tmp_path_factory.mktemp("whole"), quiet=True)


def test_a_population_beyond_the_limit_runs_in_shifts_of_one_program(whole, monkeypatch):
    held, start = [], EngineShift.__init__
    playing, at_once, load = weakref.WeakSet(), [], Population.load

    def watched(*arguments):
        held.append(bytes_of(jax.live_arrays()))
        start(*arguments)

    def watched_load(population, *arguments):
        playing.add(population)
        at_once.append(len(playing))
        load(population, *arguments)

    monkeypatch.setattr(EngineShift, "__init__", watched)
    monkeypatch.setattr(Population, "load", watched_load)
    run = {"devices": 2, "max_memory": "3kB"}
    assert plan_of(tiny(trials=12, run=run)).memory <= 3_000
    with counting_compiles() as compiled:
        shifts = jt.tune(tiny(trials=12, run=run), quiet=True)
    assert shifts.summary["shifts"] == len(held) > 1
    assert held == held[:1] * len(held), "a finished shift should hold no memory"
    assert max(at_once) == 1, "nor should those that have had their turn in the play-off"
    phases = ["copy", "environments", "evaluate", "start", "train"]
    assert sorted(compiled) == [f"jit({name})" for name in phases]
    pd.testing.assert_frame_equal(shifts.members, whole.members, rtol=1e-3)


def test_running_out_of_memory_retries_in_smaller_shifts(whole, monkeypatch):
    train_towards, room = Population.train_towards, 6

    def cramped(population, targets):
        if population.program.layout.slots > room:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        train_towards(population, targets)

    monkeypatch.setattr(Population, "train_towards", cramped)
    with pytest.warns(jt.JaxtuneWarning) as warned:
        result = jt.tune(tiny(trials=12, run={"max_memory": "4kB", "devices": 2}), quiet=True)
    assert "the device ran out of memory" in str(warned.pop(jt.JaxtuneWarning).message)
    assert result.summary["shifts"] > 1
    pd.testing.assert_frame_equal(result.members, whole.members, rtol=1e-3)


def test_running_out_of_memory_with_nothing_to_spare_is_an_error(monkeypatch):
    def full(program, meanwhile):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(Program, "compile", full)
    with pytest.raises(RuntimeError, match="less will not do: one member needs"):
        jt.tune(tiny(trials=1, eval={"episodes": 1}), quiet=True)


def test_runs_that_have_ended_leave_no_program_and_no_population():
    """Each program for a CPU has thousands of memory maps, and XLA aborts at Linux's limit."""

    def alive():
        populations = [each for each in gc.get_objects() if type(each) is Population]
        return populations, jax.devices()[0].client.live_executables()

    gc.collect()
    gc.disable()  # with a heap as large as JAX's, Python may not collect for dozens of runs
    try:
        populations, programs = alive()
        jt.tune(tiny(), quiet=True)
        later_populations, later_programs = alive()
    finally:
        gc.enable()
    assert later_populations == populations
    assert "jit_train" not in [x.hlo_modules()[0].name for x in later_programs if x not in programs]


def test_buffers_go_group_by_group_before_members_wait_in_shifts():
    run = {"devices": 1, "plan": "vmap", "max_memory": "5MB"}
    plan = plan_of(tiny({"n_steps": 2048}, trials=200, run=run))
    assert len(plan.shifts) == 1
    assert 1 < plan.cohorts[0].layout.group < 200
    assert plan.memory <= 5e6


@pytest.mark.parametrize(
    ("experiment", "mend"),
    [
        (small({"n_steps": 10**7}), "its rollout.* Reduce n_steps or n_envs"),
        (small({"net_arch": [9000, 9000]}), "Reduce net_arch"),
        (tiny(eval={"episodes": 10**7}), "Reduce eval.episodes"),
    ],
)
def test_a_member_that_cannot_fit_is_refused_with_what_to_reduce(experiment, mend):
    with pytest.raises(jt.ConfigError, match=f"one member needs .*{mend}"):
        plan_of(experiment | {"run": {"max_memory": "100MB"}})


def on_cards(limit):
    return MemoryLimit(limit, are_separate=True, host_bytes=math.inf)


def test_a_member_must_fit_on_one_card_however_many_there_are():
    experiment = tiny(algo="Large", trials=8, run={"devices": 4, "plan": "vmap"})
    one_member = plan_of(experiment | {"trials": 1}).memory
    assert len(plan_of(experiment, on_cards(one_member)).shifts) == 2
    with pytest.raises(jt.ConfigError, match=r"one member needs .* may be used on each device"):
        plan_of(experiment, on_cards(one_member - 1))


def test_structures_share_a_shift_only_if_the_fullest_card_has_room():
    run = {"devices": 2, "plan": "vmap"}
    largest = plan_of(tiny({"n_envs": 10}, "Large", trials=1, run=run))
    experiment = tiny({"n_envs": jt.Grid([8, 9, 10])}, "Large", trials=3, run=run)
    plan = plan_of(experiment, on_cards(largest.memory))
    assert [len(shift) for shift in plan.shifts] == [2, 1]


def test_a_shift_is_no_larger_than_the_host_can_save(monkeypatch):
    experiment = tiny(algo="Large", trials=16, run={"max_memory": "10GB"})
    state = plan_of(experiment).cohorts[0].footprint.state
    monkeypatch.setattr(machine, "total_memory", lambda: 4 * 8 * state)
    assert len(plan_of(experiment).shifts) == 2
    with pytest.raises(jt.ConfigError, match=r"saving the members .* of the host's memory"):
        plan_of(experiment | {"scheduler": jt.PBT()})


def test_saving_holds_one_copy_on_the_host_and_leaves_none():
    population = population_of(plan_of(tiny(algo="Large", trials=32)))
    importlib.import_module("orbax.checkpoint")
    tracemalloc.start()
    try:
        state = population.dump()
        size, (_, fetching) = bytes_of(state), tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        checkpoint = Checkpoint(0, {}, {"part0": named(state)})
        Checkpoints(Path()).begin_writing(checkpoint)()
        writing = tracemalloc.get_traced_memory()[1] - size
        del state, checkpoint
        gc.collect()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert (fetching < 1.5 * size, writing < 0.3 * size, left < 0.3 * size) == (True,) * 3
