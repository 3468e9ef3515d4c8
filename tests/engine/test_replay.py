"""Whole runs of learners with a replay buffer."""

import functools
import shutil
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.report.axes import Axis
from jaxtune.setup.dry_run import describe
from jaxtune.store import replay_files
from tests.engine.support import assert_same_member, tiny
from tests.scripted import scripted_run
from tests.support import (
    PROBES,
    flat,
    plan_of,
    population_of,
    program_of,
    row,
    spec_of,
    train,
    values_of,
)

ENVS = {"dqn": f"{PROBES}:Corridor", "sac": f"{PROBES}:Drift"}
OTHER_VALUE = {
    "learning_rate": 1e-3,
    "lr_schedule": "linear",
    "buffer_size": 12,
    "learning_starts": 60,
    "batch_size": 70,
    "train_freq": 3,
    "gradient_steps": -1,
    "target_update_interval": 2,
    "tau": 0.9,
    "gamma": 0.5,
    "exploration_fraction": 0.9,
    "exploration_initial_eps": 0.0,
    "exploration_final_eps": 1.0,
    "max_grad_norm": 1e-9,
    "ent_coef": 0.01,
    "target_entropy": 9,
    "sde_sample_freq": 1,
    "log_std_init": -1,
}


def experiment(algo, hparams=(), **keys):
    fixed = {"n_envs": 2, "train_freq": 2, "batch_size": 8, "net_arch": [8], "learning_starts": 8}
    fixed |= {"learning_rate": jt.Range(1e-3, 1e-2), "target_update_interval": 8, "buffer_size": 80}
    defaults = {"env": ENVS[algo], "algo": algo, "total_steps": 160, "trials": 4, "validate": None}
    defaults |= {"run": {"devices": 2, "report": False}, "eval": {"every": 32, "episodes": 4}}
    return defaults | keys | {"hparams": fixed | dict(hparams)}


def last_losses(population):
    names = population.program.workload.learner.loss_names
    return dict(zip(names, population.dump().losses[0], strict=True))


def tables(result):
    return {path.name: path.read_text() for path in result.path.glob("*.csv")}


@functools.cache
def each_hyperparameter_changed(algo):
    """Their names, and a plan and a program with two plain trials and then one for each."""
    others = {
        d.name: OTHER_VALUE.get(d.name, not d.default)
        for d in {"dqn": jt.DQN, "sac": jt.SAC}[algo].hyperparameters
        if d.kind != "structure" and not d.not_with  # test_optimisers.py has weight_decay
    }
    base = {"learning_rate": 0.1, "tau": 0.3}
    base |= (
        {"use_sde": True, "log_std_init": 0.1} if algo == "sac" else {"exploration_fraction": 0.5}
    )
    include = [{}, {}, *({name: value} for name, value in others.items())]
    env = f"{PROBES}:Constant" if algo == "dqn" else ENVS[algo]
    plan = plan_of(experiment(algo, base, env=env, trials=0, include=include))
    return list(others), plan, program_of(plan)


@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_every_hyperparameter_changes_the_weights_within_one_program(algo):
    names, plan, program = each_hyperparameter_changed(algo)
    params = train(population_of(plan, program, [0] * (2 + len(names))), 120).dump().agent.params
    plain, *weights = (flat(row(params, nth)) for nth in range(2 + len(names)))
    pairs = zip(["twin", *names], weights, strict=True)
    assert [name for name, each in pairs if abs(each - plain).max() < 1e-6] == ["twin"]


def test_dqn_bootstraps_at_a_time_limit():
    _, plan, program = each_hyperparameter_changed("dqn")
    population, values = population_of(plan, program), values_of(plan)
    changes = {"gamma": 0.9, "learning_rate": 0.03, "tau": 1, "gradient_steps": -1}
    for name, value in (changes | {"target_update_interval": 16}).items():
        values[name][0] = value
    population.set_values(values)
    train(population, 3000 * (np.arange(len(population.steps)) == 0))
    assert last_losses(population)["q_value"] == pytest.approx(10, abs=0.1)


def test_replay_is_the_same_under_both_plans_for_members_whose_loops_differ():
    loops = {"n_steps": jt.Choice([1, 3]), "buffer_size": jt.Choice([10, 999])}

    def members(name):
        plan = plan_of(tiny(loops, "TinyReplay", trials=6, run={"plan": name, "devices": 1}))
        capacity = plan.cohorts[0].shapes.replay.shape[2]
        assert capacity == 160 // 2 + 3  # all that the run can fill
        return train(population_of(plan), 36).dump()

    assert_same_member(members("vmap"), members("blocks"))


