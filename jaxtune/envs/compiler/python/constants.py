"""Letting Python call a library, where all the arguments are constants."""

import itertools
import pickle
from collections.abc import Callable, Iterator
from types import ModuleType

import jax
import numpy as np

from jaxtune.envs.compiler.data import numpy_functions
from jaxtune.envs.compiler.data.iteration import items_of
from jaxtune.envs.compiler.plain.tables import building
from jaxtune.envs.compiler.python.effects import has_an_effect, is_todays_date, library_of
from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Ref, Value, View

_MOST_ITEMS = 10**6


def is_table(value: Value) -> bool:
    """A real DataFrame, Series or Index."""
    is_pandas = type(value).__module__.startswith("pandas")
    return is_pandas and hasattr(value, "to_numpy") and hasattr(value, "ndim")


def is_constant(value: Value) -> bool:
    """Whether Python can be handed it."""
    try:
        heap.real(value)
    except heap.NotKnown:
        return False
    return True


def with_constants(
    function: Callable[..., object],
    args: list[Value],
    kwargs: dict[str, Value],
    remembers: bool = False,
) -> Value:
    """Let Python call it. Raises NotKnown if an argument is traced."""
    given: dict[int, Ref | View] = {}
    real_args = [heap.real(arg, given) for arg in args]
    real_kwargs = {name: heap.real(value, given) for name, value in kwargs.items()}

    def run() -> object:
        result = numpy_functions.natively(function, *real_args, **real_kwargs)
        if isinstance(result, Iterator):
            result = _Listed(itertools.islice(result, _MOST_ITEMS))
            if len(result) == _MOST_ITEMS:
                raise refusal("makes an iterator with too many items")
        elif isinstance(result, np.ndarray) and any(map(is_table, [owner, *args])):
            # Before pandas 3, a write to it may change the table.
            again = numpy_functions.natively(function, *real_args, **real_kwargs)
            if np.may_share_memory(result, again):
                result = result.view()
                result.flags.writeable = False
        return result

    owner = getattr(function, "__self__", None)
    if (
        remembers
        or library_of(function).startswith("pandas")
        or _makes_an_object(function)
        or any(map(is_table, args))
    ):
        result = remembered(
            run, getattr(function, "__func__", function), owner, real_args, real_kwargs
        )
    else:
        result = run()
    changed = machine().changed_tables.get(id(result))
    if changed and changed[1] is None:  # each call makes another
        return machine().call(building.changeable, result)
    value = heap.made(tuple(result) if isinstance(result, _Listed) else result, given)
    _mark_views(value, result, [*given.values()])
    return items_of(value) if isinstance(result, _Listed) else value


def _makes_an_object(function: object) -> bool:
    """Such as an interpolator, which an attribute may keep."""
    return isinstance(function, type) and library_of(function).startswith("scipy")


def if_traced(real: Callable[..., object], plain: Value) -> Callable[..., Value]:
    """A model that calls the `real` function on constants, and interprets `plain` otherwise."""

    def model(*args: Value, **kwargs: Value) -> Value:
        if is_todays_date(real, [*args]):
            return opaque("reads a clock", "Count steps instead.")
        try:
            if not any(map(has_an_effect, [*args, *kwargs.values()])):
                return with_constants(real, [*args], kwargs)
        except heap.NotKnown:
            pass
        return machine().call(plain, *args, **kwargs)

    return model


class _Listed(list[object]):
    """An iterator's items."""


def _mark_views(value: Value, result: object, arguments: list[Ref | View]) -> None:
    """What a library makes of an array that it may only read is a view, if it is read-only too."""
    if isinstance(result, list | tuple) and not any(value is x for x in arguments):
        parts = heap.read(value) if isinstance(value, Ref) else value
        for part, real in zip(parts, result, strict=True):
            if isinstance(real, np.ndarray):
                _mark_views(part, real, arguments)
    if not isinstance(result, np.ndarray) or result.flags.writeable or value in arguments:
        return
    value.view_of = ()
    for root in (x.root if isinstance(x, View) else x for x in arguments):
        if root.kind is np.ndarray and np.may_share_memory(heap.read(root), result):
            root.is_viewed, value.view_of = True, heap.read(root).shape


def remembered(run: Callable[[], object], *parts: object) -> object:
    """The same object for the same call, so that a table stays a constant from pass to pass."""
    leaves, structure = jax.tree.flatten(parts)
    key = structure, tuple(map(_key_of, leaves))
    known = machine().remembered
    if key not in known:
        known[key] = run(), parts  # which keeps their ids in use
    return known[key][0]


def _key_of(part: object) -> object:
    is_kept = is_table(part) or callable(part) or isinstance(part, ModuleType)
    return id(part) if is_kept else pickle.dumps(part)
