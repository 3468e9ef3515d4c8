import time
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine import counter
from jaxtune.engine.compiled.rollout import CompiledRollout, time_environments
from jaxtune.engine.program import Program
from tests.engine.support import tiny
from tests.support import flat, plan_of, population_of, program_of, row, small, train, values_of

OTHER_VALUE = {
    "learning_rate": 1e-3,
    "lr_schedule": "linear",
    "n_steps": 7,
    "gamma": 0.5,
    "gae_lambda": 0.5,
    "ent_coef": 0.5,
    "vf_coef": 0.1,
    "max_grad_norm": 100,
    "norm_obs": True,
    "norm_reward": True,
    "log_std_init": -1,
    "n_epochs": 3,
    "batch_size": 5,
    "clip_range": 0.001,
    "clip_range_vf": 0.001,
    "target_kl": 1e-7,
    "rms_prop_eps": 0.1,
    "clip_schedule": "linear",
    "sde_sample_freq": 2,
}


@pytest.mark.parametrize("algo", [jt.PPO, jt.A2C])
def test_every_hyperparameter_has_an_effect_from_the_start_and_mid_run(algo):
    declared = [d for d in algo.hyperparameters if d.kind != "structure"]
    declared = [d for d in declared if not d.not_with]  # test_optimisers.py has weight_decay
    others = {d.name: OTHER_VALUE.get(d.name, not d.default) for d in declared}
    experiment = small({"learning_rate": 0.01, "use_sde": True}, algo=algo, trials=0)
    experiment["include"] = [{}, {}, *({name: value} for name, value in others.items())]
    if algo is jt.A2C:
        del experiment["hparams"]["n_epochs"], experiment["hparams"]["batch_size"]
    plan = plan_of(experiment)
    program, n = program_of(plan), len(experiment["include"])
    values = values_of(plan)

    def unchanged(population):
        params = population.dump().agent.params
        gaps = [abs(flat(row(params, nth)) - flat(row(params, 0))).max() for nth in range(1, n)]
        return [name for name, gap in zip(["twin", *others], gaps, strict=True) if gap < 1e-5]

    assert unchanged(train(population_of(plan, program, [0] * n), 64)) == ["twin"]

    population = population_of(plan, program, [0] * n)
    population.set_values(row(values, [0] * n))
    # Only those that cannot change have had their effect by now.
    later = [d.name for d in declared if d.can_change]
    assert unchanged(train(population, 32)) == ["twin", *later]
    population.set_values(values)
    assert unchanged(train(population, 96)) == ["twin"]


@pytest.fixture(scope="module")
def plan():
    return plan_of(tiny(trials=8, run={"devices": 1}, total_steps=2**33))


@pytest.fixture(scope="module")
def program(plan):
    return program_of(plan)


def test_a_diverged_member_is_marked_with_its_step_and_harms_no_other(plan, program):
    clean = train(population_of(plan, program), 160).dump()
    population = train(population_of(plan, program), 48)
    values = values_of(plan)
    values["learning_rate"][1] = 1e30
    population.set_values(values)
    train(population, 160)
    assert population.dropped.tolist() == [nth == 1 for nth in range(8)]
    assert population.steps.tolist() == [160, 64, *[160] * 6]
    others = np.arange(8) != 1
    chex.assert_trees_all_equal(row(population.dump(), others), row(clean, others))


@pytest.mark.parametrize("edge", [2**31, 2**32])
def test_step_counts_are_exact_past_32_bits(plan, program, edge):
    population = population_of(plan, program)
    population.steps = np.full(8, edge - 17)
    words = counter.from_int64(population.steps)
    population.members = population.members._replace(steps=population.slots.put(words))
    assert train(population, edge + 20).steps.tolist() == [edge + 31] * 8
    assert counter.to_float(population.dump().steps[0]) == pytest.approx(edge)


def test_evaluating_leaves_training_alone_and_plays_different_episodes(plan, program):
    everyone = np.ones(8, bool)
    watched, unwatched = population_of(plan, program), train(population_of(plan, program), 64)
    watched.finish_evaluation(everyone, train(watched, 32).evaluate(everyone))
    stats = [p.evaluate(everyone).stats for p in (train(watched, 64), unwatched)]
    chex.assert_trees_all_equal(*stats)
    chex.assert_trees_all_equal(*(p.dump()._replace(tally=None) for p in (watched, unwatched)))
    assert len(np.unique(stats[0].returns)) == 8 * 4


