"""A compiled environment, played one step at a time from the host."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.compile_options import cpu_options
from jaxtune.core.errors import users_code
from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.proof import port_draws
from jaxtune.envs.compiler.proof.original import Names, Original, Shown, stream_of
from jaxtune.envs.compiler.proof.playing import Extent, Move, Played, play
from jaxtune.envs.compiler.refusal import Fault
from jaxtune.envs.compiler.stream import seed_of
from jaxtune.envs.episodes import Choose, CompiledEnv, Episode, Outcome, TwinEnv
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.unwrapping import discarding
from jaxtune.envs.outputs import info_value


class Stepper:
    """Compiles `start` and `step` once, for members with any hyperparameters.

    A twin has `faults`, and its draws follow from its key. A port's are found in what it computes.
    """

    def __init__(
        self, env: CompiledEnv, metrics: list[str], faults: Sequence[Fault] | None = None
    ) -> None:
        self.env, self.metrics, self._faults = env, metrics, faults
        self._params = jax.device_put(env.params)
        watched = port_draws.watched if faults is None else _unwatched
        options = cpu_options(is_brief=True) if jax.default_backend() == "cpu" else {}
        self._start = jax.jit(watched(self._started), compiler_options=options)
        self._step = jax.jit(watched(self._stepped), compiler_options=options)

    def _started(
        self, params: PyTree, hp: PyTree, words: jax.Array, before: Episode | None
    ) -> PyTree:
        key, own = jax.random.wrap_key_data(words), self.env.params_for(params, hp)
        episode = self.env.restart(key, before, own, True) if before else self.env.start(key, own)
        return episode, (Shown(episode.obs, episode.mask), episode.fault)

    def _stepped(
        self, params: PyTree, hp: PyTree, words: jax.Array, episode: Episode, action: Any
    ) -> PyTree:
        key, own = jax.random.wrap_key_data(words), self.env.params_for(params, hp)
        outcome: Outcome = self.env.step(key, episode, action, own)
        after, metrics = (
            outcome.episode,
            {x: jnp.reshape(info_value(outcome.info, x), ()) for x in self.metrics},
        )
        shown = Shown(
            after.obs, after.mask, outcome.reward, outcome.terminated, outcome.truncated, metrics
        )
        return after, (shown, after.fault)

    def move(
        self, hp: PyTree, words: np.ndarray, before: Episode | None, *action: np.ndarray
    ) -> tuple[Episode, Move]:
        """A step, or without an `action` a reset."""
        function = self._step if action else self._start
        (episode, seen), draws = function(self._params, hp, words, before, *action)
        shown, code = jax.tree.map(np.asarray, seen)
        shown = shown._replace(terminated=bool(shown.terminated), truncated=bool(shown.truncated))
        if self._faults is None:
            return episode, Move(shown, port_draws.handed_over(draws))
        fault = self._faults[code - 1] if code else None
        return episode, Move(shown, stream_of(seed_of(words)), fault)


class Copy:
    """As the member with the hyperparameters `hp` has it."""

    def __init__(self, stepper: Stepper, hp: Mapping[str, ArrayLike]) -> None:
        self._stepper, self._hp = stepper, dict(hp)
        self._episode: Episode | None = None

    def reset(self, words: np.ndarray) -> Move:
        env = self._stepper.env
        before = self._episode if isinstance(env, TwinEnv) and env.carry_over else None
        self._episode, move = self._stepper.move(self._hp, words, before)
        return move

    def step(self, words: np.ndarray, action: np.ndarray) -> Move:
        self._episode, move = self._stepper.move(self._hp, words, self._episode, action)
        return move


def _unwatched(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    return lambda *args: (function(*args), ())


def play_beside(
    stepper: Stepper,
    original: HostEnv,
    random_names: Names,
    members: Sequence[tuple[Mapping[str, ArrayLike], Mapping[str, object]]],
    choose: Choose,
    extent: Extent,
    seed: int = 0,
) -> Played:
    """Each of the `members` has hyperparameters for the one, and arguments for the other."""
    with ExitStack() as copies:
        pairs = []
        for hp, arguments in members:
            with users_code("making the environment"):
                env = copies.enter_context(discarding(original.factory.make(arguments)))
            own = Original(env, original.spaces, random_names, stepper.metrics)
            pairs.append((Copy(stepper, hp), own))
        return play(pairs, choose, extent, seed)
