"""A member computes the same wherever it runs and whoever runs beside it."""

import re

import chex
import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine import pacing
from jaxtune.engine.layout import Plan
from jaxtune.setup.hardware import Hardware
from tests.support import (
    counting_compiles,
    population_of,
    program_of,
    row,
    small,
    study_of,
    train,
    values_of,
)

NORMALISED = {"norm_obs": True, "norm_reward": True, "learning_rate": 3e-3}
RECURRENT = {"network": "lstm", "lstm_hidden_size": 4, "lstm_chunk_length": 4, "layer_norm": True}
SHAPES = [
    {"n_steps": 1, "n_epochs": 1, "batch_size": 64},
    {"n_steps": 65, "n_epochs": 2, "batch_size": 64},
    {"n_steps": 13, "n_epochs": 3, "batch_size": 7},
    {"n_steps": 97, "n_epochs": 2, "batch_size": None},
]
PLANS = {
    "blocks": ({"devices": 2}, {}),
    "vmap": ({"devices": 1, "plan": "vmap"}, {}),
    "vmap, taking turns": (
        {"devices": 1, "plan": "vmap"},
        {"act_width": 3, "review_width": 3, "learn_width": 2},
    ),
}


def assert_same_member(member, expected):
    """Draws are equal to the bit, and what is computed from them to rounding."""
    for draws in (lambda m: m.key, lambda m: m.steps, lambda m: m.episodes.length):
        np.testing.assert_array_equal(draws(member), draws(expected))
    chex.assert_trees_all_close(member, expected, rtol=2e-4, atol=2e-5)


@pytest.fixture(scope="module")
def third_alone():
    study = study_of(small(NORMALISED, trials=1))
    return row(train(population_of(study, trials=[2]), 32).dump(), 0)


@pytest.mark.parametrize(
    ("trials", "run"),
    [
        (15, {"devices": 2}),
        (5, {"devices": 4}),
        (7, {"devices": 1, "plan": "vmap"}),
        (3, {"devices": 3, "plan": "vmap"}),
    ],
)
def test_a_member_is_the_same_alone_and_under_every_plan(third_alone, trials, run):
    study = study_of(small(NORMALISED, trials=trials, run=run))
    members = train(population_of(study), 32).dump()
    assert_same_member(row(members, 2), third_alone)
    assert len(np.unique(members.episodes.obs.reshape(trials, -1), axis=0)) == trials


def two_updates(shape):
    return 2 * shape["n_steps"]


@pytest.fixture(scope="module", params=[{}, RECURRENT], ids=["mlp", "lstm"])
def alone(request):
    """The settings, and each of SHAPES trained on its own with static loops."""
    hparams, members = NORMALISED | request.param | {"n_envs": 1}, {}
    for trial, shape in enumerate(SHAPES):
        if trial in (1, 2) or not request.param:
            study = study_of(small(hparams | shape, trials=1))
            assert not {*shape} & {*study.cohorts[0].workload.traced}
            population = train(population_of(study, trials=[trial]), two_updates(shape))
            members[trial] = row(population.dump(), 0)
    return hparams, members


@pytest.mark.parametrize("plan", PLANS)
def test_members_of_mixed_shapes_equal_themselves_alone(alone, plan):
    (hparams, expected), (run, widths) = alone, PLANS[plan]
    study = study_of(small(hparams, trials=0, include=SHAPES, run=run))
    assert study.cohorts[0].workload.tile < 64, "minibatches should span tiles"
    population = population_of(study, program_of(study, **widths))
    members = train(population, [two_updates(shape) for shape in SHAPES]).dump()
    for trial, member in expected.items():
        assert_same_member(row(members, trial), member)


@pytest.mark.parametrize("plan", ["blocks", "vmap, taking turns"])
def test_how_work_is_cut_into_calls_changes_no_bit(plan, monkeypatch):
    run, widths = PLANS[plan]
    study = study_of(small(NORMALISED | {"n_envs": 1}, trials=0, include=SHAPES, run=run))
    program, results = program_of(study, **widths), []
    for seconds in (0, 1000):
        monkeypatch.setattr(pacing, "CALL_SECONDS", seconds)
        results.append(train(population_of(study, program), 200).dump())
    chex.assert_trees_all_equal(*results)