def test_a_clone_equals_its_donor_keeps_its_own_stream_and_never_visits_the_host(monkeypatch):
    plan = plan_of(tiny(trials=8, scheduler=jt.PBT(interval=48), run={"devices": 4}))
    population = train(population_of(plan), 48)
    before, donors = population.dump(), np.array([5, 1, 2, 1, 4, 5, 6, 2])
    values = row(values_of(plan), donors)
    values["learning_rate"][0] = 0
    population.program.phase("clone")

    # A CPU's memory is the host's, so JAX's guard sees only what goes to a device. What is
    # fetched is counted here.
    fetched, device_get = [], jax.device_get
    with monkeypatch.context() as patch, jax.transfer_guard("disallow"):
        patch.setattr(jax, "device_get", lambda tree: fetched.append(tree) or device_get(tree))
        population.clone(donors, population.steps, values, np.ones((8, 1)))
        with pytest.raises(RuntimeError, match="Disallowed host-to-device"):
            jax.jit(abs)(before.agent)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(fetched)} == {"uint32", "bool"}

    after = population.dump()
    chex.assert_trees_all_equal(
        (after.agent, after.episodes), row((before.agent, before.episodes), donors)
    )
    chex.assert_trees_all_equal(
        (after.key, after.eval_key, after.steps), (before.key, before.eval_key, before.steps)
    )
    assert population.members.agent.sharding == population.program.by_member

    later = train(population, 96).dump().agent
    assert (later != after.agent).any(axis=1).tolist() == [False] + [True] * 7
    assert (later[3] != later[1]).any()


@pytest.fixture
def starts(monkeypatch):
    """For each phase that is run, whether it initialises members."""
    phase, starts = Program.phase, []

    def watched(program, name):
        starts.append(name == "start")
        return phase(program, name)

    monkeypatch.setattr(Program, "phase", watched)
    return starts


def test_stopped_members_cost_nothing_and_survivors_are_not_initialised_again(starts, monkeypatch):
    widths = {}

    def measure(rollout, population):
        widths[rollout] = population.program.layout.act_width

    monkeypatch.setattr(CompiledRollout, "measure", measure)
    scheduler = jt.Halving(factor=2, min_steps=32)
    result = jt.tune(tiny(trials=16, total_steps=256, scheduler=scheduler), quiet=True)
    assert (result.members["rung"].max(), sum(starts)) == (3, 1)
    # The program counts its own iterations, each as wide as its block.
    stepped = sum(2 * width * rollout.iterations.steps for rollout, width in widths.items())
    assert stepped == 16 * 32 + 8 * 32 + 4 * 64 + 2 * 128


def test_a_longer_run_initialises_no_one_and_environments_take_at_most_all_of_training(
    starts, monkeypatch
):
    monkeypatch.setattr("jaxtune.engine.compiled.rollout.time_environments", lambda _: 1.0)
    summary = jt.tune(tiny(), out="run", quiet=True).summary
    assert 0 < summary["env_seconds"] <= summary["train_seconds"]
    assert jt.tune(tiny(total_steps=320), out="run", quiet=True).members["steps"].min() == 320
    assert sum(starts) == 1


def test_each_training_episode_starts_afresh():
    class Once(jt.Env):
        observation_space, action_space = jt.Box(0, 1, (2,)), jt.Box(-1, 1, (2,))

        def reset(self, key, params):
            return 0, jax.random.uniform(key, (2,))

        def step(self, key, state, action, params):
            return jt.Step(state, np.zeros(2), 0, True)

    plan = plan_of(tiny(env=Once, trials=1))
    workload, steps = plan.cohorts[0].workload, plan.cohorts[0].blueprint.steps
    traced = {name: np.ones((), x.dtype) for name, x in workload.traced.items()}
    member, step, starts = (
        jax.jit(steps.init)(np.zeros(3, np.uint32), traced, workload.env.params),
        jax.jit(steps.take_step),
        [],
    )
    for t in range(5):
        starts.append(member.episodes.obs)
        member, _ = step(member, traced, t, workload.env.params)
    assert len(np.unique(starts)) == 5 * 2 * 2


def with_environments(program, phase):
    return SimpleNamespace(
        layout=program.layout,
        strategy=program.strategy,
        workload=program.workload,
        phase=lambda name: phase,
    )


def test_timing_an_environment_that_costs_nothing_comes_to_an_end(plan, program):
    population, asked = population_of(plan, program), []
    population.program = with_environments(program, lambda *x: asked.append(int(x[-1][0])))
    assert 0 <= time_environments(population) < 1e-6
    assert min(asked) < max(asked) < 2**31


def test_waiting_for_a_core_is_not_the_environments_time(plan, program):
    population = population_of(plan, program)
    population.program = with_environments(program, lambda *_: time.sleep(0.005))
    assert time_environments(population) < 1e-5
