"""An environment's faults are tried again, and fail a member only if they last."""

import os
import time
from contextlib import closing, contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from jaxtune.config.references import resolve
from jaxtune.engine.evaluate import Scoring
from jaxtune.engine.hosted import evaluate as host_evaluate
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.copies import Copies
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.factory import EnvFactory
from jaxtune.envs.host.faults import Cause
from jaxtune.envs.host.messages import HEARTBEAT_BYTES, Request
from jaxtune.envs.host.rows import StepBatch, new_file
from jaxtune.envs.host.vector import VectorEnv
from jaxtune.envs.host.workers import Workers
from tests.envs.host_probes import Flaky, HangsInClose, without_pauses
from tests.envs.support import ONE, training
from tests.released.v0_2_0.duet import Duet

pytestmark = pytest.mark.filterwarnings("ignore:the environment failed")


def flaky(load=lambda: Flaky, **kwargs):
    return HostEnv(example := Flaky(), EnvFactory(load, kwargs), example)


@pytest.fixture
def clock(monkeypatch):
    """The seconds that copies in this process have paused for, without the wait."""
    clock = SimpleNamespace(now=1.0, perf_counter=time.perf_counter)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr("jaxtune.envs.host.copies.time", clock)
    return clock


@contextmanager
def started_here(env, count=1):
    """A worker's copies in this process, and their rows."""
    file, heartbeat = new_file(), memoryview(bytearray(HEARTBEAT_BYTES)).cast("q")
    copies = Copies(setup := env.setup(count, True), file, heartbeat)
    rows, *_ = setup.shared_in(file)
    os.close(file)
    with closing(copies):
        assert not copies.answer(Request(starts=[(n, n, {}) for n in range(count)])).gone
        yield copies, StepBatch.of(rows)


def evaluated(env, monkeypatch, speed=0.0, episodes=20):
    monkeypatch.setattr(host_evaluate, "evaluation_shapes", lambda policy, env: ((), np.zeros(4)))
    policy = SimpleNamespace(scoring=Scoring(env, episodes, True, 9, ()))

    def predict(state, rows):
        return state, np.full((1, 4, 2), speed), np.ones(1, bool)

    with closing(Workers(1, 60)) as workers:
        evaluator = host_evaluate.HostEvaluator(policy, env, 1, workers)
        return evaluator.play(predict, Slots.for_one_member(), np.zeros((1, 5), int), ONE[0])


def test_a_step_that_raises_cuts_its_episode_short_where_it_was(clock):
    faults = 0
    with started_here(flaky(chance=0.05)) as (copies, step):
        seen = step.first_obs.copy()
        for _ in range(1000):
            assert not copies.answer(Request([0])).gone
            if not step.reward.any():
                faults += 1
                assert step.truncated.all()
                assert not step.terminated.any()
                assert np.array_equal(step.final_obs, seen)
            seen = (step.first_obs if step.truncated.any() else step.final_obs).copy()
    assert 25 < faults < 80


def test_an_environment_that_exits_ends_only_its_copy():
    with pytest.warns(match="SystemExit: 3"), training(flaky(chance=1, fault="exits")) as envs:  # noqa: PT031
        envs.receive()
        envs.send(ONE)
        assert envs.receive().fresh


def test_a_reset_that_raises_costs_no_step(clock):
    with started_here(flaky(chance=0.2, where="reset", limit=1)) as (copies, step):
        for _ in range(50):
            assert not copies.answer(Request([0])).gone
            assert step.reward.item() == 1


@pytest.mark.parametrize("count", [1, 50])
def test_those_that_always_raise_are_soon_gone_and_share_their_pauses(count, clock):
    with started_here(flaky(chance=1), count) as (copies, _):
        steps, started = 1, clock.now
        while not (gone := copies.answer(Request(range(count))).gone):
            steps += 1
    assert (steps, len(gone), clock.now - started) == (10, count, pytest.approx(1.8))
    assert gone[0].cause == Cause.LASTING
    assert 'raise KeyError("no price' in gone[0].reason


@pytest.mark.parametrize("load", [partial(resolve, "gone:Env"), without_pauses])
def test_one_that_cannot_be_made_stops_the_run(load):
    env = flaky(load, where="making")
    with training(env) as envs, pytest.raises(RuntimeError, match="could not make"):
        envs.receive()


@pytest.mark.parametrize(("fault", "chance"), [("raises", 0.05), ("crashes", 0.01)])
def test_an_evaluation_has_whole_episodes_only(fault, chance, monkeypatch):
    with pytest.warns(match="the environment failed"):
        stats, failures = evaluated(flaky(chance=chance, fault=fault), monkeypatch, episodes=40)
    assert not failures
    assert stats.returns.tolist() == stats.lengths.tolist() == [[6] * 40]


def test_a_policy_is_not_scored_by_the_episodes_that_it_does_not_crash(monkeypatch):
    env = flaky(chance=0.05, where="full speed")
    assert not evaluated(env, monkeypatch, speed=1)[1]
    assert "no price" in evaluated(env, monkeypatch, speed=2)[1][0]


def test_an_evaluation_that_always_raises_ends(monkeypatch):
    assert "no price" in evaluated(flaky(chance=1), monkeypatch)[1][0]


def test_a_hang_in_close_ends_with_the_timeout_however_large_the_next_environment(monkeypatch):
    monkeypatch.setattr("jaxtune.envs.host.workers._SECONDS_TO_CLOSE", 0.1)
    ballast = np.ones(10**6)
    factory = EnvFactory(lambda: (HangsInClose, ballast)[0], {})
    env, lost = HostEnv(example := HangsInClose(), factory, example), []
    with closing(Workers(1, 1)) as workers:
        for _ in range(3):
            with closing(VectorEnv(workers, env, (1, 1), resets=True)) as envs:
                started = time.monotonic()
                envs.send(None, ONE, np.zeros((1, 1), int))
                answers = envs.receive()
                lost.append(bool(answers.lost[0]))
                assert time.monotonic() - started < 30
                assert not answers.failures
    assert lost == [False, True, False]


def test_with_many_agents_those_that_acted_are_cut_short():
    class Drops(Duet):
        def step(self, actions):
            raise ConnectionError

    factory = EnvFactory(lambda: Drops, {}, teams={"both": ["alto", "bass"]})
    env = HostEnv(Drops(), factory, Drops).with_policies(["both"], "team", "random")
    with started_here(env) as (copies, step):
        seen = step.first_obs.copy()
        assert not copies.answer(Request([0])).gone
        assert np.array_equal(step.final_obs, seen)
        assert step.survived.tolist() == step.acts.tolist() == [[1, 1]]
        assert step.truncated[0, 0] == 1
