import gc
import importlib
import math
import tracemalloc
from pathlib import Path

import jax
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.engine.devices import machine
from jaxtune.engine.member import bytes_of
from jaxtune.engine.memory import MemoryLimit
from jaxtune.run.shift import Shift
from jaxtune.store.checkpoints import Checkpoint, Checkpoints, named
from tests.support import counting_compiles, population_of, program_of, small, study_of, tune


@pytest.mark.parametrize(
    ("hparams", "plan"),
    [
        ({"n_steps": 512, "batch_size": 256, "net_arch": [64, 64]}, "blocks"),
        (
            {
                "n_steps": jt.Range(16, 512),
                "batch_size": None,
                "network": "lstm",
                "lstm_hidden_size": 32,
            },
            "vmap",
        ),
    ],
)
def test_the_estimate_covers_what_xla_allocates_and_is_not_far_above(hparams, plan):
    study = study_of(small(hparams, trials=16, run={"devices": 1, "plan": plan}))
    function, shapes = program_of(study).signatures()["train"]
    allocated = function.lower(*shapes).compile().memory_analysis()
    used = allocated.argument_size_in_bytes + allocated.temp_size_in_bytes
    assert used <= study.memory <= 3 * used


def test_the_plan_does_not_grow_with_the_budget():
    short, long = (study_of(small(total_steps=steps)) for steps in (10**4, 10**12))
    assert short.memory == long.memory


def test_a_population_beyond_the_limit_runs_in_shifts_of_one_program(monkeypatch):
    whole = tune(trials=12)
    held, start = [], Shift.__init__

    def watched(*arguments):
        held.append(bytes_of(jax.live_arrays()))
        start(*arguments)

    monkeypatch.setattr(Shift, "__init__", watched)
    run = {"devices": 2, "max_memory": "20kB"}
    assert study_of(small(trials=12, run=run)).memory <= 20_000
    with counting_compiles() as compiled:
        shifts = tune(trials=12, run=run)
    assert shifts.summary["shifts"] == len(held) > 1
    assert len(set(held)) == 1, "a finished shift should hold no memory"
    assert sorted(compiled) == [
        f"jit({name})" for name in ["check_env", "environments", "evaluate", "start", "train"]
    ]
    pd.testing.assert_frame_equal(shifts.members, whole.members, rtol=1e-3)


def test_buffers_go_group_by_group_before_members_wait_in_shifts():
    run = {"devices": 1, "plan": "vmap", "max_memory": "5MB"}
    study = study_of(small({"n_steps": 2048}, trials=200, run=run))
    assert len(study.shifts) == 1
    assert 1 < study.cohorts[0].plan.group < 200
    assert study.memory <= 5e6


@pytest.mark.parametrize(
    ("changes", "mend"),
    [
        ({"hparams": {"n_steps": 10**7}}, "its rollout.* Reduce n_steps or n_envs"),
        ({"hparams": {"net_arch": [9000, 9000]}}, "Reduce net_arch"),
        ({"eval": {"episodes": 10**7}}, "Reduce eval.episodes"),
    ],
)
def test_a_member_that_cannot_fit_is_refused_with_what_to_reduce(changes, mend):
    with pytest.raises(jt.ConfigError, match=f"one member needs .*{mend}"):
        study_of(small(run={"max_memory": "100MB"}, **changes))


def on_cards(limit):
    return MemoryLimit(limit, are_separate=True, on_host=math.inf)


def test_a_member_must_fit_on_one_card_however_many_there_are():
    experiment = small({"net_arch": [512, 512]}, trials=8, run={"devices": 4, "plan": "vmap"})
    one_member = study_of(experiment | {"trials": 1}).memory
    assert len(study_of(experiment, on_cards(one_member)).shifts) == 2
    with pytest.raises(jt.ConfigError, match=r"one member needs .* may be used on each device"):
        study_of(experiment, on_cards(one_member - 1))


def test_structures_share_a_shift_only_if_the_fullest_card_has_room():
    hparams = {"net_arch": jt.Grid([[512, 512], [512, 513], [512, 514]])}
    experiment = small(hparams, trials=3, run={"devices": 2, "plan": "vmap"})
    largest = study_of(
        experiment | {"trials": 1, "hparams": small({"net_arch": [512, 514]})["hparams"]}
    )
    study = study_of(experiment, on_cards(largest.memory))
    assert [len(shift) for shift in study.shifts] == [2, 1]


def test_a_shift_is_no_larger_than_the_host_can_save(monkeypatch):
    experiment = small({"net_arch": [256, 256]}, trials=16, run={"max_memory": "10GB"})
    state = study_of(experiment).cohorts[0].footprint.state
    monkeypatch.setattr(machine, "total_memory", lambda: 4 * 8 * state)
    assert len(study_of(experiment).shifts) == 2
    with pytest.raises(jt.ConfigError, match=r"saving the members .* of the host's memory"):
        study_of(experiment | {"scheduler": jt.PBT()})


def test_saving_holds_one_copy_on_the_host_and_leaves_none():
    population = population_of(study_of(small({"net_arch": [64] * 8}, trials=32)))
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
