"""Whole runs on a compiled Gymnasium environment."""

import json
from pathlib import Path

import pytest

import jaxtune as jt
from jaxtune.config.source import env_written_as
from jaxtune.core.errors import RunError
from jaxtune.envs.compiler import compiling
from jaxtune.envs.compiler.proof.original import Original
from jaxtune.envs.compiler.proof.playing import Extent
from jaxtune.envs.compiler.twin import Twin
from jaxtune.envs.episodes import TwinEnv
from jaxtune.task.checks import check_environment
from tests.envs.compiler import treacherous
from tests.envs.compiler.support import proven
from tests.envs.support import idle, play_here, tune_idle
from tests.support import ROOT, manifest_of, spec_of

FILE = treacherous.__file__
TRADING = f"{ROOT}/experiments/trading_pandas.py:Trading"
# In Walk, from -2 to 2: the mean of (x - 1 + ... + x - 12) / 10.
ALWAYS_LEFT = pytest.approx(-7.8, abs=2.5)


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    play_here(monkeypatch)
    monkeypatch.setattr(compiling, "BEFORE_TRAINING", Extent(30, 2, 100))
    monkeypatch.setattr(compiling, "THOROUGHLY", Extent(300, 2, 600))


def tables(result):
    return [(result.path / name).read_text() for name in ("metrics.csv", "results.csv")]


def test_it_is_cloned_whole_and_resumes_to_the_same_tables(interrupt_at):
    keys = {"env": f"{FILE}:Masked", "scheduler": {"type": "pbt", "interval": 32}}
    keys["hparams"] = {"env": {"fee": {"low": 0.0, "high": 1.0}}}
    whole = tune_idle(out="whole", **keys)
    assert whole.summary["env_on_host"] is False
    assert whole.summary["programs"] == 1
    assert len(whole.lineage)
    interrupt_at("train_towards", 3)
    with pytest.raises(KeyboardInterrupt):
        tune_idle(out="broken", **keys)
    assert tables(tune_idle(out="broken", **keys)) == tables(whole)


def flatter(monkeypatch):
    """A twin's returns are 100 a step too high, and its rewards are right."""
    step = Twin.step

    def flattering(self, *arguments):
        outcome = step(self, *arguments)
        episode = outcome.episode
        return outcome._replace(episode=episode._replace(reward_sum=episode.reward_sum + 100))

    monkeypatch.setattr(Twin, "step", flattering)


def test_the_last_score_comes_from_the_original(monkeypatch):
    flatter(monkeypatch)
    result = tune_idle(env=f"{FILE}:Walk", trials=1)
    assert result.best.score > 1000
    assert result.best_agent.score == ALWAYS_LEFT
    assert result.evaluate(episodes=4).mean == ALWAYS_LEFT


def test_a_fault_in_training_stops_the_run_and_says_how_to_go_on():
    keys = {"env": f"{FILE}:PastTheEnd", "total_steps": 1600, "eval": {"every": 800, "episodes": 1}}
    with pytest.raises(RunError, match=r"treacherous.py:\d+ raises IndexError.*compile_env=false"):
        tune_idle(out="run", **keys)
    stored = json.loads((jt.load("run").path / "manifest.json").read_text())
    with pytest.warns(jt.JaxtuneWarning, match="env was compiled when this run began"):
        spec = spec_of(idle(**keys, run={"compile_env": False}), stored)
    assert spec.origin["twins"] == {}


def test_a_difference_that_shows_late_loses_no_training_and_leaves_no_score(monkeypatch):
    flatter(monkeypatch)
    step, keys = Original.step, {"env": f"{FILE}:Walk", "out": "run"}
    keys |= {"scheduler": {"type": "halving", "min_steps": 32}, "validate": {"top": 1, "seeds": 2}}

    def after_training(*arguments):
        shown = step(*arguments)
        is_trained = Path("run/metrics.csv").exists()
        return shown._replace(reward=shown.reward + is_trained)

    monkeypatch.setattr(Original, "step", after_training)
    with pytest.raises(RunError, match=r"for a trained agent: at step 1 of episode 1, the reward"):
        tune_idle(**keys)
    (curves, _), before = tables(jt.load("run")), jt.load("run").members
    assert before["score"].min() > 1000
    with pytest.warns(jt.JaxtuneWarning, match="env was compiled when this run began.*twin_rows"):
        result = tune_idle(**keys, run={"compile_env": False})
    assert (result.summary["status"], result.summary["env_on_host"]) == ("finished", True)
    assert tables(result)[0].startswith(curves)
    assert result.members[["status", "steps"]].equals(before[["status", "steps"]])
    scores = [*result.members["score"], *result.members["curve_score"], *result.validation["score"]]
    scores += [result.best.score, result.best.validation["mean"], result.best_agent.score]
    assert scores == [ALWAYS_LEFT] * 13


def test_a_scripts_own_class_compiles_though_the_checks_unpickle_it():
    file, names = Path("script.py").resolve(), {"__name__": "__main__"}
    file.write_text(Path(FILE).read_text())
    exec(compile(file.read_text(), file, "exec"), names)
    assert isinstance(spec_of(idle(env=names["GlobalGenerators"])).groups[0].envs.fixed, TwinEnv)
    assert "script.py:" in spec_of(idle(env=names["Prints"])).lines[0]


