"""A member computes the same wherever it runs and whoever runs beside it."""

import functools
from unittest.mock import Mock

import chex
import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine import pacing
from jaxtune.engine.accelerator.strategy import Accelerator
from jaxtune.engine.compiled.rollout import CompiledRollout
from jaxtune.engine.lanes import Iterations
from jaxtune.engine.layout import Layout
from tests.engine.support import assert_same_member, tiny
from tests.support import (
    counting_compiles,
    plan_of,
    population_of,
    program_of,
    row,
    small,
    train,
    values_of,
)

NORMALISED = {"norm_obs": True, "norm_reward": True, "learning_rate": 3e-3}
RECURRENT = {"network": "lstm", "lstm_hidden_size": 4, "lstm_chunk_length": 4, "layer_norm": True}
NETWORKS = {"mlp": NORMALISED | {"n_envs": 1}, "lstm": NORMALISED | RECURRENT | {"n_envs": 1}}
SHAPES = [
    {"n_steps": 1, "n_epochs": 1, "batch_size": 64},
    {"n_steps": 65, "n_epochs": 2, "batch_size": 64},
    {"n_steps": 13, "n_epochs": 3, "batch_size": 7},
    {"n_steps": 97, "n_epochs": 2, "batch_size": None},
]
PLANS = {
    "blocks": ({"devices": 2}, {}),
    "vmap, taking turns": (
        {"devices": 1, "plan": "vmap"},
        {"act_width": 3, "review_width": 3, "learn_width": 2},
    ),
}


@pytest.fixture(scope="module")
def seven_vmapped():
    plan = plan_of(small(NORMALISED, trials=7, run={"devices": 3, "plan": "vmap"}))
    return train(population_of(plan), 32)


def test_a_member_is_the_same_among_others_under_another_plan(seven_vmapped):
    plan = plan_of(small(NORMALISED, trials=31, run={"devices": 4}))
    members = train(population_of(plan), 32).dump()
    assert_same_member(row(members, slice(7)), seven_vmapped.dump())
    assert len(np.unique(members.episodes.obs.reshape(31, -1), axis=0)) == 31


def test_a_subclass_that_changes_nothing_compiles_the_same_program(seven_vmapped):
    class Mine(jt.PPO):
        pass

    plan = plan_of(small(NORMALISED, algo=Mine, trials=7, run={"devices": 3, "plan": "vmap"}))
    mine, plain = (x.phase("train").as_text() for x in (program_of(plan), seven_vmapped.program))
    assert mine == plain


def two_updates(shape):
    return 2 * shape["n_steps"]


@functools.cache
def alone(network):
    """SHAPES, each trained on its own with static loops."""
    members = {}
    for trial in (0, 1, 3) if network == "mlp" else (1, 2):
        plan = plan_of(small(NETWORKS[network] | SHAPES[trial], trials=1))
        assert not {*SHAPES[trial]} & {*plan.cohorts[0].workload.traced}
        population = train(population_of(plan, trials=[trial]), two_updates(SHAPES[trial]))
        members[trial] = row(population.dump(), 0)
    return members


@functools.cache
def mixed(network, name):
    """The plan and the program for all of SHAPES."""
    run, widths = PLANS[name]
    plan = plan_of(small(NETWORKS[network], trials=0, include=SHAPES, run=run))
    assert plan.cohorts[0].workload.loops.tile < 64, "minibatches should span tiles"
    return plan, program_of(plan, **widths)


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("network", ["mlp", pytest.param("lstm", marks=pytest.mark.release)])
def test_members_of_mixed_shapes_equal_themselves_alone(network, name):
    population = population_of(*mixed(network, name))
    members = train(population, [two_updates(shape) for shape in SHAPES]).dump()
    for trial, member in alone(network).items():
        assert_same_member(row(members, trial), member)


@pytest.mark.parametrize("name", PLANS)
def test_how_work_is_cut_into_calls_changes_no_bit(name, monkeypatch):
    results = []
    for seconds in (0, 1000):
        monkeypatch.setattr(pacing, "CALL_SECONDS", seconds)
        results.append(train(population_of(*mixed("mlp", name)), 200).dump())
    chex.assert_trees_all_equal(*results)


def test_the_cpu_plan_does_only_each_members_own_work_and_never_compiles_again():
    plan, program = mixed("mlp", "blocks")
    program.compile()
    population, learner = population_of(plan, program), plan.cohorts[0].workload.learner
    values = values_of(plan)
    steps, pieces, population.rollout.iterations = 0, 0, Iterations()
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


