"""PettingZoo's environments: who plays, what learners are shown, and each agent's own policy."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from typer.testing import CliRunner

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.engine.hosted.episodes import outcome_of, rows_shape, started
from jaxtune.envs.host.rows import StepBatch
from tests.envs import zoo_probes
from tests.envs.support import Idle, idle, make_env, play_here, tune_idle
from tests.support import plan_of, small, spec_of, tune

RELAY = "tests.envs.zoo_probes:Relay"


@pytest.fixture(autouse=True)
def _checks_play_here(monkeypatch):
    play_here(monkeypatch)


def one_copy(env):
    """It plays in this process."""
    rows = np.zeros(rows_shape(env, 1).shape, np.float32)
    return env.setup(1, False).playing(env.factory.make(), rows[0]), rows


class Witness(Idle):
    def observe(self, agent, hp, memory, note, transition):
        flags = [~transition.alive, transition.terminated, transition.truncated]
        return agent, memory, jnp.stack(flags, axis=-1)


def test_an_agent_that_dies_terminates_and_one_that_leaves_is_cut_short():
    plan = plan_of(idle({"n_envs": 1}, env=RELAY, train_teams=["runner"]) | {"algo": Witness})
    workload, engine = plan.cohorts[0].workload, plan.cohorts[0].blueprint.steps
    copy, rows = one_copy(workload.env)
    traced = {name: np.ones((), like.dtype) for name, like in workload.traced.items()}

    @jax.jit
    def recorded(member, rows):
        _, pending = engine.choose(member, traced, 0, member.key)
        return engine.record(
            member, traced, 0, pending, *outcome_of(workload.env, member.episodes, rows)
        )

    copy.reset(0)
    member, steps = jax.jit(engine.init)(np.zeros(3, np.uint32), traced, None, rows.copy()), []
    for _ in range(4):
        copy.step(np.zeros(3, int), False)
        member, flags = jax.device_get(recorded(member, rows.copy()))
        steps.append("".join(np.select(flags[0].T, [*"-xc"], "1")))
    assert steps == ["x1-", "-c-", "--1", "--c"]
    assert member.tally.reward_sum == pytest.approx((1 + 2 + 2) / 3)
    assert jax.eval_shape(partial(started, workload.env), rows).obs.shape == (1, 1, 3, 5)


def test_each_agent_trains_with_its_own_spaces_and_masks_and_gets_its_own_policy():
    keys = {"policies": "independent", "train_teams": ["coach", "runner"], "trials": 2}
    scheduler = jt.PBT(interval=320)
    result = tune(
        {"learning_rate": jt.Range(0.01, 0.05), "net_arch": [], "ortho_init": False},
        env=RELAY,
        total_steps=640,
        scheduler=scheduler,
        eval={"every": 320},
        **keys,
    )
    assert result.best.score == 12
    coach, runner = (jt.load(result.path).policy(agent=name) for name in ("coach", "runner_2"))
    assert coach.predict(1, deterministic=True, action_masks=[0, 1, 1, 0])[0] == 3
    assert {*runner.predict(np.ones((50, 2)), action_masks=np.ones((50, 2)))[0]} <= {0, 1}
    with pytest.raises(jt.ConfigError, match="Did you mean coach"):
        result.policy(agent="couch")

    commands = ["export", "--out", "x.onnx", "--agent", "coach"], ["evaluate", "--gif", "x.gif"]
    for name, *options in commands:
        done = CliRunner().invoke(app, [name, str(result.path), *options])
        assert done.exit_code == 0, done.output
    assert "score 12 over 100" in done.stdout
    assert Image.open("x.gif").n_frames == 5
    feed = {"observation": np.array([1, 1]), "action_masks": np.eye(4, dtype=bool)[[1, 3]]}
    assert onnxruntime.InferenceSession("x.onnx").run(None, feed)[0].tolist() == [2, 4]


@pytest.mark.release
def test_dqn_plays_a_team_that_is_given_beside_random_others():
    env = {"id": RELAY, "teams": {"a": ["runner_0", "runner_2"], "b": ["coach", "runner_1"]}}
    hparams = {"learning_starts": 8, "net_arch": [], "batch_size": 4}
    keys = {
        "train_teams": "a",
        "total_steps": 40,
        "validate": None,
        "eval": {"episodes": 2, "metric": "info.t"},
    }
    metrics = jt.tune(env=env, algo="dqn", hparams=hparams, quiet=True, **keys).metrics
    assert {*metrics["score"]} == {(1 + 4) / 2}  # each one's last info
    assert {*metrics["train_return"]} == {(1 + 2) / 2}
    assert metrics["q_loss"].iloc[-1] > 0


def test_continuous_actions_of_different_sizes_reach_each_agent_within_its_bounds():
    agent_spaces = make_env(zoo_probes.Levers).agent_spaces
    assert (agent_spaces.common.action.low.tolist(), agent_spaces.common.action.high.tolist()) == (
        [-1, -1],
        [3, 1],
    )
    chosen = np.float32([1.5, -0.5])
    assert [agent_spaces.spaces[n].act(chosen).tolist() for n in (0, 3)] == [[[1, -0.5]], 2]


def test_an_agents_name_comes_before_its_number():
    agent_spaces = make_env(zoo_probes.Relay).agent_spaces
    assert replace(agent_spaces, names=[4, 3, 2, 1]).number_of(1) == 3


def test_magent2s_blue_team_takes_its_own_first_actions():
    from magent2.environments import battle_v4

    env = make_env(battle_v4.parallel_env, {"map_size": 12})
    assert env.teams == {"red": 2, "blue": 2}
    assert env.spaces.suits(make_env("Battle", {"map_size": 12}).spaces)
    copy, rows = one_copy(env.with_policies(["blue", "red"], "team", "random"))
    copy.reset(0)
    copy.step(np.array([13, 13, 6, 6]), False)  # blue strikes the air, and red stays put
    np.testing.assert_allclose(StepBatch.of(rows).reward[0], [-0.105, -0.105, -0.005, -0.005], 1e-5)


def test_agents_that_take_turns_play_where_pettingzoo_can_make_them_act_at_once(monkeypatch):
    monkeypatch.setattr("jaxtune.task.runtimes.hosted.SECONDS_THOROUGHLY", 0.1)
    done = CliRunner().invoke(app, ["check-env", "pettingzoo.classic.rps_v2:env"])
    assert done.exit_code == 0, done.output
    assert "teams {'player': 2}" in done.stdout


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env": "pettingzoo.classic.tictactoe_v3:env"}, "take turns"),
        ({"env": zoo_probes.Lingering}, "coach is done, but is still in"),
        ({"env": zoo_probes.Mixed}, "runner_0 takes Discrete.2. and coach takes Box"),
        ({"env": {"id": RELAY, "teams": {"a": ["coach"]}}}, "teams: runner_0 is in no team"),
        ({"env": {"id": RELAY, "teams": {"a": ["couch"]}}}, "Did you mean coach"),
        ({"env": {"id": "Battle", "teams": {"a": ["red_0"]}}}, "only a PettingZoo"),
        ({"env": RELAY, "eval": {"opponent": "scripted"}}, "has no script"),
    ],
)
def test_what_cannot_be_played_is_refused(keys, message):
    with pytest.raises(jt.ConfigError, match=message):
        spec_of(small(**keys))


def test_a_run_whose_agents_differ_in_their_actions_can_be_retrained_and_scored_again():
    name = "tests.envs.zoo_probes:Unmasked"
    teams = {"all": ["runner_0", "coach", "runner_1", "runner_2"]}
    result = tune_idle(env={"id": name, "teams": teams}, total_steps=16, trials=1)
    again = jt.tune(result.path / "best.yaml", run={"devices": 2, "report": False}, quiet=True)
    assert again.best.score == result.best.score
    assert result.evaluate(episodes=2, env=name).score == result.best.score
    with pytest.raises(jt.ConfigError, match=r"got a dict\. .* result\.policy\(agent="):
        result.policy().predict({"coach": 1})