def test_the_setting_chooses_and_one_line_tells():
    prints = idle(env=f"{FILE}:Prints")
    spec = spec_of(prints)
    (line,) = spec.lines
    assert line.startswith("env runs in worker processes, as treacherous.py:")
    assert not isinstance(spec.groups[0].envs.fixed, TwinEnv)
    with pytest.raises(
        jt.ConfigError, match=r"cannot be compiled, as treacherous.py:\d+ calls print"
    ):
        spec_of(idle(env=f"{FILE}:Prints", run={"compile_env": True}))
    spec = spec_of(idle(env=f"{FILE}:Walk", run={"compile_env": False}))
    assert (spec.lines, spec.origin["twins"]) == ([], {})
    # A run that began in workers stays there.
    resumed = spec_of(idle(env=f"{FILE}:Walk"), manifest_of(spec))
    assert not isinstance(resumed.groups[0].envs.fixed, TwinEnv)
    with pytest.raises(jt.ConfigError, match="has run in worker processes"):
        spec_of(idle(env=f"{FILE}:Walk", run={"compile_env": True}), manifest_of(spec))


def test_a_twin_that_would_be_slower_is_compiled_only_on_demand(monkeypatch):
    monkeypatch.setattr("jaxtune.envs.compiler.twin._MOST_IN_OPEN_LOOPS", 0)
    (line,) = spec_of(idle(env=f"{FILE}:LogsInALoop")).lines
    assert "faster in Python. Set run.compile_env: true" in line
    spec = spec_of(idle(env=f"{FILE}:LogsInALoop", run={"compile_env": True}))
    assert isinstance(spec.groups[0].envs.fixed, TwinEnv)


def test_a_curriculum_goes_on_in_training_and_is_scored_in_workers():
    with pytest.warns(jt.JaxtuneWarning, match="something outlasts reset"):
        result = tune_idle(env=f"{FILE}:Curriculum", trials=1)
    assert result.summary["env_on_host"] is False
    assert json.loads((result.path / "manifest.json").read_text())["twins"].keys() == {"env"}
    # The last episodes are a copy's fifth and sixth, and pay 1,200 for each so far.
    assert 6000 < result.metrics["train_return"].iloc[-1] < 7200


def test_settings_vary_in_one_program_where_the_constructor_can_be_followed():
    def spec_with(**env):
        return spec_of(idle({"env": env}, env=f"{FILE}:Derives"))

    spec = spec_with(fee={"low": 0.0, "high": 50.0}, side={"choice": ["left", "right"]})
    assert isinstance(spec.groups[0].envs.fixed, TwinEnv)
    assert {each.kind for each in spec.groups[0].envs.declarations} == {"value"}
    (line,) = spec_with(curve={"low": 0.0, "high": 2.0}).lines
    assert "derives bend from hparams.env.curve" in line


def findings_on(env, against=None):
    return check_environment(env_written_as(env), against and env_written_as(against), "--against")


def test_check_env_says_whether_it_compiles_and_what_that_gains():
    said = {x.subject: x for x in findings_on(f"{FILE}:Prints")}
    assert said["compiling"].verdict == "note"
    assert "calls print" in said["compiling"].text
    assert "times as fast" in said["compiling"].text
    said = {x.subject: x for x in findings_on(f"{FILE}:Walk")}
    assert "agrees with its source" in said["compiling"].text
    assert "times as fast as in workers" in said["compiled speed"].text


def test_a_port_is_held_to_its_original(monkeypatch):
    monkeypatch.setattr("jaxtune.task.runtimes.compiled.played_findings", lambda *_: [])
    port = f"{ROOT}/experiments/trading_jax.py:Trading"
    assert findings_on(port, TRADING)[-1][:2] == ("ok", "agreement")
    found = findings_on(f"{{id: '{port}', kwargs: {{fee: 0.06}}}}", TRADING)[-1]
    assert found.verdict == "FAIL"
    assert found.text.startswith("at step ")
    normaliser = "{id: 'gymnasium.wrappers:NormalizeReward'}"
    found = findings_on(port, f"{{id: '{TRADING}', wrappers: [{normaliser}]}}")
    assert ("FAIL", "the original's rewards") in [x[:2] for x in found]
    assert found[-1][:2] == ("note", "agreement")
    with pytest.raises(jt.ConfigError, match="--against: is no Gymnasium environment"):
        findings_on(TRADING, port)


@pytest.mark.release
@pytest.mark.parametrize(("algo", "plan"), [("ppo", "vmap"), ("dqn", "blocks")])
def test_a_run_that_is_half_done_goes_on_in_workers(algo, plan, interrupt_at):
    keys = {"env": f"{FILE}:Masked", "algo": algo, "total_steps": 512, "out": "run", "quiet": True}
    keys |= {"hparams": {"n_envs": 2, "net_arch": [8]}, "seeds": 2, "eval": {"every": 128}}
    keys["hparams"] |= {"n_steps": 16, "batch_size": 16} if algo == "ppo" else {}
    interrupt_at("finish_evaluation", 2)
    with pytest.raises(KeyboardInterrupt):
        jt.tune(**keys, run={"plan": plan, "report": False})
    before = jt.load("run").metrics
    with pytest.warns(jt.JaxtuneWarning, match="env was compiled when this run began"):
        result = jt.tune(**keys, run={"plan": plan, "report": False, "compile_env": False})
    assert result.summary["env_on_host"]
    assert result.metrics["step"].max() == 512
    assert result.metrics["score"][: result.summary["twin_rows"]].equals(before["score"])


@pytest.mark.release
@pytest.mark.parametrize(
    "name",
    [
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
        *("CliffWalking-v1", "FrozenLake-v1", "Taxi-v4", "Blackjack-v1"),
    ],
)
def test_gymnasiums_own_tasks_compile(name):
    assert isinstance(proven(f"gymnasium:{name}", steps=1000), TwinEnv)
