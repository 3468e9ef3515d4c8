"""Random play in many copies of a compiled environment at once, with their resets."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import select
from jaxtune.core.keys import is_key
from jaxtune.core.types import PyTree
from jaxtune.envs.episodes import CompiledEnv, Episode, Outcome, random_legal_actions

COPIES, STEPS_A_CALL = 16, 50


class Turn(NamedTuple):
    """One copy's step in an `episode`, and the `fresh` one that follows if that has ended."""

    episode: Episode
    action: jax.Array
    step_key: jax.Array
    outcome: Outcome
    reset_key: jax.Array
    fresh: Episode
    params: PyTree


class RandomPlay:
    """Making it compiles it, with these `options`. `watch` picks what to keep of each turn.

    Attributes:
        episodes: those under way.
        times: the seconds of each call.
    """

    def __init__(
        self,
        env: CompiledEnv,
        watch: Callable[[Turn], PyTree] = lambda _: None,
        options: dict[str, Any] | None = None,
    ) -> None:
        def step(episode: Episode, key: jax.Array, params: PyTree) -> tuple[Episode, PyTree]:
            action_key, step_key, reset_key = jax.random.split(key, 3)
            action = random_legal_actions(env.spaces, action_key, episode.mask, *env.agent_axis)
            outcome = env.step(step_key, episode, action, params)
            has_ended = outcome.terminated | outcome.truncated
            fresh = env.restart(reset_key, outcome.episode, params, has_ended)
            turn = Turn(episode, action, step_key, outcome, reset_key, fresh, params)
            return select(has_ended, fresh, outcome.episode), watch(turn)

        def check_env(nth: jax.Array, episodes: Episode, params: PyTree) -> tuple[Episode, PyTree]:
            def play(key: jax.Array, episode: Episode) -> tuple[Episode, PyTree]:
                episode = jax.lax.cond(nth == 0, partial(env.start, key, params), lambda: episode)
                keys = jax.random.split(key, STEPS_A_CALL)
                return jax.lax.scan(lambda episode, key: step(episode, key, params), episode, keys)

            return jax.vmap(play)(jax.random.split(jax.random.key(nth), COPIES), episodes)

        one = jax.eval_shape(env.start, jax.eval_shape(jax.random.key, 0), env.params)
        self.episodes, self._params = jax.tree.map(_blank, one), jax.device_put(env.params)
        lowered = jax.jit(check_env, compiler_options=options).lower(0, self.episodes, self._params)
        self._call, self.times = lowered.compile(), list[float]()

    def go_on(self) -> PyTree:
        """For one call. It gives what was watched, as [COPIES, STEPS_A_CALL, ...]."""
        started = time.perf_counter()
        played = self._call(len(self.times), self.episodes, self._params)
        self.episodes, watched = jax.block_until_ready(played)
        self.times.append(time.perf_counter() - started)
        return jax.device_get(watched)

    @property
    def steps_a_second(self) -> float:
        return COPIES * STEPS_A_CALL / min(self.times)


def _blank(like: jax.ShapeDtypeStruct) -> PyTree:
    zeros = jnp.zeros if is_key(like) else np.zeros  # NumPy's take no compiling
    return zeros((COPIES, *like.shape), like.dtype)
