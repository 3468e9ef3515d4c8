"""The actor-critic network: shared features, then a tower each for the policy and the value."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtune.core.errors import ConfigError, under
from jaxtune.core.parsing import shown, to_int, to_option
from jaxtune.core.types import PyTree
from jaxtune.learners.layers import TransposedDense, activated

TOWERS = ("pi", "vf")
_HIDDEN_GAIN = math.sqrt(2)
_HEAD_GAIN = {"pi": 0.01, "vf": 1.0}


def parse_network(written: object) -> str | Callable[..., object]:
    """Check `network`: a built-in's name, a reference to a Flax module, or the module."""
    if isinstance(written, str):
        return written if ":" in written else to_option(written, ("mlp", "cnn", "lstm"))
    if not callable(written):
        raise ConfigError(f"expected mlp, cnn, lstm or a Flax module, got {shown(written)}.")
    return written


def parse_net_arch(written: object) -> list[int] | dict[str, list[int]]:
    if not isinstance(written, Mapping):
        return _parse_widths(written)
    if set(written) != set(TOWERS):
        raise ConfigError("name both towers and nothing else: {pi: [64, 64], vf: [64, 64]}.")
    towers = {}
    for tower in TOWERS:
        with under(tower):
            towers[tower] = _parse_widths(written[tower])
    return towers


def _parse_widths(written: object) -> list[int]:
    if not isinstance(written, list | tuple):
        raise ConfigError(f"expected a list of widths such as [64, 64], got {shown(written)}.")
    widths = [to_int(width) for width in written]
    if not all(1 <= width <= 2**20 for width in widths) or len(widths) > 100:
        raise ConfigError(f"give at most 100 widths from 1 to {2**20:,}, got {shown(widths)}.")
    return widths


def _dense(width: int, gain: float, name: str | None = None) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.orthogonal(gain), name=name)


class GridFeatures(nn.Module):
    """MinAtar's network: unlike the Nature CNN, it takes grids as small as 3×3."""

    channels_first: bool = False

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        """[batch, height, width] or [batch, height, width, channels] to [batch, 128]."""
        obs = jnp.moveaxis(obs, 1, -1) if self.channels_first else obs
        x = obs.reshape(*obs.shape[:3], -1)
        init = nn.initializers.orthogonal(_HIDDEN_GAIN)
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID", kernel_init=init)(x))
        return nn.relu(_dense(128, _HIDDEN_GAIN)(x.reshape(len(x), -1)))


class LSTM(nn.Module):
    """An LSTM. Unlike Flax's, it has layer norm, and projects inputs outside the time loop."""

    size: int
    layer_norm: bool
    on_accelerator: bool

    @nn.compact
    def __call__(self, x: jax.Array, state: jax.Array, ended: jax.Array) -> tuple[jax.Array, ...]:
        """Run over x [L, B, F] from state [B, 2 × size], which is zeroed after `ended` [L, B]."""
        bound = self.size**-0.5

        def uniform(
            key: jax.Array, shape: Sequence[int], dtype: DTypeLike = "float32"
        ) -> jax.Array:
            return jax.random.uniform(key, shape, dtype, -bound, bound)

        def norm(name: str, width: int) -> Callable[[jax.Array], jax.Array]:
            if not self.layer_norm:
                return lambda values: values
            gain = self.param(f"{name}_gain", nn.initializers.ones, (width,), jnp.float32)
            bias = self.param(f"{name}_bias", nn.initializers.zeros, (width,), jnp.float32)
            return lambda values: jax.nn.standardize(values, epsilon=1e-5) * gain + bias

        project = nn.Dense(4 * self.size, kernel_init=uniform, bias_init=uniform, name="input")
        recurrent = self.param("recurrent", uniform, (self.size, 4 * self.size))
        norm_gates, norm_cell = norm("gates", 4 * self.size), norm("cell", self.size)

        def step(state: jax.Array, inputs: PyTree) -> tuple[jax.Array, jax.Array]:
            projected, ended = inputs
            hidden, cell = jnp.split(state, 2, axis=-1)
            write, keep, new, read = jnp.split(norm_gates(projected + hidden @ recurrent), 4, -1)
            cell = nn.sigmoid(keep) * cell + nn.sigmoid(write) * jnp.tanh(new)
            hidden = nn.sigmoid(read) * jnp.tanh(norm_cell(cell))
            return jnp.where(ended[:, None], 0, jnp.concatenate([hidden, cell], -1)), hidden

        if self.on_accelerator:
            # Keeping each of a step's values for the backward pass would take a kernel.
            step = jax.checkpoint(step, prevent_cse=False)
        state, hidden = jax.lax.scan(step, state, (project(x), ended))
        return hidden, state


