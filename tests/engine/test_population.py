import time

import chex
import jax
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine import counter
from jaxtune.engine.compiled_envs import time_environments
from tests.support import flat, population_of, program_of, row, small, study_of, train, values_of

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
    others = {d.name: OTHER_VALUE.get(d.name, not d.default) for d in declared}
    experiment = small({"learning_rate": 0.01, "use_sde": True}, algo=algo, trials=0)
    experiment["include"] = [{}, {}, *({name: value} for name, value in others.items())]
    if algo is jt.A2C:
        del experiment["hparams"]["n_epochs"], experiment["hparams"]["batch_size"]
    study = study_of(experiment)
    program, n = program_of(study), study.n_members
    values = values_of(study)

    def unchanged(population):
        params = population.dump().agent.params
        gaps = [abs(flat(row(params, nth)) - flat(row(params, 0))).max() for nth in range(1, n)]
        return [name for name, gap in zip(["twin", *others], gaps, strict=True) if gap < 1e-5]

    assert unchanged(train(population_of(study, program, [0] * n), 64)) == ["twin"]

    population = population_of(study, program, [0] * n)
    population.set_values(row(values, [0] * n))
    # Only those that cannot change have had their effect by now.
    later = [d.name for d in declared if d.can_change]
    assert unchanged(train(population, 32)) == ["twin", *later]
    population.set_values(values)
    assert unchanged(train(population, 96)) == ["twin"]


@pytest.fixture(scope="module")
def study():
    return study_of(small(trials=8, run={"devices": 1}, total_steps=2**33))


@pytest.fixture(scope="module")
def program(study):
    return program_of(study)


def test_a_diverged_member_is_marked_with_its_step_and_harms_no_other(study, program):
    clean = train(population_of(study, program), 160).dump()
    population = train(population_of(study, program), 48)
    values = values_of(study)
    values["learning_rate"][1] = 1e30
    population.set_values(values)
    train(population, 160)
    assert population.dropped.tolist() == [nth == 1 for nth in range(8)]
    assert population.steps.tolist() == [160, 64, *[160] * 6]
    others = np.arange(8) != 1
    chex.assert_trees_all_equal(row(population.dump(), others), row(clean, others))


@pytest.mark.parametrize("edge", [2**31, 2**32])
def test_step_counts_are_exact_past_32_bits(study, program, edge):
    population = population_of(study, program)
    population.steps = np.full(8, edge - 17)
    words = counter.from_int64(population.steps)
    population.members = population.members._replace(steps=population.slots.put(words))
    assert train(population, edge + 20).steps.tolist() == [edge + 31] * 8
    assert counter.to_float(population.dump().steps[0]) == pytest.approx(edge)


def test_evaluating_leaves_training_alone_and_plays_different_episodes(study, program):
    everyone = np.ones(8, bool)
    watched, unwatched = population_of(study, program), train(population_of(study, program), 64)
    watched.finish_evaluation(everyone, train(watched, 32).evaluate(everyone))
    stats = [p.evaluate(everyone).stats for p in (train(watched, 64), unwatched)]
    chex.assert_trees_all_equal(*stats)
    chex.assert_trees_all_equal(*(p.dump()._replace(tally=None) for p in (watched, unwatched)))
    assert len(np.unique(stats[0].returns)) == 8 * 4


def test_each_training_episode_starts_afresh():
    class Once(jt.Env):
        observation_space, action_space = jt.Box(0, 1, (1,)), jt.Discrete(2)

        def reset(self, key, params):
            return 0, jax.random.uniform(key, (1,))

        def step(self, key, state, action, params):
            return jt.Step(state, np.zeros(1), 0, True)

    study = study_of(small(env=Once, trials=1))
    workload = study.cohorts[0].workload
    traced = {name: np.ones((), x.dtype) for name, x in workload.traced.items()}
    member, step, starts = (
        jax.jit(workload.init)(np.zeros(3, np.uint32), traced, workload.env.params),
        jax.jit(workload.take_step),
        [],
    )
    for t in range(5):
        starts.append(member.episodes.obs)
        member, _ = step(member, traced, t, workload.env.params)
    assert len(np.unique(starts)) == 5 * 2


def test_timing_an_environment_that_costs_nothing_comes_to_an_end(study, program, monkeypatch):
    population, asked = population_of(study, program), []
    free = program.phases | {"environments": lambda *x: asked.append(int(x[-1][0]))}
    monkeypatch.setattr(program, "_compiled", free)
    assert 0 <= time_environments(population) < 1e-6
    assert min(asked) < max(asked) < 2**31


def test_waiting_for_a_core_is_not_the_environments_time(study, program, monkeypatch):
    population = population_of(study, program)
    waiting = program.phases | {"environments": lambda *_: time.sleep(0.005)}
    monkeypatch.setattr(program, "_compiled", waiting)
    assert time_environments(population) < 1e-5
