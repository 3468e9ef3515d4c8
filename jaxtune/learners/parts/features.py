"""The first part of a network, which turns inputs into features: a CNN, or the user's module."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import shown
from jaxtune.envs.packing import columns_of
from jaxtune.envs.spaces import Joined
from jaxtune.learners.parts.convolution import convolve
from jaxtune.learners.parts.inputs import Inputs
from jaxtune.learners.parts.layers import HIDDEN_GAIN, dense

_NATURE_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # channels, kernel and stride
_SMALLEST_IMAGE = 36


def _convolved(x: jax.Array, channels: int, kernel: int, stride: int = 1) -> jax.Array:
    init = nn.initializers.orthogonal(HIDDEN_GAIN)
    layer = nn.Conv(
        channels, (kernel, kernel), stride, "VALID", kernel_init=init, conv_general_dilated=convolve
    )
    return nn.relu(layer(x))


def flat(x: jax.Array) -> jax.Array:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


class GridFeatures(nn.Module):
    """MinAtar's network: unlike the Nature CNN, it takes grids as small as 3×3."""

    channels_first: bool = False

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        """[batch, height, width] or [batch, height, width, channels] to [batch, 128]."""
        obs = jnp.moveaxis(obs, 1, -1) if self.channels_first else obs
        x = obs if obs.ndim == 4 else obs[..., None]
        return nn.relu(dense(128, HIDDEN_GAIN)(flat(_convolved(x, 16, 3))))


class NatureCNN(nn.Module):
    """The network of Mnih et al. 2015, from images to [batch, width]."""

    channels_first: bool
    width: int = 512

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        x = jnp.moveaxis(obs, 1, -1) if self.channels_first else obs
        for layer in _NATURE_LAYERS:
            x = _convolved(x, *layer)
        return nn.relu(dense(self.width, HIDDEN_GAIN)(flat(x)))


class ImagesAndVectors(nn.Module):
    """As Stable-Baselines3's MultiInputPolicy: a Nature CNN for each image, beside the rest."""

    space: Joined
    channels_first: tuple[bool, ...]

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        features = []
        for (part, place), is_first in zip(
            columns_of(self.space), self.channels_first, strict=True
        ):
            x = obs[:, place].reshape(obs.shape[0], *part.shape)
            features.append(NatureCNN(is_first, 256)(x) if x.ndim == 4 else x)
        return jnp.concatenate(features, axis=1)


BUILT_IN = (GridFeatures, NatureCNN, ImagesAndVectors)


def features_for(network: object, inputs: Inputs) -> nn.Module | None:
    """The module that `network` names, or None if the inputs are the features."""
    shape, is_first = tuple(inputs.space.shape), inputs.channels_first[0]
    if network in ("mlp", "lstm"):
        return None
    if network == "nature_cnn":
        return _nature_cnn(inputs)
    if network == "cnn":
        grid = shape[1:] if is_first else shape[:2]
        if len(shape) not in (2, 3) or len(grid) != 2 or min(grid) < 3:
            raise ConfigError(
                "cnn needs observations of shape (height, width), with channels last or first, "
                f"at least 3×3, and these are {shape}. Use mlp."
            )
        if len(shape) == 2 and inputs.n_frames > 1:
            problem = "cnn stacks frames as channels, and these observations have none."
            raise ConfigError(f"{problem} Give them a last axis of length 1.")
        return GridFeatures(is_first)
    module = network() if callable(network) and not isinstance(network, nn.Module) else network
    if not isinstance(module, nn.Module):
        raise ConfigError(f"expected a flax.linen.Module, got {shown(module)}.")
    return module


def _nature_cnn(inputs: Inputs) -> nn.Module:
    shapes = [part.shape for part, _ in columns_of(inputs.frame)]
    pairs = zip(shapes, inputs.channels_first, strict=True)
    grids = [x[1:] if is_first else x[:2] for x, is_first in pairs if len(x) == 3]
    are_large = all(min(grid) >= _SMALLEST_IMAGE for grid in grids)
    if are_large and isinstance(inputs.space, Joined):  # which may have no image at all
        return ImagesAndVectors(inputs.space, tuple(inputs.channels_first))
    if are_large and grids:
        return NatureCNN(inputs.channels_first[0])
    mend = "Use cnn for a small grid, and otherwise mlp."
    if not grids and sum(size >= _SMALLEST_IMAGE for size in shapes[0]) >= 2:
        mend = (
            "Add a last axis of length 1, as GrayscaleObservation does with keep_dim=True."
            if len(shapes[0]) == 2
            else "Give single frames, and stack them with frame_stack."
        )
    raise ConfigError(
        f"nature_cnn needs an image of at least {_SMALLEST_IMAGE}×{_SMALLEST_IMAGE} with one axis "
        f"of channels, and these observations are {', '.join(map(str, shapes))}. {mend}"
    )
