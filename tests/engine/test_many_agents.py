"""Many agents: who shares weights, whose data counts, and the population on top."""

from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from tests.envs.support import idle
from tests.support import PROBES, ROOT, flat, plan_of, population_of, program_of, row, small, train


class Guessers(jt.MultiAgentEnv):
    """Agent n earns `pay[n]` for the action n % 2, until step `lives[n]`. Then it sees `junk`."""

    observation_space, action_space = jt.Box(-9, 9, (2,)), jt.Discrete(2)
    teams, max_steps = {"a": 2, "b": 1}, 6

    def __init__(self):
        self.params = {"pay": np.ones(3), "lives": np.array([9, 2, 9]), "junk": 0.0}

    def reset(self, key, params):
        return 0, self.seen(key, 0, params)

    def seen(self, key, time, params):
        obs = jnp.stack([jnp.arange(3.0) % 2 * 2 - 1, jax.random.normal(key, (3,))], axis=1)
        return jnp.where(self.alive(time, params)[:, None], obs, params["junk"])

    def step(self, key, time, action, params):
        reward = params["pay"] * (action == jnp.arange(3) % 2)
        reward = jnp.where(self.alive(time, params), reward, params["junk"])
        info = {"winner": action[2], "b_did": action[2]}
        return jt.Step(time + 1, self.seen(key, time + 1, params), reward, False, info=info)

    def alive(self, time, params):
        return time < params["lives"]

    def scripted(self, key, time, params):
        return jnp.ones(3, int)


def guessers(hparams=(), **keys):
    fixed = {"norm_obs": True, "norm_reward": True, "learning_rate": 0.02, "batch_size": 4}
    return small(fixed | dict(hparams), **{"env": Guessers, "trials": 1} | keys)


@pytest.fixture(scope="module")
def trained():
    """Independent agents after training, with changes to the environment's params."""
    plan = plan_of(guessers(policies="independent"))
    program, params = program_of(plan), plan.cohorts[0].workload.env.params[0]

    def after(steps=48, **changes):
        before = dict(params)
        params.update(changes)
        population = population_of(plan, program)
        params.update(before)
        return row(train(population, steps).dump(), 0)

    return after


def test_independent_agents_differ_and_ones_data_never_moves_anothers_weights(trained):
    plain, paid = trained().agent, trained(pay=np.array([1.0, -3, 1])).agent
    assert len({flat(row(plain.params, agent)).tobytes() for agent in range(3)}) == 3
    chex.assert_trees_all_equal(row(plain, np.array([0, 2])), row(paid, np.array([0, 2])))
    assert abs(flat(row(plain.params, 1)) - flat(row(paid.params, 1))).max() > 0.01


def test_the_dead_add_nothing_to_losses_or_normalisers_and_play_goes_on(trained):
    plain, junk = trained(), trained(junk=np.nan)
    chex.assert_trees_all_equal((plain.agent, plain.losses), (junk.agent, junk.losses))
    # Two environments take 24 steps each, in episodes of 6, of which agent 1 lives for 2.
    assert plain.agent.return_moments.n.round().tolist() == [48, 16, 48]
    assert plain.agent.obs_moments.n.round().tolist() == [50, 18, 50]
    assert plain.tally.episodes == 8


def test_an_agent_that_never_lives_takes_no_step(trained):
    start, end = (trained(steps, lives=np.array([9, 0, 9])) for steps in (0, 48))
    chex.assert_trees_all_equal(row(start.agent, 1), row(end.agent, 1))
    assert end.agent.optimiser.count.tolist() == [24, 0, 24]
    assert not end.dropped


