"""Where the host must wait for a GPU, read from what is lowered for one. This needs no plugin."""

import re

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxtune as jt
from jaxtune.engine.accelerator.strategy import pieces_per_loop
from tests.support import PROBES, ROOT, plan_of, program_of, small

STEPS = 48
REINFORCE = f"{ROOT}/experiments/reinforce.py:Reinforce"
BATTLE = {"id": "Battle", "kwargs": {"map_size": 12}}
LSTM = {"network": "lstm", "lstm_hidden_size": 4, "lstm_chunk_length": 4}


def waiting(jaxpr, turns=1):
    """For each loop of unknown length and each branch, how often the fixed loops around it turn."""
    for eqn in jaxpr.eqns:
        name, inner = eqn.primitive.name, list(jaxprs_in_params(eqn.params))
        if platforms := eqn.params.get("branches_platforms"):
            yield from waiting(inner[platforms.index(None)], turns)
            continue
        if name in ("while", "cond"):
            yield turns, eqn
        for each in inner:
            yield from waiting(each, turns * eqn.params["length"] if name == "scan" else turns)


def traced_phases(plan):
    signatures = program_of(plan).signatures()
    return {name: function.trace(*shapes) for name, (function, shapes) in signatures.items()}


def turns_around_waits(hparams, **keys):
    """By phase."""
    experiment = small({"n_steps": STEPS} | hparams, run={"plan": "vmap", "devices": 1}, **keys)
    if keys.get("algo", "ppo") != "ppo":
        experiment["hparams"] = hparams
    phases = traced_phases(plan_of(experiment))
    return {name: [turns for turns, _ in waiting(x.jaxpr.jaxpr)] for name, x in phases.items()}


# The accelerator's plan, paired with each further feature.
PAIRS = [
    ({"n_steps": 4096, "batch_size": 5000}, {}),
    (LSTM, {}),
    ({"network": "cnn"}, {"env": "Breakout-MinAtar", "trials": 1}),
    ({"n_steps": STEPS, "normalize_advantage": True}, {"algo": "a2c"}),
    ({}, {"env": BATTLE, "trials": 1, "policies": "independent"}),
    ({}, {"algo": REINFORCE, "env": f"{PROBES}:Recall"}),
]


@pytest.mark.parametrize(
    ("hparams", "keys"),
    [
        ({}, {"trials": 1, "env": "CartPole-v1"}),
        ({"norm_obs": True, "norm_reward": True, "target_kl": 0.01}, {}),
        *(pytest.param(*pair, marks=pytest.mark.release) for pair in PAIRS),
    ],
)
def test_the_host_waits_once_an_update_and_once_a_chunk_of_evaluation(hparams, keys):
    waits = turns_around_waits(hparams, **keys)
    assert waits == {"start": [], "train": [1], "evaluate": [1], "environments": [1], "copy": []}


def longest_fixed_loop(jaxpr):
    """The most turns that its fixed loops make, nested ones multiplied."""
    return max(
        (
            eqn.params.get("length", 1) * longest_fixed_loop(inner)
            for eqn in jaxpr.eqns
            if eqn.primitive.name != "while"
            for inner in jaxprs_in_params(eqn.params)
        ),
        default=1,
    )


def test_loops_that_differ_go_in_chunks_and_no_phase_has_a_callback_or_a_collective():
    mixed = {"n_steps": jt.Range(16, 256), "n_epochs": jt.Range(2, 10)}
    plan = plan_of(small(mixed | {"batch_size": jt.Choice([8, 256])}, run={"plan": "vmap"}))
    workload, phases = plan.cohorts[0].workload, traced_phases(plan)
    assert (workload.span >= 16, pieces_per_loop(workload)) == (True, 8)
    for phase in phases.values():
        text = phase.lower(lowering_platforms=("cuda",)).as_text()
        assert not re.search(r"@\w*callback|@cusolver|stablehlo\.(all_|collective)", text)
    found = list(waiting(phases["train"].jaxpr.jaxpr))
    # Over updates, and within one over spans of the rollout, of its review, and chunks of pieces.
    assert [turns for turns, _ in found] == [1] * 4
    _, collecting, _, learning = (
        longest_fixed_loop(eqn.params["body_jaxpr"].jaxpr) for _, eqn in found
    )
    assert (collecting >= 4, learning >= 8) == (True, True)


def test_this_would_see_a_wait_at_every_step():
    class Halving(jt.Env):
        observation_space, action_space = jt.Box(0, 9, (1,)), jt.Discrete(2)

        def reset(self, key, params):
            return 1.0, np.ones(1)

        def step(self, key, x, action, params):
            x = jax.lax.while_loop(lambda x: x > 2, lambda x: x / 2, x + action)
            return jt.Step(x, x[None], x, False)

    waits = turns_around_waits({"n_steps": STEPS}, env=Halving, algo=REINFORCE)
    assert waits["train"] == [1, STEPS]
