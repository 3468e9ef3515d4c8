"""The networks of the built-in learners: shared features, and then an MLP *tower* for each head."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxtune.core.errors import ConfigError, under
from jaxtune.core.parsing import shown, to_int, to_option
from jaxtune.core.types import PyTree
from jaxtune.learners.parts.features import BUILT_IN, flat
from jaxtune.learners.parts.layers import HIDDEN_GAIN, activated, dense, like_pytorch

TOWERS = ("pi", "vf")
NETWORKS = ("mlp", "cnn", "nature_cnn", "lstm")
_HEAD_GAIN = {"pi": 0.01, "vf": 1.0}


def parse_network(written: object, names: Sequence[str]) -> str | Callable[..., object]:
    """Check `network`: a built-in's name, a reference to a Flax module, or the module."""
    if isinstance(written, str):
        return written if ":" in written else to_option(written, names)
    if not callable(written):
        raise ConfigError(f"expected {', '.join(names)} or a Flax module, got {shown(written)}.")
    return written


def parse_net_arch(written: object, towers: Sequence[str]) -> list[int] | dict[str, list[int]]:
    if not isinstance(written, Mapping) or not towers:
        return _parse_widths(written)
    if set(written) != set(towers):
        example = ", ".join(f"{tower}: [64, 64]" for tower in towers)
        raise ConfigError(f"name both towers and nothing else: {{{example}}}.")
    widths = {}
    for tower in towers:
        with under(tower):
            widths[tower] = _parse_widths(written[tower])
    return widths


def _parse_widths(written: object) -> list[int]:
    if not isinstance(written, list | tuple):
        raise ConfigError(f"expected a list of widths such as [64, 64], got {shown(written)}.")
    widths = [to_int(width) for width in written]
    if not all(1 <= width <= 2**20 for width in widths) or len(widths) > 100:
        raise ConfigError(f"give at most 100 widths from 1 to {2**20:,}, got {shown(widths)}.")
    return widths


class LSTM(nn.Module):
    """An LSTM. Unlike Flax's, it has layer norm, and projects inputs outside the time loop."""

    size: int
    layer_norm: bool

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

        state, hidden = self.scanned(step, state, (project(x), ended))
        return hidden, state

    @nn.nowrap
    def scanned(self, step: Callable[..., PyTree], state: jax.Array, inputs: PyTree) -> PyTree:
        return jax.lax.scan(step, state, inputs)


class Tower(nn.Module):
    """An MLP from [batch, features] to [batch, n_outputs]."""

    widths: tuple[int, ...]
    n_outputs: int
    head_gain: float
    activation: str
    layer_norm: bool
    shows_last_layer: bool = False  # after the outputs
    feature_axis: ClassVar[int] = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        axis = self.feature_axis
        x = jnp.moveaxis(x, 1, axis)
        for depth, width in enumerate(self.widths):
            then = None if self.layer_norm else self.activation
            x = self.layer(x, width, HIDDEN_GAIN, then, f"layer_{depth}")
            if self.layer_norm:
                name = f"norm_{depth}"
                norm = nn.LayerNorm(1e-5, reduction_axes=axis, feature_axes=axis, name=name)
                x = activated(norm(x), self.activation)
        outputs = self.layer(x, self.n_outputs, self.head_gain, None, "head")
        if self.shows_last_layer:
            outputs = jnp.concatenate([outputs, x], axis)
        return jnp.moveaxis(outputs, axis, 1)

    @nn.nowrap
    def layer(
        self, x: jax.Array, width: int, gain: float, activation: str | None, name: str
    ) -> jax.Array:
        return activated(dense(width, gain, name)(x), activation)


