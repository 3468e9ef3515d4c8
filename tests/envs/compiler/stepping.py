"""Stepping the trace of a class beside the class, with the same draws and no proof in between."""

from functools import cache
from typing import NamedTuple

import gymnasium
import jax
import numpy as np

from jaxtune.envs.compiler.outputs import Reading
from jaxtune.envs.compiler.proof.original import Original, stream_of
from jaxtune.envs.compiler.tracing import Inputs, trace
from jaxtune.envs.compiler.varying import Variation
from tests.envs.compiler.support import hosted

ACTIONS, OBSERVED = 6, 96


class Base(gymnasium.Env):
    def __init__(self):
        self.action_space = gymnasium.spaces.Discrete(ACTIONS)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVED,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.start()
        return np.zeros(OBSERVED, np.float32), {}

    def step(self, action):
        numbers = self.play(int(action))
        padded = np.array(numbers + [0.0] * (OBSERVED - len(numbers)), np.float32)
        return padded, 0.0, False, False, {}

    def start(self):
        pass

    def play(self, a):
        """A list of numbers, always as many."""
        return []


class Step(NamedTuple):
    """The twin's numbers or its fault, and Python's numbers or its exception."""

    actions: list[int]
    ours: np.ndarray | str
    theirs: np.ndarray | Exception


@cache
def _spaces():
    return hosted(Base).spaces


def _compiled(graph):
    def run(inputs):
        results = graph(inputs)
        return results.state, results.seen.obs, results.fault

    return jax.jit(run).lower(graph.takes).compile()


def steps_of(kind, episodes, length):
    """An episode ends early where either side stops. Raises Refusal."""
    spaces, rng, steps = _spaces(), np.random.default_rng(0), []
    with jax.enable_x64(True):
        traced = trace(kind(), Reading(spaces, None, ()), Variation(), {})
        reset, step = _compiled(traced.reset), _compiled(traced.step)
        for _ in range(episodes):
            original = Original(kind(), spaces, traced.random_names, ())
            seeds = rng.integers(2**63, size=length + 1).astype(np.uint64)
            actions = rng.integers(ACTIONS, size=length).astype(traced.step.takes.action.dtype)
            original.reset(stream_of(seeds[0]))
            state, _, fault = reset(
                Inputs(np.True_, seeds[0], traced.reset.takes.values, None, None)
            )
            assert not fault, traced.faults[fault - 1]
            for nth, (action, seed) in enumerate(zip(actions, seeds[1:], strict=True)):
                inputs = Inputs(np.True_, seed, traced.step.takes.values, state, action)
                state, obs, fault = step(inputs)
                ours = str(traced.faults[int(fault) - 1]) if int(fault) else np.asarray(obs)
                try:
                    theirs = original.step(np.asarray(action), stream_of(seed)).obs
                except Exception as error:
                    theirs = error
                steps.append(Step(actions[: nth + 1].tolist(), ours, theirs))
                if int(fault) or isinstance(theirs, Exception):
                    break
    return steps
