"""What `optimizer` can name: the default optimisers with their fast kernels, or any of optax's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxtune.core.arrays import choose
from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.parsing import shown, to_option
from jaxtune.core.signatures import signature
from jaxtune.core.tracing import used_arguments
from jaxtune.core.types import PyTree
from jaxtune.learners.parts.kernels import Kernels
from jaxtune.learners.parts.optimising import Adam, Descent, Direction, RmsProp, Stepped
from jaxtune.learners.protocol import Hparams

OPTIMISERS = ("adam", "adamw", "rmsprop", "muon")
WITHOUT_DECAY = ("adam", "rmsprop")
_RMS_PROP_EPS = 1e-5
_EXAMPLE = "lambda learning_rate, hp: optax.lion(learning_rate)"
_FOR_A_SCHEDULE = (
    "The learning rate is such a value. For a schedule of your own, make one that peaks at 1, and "
    "pass lambda step: learning_rate * schedule(step)."
)

Make = Callable[[jax.Array, Hparams], optax.GradientTransformation]
"""From the learning rate and a member's hyperparameters to an ordinary optax optimiser."""


class Optimiser(Protocol):
    """For one tree of weights.

    Attributes:
        is_flat: whether its state is stored as for one vector of those weights.
    """

    @property
    def is_flat(self) -> bool: ...

    def init(self, hp: Hparams, params: PyTree) -> PyTree: ...

    def step(
        self,
        kernels: Kernels,
        hp: Hparams,
        params: PyTree,
        state: PyTree,
        gradient: PyTree,
        how: Descent,
    ) -> Stepped:
        """The `gradient` is like `params`, or if it `is_flat` from `Kernels.for_optimiser`."""

    def check(self, hp: Hparams, like: Callable[[], PyTree], given: Mapping[str, str]) -> None:
        """Raise ConfigError if it would not train weights `like` those as it is meant to.

        `given` has the hyperparameters that it must read, each with what to do if it does not.
        """
        return


@dataclass(frozen=True)
class WithKernels(Optimiser):
    """Adam or RMSprop."""

    rule: Callable[[Hparams], Adam | RmsProp]
    is_flat: bool = False

    def init(self, hp: Hparams, params: PyTree) -> PyTree:
        return self.rule(hp).in_optax().init(ravel_pytree(params)[0] if self.is_flat else params)

    def step(
        self,
        kernels: Kernels,
        hp: Hparams,
        params: PyTree,
        state: PyTree,
        gradient: PyTree,
        how: Descent,
    ) -> Stepped:
        return kernels.descend(Direction(self.rule(hp), self.is_flat), params, state, gradient, how)


@dataclass(frozen=True)
class FromOptax(Optimiser):
    """It is made anew for each step, so that schedules and PBT can change what it is made from."""

    make: Make

    is_flat = False

    def init(self, hp: Hparams, params: PyTree) -> PyTree:
        state = self.make(jnp.float32(hp["learning_rate"]), hp).init(params)
        return jax.tree.map(jnp.asarray, state)  # a count may start as a plain 0

    def step(
        self,
        kernels: Kernels,
        hp: Hparams,
        params: PyTree,
        state: PyTree,
        gradient: PyTree,
        how: Descent,
    ) -> Stepped:
        gradient, norm = how.clipped(gradient)
        updates, new_state = self.make(how.rate, hp).update(gradient, state, params)
        stepped = optax.apply_updates(params, updates), new_state
        return Stepped(*choose(how.goes, lambda: stepped, (params, state)), norm)


class UsersOwn(FromOptax):
    def _check_can_be_made(self, hp: Hparams) -> None:
        def make(rate: jax.Array) -> None:
            made = self.make(rate, hp)
            if not (hasattr(made, "init") and hasattr(made, "update")):
                raise ConfigError(f"it must return an optax optimiser, and gives {shown(made)}.")

        try:
            with users_code("the optimizer", "optimizer"):
                jax.eval_shape(make, jnp.float32(1))
        except ConfigError as error:
            if isinstance(error.__cause__, jax.errors.ConcretizationTypeError):
                error.problem += f" {_FOR_A_SCHEDULE}"
            raise

    def check(self, hp: Hparams, like: Callable[[], PyTree], given: Mapping[str, str]) -> None:
        def updates(values: Hparams, state: PyTree, params: PyTree) -> PyTree:
            ones = optax.tree.ones_like(params)
            return self.make(values["learning_rate"], {**hp, **values}).update(ones, state, params)

        def slope() -> jax.Array:
            """Of the loss along a first step, where its gradient is all ones."""
            small = jax.tree.map(lambda x: jnp.full(x.shape, 1e-3, x.dtype), params)
            return optax.tree.sum(updates(values, self.init(hp, small), small)[0])

        values = {name: jnp.float32(1e-3) for name in ("learning_rate", *given)}
        self._check_can_be_made(hp)
        params = like()
        with users_code("the optimizer", "optimizer"):
            if jax.jit(slope)() > 0:
                raise ConfigError(
                    "its updates follow the gradient, so the loss would rise. End its chain with "
                    "optax.scale_by_learning_rate(learning_rate), as optax.adam does."
                )
            state = jax.eval_shape(partial(self.init, hp), params)
            used, *_ = used_arguments(updates, values, state, params)
        for name, mend in given.items():
            if not used[name]:
                raise ConfigError(f"has no effect on the steps of this optimizer. {mend}", (name,))


def parse_optimiser(written: object) -> str | Callable[..., object]:
    """Check `optimizer`: a built-in's name, a reference to a function, or the function."""
    if isinstance(written, str) and ":" in written:
        return written
    if isinstance(written, str):
        try:
            return to_option(written, OPTIMISERS)
        except ConfigError as error:
            raise ConfigError(f"{error.problem} Or name one of optax's, as optax:lion.") from None
    if not callable(written):
        raise ConfigError(
            f"expected {', '.join(OPTIMISERS)}, or a function that makes an optax optimiser from "
            f"the learning rate, such as {_EXAMPLE}."
        )
    return written


def optimiser_for(chosen: object, adam_eps: float, is_flat: bool) -> Optimiser:
    """The one that `optimizer` names. Only those with kernels can be flat."""
    match chosen:
        case "adam":
            return WithKernels(lambda hp: Adam(adam_eps), is_flat)
        case "rmsprop":
            return WithKernels(lambda hp: RmsProp(_RMS_PROP_EPS), is_flat)
        case "adamw":
            return FromOptax(
                lambda rate, hp: optax.adamw(rate, eps=adam_eps, weight_decay=hp["weight_decay"])
            )
        case "muon":
            return FromOptax(
                lambda rate, hp: optax.contrib.muon(rate, weight_decay=hp["weight_decay"])
            )
    if not callable(chosen):
        raise ConfigError(f"{chosen} must be passed as the function itself.", ("optimizer",))
    return UsersOwn(chosen if _takes_hp(chosen) else lambda rate, hp: chosen(rate))


def _takes_hp(make: Callable[..., object]) -> bool:
    """Optax's own functions take the learning rate, and then settings with defaults."""
    second = list(signature(make).parameters.values())[1:2]
    return any(x.name == "hp" or (x.default is x.empty and x.kind != x.VAR_KEYWORD) for x in second)
