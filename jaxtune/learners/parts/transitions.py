"""How DQN and SAC keep their steps in a replay buffer, and put minibatches together from it.

Rows are raw, and hold single frames. Normalisers, stacks of frames and n-step returns are applied
as a minibatch is drawn. A row has the observations before and after its step, unless they hold
bytes. Those are kept once: a row has only the one after, and an episode's first has a row of its
own.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxtune.core.types import PyTree
from jaxtune.envs.packing import Split, has_bytes, joined, n_bytes, split
from jaxtune.envs.spaces import Space, dtype_of
from jaxtune.learners.parts.inputs import Inputs
from jaxtune.learners.parts.minibatches import random_bits
from jaxtune.learners.protocol import Transition
from jaxtune.learners.replay import Replay, drawn

_FIRST = -1  # as the time of a row that holds only an episode's first frame
_REDRAWS = 4  # of a draw that hits such a row. At most half of all rows are such


class Row(NamedTuple):
    numbers: jax.Array  # float32 [..., n]: all else, so that one gather reads it
    pixels: PyTree  # uint8 [..., m], or None


class Batch(NamedTuple):
    """B transitions, ready for a network. The target is ``reward + discount × value of next``."""

    inputs: jax.Array
    action: jax.Array  # float32 [B, n]
    reward: jax.Array
    discount: jax.Array
    next_inputs: jax.Array
    next_mask: jax.Array  # bool [B, actions], or [B, 0] for continuous ones


class Transitions:
    """Writes and reads the rows of one learner."""

    def __init__(
        self, observed: Space, inputs: Inputs, n_actions: int, n_flags: int, n_steps: int
    ) -> None:
        self._observed, self._inputs, self._n_steps = observed, inputs, n_steps
        self._once = has_bytes(observed)  # whether each frame is stored once
        floats = math.prod(observed.shape) - n_bytes(observed)
        sizes = {"before": 0 if self._once else floats, "after": floats, "action": n_actions}
        sizes |= {"reward": 1, "terminated": 1, "time": 1, "mask": n_flags}
        ends = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
        self._columns = {name: slice(*pair) for name, pair in zip(sizes, ends, strict=True)}

    def rows(
        self, obs: jax.Array, action: jax.Array, time: jax.Array, transition: Transition
    ) -> list[tuple[Row, jax.Array]]:
        """The rows [E, ...] for a step at `time` of its episode, each with whether to keep it."""
        n = len(time)
        alive = jnp.ones(n, bool) if transition.alive is None else transition.alive
        # What follows a termination is never valued, and may be NaN.
        ended = transition.terminated.reshape(n, *[1] * (obs.ndim - 1))
        final_obs = jnp.where(ended, 0, transition.final_obs)
        rest = {"action": action, "reward": transition.reward, "terminated": transition.terminated}
        if transition.final_mask is not None:
            rest["mask"] = transition.final_mask

        def row(after: jax.Array, **numbers: jax.Array) -> Row:
            floats, pixels = after.reshape(n, -1), None
            if self._once:
                floats, pixels = split(self._observed, floats, jnp)  # type: ignore[assignment]
            numbers |= {} if floats is None else {"after": floats}
            columns = [numbers[name].reshape(n, -1) for name in self._columns if name in numbers]
            return Row(jnp.concatenate(columns, axis=1, dtype=jnp.float32), pixels)

        if not self._once:
            return [(row(final_obs, before=obs, time=time, **rest), alive)]
        first = row(obs, time=jnp.full(n, _FIRST), **rest)
        return [(first, alive & (time == 0)), (row(final_obs, time=time, **rest), alive)]

    def _field(self, row: Row, name: str) -> jax.Array:
        column = row.numbers[:, self._columns[name]]
        return column[:, 0] if name in ("reward", "terminated", "time") else column

    def _frame(self, row: Row, name: str) -> jax.Array:
        flat = self._field(row, name)
        if row.pixels is not None:
            flat = joined(self._observed, Split(flat, row.pixels), jnp)
        return flat.reshape(len(flat), *self._observed.shape).astype(dtype_of(self._observed))

    def _drawn(
        self, replay: Replay, bits: jax.Array, sizes: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The environment and the age of a step's row, for each random uint32 [B]."""
        if not self._once:
            return drawn(bits, sizes)
        again = (random_bits(bits, jnp.uint32(0), nth, bits) for nth in range(_REDRAWS))
        envs, ages = drawn(jnp.concatenate([bits, *again]), sizes)
        is_first = self._field(replay.take(envs, ages), "time") == _FIRST
        # If every draw hits a first frame, that stands for the step which follows it.
        chosen = is_first.reshape(-1, len(bits)).argmin(axis=0) * len(bits) + jnp.arange(len(bits))
        return envs[chosen], (ages - is_first)[chosen]

    def batch(
        self,
        replay: Replay,
        bits: jax.Array,
        gamma: jax.Array,
        standardised: Callable[[jax.Array], jax.Array],
        scaled: Callable[[jax.Array], jax.Array],
    ) -> Batch:
        """A transition for each random uint32, with its observations and rewards normalised."""
        n_frames = self._inputs.n_frames
        # The oldest rows serve only as the history of later ones.
        history = jnp.where(replay.is_full, n_frames - 1 + self._once, 0)
        envs, ages = self._drawn(replay, bits, jnp.maximum(replay.sizes - history, 0))
        first = last = replay.take(envs, ages)

        reward, discount = scaled(self._field(first, "reward")), jnp.broadcast_to(gamma, len(bits))
        last_ages, goes_on = ages, jnp.ones(len(bits), bool)
        for nth in range(1, self._n_steps):
            later = replay.take(envs, ages - nth)
            goes_on &= (ages >= nth) & (self._field(later, "time") > 0)
            reward += jnp.where(goes_on, discount * scaled(self._field(later, "reward")), 0)
            discount = jnp.where(goes_on, discount * gamma, discount)
            last_ages = last_ages - goes_on
        if self._n_steps > 1:
            last = replay.take(envs, last_ages)

        def frames_before(row: Row, ages: jax.Array, count: int) -> list[jax.Array]:
            """Oldest first. Those before the episode's start are zeros."""
            frames = []
            for back in reversed(range(count)):
                source = replay.take(envs, ages + back + self._once) if back or self._once else row
                frame = standardised(self._frame(source, "after" if self._once else "before"))
                is_real = (self._field(row, "time") >= back).reshape(-1, *[1] * (frame.ndim - 1))
                frames.append(jnp.where(is_real, frame, 0) if back else frame)
            return frames

        def stacked(frames: list[jax.Array]) -> jax.Array:
            return self._inputs.side_by_side(jnp.stack(frames, 1)) if n_frames > 1 else frames[0]

        after = standardised(self._frame(last, "after"))
        return Batch(
            stacked(frames_before(first, ages, n_frames)),
            self._field(first, "action"),
            reward,
            discount * (1 - self._field(last, "terminated")),
            stacked([*frames_before(last, last_ages, n_frames - 1), after]),
            self._field(last, "mask") > 0,
        )
