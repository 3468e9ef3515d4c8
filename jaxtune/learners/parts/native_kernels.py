"""The forms of kernels.py and of a tower that call the native kernels of a CPU."""

import inspect
import traceback
from dataclasses import dataclass, field
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxtune.core.types import PyTree
from jaxtune.learners.parts.kernels import GaeInputs, Kernels, NextStep
from jaxtune.learners.parts.layers import activated
from jaxtune.learners.parts.minibatches import Size
from jaxtune.learners.parts.networks import Tower
from jaxtune.learners.parts.optimising import Adam, Descent, Direction, RmsProp, Stepped
from jaxtune.learners.protocol import Hparams
from jaxtune.native import optimisers
from jaxtune.native.library import Library
from jaxtune.native.mlp import Mlp
from jaxtune.native.optimisers import Settings
from jaxtune.native.primitives import like_the_first


@dataclass(frozen=True)
class NativeKernels(Kernels):
    library: Library

    def advantages(
        self, hp: Hparams, steps: GaeInputs, after: NextStep
    ) -> tuple[jax.Array, NextStep]:
        if any(x.dtype != jnp.float32 for x in (steps.reward, steps.value, steps.bootstrap)):
            return super().advantages(hp, steps, after)
        decays = jnp.array([hp["gamma"], hp["gae_lambda"]], jnp.float32)
        found = like_the_first(self.library, "advantages", 2, *steps, *after, decays)
        return found, NextStep(steps.value[0], found[0])

    def shuffled(self, positions: jax.Array, n: Size, seed: jax.Array, epoch: Size) -> jax.Array:
        settings = jnp.stack([jnp.uint32(each) for each in (n, seed, epoch)])
        return like_the_first(self.library, "shuffle", 1, jnp.int32(positions), settings)

    def for_optimiser(self, gradient: PyTree) -> PyTree:
        """The kernel reads each layer's where it lies."""
        return gradient

    def descend(
        self, direction: Direction, params: PyTree, state: PyTree, gradient: PyTree, how: Descent
    ) -> Stepped:
        max_norm = jnp.inf if how.max_norm is None else how.max_norm
        settings = partial(Settings, how.n_samples, max_norm, how.rate, goes=how.goes)
        step = partial(optimisers.step, self.library, gradient=gradient, params=params)
        match direction.rule:
            case Adam(eps) if self.library.serves(params):
                count = jnp.where(how.goes, optax.safe_increment(state.count), state.count)
                norm, params, (mu, nu) = step("adam", settings(eps, count), (state.mu, state.nu))
                return Stepped(params, state._replace(count=count, mu=mu, nu=nu), norm)
            case RmsProp(eps, like_tf) if self.library.serves(params):
                step = partial(step, epsilon_in_root=like_tf)
                norm, params, state = step("rms_prop", settings(eps, 0), state)
                return Stepped(params, state, norm)
        gradient = super().for_optimiser(gradient) if direction.is_flat else gradient
        return super().descend(direction, params, state, gradient, how)


class NativeTower(Tower):
    """With the same parameters. It is one call, or if something lies between layers, one each."""

    library: Library = field(kw_only=True)

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.layer_norm or self.shows_last_layer or not self._is_served(x):
            return super().__call__(x)
        return self._through(x, *(f"layer_{depth}" for depth in range(len(self.widths))), "head")

    @nn.nowrap
    def layer(
        self, x: jax.Array, width: int, gain: float, activation: str | None, name: str
    ) -> jax.Array:
        if not self._is_served(x):
            return super().layer(x, width, gain, activation, name)
        return activated(self._through(x, name), activation)

    @nn.nowrap
    def _is_served(self, x: jax.Array) -> bool:
        # Only Flax's own layers make parameters, and can be captured or intercepted.
        is_watched = self.is_mutable_collection("intermediates") or _is_intercepted()
        if self.is_initializing() or is_watched:
            return False
        is_single = jnp.result_type(x, jnp.float32) == jnp.float32
        return is_single and x.size > 0 and self.library.serves(self.variables["params"])

    @nn.nowrap
    def _through(self, x: jax.Array, *names: str) -> jax.Array:
        layers = self.variables["params"]
        arrays = (layers[name][part] for name in names for part in ("kernel", "bias"))
        return Mlp(self.library, self.activation)(x.astype(jnp.float32), *arrays)


def _is_intercepted() -> bool:
    """Whether `nn.intercept_methods` is at work, for which Flax has no public flag.

    An interceptor runs round every call of a module, so also between a network and its tower.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_qualname in ("Network.__call__", "Towers.__call__"):
            return False
        if not frame.f_globals.get("__name__", "").startswith(("jaxtune.", "flax.")):
            break
    return True