class Network(nn.Module):
    """An actor-critic: a tower each for the policy and the value, after an LSTM each if any."""

    features: nn.Module | None
    widths: tuple[tuple[int, ...], ...]  # in the order of TOWERS
    n_outputs: int
    activation: str
    layer_norm: bool
    lstm_size: int | None
    shows_last_layer: bool = False  # of the policy, after its outputs
    tower: Callable[..., Tower] = Tower
    lstm: type[LSTM] = LSTM

    @nn.compact
    def __call__(
        self,
        obs: jax.Array,
        state: PyTree,
        ended: jax.Array,
        towers: Sequence[str] = TOWERS,
        global_state: jax.Array | None = None,
    ) -> tuple[dict[str, jax.Array], PyTree]:
        """Map B sequences obs [L, B, ...] to each tower's outputs [L, B, n], and the next state.

        A central critic also sees the `global_state` [L, B, G].
        """
        length, batch = ended.shape
        x = obs.reshape(length * batch, *obs.shape[2:])
        if self.features is not None:
            x = self.features(x)
        x = flat(x)

        outputs, state = {}, dict(state)
        for name in towers:
            y = x
            if name == "vf" and global_state is not None:
                y = jnp.concatenate([x, global_state.reshape(length * batch, -1)], axis=1)
            if self.lstm_size:
                lstm = self.lstm(self.lstm_size, self.layer_norm, name=f"{name}_lstm")
                y, state[name] = lstm(y.reshape(length, batch, -1), state[name], ended)
                y = y.reshape(length * batch, -1)
            widths = self.widths[TOWERS.index(name)]
            n_outputs = self.n_outputs if name == "pi" else 1
            shape = (widths, n_outputs, _HEAD_GAIN[name], self.activation, self.layer_norm)
            shows = self.shows_last_layer and name == "pi"
            y = self.tower(*shape, shows, name=name)(y)
            outputs[name] = y.reshape(length, batch, y.shape[1])
        return outputs, state

    @nn.nowrap
    def initial_state(self, batch: int) -> dict[str, jax.Array]:
        if not self.lstm_size:
            return {}
        return {name: jnp.zeros((batch, 2 * self.lstm_size), jnp.float32) for name in TOWERS}


class Towers(nn.Module):
    """A Q-network or an actor: features, with any actions beside them, then `count` like towers."""

    features: nn.Module | None
    widths: tuple[int, ...]
    n_outputs: int
    activation: str
    layer_norm: bool
    count: int = 1
    shows_last_layer: bool = False
    tower: Callable[..., Tower] = Tower

    @nn.compact
    def __call__(self, inputs: jax.Array, action: jax.Array | None = None) -> list[jax.Array]:
        x = flat(inputs if self.features is None else self.features(inputs))
        x = x if action is None else jnp.concatenate([x, action], axis=1)
        shape = self.widths, self.n_outputs, 1.0, self.activation, self.layer_norm
        names = [f"tower_{n}" for n in range(self.count)]
        return [self.tower(*shape, self.shows_last_layer, name=name)(x) for name in names]

    @nn.nowrap
    def outputs(self, params: PyTree, *arguments: jax.Array) -> PyTree:
        return self.apply({"params": params}, *arguments)


def widths_of(arch: list[int] | dict[str, list[int]], tower: str) -> tuple[int, ...]:
    return tuple(arch[tower] if isinstance(arch, dict) else arch)


def new_params(module: nn.Module, key: jax.Array, *arguments: PyTree) -> PyTree:
    variables = module.init(key, *arguments)
    if extra := sorted(set(variables) - {"params"}):
        raise ConfigError(
            f"the module keeps {', '.join(extra)}, and only parameters are trained. "
            "Use LayerNorm in place of BatchNorm.",
            ("network",),
        )
    return variables["params"]


def not_orthogonal(key: jax.Array, features: nn.Module | None, params: PyTree) -> PyTree:
    """A network's `params` as without `ortho_init`. An LSTM and a user's module keep their own."""
    is_own = not isinstance(features, BUILT_IN)
    kept = {n: x for n, x in params.items() if n.endswith("_lstm") or (is_own and n == "features")}
    return like_pytorch(jax.random.fold_in(key, 1), params) | kept