def test_the_cpu_plan_does_only_each_members_own_work_and_never_compiles_again():
    study = study_of(small(NORMALISED | {"n_envs": 1}, trials=0, include=SHAPES))
    population, learner = population_of(study), study.cohorts[0].workload.learner
    values = values_of(study)
    steps = pieces = 0
    with counting_compiles() as compiled:
        for _ in range(5):
            values |= {name: np.roll(values[name], 1) for name in ("n_steps", "learning_rate")}
            population.set_values(values)
            train(population, population.steps + 1)
            population.evaluate(np.ones(4, bool))
            steps, pieces = steps + values["n_steps"].sum(), pieces + learner.n_pieces(values).sum()
    assert compiled == []
    assert (population.rollout.iterations.steps, population.rollout.iterations.pieces) == (
        steps,
        pieces,
    )
    with counting_compiles() as compiled:
        jax.jit(lambda x: x + 1)(1)
    assert len(compiled) == 1


def test_the_accelerator_plan_has_lanes_for_its_card_and_no_callback_or_collective(monkeypatch):
    mixed = {"n_steps": {"low": 2, "high": 50}, "n_epochs": {"low": 1, "high": 4}}
    experiment = small(mixed, trials=256, run={"devices": 2, "plan": "vmap"})
    on_an_h100 = study_of(experiment | {"trials": 4000}).cohorts[0].plan
    assert (on_an_h100.act_width, on_an_h100.learn_width) == (4 * 132, 2 * 132)
    uneven = {"n_steps": jt.Range(4, 2048, log=True), "n_epochs": jt.Range(1, 48, log=True)}
    uneven = small(uneven, trials=1000, run={"devices": 1, "plan": "vmap"})
    assert study_of(uneven).cohorts[0].plan.learn_width == 66, "more would stand empty"
    monkeypatch.setattr(Hardware, "cores", 16)
    study = study_of(experiment)
    program = program_of(study)
    assert (program.plan.group, program.plan.act_width, program.plan.learn_width) == (128, 64, 24)
    for function, shapes in program.signatures().values():
        text = jax.export.export(function, platforms=["cuda"])(*shapes).mlir_module()
        assert not re.search(r"@\w*callback|@cusolver|stablehlo\.(all_|collective)", text)
    population = train(population_of(study, program), 100)
    assert (population.steps >= 100).all()
    assert not population.dropped.any()


def test_devices_get_equal_work():
    costs = np.random.default_rng(0).lognormal(size=(101, 1))
    slots = pacing.assign_slots(Plan("blocks", 4, 26, 1, 1, 1, 1, 1), costs)
    loads = np.bincount(slots // 26, weights=costs[:, 0])
    assert len(set(slots)) == 101
    assert loads.max() < 1.02 * loads.mean()


def test_a_call_is_cut_to_its_budget_and_laggards_go_first():
    pacer = pacing.Pacer(Plan("blocks", 1, 100, 1, 1, 1, 1, 1))
    owed, steps, cost = np.full(100, 7.0), np.arange(100)[::-1], np.ones(100)
    assert np.flatnonzero(pacer.next_quota(owed, steps, cost)).tolist() == [99]
    pacer.took(pacing.CALL_SECONDS / 10)
    quota = pacer.next_quota(owed, steps, cost)
    assert 10 <= quota.sum() <= 16
    assert quota[-10:].all()


def test_on_an_accelerator_a_few_members_get_no_longer_a_call_than_all_of_them():
    pacer, steps, cost = pacing.Pacer(Plan("vmap", 1, 1, *[100] * 5)), np.zeros(100), np.ones(100)
    pacer.next_quota(np.full(100, 1000), steps, cost)
    pacer.took(pacing.CALL_SECONDS / 10)
    assert pacer.next_quota(np.where(np.arange(100) < 2, 1000, 0), steps, cost).max() == 10


class Meddling(jt.PPO):
    """Relies on flat moments, and differentiates the network forwards."""

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        def value(params):
            return self.forward(params, rollout.policy_step.obs, {}, rollout.ended)[0]["vf"].mean()

        _, slope = jax.jvp(value, (agent.params,), (agent.params,))
        moments = agent.optimiser._replace(mu=0.5 * agent.optimiser.mu + 0.01 * slope)
        agent = agent._replace(optimiser=moments)
        return super().learn(agent, hp, rollout, reviewed, update, piece)


@pytest.mark.parametrize("partitionable", [True, False])
def test_a_subclass_of_ppo_is_the_same_under_both_plans_however_jax_splits_keys(partitionable):
    with jax.threefry_partitionable(partitionable):
        blocks, vmap = (
            train(
                population_of(study_of(small(algo=Meddling, trials=1, run={"plan": plan}))), 32
            ).dump()
            for plan in ("blocks", "vmap")
        )
    assert_same_member(vmap, blocks)
