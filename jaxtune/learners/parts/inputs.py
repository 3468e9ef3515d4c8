"""From observations to a network's inputs: one-hot, standardised, and with the frames before."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import choose, is_static
from jaxtune.envs.packing import Split, columns_of, has_bytes, joined, split
from jaxtune.envs.spaces import Box, Discrete, Joined, Space
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.protocol import Hparams

Stored = jax.Array | Split
"""Inputs as a buffer holds them."""


def has_channels_first(shape: tuple[int, ...], layout: str = "auto") -> bool:
    """Stable-Baselines3's rule, but that a tie, such as a board of 8×8×12, is channels last."""
    looks_first = len(shape) == 3 and shape[0] < min(shape[1:])
    return layout == "channels_first" or (layout == "auto" and looks_first)


class Inputs:
    """Prepares observations [..., *shape] for one network.

    Attributes:
        frame: the space of one observation, as floats.
        space: that of the network's input, which is `frame_stack` of those.
        channels_first: for each part of an observation, whether its first axis is the channels.
    """

    def __init__(self, observed: Space, config: Mapping[str, Any]) -> None:
        self._observed, self.n_frames = observed, config["frame_stack"]
        frame = Box(0, 1, (observed.n,)) if isinstance(observed, Discrete) else observed
        self.frame: Any = frame
        self._parts = list(columns_of(frame))
        layout = config["image_layout"]
        # Settled on single frames, since a stack of many might look like the other layout.
        self.channels_first = [has_channels_first(part.shape, layout) for part, _ in self._parts]
        self.space: Any = frame if self.n_frames == 1 else self._stacked_space()

    def _stacked_space(self) -> Box:
        parts = []
        for (part, _), is_first in zip(self._parts, self.channels_first, strict=True):
            shape = list(part.shape or (1,))
            shape[0 if is_first else -1] *= self.n_frames
            kind = type(part) if isinstance(part, Box) else Box
            parts.append(kind(-np.inf, np.inf, tuple(shape)))
        if not isinstance(self.frame, Joined):
            return parts[0]
        return Joined(-np.inf, np.inf, (self.n_frames * self.frame.shape[0],), tuple(parts))

    def as_floats(self, obs: jax.Array) -> jax.Array:
        if isinstance(self._observed, Discrete):
            return jax.nn.one_hot(obs, self._observed.n, dtype=jnp.float32)
        return obs

    def standardised(self, hp: Hparams, moments: Moments, obs: jax.Array) -> jax.Array:
        frame = self.as_floats(obs)
        return choose(hp["norm_obs"], lambda: moments.scale(frame - moments.mean), frame)

    def no_frames(self, n_envs: int) -> jax.Array | None:
        """What comes before an episode's first frame: zeros [E, frame_stack - 1, *shape]."""
        if self.n_frames == 1:
            return None
        return jnp.zeros((n_envs, self.n_frames - 1, *self.frame.shape), jnp.float32)

    def stacked(
        self, earlier: jax.Array | None, frame: jax.Array
    ) -> tuple[jax.Array, jax.Array | None]:
        """The inputs [E, ...] for a frame, and the frames that come before the next."""
        if earlier is None:
            return frame, None
        frames = jnp.concatenate([earlier, frame[:, None]], axis=1)
        return self.side_by_side(frames), frames[:, 1:]

    def side_by_side(self, frames: jax.Array) -> jax.Array:
        """Frames [E, frame_stack, *shape], oldest first, joined along each part's channels."""
        n, columns = frames.shape[0], []
        flat = frames.reshape(n, self.n_frames, math.prod(self.frame.shape))
        for (part, place), is_first in zip(self._parts, self.channels_first, strict=True):
            own = flat[..., place].reshape(n, self.n_frames, *(part.shape or (1,)))
            own = own if is_first else jnp.moveaxis(own, 1, -2)
            columns.append(own.reshape(n, self.n_frames * math.prod(part.shape)))
        return jnp.concatenate(columns, axis=1).reshape(n, *self.space.shape)

    def stored(self, hp: Hparams, inputs: jax.Array) -> Stored:
        """Inputs [E, ...] with their bytes as such, unless those may have been standardised."""
        if has_bytes(self.space) and is_static(hp["norm_obs"]) and not hp["norm_obs"]:
            return split(self.space, inputs.reshape(len(inputs), -1), jnp)
        return inputs

    def loaded(self, stored: Stored) -> jax.Array:
        """Undoes `stored`, under any leading axes."""
        if not isinstance(stored, Split):
            return stored
        flat = joined(self.space, stored, jnp)
        return flat.reshape(*flat.shape[:-1], *self.space.shape)