@pytest.mark.release
def test_an_accelerators_plan_trains_members_whose_loops_differ_as_a_cpus_does():
    loops = {"train_freq": jt.Choice([1, 3]), "gradient_steps": jt.Choice([1, 2])}
    loops |= {"batch_size": jt.Choice([5, 70]), "buffer_size": jt.Choice([10, 999])}

    def weights(name):
        plan = plan_of(experiment("sac", loops, trials=6, run={"plan": name, "devices": 1}))
        return flat(train(population_of(plan), 36).dump().agent.params)

    np.testing.assert_allclose(weights("vmap"), weights("blocks"), atol=2e-4)


@pytest.mark.parametrize(
    "scheduler",
    [pytest.param(jt.PBT(interval=48), marks=pytest.mark.release), jt.Halving(factor=2)],
)
def test_an_interrupted_run_ends_as_an_unbroken_one_even_if_its_last_buffers_are_damaged(scheduler):
    def interrupt(rows):
        if rows["step"].max() in stops:
            stops.remove(rows["step"].max())
            signal.raise_signal(signal.SIGINT)

    keys, stops = tiny(algo="TinyReplay", scheduler=scheduler), [96, 128]
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            jt.tune(keys, out="run", quiet=True, callbacks=[interrupt])
    shutil.copytree("run", "damaged")
    wanted = tables(jt.tune(keys, quiet=True))
    assert tables(jt.tune(keys, out="run", quiet=True)) == wanted

    newest = max(Path("damaged").glob("checkpoints/replay-*/*"))
    newest.write_bytes(newest.read_bytes()[:-50])
    assert jt.load("damaged").policy().predict([0, 0])[0].shape == (2,)
    with pytest.warns(jt.JaxtuneWarning, match="going back to the one before"):
        assert tables(jt.tune(keys, out="damaged", quiet=True)) == wanted


@pytest.mark.release
def test_a_run_that_is_given_more_steps_keeps_its_buffers():
    def run(steps, out):
        return jt.tune(tiny(algo="TinyReplay", total_steps=steps), out=out, quiet=True)

    run(64, "longer")
    assert tables(run(160, "longer"))["metrics.csv"] == tables(run(160, "whole"))["metrics.csv"]


def test_a_buffer_that_grows_keeps_its_rows_in_order(tmp_path):
    buffer = jnp.array([6, 7, 3, 4, 5]).reshape(1, 1, 5)
    replay_files.write(tmp_path, "part0", [buffer], np.array([9]), np.array([[2]]), np.array([[5]]))
    replay_files.read(tmp_path, [larger := np.zeros((2, 1, 1, 7), np.int32)], np.array([-1, 9]))
    assert larger[1, 0, 0, np.arange(-3, 2)].tolist() == [3, 4, 5, 6, 7]


def test_each_policy_of_each_member_gets_its_own_buffer_back(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_files, "_BLOCK_BYTES", 50)
    buffers, members = np.arange(4 * 3 * 2 * 5, dtype=np.int32).reshape(4, 3, 2, 5), np.arange(4)
    mesh = jax.sharding.Mesh(jax.devices()[:2], "members")
    held = jax.device_put(buffers.reshape(12, 2, 5), jax.NamedSharding(mesh, jax.P("members")))
    replay_files.write(tmp_path, "part0", [held], members, *np.full((2, 4, 3, 2), 5))
    replay_files.read(tmp_path, [found := np.zeros_like(buffers)], members[::-1])
    np.testing.assert_array_equal(found, buffers[::-1])


def test_a_clone_keeps_its_own_buffer_unless_it_had_diverged():
    plan = plan_of(tiny({"n_steps": 2}, "TinyReplay", scheduler=jt.PBT(interval=48)))
    population = train(population_of(plan, program_of(plan)), 20)
    population.drop(np.arange(4) == 2)
    buffers = jax.tree.map(np.array, population.replay)
    population.clone(np.array([0, 0, 0, 3]), population.steps, values_of(plan), np.ones((4, 1)))
    members = population.dump()
    assert members.cursor.filled[:, 0].tolist() == [10, 10, 0, 10]
    assert not members.memory[1:3].any()
    assert members.memory[[0, 3]].all()
    np.testing.assert_array_equal(flat(row(members.agent, 1)), flat(row(members.agent, 0)))
    np.testing.assert_array_equal(flat(population.replay), flat(buffers))


