"""A trained run as the opponent."""

import shutil

import jax
import jax.numpy as jnp
import pytest

import jaxtune as jt
from jaxtune.report.terminal import outcome
from tests.support import PROBES, ROOT, small, spec_of, tune

HPARAMS = {"n_envs": 16, "n_steps": 6, "net_arch": [], "learning_rate": 0.1, "gamma": 0.0}
HPARAMS |= {"batch_size": None, "n_epochs": 2, "frame_stack": 2}
IN_PYTHON = f"{ROOT}/tests/envs/python_games.py:Echo"


class Echo(jt.MultiAgentEnv):
    """Each step shows a bit. The speaker is paid for the bit before, and the copier for a match."""

    observation_space, action_space = jt.Box(-1, 1, (1,)), jt.Discrete(2)
    teams = {"speaker": 1, "copier": 1}  # noqa: RUF012

    def reset(self, key, params):
        bit = jax.random.randint(key, (), 0, 2)
        return (bit, bit, 0), jnp.full((2, 1), 2.0 * bit - 1)

    def step(self, key, state, action, params):
        (before, bit, time), ((new, *_), obs) = state, self.reset(key, params)
        rewards = jnp.array([action[0] == before, action[0] == action[1]])
        return jt.Step((bit, new, time + 1), obs, rewards, time == 2)


def play(env, team, out, **keys):
    keys = {"total_steps": 3840, "validate": None, "run": {"report": False}} | keys
    return jt.tune(env=env, train_teams=[team], hparams=HPARAMS, out=out, quiet=True, **keys)


@pytest.mark.parametrize("env", [Echo, IN_PYTHON])
def test_a_run_trains_and_scores_against_an_agent_with_a_memory_also_when_that_is_gone(env):
    first = play(env, "speaker", "first")
    assert first.best.score == 3
    second = play(env, "copier", "second", eval={"opponent": first})
    # Against the random opponent, no policy could earn more than 1.5.
    assert second.best.score == 3
    assert second.metrics["train_return"].iloc[-1] > 2.5
    assert "against the best agent of first" in outcome(second)

    shutil.rmtree("first")
    assert jt.load("second").evaluate(episodes=20).mean == 3
    assert jt.tune("second", total_steps=3936, quiet=True).best.score == 3
    assert jt.tune("second/best.yaml", quiet=True).best.score == 3


def test_a_team_that_it_has_not_trained_is_played_by_a_like_team():
    class Race(jt.MultiAgentEnv):
        """An agent is paid for what the other team does, and a little for doing it itself."""

        observation_space, action_space = jt.Box(0, 1, (1,)), jt.Discrete(3)

        def __init__(self, blue=2):
            self.teams = {"red": 2, "blue": blue}
            self.n = 2 + blue

        def reset(self, key, params):
            return 0, jnp.ones((self.n, 1))

        def step(self, key, state, action, params):
            reward = 0.5 * (action == 2) + 10 * (action[2:] == 2).mean()
            return jt.Step(0, jnp.ones((self.n, 1)), reward, True)

    first = play(Race, "red", "first", policies="independent")
    assert first.best.score < 8
    assert play(Race, "red", "second", eval={"opponent": "first"}).best.score == 10.5
    with pytest.raises(jt.ConfigError, match="a policy for each of 2 agents, and blue has 3"):
        play({"id": Race, "kwargs": {"blue": 3}}, "red", "third", eval={"opponent": "first"})


def test_what_cannot_be_the_opponent_is_refused():
    single = tune(trials=1, total_steps=32).path
    for opponent, message in [
        ("scriptd", "Did you mean scripted"),
        (single, "the same environment"),
    ]:
        with pytest.raises(jt.ConfigError, match=f"eval.opponent: .*{message}"):
            spec_of(small(env=Echo, eval={"opponent": opponent}))
    with pytest.raises(jt.ConfigError, match="has no effect, as the environment has one agent"):
        spec_of(small(env=f"{PROBES}:Drift", eval={"opponent": single}))


@pytest.mark.release
def test_an_agent_does_not_stand_in_for_one_that_observes_other_things():
    keys = {"env": "jaxmarl:MPE_simple_push_v3", "train_teams": ["agent"], "trials": 1}
    first = tune(total_steps=32, **keys).path
    with pytest.raises(jt.ConfigError, match="no policy for adversary, and its agent is another"):
        spec_of(small(eval={"opponent": first}, **keys))