@pytest.mark.release
def test_policies_learn_the_same_under_the_accelerator_plan(trained):
    plan = plan_of(guessers(policies="independent", trials=2, run={"plan": "vmap", "devices": 1}))
    assert plan.cohorts[0].layout.learn_width == 6
    wide = row(train(population_of(plan), 48).dump(), 0)
    chex.assert_trees_all_close(wide.agent, trained().agent, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("keys", "agents"),
    [
        ({}, [[0, 1], [2, -1]]),
        ({"policies": "shared"}, [[0, 1, 2]]),
        ({"policies": "independent", "train_teams": ["B", "a"]}, [[2], [0], [1]]),
        ({"policies": "shared", "train_teams": "b"}, [[2]]),
    ],
)
def test_who_shares_weights(keys, agents):
    workload = plan_of(guessers(**keys)).cohorts[0].workload
    assert workload.env.policy_agents.tolist() == agents
    assert workload.learner.n_pieces(workload.constants) == 2 * (8 * 2 * len(agents[0])) // 4


@pytest.mark.release
def test_teams_learn_under_pbt_carry_on_and_are_scored_against_the_opponent():
    hparams = {"learning_rate": jt.Range(0.02, 0.05), "batch_size": None}
    keys = {"trials": 2, "seeds": 2, "scheduler": jt.PBT(interval=160), "total_steps": 320}
    experiment = guessers(hparams, eval={"opponent": "scripted", "every": 160}, **keys)
    jt.tune(experiment, out="run", quiet=True)
    result = jt.tune(experiment, total_steps=640, out="run", quiet=True)
    assert len(result.lineage) == 2 * 3
    assert result.best.score == (6 + 2) / 2
    # Team b has learnt the action 0, which would let team a win, but the script plays for it.
    assert result.policy(agent=2).predict([-1, 0], deterministic=True)[0] == 0
    assert set(result.metrics["win_rate"]) == set(result.trials["win_rate"]) == {0}
    assert result.policy().predict([[-1, 0], [1, 0]], deterministic=True)[0].tolist() == [0, 1]
    with pytest.raises(jt.ConfigError, match=r"agent 3 has no policy. Choose from 0 to 1, 2 to 2"):
        result.policy(agent=3)


def test_a_battle_is_scored_with_its_win_rate_and_drawn():
    env = {"id": "Battle", "kwargs": {"map_size": 12, "max_cycles": 30}}
    keys = {"policies": "independent", "train_teams": ["blue"], "trials": 1, "total_steps": 32}
    result = jt.tune(idle(env=env, eval={"opponent": "scripted"}, **keys), quiet=True)
    assert result.members["win_rate"].tolist() == [0]
    with pytest.raises(jt.ConfigError, match="Choose from 2 to 3"):
        result.policy(agent=0)
    shown = CliRunner().invoke(
        app, ["evaluate", str(result.path), "--episodes", "3", "--gif", "b.gif"]
    )
    assert "Team blue won 0 of 3 against the scripted opponent." in shown.stdout, shown.output
    with Image.open(Path("b.gif")) as gif:
        assert (gif.size, gif.n_frames > 5) == ((480, 480), True)


@pytest.mark.release
def test_simple_spread_trains_through_jaxmarl():
    keys = {"env": "jaxmarl:mpe_simple_spread_v3", "trials": 1, "total_steps": 64}
    result = jt.tune(small(policies="shared", **keys), quiet=True)
    assert -200 < result.best.score < -5
    assert "win_rate" not in result.members
    assert result.policy(agent=2).predict(np.zeros(18))[0] in range(5)


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        (small(policies="team"), "policies: has no effect, as the environment has one agent"),
        (guessers(train_teams=["c"]), "train_teams: 'c' is not an option. Choose from a, b"),
        (guessers(eval={"env": f"{PROBES}:Recall"}), "with the teams {'a': 2, 'b': 1}"),
        (
            {
                "env": Guessers,
                "total_steps": 9,
                "algo": f"{ROOT}/experiments/reinforce.py:Reinforce",
            },
            "would learn from dead agents",
        ),
        (
            small(
                {"n_steps": 2048}, env="Battle", policies="independent", run={"max_memory": "1GB"}
            ),
            r"Reduce n_steps or n_envs, or its 162 policies \(by policies: team",
        ),
    ],
)
def test_bad_settings_are_refused(experiment, message):
    with pytest.raises(jt.ConfigError, match=message):
        plan_of(experiment)
