"""The accelerator plan on the default device, which is the card if there is one.

Run these with JAXTUNE_TEST_AS_SHIPPED=1 and -m "". Their tolerances leave room for TF32.
"""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.envs.battle.env import Battle
from jaxtune.envs.checked import CheckedEnv
from tests.store.archives import unpack
from tests.support import ROOT, plan_of, program_of, tune

pytestmark = pytest.mark.filterwarnings("ignore:this machine has an NVIDIA GPU")
VMAP = {"plan": "vmap", "devices": 1, "report": False}


def test_these_tests_have_no_settings_of_their_own():
    assert "JAXTUNE_TEST_AS_SHIPPED" in os.environ
    assert "xla_backend_optimization_level" not in os.environ.get("XLA_FLAGS", "")
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.release
@pytest.mark.parametrize("name", ["halving", "gymnasium-lstm"])
def test_a_run_that_a_cpu_began_ends_as_it_did_there(name):
    folder, finished = (unpack(f"format-1/{name}/{stage}") for stage in ("interrupted", "finished"))
    resumed, expected = jt.tune(folder, run=VMAP, quiet=True), jt.load(finished)
    columns = ["trial", "step", "score", "value_loss", "entropy"]
    pd.testing.assert_frame_equal(resumed.metrics[columns], expected.metrics[columns], rtol=0.02)


@pytest.mark.release
def test_members_whose_loops_differ_learn_under_pbt():
    hparams = {"n_steps": jt.Range(8, 40, step=8), "n_epochs": jt.Range(1, 4), "n_envs": 8}
    hparams |= {"batch_size": 32, "learning_rate": jt.Range(0.005, 0.02)}
    result = tune(
        hparams,
        env=f"{ROOT}/tests/probes.py:Aim",
        total_steps=12_800,
        scheduler=jt.PBT(interval=3200),
        eval={"every": 3200},
        run=VMAP,
    )
    assert len(result.lineage) == 3
    assert result.best.score > -0.005


def test_physics_stays_in_float32():
    """TF32 would drop the last of these bits."""
    almost_one = 1 + 2.0**-18

    class Turning(jt.Env):
        observation_space, action_space = jt.Box(-9, 9, (64, 64)), jt.Discrete(2)

        def reset(self, key, params):
            return jnp.eye(64), jnp.eye(64)

        def step(self, key, state, action, params):
            return jt.Step(state, state @ (almost_one * state), 0, False)

    env, key = CheckedEnv(Turning()), jax.random.key(0)
    arguments = key, env.start(key, env.params), jnp.int32(0), env.params
    step = jax.jit(env.step)
    assert "HIGHEST" in step.lower(*arguments).as_text()
    np.testing.assert_array_equal(step(*arguments).episode.obs, almost_one * np.eye(64))


def test_a_battle_goes_as_it_does_on_a_cpu():
    """The figures are a CPU's, whose rules are tested against MAgent2's."""
    battle = Battle(20)

    def step(state, key):
        return battle.step(key, state, battle.scripted(key, state, None), None).state, None

    keys = jax.random.split(jax.random.key(0), 12)
    end, _ = jax.jit(lambda: jax.lax.scan(step, battle.reset(None, None)[0], keys))()
    assert (int(end.alive.sum()), int(end.cells.sum()), round(float(end.hp.sum()), 1)) == (
        10,
        462,
        66.1,
    )


def test_training_needs_no_room_for_a_copy_of_a_replay_buffer():
    """Only with users' compile options does XLA's CPU compiler copy a buffer that is reshaped."""
    keys = {"env": "CartPole-v1", "algo": "dqn", "total_steps": 10**6, "trials": 4}
    hparams = {"learning_rate": jt.Range(1e-4, 1e-2), "n_envs": 4, "train_freq": 1}
    plan = plan_of(keys | {"hparams": hparams, "run": {"devices": 1}})
    function, shapes = program_of(plan).signatures()["train"]
    needed = function.lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert needed < plan.cohorts[0].footprint.replay
