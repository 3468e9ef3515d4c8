"""Ways to make, check and run an environment that cost as little as they can."""

import pickle
from contextlib import closing, contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.config.schema import EnvSpec, Run
from jaxtune.envs.host.generators import keeping_generators
from jaxtune.envs.host.vector import VectorEnv
from jaxtune.envs.host.workers import Workers
from jaxtune.task.checks import Masking, check_before_training
from jaxtune.task.runtimes import compiled, hosted
from jaxtune.task.runtimes.choosing import runtime_for
from tests.support import small

ONE = np.ones((1, 1), bool)


def make_env(source, kwargs=(), params=(), teams=()):
    spec = EnvSpec(id=source, kwargs=dict(kwargs), params=dict(params), teams=dict(teams))
    return runtime_for(spec).env


def checked(env, scores_returns=True, is_resumed=False, masking=Masking(), **run):  # noqa: B008
    """The environment after a sweep's checks, and their warnings."""
    runtime = runtime_for(EnvSpec(**env) if isinstance(env, dict) else EnvSpec(id=env))
    warnings = check_before_training(runtime, scores_returns, Run(**run), is_resumed, masking)
    return runtime.env, warnings


class _InThisProcess(list):
    """Takes the place of the checks' workers."""

    class Worker:
        def call(self, function):
            with keeping_generators():
                self.answer = pickle.loads(pickle.dumps(function))(lambda: None)

        def receive(self):
            return self.answer

    def __init__(self, count, timeout):
        super().__init__(self.Worker() for _ in range(count))

    def close(self):
        pass


def play_here(monkeypatch):
    """The checks, with shorter plays and without their three new processes."""
    monkeypatch.setattr("jaxtune.envs.checks.hosted.Workers", _InThisProcess)
    monkeypatch.setattr(hosted, "_STEPS_QUICKLY", 50)


def checked_here(*arguments, **keys):
    with pytest.MonkeyPatch.context() as patch:
        play_here(patch)
        return checked(*arguments, **keys)


def skip_random_play(monkeypatch):
    """For tests that are not about the checks, which take a second to play an environment."""
    monkeypatch.setattr(compiled, "played_findings", lambda *arguments: [])
    monkeypatch.setattr(hosted.HostedRuntime, "check_quickly", lambda *arguments: [])


@contextmanager
def training(env):
    """One copy in a worker, which has been asked to start."""
    with closing(Workers(1, 60)) as workers:
        envs = VectorEnv(workers, env, (1, 1), resets=True)
        envs.send(None, ONE, np.zeros((1, 1), int))
        with closing(envs):
            yield envs


class Idle(jt.Learner):
    """Takes the first legal action and learns nothing, for runs that are about the environment."""

    hyperparameters = (
        jt.Hyperparameter("n_envs", "structure", int, 2, "", low=1),
        jt.Hyperparameter("n_steps", "loop", int, 8, "", low=1),
        jt.Hyperparameter("learning_rate", "value", float, 0.1, "", low=0),
    )
    loss_names = ("loss",)

    def __init__(self, observation_space, action_space, *, tile, n_envs, n_steps):
        self.action = jax.ShapeDtypeStruct(action_space.shape, "f4" if action_space.shape else "i4")

    def init(self, key, hp, obs, alive=None):
        return jnp.zeros(1)

    def predict(self, agent, hp, memory, obs, key, mask=None):
        if mask is not None:
            return mask.argmax(-1), memory
        return jnp.zeros((len(obs), *self.action.shape), self.action.dtype), memory

    def act(self, agent, hp, memory, obs, key, mask=None):
        return *self.predict(agent, hp, memory, obs, key, mask), obs

    def observe(self, agent, hp, memory, note, transition):
        return agent, memory, transition.reward + note.reshape(len(note), -1).sum(axis=1)

    def review(self, agent, hp, span, carry):
        return span, carry

    def n_pieces(self, hp):
        return 1

    def begin_update(self, agent, hp, key, budget_left):
        return jt.Update(losses=jnp.zeros(1))

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        """Like any learner, it diverges on what is not finite."""
        return agent + 0 * rollout.sum(), update._replace(losses=agent + 0 * rollout.sum())


def idle(hparams=(), **keys):
    """As `small`, with the Idle learner."""
    experiment = small(algo="tests.envs.support:Idle", **keys)
    searched = {"learning_rate": experiment["hparams"]["learning_rate"]}
    return experiment | {"hparams": searched | dict(hparams)}


def tune_idle(hparams=(), out=None, **keys):
    return jt.tune(idle(hparams, **keys), out=out, quiet=True)