def test_the_accelerator_plan_has_lanes_for_its_card():
    def cohort_of(hparams, trials, devices):
        run = {"devices": devices, "plan": "vmap"}
        return plan_of(small(hparams, trials=trials, run=run)).cohorts[0]

    cohort = cohort_of({"n_steps": jt.Range(2, 50), "n_epochs": jt.Range(1, 4)}, 4000, 2)
    assert (cohort.layout.act_width, cohort.layout.learn_width) == (4 * 132, 2 * 132), "an H100's"
    layout = Accelerator(cores=16).layout(cohort.blueprint.steps, 2, per_device=128, widest=128)
    assert (layout.group, layout.act_width, layout.learn_width) == (128, 64, 24)
    uneven = {"n_steps": jt.Range(4, 2048, log=True), "n_epochs": jt.Range(1, 48, log=True)}
    assert cohort_of(uneven, 1000, 1).layout.learn_width == 66, "more would stand empty"


ONE_DIVERGES = tiny(
    {"learning_rate": jt.Grid([1e-3, 1e30, 2e-3, 3e-3])},
    run={"devices": 1, "plan": "vmap"},
    total_steps=800,
)


@pytest.fixture(scope="module")
def tiny_vmapped():
    plan = plan_of(ONE_DIVERGES)
    return plan, program_of(plan)


def test_fusing_can_be_switched_off_and_changes_no_result(tiny_vmapped, monkeypatch):
    monkeypatch.setenv("JAXTUNE_FUSING", "off")
    on, off = population_of(*tiny_vmapped), population_of(plan_of(ONE_DIVERGES))
    assert_same_member(*(row(train(x, 32).dump(), np.array([0, 2, 3])) for x in (on, off)))
    assert on.program.phase("train").as_text() != off.program.phase("train").as_text()
    monkeypatch.setenv("JAXTUNE_FUSING", "maybe")
    with pytest.raises(jt.ConfigError, match=r"JAXTUNE_FUSING.*on, off"):
        plan_of(ONE_DIVERGES)


@pytest.mark.release
def test_rollouts_of_one_step_are_the_same_under_both_plans():
    plans = (plan_of(tiny({"n_steps": 1}, run={"plan": name})) for name in ("blocks", "vmap"))
    assert_same_member(*(train(population_of(plan), 8).dump() for plan in plans))


def test_calls_stay_short_where_each_returns_only_when_it_is_done(tiny_vmapped, monkeypatch):
    """As a GPU's do. Each update here takes 1 s on the clock that the pacer reads."""
    now, lengths, call = [0.0], [], CompiledRollout.train

    def blocking(rollout, population, quota):
        before = population.members.agent
        call(rollout, population, quota)
        assert before.is_deleted(), "a call should reuse the memory of the one before"
        lengths.append(int(quota.max()))
        now[0] += lengths[-1]

    in_few_calls = train(population_of(*tiny_vmapped), 800).dump()
    monkeypatch.setattr(CompiledRollout, "train", blocking)
    monkeypatch.setattr("jaxtune.engine.population.time", Mock(perf_counter=lambda: now[0]))
    monkeypatch.setattr(pacing, "CALL_SECONDS", 5)
    population = train(population_of(*tiny_vmapped), 800)
    assert lengths == [1, *[5] * 9, 4]
    chex.assert_trees_all_equal(population.dump(), in_few_calls)
    assert population.steps.tolist() == [800, 16, 800, 800]


def test_devices_get_equal_work():
    costs = np.random.default_rng(0).lognormal(size=(101, 1))
    slots = pacing.assign_slots(Layout(4, 26, 1, 1, 1, 1, 1), costs)
    loads = np.bincount(slots // 26, weights=costs[:, 0])
    assert len(set(slots)) == 101
    assert loads.max() < 1.02 * loads.mean()


def test_a_call_is_cut_to_its_budget_and_laggards_go_first():
    pacer = pacing.Pacer(Layout(1, 100, 1, 1, 1, 1, 1), side_by_side=1)
    owed, steps, cost = np.full(100, 7.0), np.arange(100)[::-1], np.ones(100)
    assert np.flatnonzero(pacer.next_quota(owed, steps, cost)).tolist() == [99]
    pacer.took(pacing.CALL_SECONDS / 10)
    quota = pacer.next_quota(owed, steps, cost)
    assert 10 <= quota.sum() <= 16
    assert quota[-10:].all()


def test_on_an_accelerator_a_few_members_get_no_longer_a_call_than_all_of_them():
    layout, steps, cost = Layout(1, 1, *[100] * 5), np.zeros(100), np.ones(100)
    pacer = pacing.Pacer(layout, Accelerator(cores=1).side_by_side(layout))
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


@pytest.mark.release
def test_a_subclass_of_ppo_is_the_same_under_both_plans_even_if_jax_splits_keys_the_older_way():
    with jax.threefry_partitionable(False):
        blocks, vmap = (
            train(
                population_of(plan_of(small(algo=Meddling, trials=1, run={"plan": name}))), 32
            ).dump()
            for name in ("blocks", "vmap")
        )
    assert_same_member(vmap, blocks)