class Tower(nn.Module):
    """An MLP from [batch, features] to [batch, n_outputs].

    With `features_first`, it computes the same on the transposes. The sums over the batch that
    make its gradients then run along memory, where a GPU does several in one pass.
    """

    widths: tuple[int, ...]
    n_outputs: int
    head_gain: float
    activation: str
    layer_norm: bool
    features_first: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        axis = 0 if self.features_first else 1

        def dense(x: jax.Array, width: int, gain: float, name: str, then: str | None) -> jax.Array:
            if self.features_first:
                return TransposedDense(width, gain, then, name=name)(x)
            return activated(_dense(width, gain, name)(x), then)

        x = jnp.moveaxis(x, 1, axis)
        for depth, width in enumerate(self.widths):
            then = None if self.layer_norm else self.activation
            x = dense(x, width, _HIDDEN_GAIN, f"layer_{depth}", then)
            if self.layer_norm:
                name = f"norm_{depth}"
                norm = nn.LayerNorm(1e-5, reduction_axes=axis, feature_axes=axis, name=name)
                x = activated(norm(x), self.activation)
        return jnp.moveaxis(dense(x, self.n_outputs, self.head_gain, "head", None), axis, 1)


class Network(nn.Module):
    features: nn.Module | None
    widths: tuple[tuple[int, ...], ...]  # in the order of TOWERS
    n_outputs: int
    activation: str
    layer_norm: bool
    lstm_size: int | None
    on_accelerator: bool = False

    @nn.compact
    def __call__(
        self, obs: jax.Array, state: PyTree, ended: jax.Array, towers: Sequence[str] = TOWERS
    ) -> tuple[dict[str, jax.Array], PyTree]:
        """Map B sequences obs [L, B, ...] to each tower's outputs [L, B, n], and the next state."""
        length, batch = ended.shape
        x = obs.reshape(length * batch, *obs.shape[2:])
        if self.features is not None:
            x = self.features(x)
        x = x.reshape(length * batch, -1)

        outputs, state = {}, dict(state)
        for name in towers:
            y = x
            if self.lstm_size:
                lstm = LSTM(
                    self.lstm_size, self.layer_norm, self.on_accelerator, name=f"{name}_lstm"
                )
                y, state[name] = lstm(x.reshape(length, batch, -1), state[name], ended)
                y = y.reshape(length * batch, -1)
            widths = self.widths[TOWERS.index(name)]
            n_outputs = self.n_outputs if name == "pi" else 1
            shape = (widths, n_outputs, _HEAD_GAIN[name], self.activation, self.layer_norm)
            tower = Tower(*shape, self.on_accelerator, name=name)
            outputs[name] = tower(y).reshape(length, batch, n_outputs)
        return outputs, state

    @nn.nowrap
    def initial_state(self, batch: int) -> dict[str, jax.Array]:
        if not self.lstm_size:
            return {}
        return {name: jnp.zeros((batch, 2 * self.lstm_size), jnp.float32) for name in TOWERS}


def build_network(config: Mapping[str, Any], obs_shape: tuple[int, ...], n_outputs: int) -> Network:
    arch = config["net_arch"]
    with under("network"):
        features = _features(config["network"], config.get("image_layout", "auto"), obs_shape)
    return Network(
        features=features,
        widths=tuple(tuple(arch[name] if isinstance(arch, dict) else arch) for name in TOWERS),
        n_outputs=n_outputs,
        activation=config["activation_fn"],
        layer_norm=config["layer_norm"],
        lstm_size=config["lstm_hidden_size"] if config["network"] == "lstm" else None,
    )


def _features(network: object, layout: str, obs_shape: tuple[int, ...]) -> nn.Module | None:
    if network in ("mlp", "lstm"):
        return None
    if network == "cnn":
        # Stable-Baselines3's rule, but that a tie, such as a board of 8×8×12, is channels last.
        looks_first = len(obs_shape) == 3 and obs_shape[0] < min(obs_shape[1:])
        is_first = layout == "channels_first" or (layout == "auto" and looks_first)
        grid = obs_shape[1:] if is_first else obs_shape[:2]
        if len(obs_shape) not in (2, 3) or len(grid) != 2 or min(grid) < 3:
            raise ConfigError(
                "cnn needs observations of shape (height, width), with channels last or first, "
                f"at least 3×3, and these are {obs_shape}. Use mlp."
            )
        return GridFeatures(is_first)
    module = network() if callable(network) and not isinstance(network, nn.Module) else network
    if not isinstance(module, nn.Module):
        raise ConfigError(f"expected a flax.linen.Module, got {shown(module)}.")
    return module
