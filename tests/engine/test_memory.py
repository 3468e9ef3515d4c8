import jax
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.engine.plan import bytes_of
from jaxtune.tuning.tuner import Tuner
from tests.support import counting_compiles, program_of, small, study_of, tune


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
    function, shapes = program_of(study).signatures().train
    allocated = function.lower(*shapes).compile().memory_analysis()
    used = allocated.argument_size_in_bytes + allocated.temp_size_in_bytes
    assert used <= study.memory <= 3 * used


def test_the_plan_does_not_grow_with_the_budget():
    short, long = (study_of(small(total_steps=steps)) for steps in (10**4, 10**12))
    assert short.memory == long.memory


def test_a_population_beyond_the_limit_runs_in_shifts_of_one_program(monkeypatch):
    whole = tune(trials=12)
    held, run_shift = [], Tuner._run_shift

    def watched(tuner, shift):
        held.append(bytes_of(jax.live_arrays()))
        run_shift(tuner, shift)

    monkeypatch.setattr(Tuner, "_run_shift", watched)
    run = {"devices": 2, "max_memory": "20kB"}
    assert study_of(small(trials=12, run=run)).memory <= 20_000
    with counting_compiles() as compiled:
        shifts = tune(trials=12, run=run)
    assert shifts.summary["shifts"] == len(held) > 1
    assert len(set(held)) == 1, "a finished shift should hold no memory"
    assert sorted(compiled) == ["jit(environments)", "jit(evaluate)", "jit(start)", "jit(train)"]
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
