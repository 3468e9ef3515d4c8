"""What a twin gives: the interpreter's values as arrays, in the forms that the spaces declare."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import arrays, dicts, ragged
from jaxtune.envs.compiler.data.logic import truth, usable
from jaxtune.envs.compiler.data.operands import as_array, is_numeric, widened
from jaxtune.envs.compiler.plain import gymnasium_api
from jaxtune.envs.compiler.python import attributes, subscripts
from jaxtune.envs.compiler.python.calls import call
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.bounds import between
from jaxtune.envs.compiler.symbolic.conditions import negated
from jaxtune.envs.compiler.symbolic.machine import refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    ARRAY,
    Condition,
    Content,
    Data,
    Tensor,
    Value,
    data_of,
)
from jaxtune.envs.host.unwrapping import innermost, layers_of
from jaxtune.envs.masks import MaskSource, needed_arguments
from jaxtune.envs.spaces import Box, NestedSpace, Spaces, bounds_of, dtype_of


class Seen(NamedTuple):
    """Of a reset or a step. A metric that an info lacks is NaN."""

    obs: Data  # as a learner sees it
    mask: Data
    reward: Data = None
    terminated: Data = None
    truncated: Data = None
    metrics: dict[str, Data] | None = None


class Reading(NamedTuple):
    """What is read from an environment. With no `metrics` named, all that are single numbers."""

    spaces: Spaces
    mask: MaskSource | None
    metrics: Sequence[str] | None

    def reset(self, env: object) -> Seen:
        obs, info = usable(call(gymnasium_api.reset, heap.existing(env)))
        return Seen(self._observation(obs, True), self._mask(env, obs, info, True))

    def step(self, env: object, action: Data) -> Seen:
        stepped = call(gymnasium_api.step, heap.existing(env), self._action(action))
        obs, reward, terminated, truncated, info = usable(stepped)
        terminated, truncated = truth(terminated), truth(truncated)
        is_seen = negated(terminated)
        return Seen(
            self._observation(obs, is_seen),
            self._mask(env, obs, info, is_seen),
            _array(reward, None, np.dtype(np.float32), "reward").reshape(()),
            jnp.asarray(terminated),
            jnp.asarray(truncated),
            self._metrics(info),
        )

    def _action(self, chosen: Data) -> Value:
        """As a worker hands it over."""
        space = self.spaces.action
        data = self.spaces.act(chosen).astype(self.spaces.action_dtype)
        if data.ndim:
            return heap.new(np.ndarray, Tensor(data, ARRAY))
        known = None if isinstance(space, Box) else between(*map(int, bounds_of(space)))
        return Tensor(data, frozenset({data.dtype.type}), bounds=known)

    def _observation(self, obs: Value, is_seen: Condition) -> jax.Array:
        seen = self.spaces.observe(_parts(self.spaces.observation, obs, is_seen), jnp)
        return jnp.where(is_seen | jnp.isfinite(seen).all(), seen, 0)

    def _mask(self, env: object, obs: Value, info: Value, is_seen: Condition) -> jax.Array | None:
        if not self.spaces.masked or not self.mask:
            return None
        everything = np.ones(self.spaces.mask_size, bool)

        def as_flags(given: Value) -> Content:
            if given is None:
                return everything
            space = self.spaces.action
            if self.spaces.mask_lists_actions:
                given = call(gymnasium_api.listed_as_flags, given, *self._listed(space))
            flags = _array(
                call(gymnasium_api.flat, given), everything.shape, np.dtype(float), "mask"
            )
            paths.limit(((flags == 0) | (flags == 1)).all(), "gives a mask that is not 0 or 1")
            return Tensor(flags == 1, ARRAY)

        def read() -> Content:
            return paths.each(as_flags, usable(self._given_mask(env, obs, info)))

        return jnp.asarray(data_of(paths.branch(is_seen, read, lambda: everything)))

    def _listed(self, space: object) -> tuple[int, int]:
        if len(self.spaces.options) > 1:
            raise refusal("lists the legal options of several choices", "Give flags.")
        return getattr(space, "start", 0), self.spaces.mask_size

    def _given_mask(self, env: object, obs: Value, info: Value) -> Value:
        assert self.mask
        place, name = self.mask
        if place in ("observation", "info"):
            return call(attributes.get(obs if place == "observation" else info, "get"), name)
        layers = [*layers_of(env), innermost(env)]
        layer = next((layer for layer in layers if hasattr(layer, name)), layers[-1])
        member = attributes.look_up(heap.existing(layer), name, lambda: None)
        if place == "attribute":
            return member
        return call(member, *[obs] * len(needed_arguments(getattr(layer, name))))

    def _metrics(self, info: Value) -> dict[str, jax.Array]:
        if self.metrics is not None:
            return {key: _metric(info, key) for key in self.metrics}
        found = {}
        for key in dicts.known_keys(info):
            try:
                found[key] = _metric(info, key)
            except Refusal:
                continue
        return found


def _metric(info: Value, key: str) -> jax.Array:
    def number(value: Value) -> Value:
        content = usable(widened(as_array(np.nan if value is ABSENT or value is None else value)))
        if not is_numeric(content) or np.prod(np.shape(data_of(content))) != 1:
            raise refusal(f"gives no single number as info[{key!r}]")
        return arrays.number_of(float, Tensor(jnp.reshape(data_of(content), ()), ARRAY))

    found = paths.each(number, usable(_entry(info, key)))
    return jnp.asarray(data_of(found), np.float32)


def _entry(info: Value, key: str) -> Value:
    """Dots in the key may lead into nested dicts."""
    outer, _, rest = key.partition(".")

    def of_option(info: Value) -> Value:
        if not dicts.is_dict(info):
            return np.nan

        def nested() -> Value:
            return _entry(dicts.look_up(info, outer, lambda: None), rest) if rest else np.nan

        return dicts.look_up(info, key, nested)

    return paths.each(of_option, info)


def _parts(space: NestedSpace, obs: Value, is_seen: Condition) -> object:
    if isinstance(space, dict):
        return {key: _parts(x, subscripts.get(obs, key), is_seen) for key, x in space.items()}
    if isinstance(space, tuple):
        return tuple(_parts(x, subscripts.get(obs, nth), is_seen) for nth, x in enumerate(space))
    data = _array(obs, space.shape, dtype_of(space), "observation")
    if not isinstance(space, Box):
        low, high = bounds_of(space)
        is_inside = ((data >= low) & (data <= high)).all() | negated(is_seen)
        paths.limit(is_inside, "gives an observation outside its space")
    return data


def _array(value: Value, shape: tuple[int, ...] | None, dtype: np.dtype, what: str) -> jax.Array:
    """Of that shape, or else of one number."""
    error = ValueError(f"the {what} has the wrong form")

    def of_option(content: Content) -> Tensor:
        paths.require(is_numeric(content), error)
        data = data_of(ragged.with_rows(content, shape[0] if shape else 1, error))
        paths.require(data.size == 1 if shape is None else data.shape == shape, error)
        return Tensor(jnp.asarray(data.reshape(shape or ()).astype(dtype)), ARRAY)

    return paths.each(of_option, usable(as_array(value))).data
