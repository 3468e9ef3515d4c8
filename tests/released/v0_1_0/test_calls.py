"""The calls that users of 0.1.0 wrote, on every name that it had, still work."""

import jax
import jax.numpy as jnp
import pandas as pd
import pytest

import jaxtune as jt
from tests.released.v0_1_0 import own_code

COMMON = {"total_steps": 96, "quiet": True, "eval": {"every": 48, "episodes": 3}}
SMALL = {"n_envs": 2, "n_steps": 8, "n_epochs": 2, "batch_size": 8, "net_arch": [4]}

pytestmark = [
    pytest.mark.release,
    pytest.mark.filterwarnings("ignore:a member ends at a whole rollout"),
]


def under_both_plans(*experiment, **keys):
    """The accelerator's plan rearranges users' code, which must compute the same there."""
    blocks, vmap = (
        jt.tune(*experiment, run={"plan": plan, "devices": 1}, out=plan, **COMMON, **keys)
        for plan in ("blocks", "vmap")
    )
    for table in ("metrics", "validation"):
        found, wanted = getattr(vmap, table), getattr(blocks, table)
        pd.testing.assert_frame_equal(found, wanted, rtol=2e-3, atol=1e-4)
    return blocks


def test_a_learner_and_an_environment_of_ones_own_under_pbt():
    seen = []
    result = under_both_plans(
        {"env": own_code.Windy, "algo": own_code.Regression, "space": "default", "trials": 4},
        hparams={"learning_rate": jt.Range(0.05, 0.5, log=True), "tolerance": jt.Choice([0, 0.1])},
        scheduler=jt.PBT(interval=48, quantile=0.25, resample_probability=0.5, factors=(0.8, 1.2)),
        validate={"top": 2, "seeds": 2},
        callbacks=[seen.append],
    )
    assert isinstance(result, jt.Result)
    assert sum(map(len, seen)) == 2 * len(result.metrics)
    assert len(result.lineage) == 1
    best, agent = result.best, result.best_agent
    assert best.validation is not None
    assert set(result.varied) <= set(best.hparams)
    assert (best.seed, best.score) == (0, result.members["score"][best.trial])
    loaded = jt.load(result.path)
    assert loaded.summary["status"] == "finished"
    assert len(loaded.trials) == len(loaded.validation) == 4
    policy = result.policy(trial=agent.trial, seed=0)
    first, state = policy.predict([1.0, -1.0], state=None, episode_start=True, deterministic=True)
    second, _ = policy.predict([1.0, -1.0], state, False, True)
    assert first.tolist() != second.tolist()  # it sees its last action
    plot = result.plot
    assert all(figure.data for figure in (plot.curves(), plot.family_tree(), plot.time()))


def test_a_subclass_of_ppo_with_a_network_of_ones_own_on_many_agents_under_halving():
    result = under_both_plans(
        env=own_code.Choir(),
        algo=own_code.DecayingPPO,
        policies="team",
        trials=16,
        hparams=SMALL
        | {
            "network": own_code.Features,
            "learning_rate": jt.Schedule({0: 0.1, 48: 0.05}),
            "gamma": jt.Range(0.5, 0.9, step=0.1),
            "ent_coef": jt.Range(0, 0.1),
            "vf_coef": jt.Grid([0.1, 1]),
            "gae_lambda": jt.Grid([0.5, 1]),
        },
        scheduler=jt.Halving(factor=2, min_steps=48),
        validate=None,
    )
    note, _ = result.policy(agent=2).predict({"note": [1], "beat": 0}, None, None, True)
    assert note.shape == (1,)
    plot = result.plot
    figures = [plot.score("gamma"), plot.heat_map(), plot.parallel(), plot.importances()]
    assert all(figure.data for figure in (*figures, plot.schedule("learning_rate")))
    assert len(result.to_optuna(storage=None, study_name="choir").trials) == 16


def test_a2c_as_a_class_under_pb2():
    hparams = {"n_envs": 2, "n_steps": 4, "net_arch": []}
    hparams |= {"learning_rate": jt.Range(1e-4, 0.1), "ent_coef": jt.Range(0, 1)}
    pb2 = jt.PB2(interval=48, quantile=0.25, window=16, burn_in=0, mutate=["learning_rate"])
    keys = {"trials": 16, "hparams": hparams, "scheduler": pb2, "validate": None}
    result = jt.tune(env=own_code.Buttons, algo=jt.A2C, run={"devices": 1}, **COMMON, **keys)
    assert result.best.score == 2


def test_a_missing_folder_is_a_config_error():
    with pytest.raises(jt.ConfigError):
        jt.load("nowhere")


def test_ppo_in_a_loop_of_ones_own():
    spaces = jt.Box(-1, 1, (2,)), jt.Discrete(2, start=0)
    learner = jt.PPO(*spaces, tile=4, **SMALL | {"n_steps": 2})
    hp, key, obs, never = learner.hparams, jax.random.key(0), jnp.eye(2), jnp.zeros(2, bool)

    @jax.jit
    def one_update():
        agent, memory, rows = learner.init(key, hp, obs), learner.initial_memory(2), []
        for t in range(2):
            action, memory, note = learner.act(agent, hp, memory, obs, jax.random.fold_in(key, t))
            step = jt.Transition(1.0 * action, never, never, t == 1, obs, obs, None, None)
            agent, memory, row = learner.observe(agent, hp, memory, note, step)
            rows.append(row)
        rollout = jax.tree.map(lambda *rows: jnp.stack(rows), *rows)
        reviewed, _ = learner.review(agent, hp, rollout, learner.begin_review(agent, hp))
        update = learner.begin_update(agent, hp, key, 1.0)
        for piece in range(learner.n_pieces(hp)):
            agent, update = learner.learn(agent, hp, rollout, reviewed, update, piece)
        return update.losses

    losses = one_update()
    assert len(losses) == len(learner.loss_names)
    assert jnp.isfinite(losses).all()


def test_pbt_in_a_loop_of_ones_own():
    agents, values, donors = jt.pbt_step(
        jax.random.key(0),
        jnp.arange(4.0),
        jnp.arange(4),
        {"rate": jnp.array([0.1, 0.2, 0.3, 0.4])},
        {"rate": jt.Range(0.01, 1)},
        quantile=0.25,
        resample_probability=0,
        factors=(2,),
        mode="max",
    )
    assert agents.tolist() == donors.tolist() == [3, 1, 2, 3]
    assert values["rate"][0] > 0.4
    assert values["rate"][1:].tolist() == pytest.approx([0.2, 0.3, 0.4])