@pytest.mark.release
def test_dqn_obeys_masks_in_gymnasium_and_another_run_starts_from_its_agent():
    keys = experiment("dqn", env="tests.envs.host_probes:Picker", total_steps=32)
    first = jt.tune(keys, quiet=True)
    assert {*first.metrics["score"], *first.metrics["train_return"]} == {4}
    keys["hparams"]["learning_rate"] = jt.Range(0, 1e-20)
    again = jt.tune(keys, init_from=first.path, quiet=True)
    np.testing.assert_allclose(*(flat(x.policy()._agent.params) for x in (first, again)), atol=1e-9)


class Averager(jt.Learner):
    """A user's learner, whose loss is the mean reward in its buffer."""

    uses_replay, loss_names = True, ("reward", "rows")
    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 2, ""),
        jt.Hyperparameter("n_steps", "loop", int, 3, ""),
        jt.Hyperparameter("buffer_size", "loop", int, 10, ""),
    )

    def __init__(self, observation_space, action_space, *, tile, **hparams):
        pass

    def init(self, key, hp, obs):
        return jnp.zeros(())

    def predict(self, agent, hp, memory, obs, key):
        return jnp.zeros(len(obs), int), memory

    def act(self, agent, hp, memory, obs, key):
        return *self.predict(agent, hp, memory, obs, key), None

    def observe(self, agent, hp, memory, note, transition):
        return agent, memory, {"reward": transition.reward * hp["step"]}

    def n_pieces(self, hp):
        return 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(jnp.zeros(2), key)

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        reward = rollout.sample(update.work, 500)["reward"].min()
        return agent, update._replace(losses=jnp.array([reward, rollout.sizes.sum()]))


def test_a_users_learner_may_use_replay():
    plan = plan_of({"env": f"{PROBES}:Constant", "algo": Averager, "total_steps": 60})
    assert last_losses(train(population_of(plan), 60)) == {"reward": 50, "rows": 10}


def test_trials_are_not_compared_before_they_learn():
    late = {"learning_starts": 60}
    assert spec_of(experiment("dqn", late, scheduler="halving")).scheduler.rungs[0] == 80
    with pytest.warns(jt.JaxtuneWarning, match="first compared at step 48"):
        spec_of(experiment("dqn", late, scheduler=jt.PBT(interval=48)))


AUTO_AMONG_NUMBERS = experiment(
    "sac",
    {"ent_coef": jt.Choice(["auto", 0.01, 0.1])},
    include=[{"ent_coef": jt.Schedule({0: "auto", 64: 0.1})}],
    trials=3,
)


def test_auto_may_stand_among_numbers_in_every_result():
    assert len(scripted_run(config=AUTO_AMONG_NUMBERS).to_optuna().trials) == 4
    assert Axis.of("ent_coef", None, pd.Series(["auto", 0.1])).options == ["0.1", "auto"]


@pytest.mark.release
def test_a_schedule_may_go_from_auto_to_a_number():
    result = jt.tune(AUTO_AMONG_NUMBERS, quiet=True)
    assert result.metrics.query("trial == 0")["entropy_weight"].iloc[-1] == pytest.approx(0.1)


def test_the_plan_counts_buffers_once_and_shows_their_disk():
    def planned(steps):
        return plan_of(experiment("sac", {"buffer_size": 10**6}, total_steps=steps))

    small, large = planned(1000), planned(101_000)
    assert large.memory - small.memory == 4 * 100_000 * 4 * (2 + 2 + 2 + 3)
    assert "Disk:     up to about 43.7 MB" in describe(large)


@pytest.mark.parametrize(
    ("algo", "hparams", "keys", "message"),
    [
        ("sac", {}, {"env": ENVS["dqn"]}, "algo: sac needs continuous actions"),
        ("dqn", {}, {"env": ENVS["sac"]}, "algo: dqn needs Discrete actions"),
        ("dqn", {"learning_starts": 160}, {}, "nothing would be learnt"),
        ("dqn", {"network": "lstm"}, {}, "not an option"),
        ("dqn", {"buffer_size": 1}, {}, "must be at least 2"),
        ("dqn", {"clip_range": 0.1}, {}, "no such setting"),
        ("sac", {"ent_coef": 0.1, "target_entropy": -1}, {}, "no effect unless ent_coef is auto"),
        ("sac", {"ent_coef": {"low": "auto", "high": 1}}, {}, "List auto in a choice"),
    ],
)
def test_what_cannot_work_is_refused(algo, hparams, keys, message):
    with pytest.raises(jt.ConfigError, match=message):
        spec_of(experiment(algo, hparams, **keys))
