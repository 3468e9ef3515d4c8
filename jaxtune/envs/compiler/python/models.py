"""The library functions that the interpreter has its own version of."""

import collections
import copy
import dataclasses
import datetime
import functools
import heapq
import itertools
import math
import operator
import statistics
import typing
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxtune.envs.compiler.data import arrays
from jaxtune.envs.compiler.data.arithmetic import UFUNC_OF
from jaxtune.envs.compiler.data.logic import truth
from jaxtune.envs.compiler.data.operands import as_array, widened
from jaxtune.envs.compiler.data.places import span_of
from jaxtune.envs.compiler.plain import (
    containers,
    frames,
    gymnasium_api,
    hooks,
    integration,
    numerics,
    scipy_stats,
    series,
    times,
)
from jaxtune.envs.compiler.python import built_ins, libraries, objects, operators, randomness
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Opaque, Value

Model = Callable[..., Value]


def _as(function: Callable[..., object]) -> Model:
    return lambda *args, **kwargs: machine().call(function, *args, **kwargs)


def _if_traced(real: Callable[..., object], plain: Callable[..., object]) -> Model:
    def model(*args: Value, **kwargs: Value) -> Value:
        try:
            return libraries.with_constants(real, [*args], kwargs)
        except heap.NotKnown:
            return machine().call(plain, *args, **kwargs)

    return model


def _nothing(*args: Value, **kwargs: Value) -> None:
    return


def _refuse(problem: str, mend: str = "") -> None:
    raise refusal(problem, mend)


def _span(rows: slice, size: Value) -> Value:
    span = span_of(rows, size)
    return span.start, span.length, span.room


def _is_constant(value: Value) -> bool:
    try:
        heap.real(value)
    except heap.NotKnown:
        return False
    return True


def _shape(value: Value) -> Value:
    return paths.each(arrays.shape_of, widened(as_array(value)))


def _np_random(owner: Value, *new: Value) -> Value:
    """Both the getter and the setter. Whatever it is set to draws from the same stream."""
    return randomness.generator()


def _seed_space(space: Value, seed: Value = None) -> None:
    machine().remembered["seeds a space"] = machine().line


def _space_generator(space: Value) -> Value:
    machine().remembered["samples a space"] = machine().line
    return randomness.generator()


def _rvs(distribution: Value, *args: Value, random_state: Value = None, **kwargs: Value) -> Value:
    own = random_state
    if own is None:
        own = randomness.global_in(vars(distribution.original), "_random_state")
    return machine().call(scipy_stats.rvs, distribution, *args, random_state=own, **kwargs)


def _datetime(*args: Value, **kwargs: Value) -> Value:
    """Real dates, if there can only be a few."""
    result = libraries.by_cases(datetime.datetime, [*args], kwargs)
    return machine().call(times.instant, *args, **kwargs) if isinstance(result, Opaque) else result


def _asarray(a: Value, dtype: Value = None, *, copy: bool | None = None) -> Value:
    return arrays.array(a, dtype, copy=copy)


_UNARY: tuple[Callable[..., object], ...] = (operator.neg, operator.abs)
_BY_OBJECT: dict[object, Model] = {
    **built_ins.MODELS,
    **{x: partial(operators.binary, x) for x in UFUNC_OF},
    **{x: partial(operators.unary, x) for x in _UNARY},
    **{
        kind: partial(arrays.number_of, kind)
        for kind in {*np.sctypeDict.values()}
        if np.dtype(kind).kind in "biuf"
    },
    operator.matmul: partial(operators.binary, operator.matmul),
    hooks.unsupported: opaque,
    hooks.refuse: _refuse,
    hooks.expect: lambda holds, problem: paths.limit(truth(holds), problem),
    hooks.reseed: randomness.reseed,
    hooks.drawn: randomness.note_drawn,
    collections.Counter: _as(containers.counter),
    containers.new_counter: lambda: heap.new(collections.Counter, {}),
    hooks.span: _span,
    hooks.is_constant: _is_constant,
    np.array: arrays.array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: arrays.contiguous,
    np.copy: lambda a: arrays.array(a),
    np.shape: _shape,
    np.ndim: lambda a: paths.each(len, _shape(a)),
    np.size: lambda a: machine().call(math.prod, _shape(a)),
    np.isscalar: lambda x: built_ins.MODELS[isinstance](x, np.ScalarType),
    np.fromiter: _as(numerics.from_items),
    np.take: _as(numerics.take),
    np.split: _as(numerics.split),
    np.array_split: _as(numerics.array_split),
    np.unravel_index: _as(numerics.unravel_index),
    np.ravel_multi_index: _as(numerics.ravel_multi_index),
    np.fill_diagonal: _as(numerics.fill_diagonal),
    np.copyto: _as(numerics.copy_to),
    np.average: _if_traced(np.average, numerics.average),
    math.prod: _as(containers.product_of),
    math.fsum: _if_traced(math.fsum, numerics.exact_sum),
    math.isclose: _as(numerics.is_close),
    math.dist: _as(numerics.distance),
    statistics.mean: _if_traced(statistics.mean, numerics.exact_mean),
    statistics.fmean: _if_traced(statistics.fmean, numerics.float_mean),
    statistics.stdev: _if_traced(statistics.stdev, numerics.sample_deviation),
    statistics.pstdev: _if_traced(statistics.pstdev, numerics.deviation),
    functools.reduce: _as(containers.reduced),
    itertools.count: _as(containers.Count),
    itertools.product: _if_traced(itertools.product, containers.pairs),
    datetime.timedelta: _if_traced(datetime.timedelta, times.duration),
    datetime.datetime: _datetime,
    itertools.chain: _as(containers.chain),
    itertools.islice: _as(containers.part_of),
    itertools.accumulate: _as(containers.running),
    heapq.heappush: _as(containers.heap_push),
    heapq.heappop: _as(containers.heap_pop),
    heapq.heapify: _as(containers.heapify),
    copy.copy: objects.shallow_copy,
    copy.deepcopy: objects.deep_copy,
    dataclasses.replace: objects.replaced,
    dataclasses.asdict: partial(objects.fields_as, dict),
    dataclasses.astuple: partial(objects.fields_as, tuple),
    typing.cast: lambda kind, value: value,
    warnings.warn: _nothing,  # a warning is no part of the task
}

# These libraries need not have been imported.
_BY_NAME: dict[str, Model] = {
    "dict.fromkeys": _as(containers.from_keys),
    "gymnasium.Env.np_random": _np_random,
    "gymnasium.Space.np_random": _space_generator,
    "gymnasium.Space.seed": _seed_space,
    "gymnasium.Discrete.contains": _as(gymnasium_api.is_in_discrete),
    "gymnasium.PassiveEnvChecker.reset": _as(gymnasium_api.unchecked_reset),
    "gymnasium.PassiveEnvChecker.step": _as(gymnasium_api.unchecked_step),
    "gymnasium._concatenate_base": _as(gymnasium_api.stacked),
    "collections.Mapping.items": _as(gymnasium_api.items_of),
    "collections.Mapping.values": _as(gymnasium_api.values_of),
    "gymnasium.warn": _nothing,
    "scipy.rv_continuous.cdf": _as(scipy_stats.cdf),
    "scipy.rv_continuous.pdf": _as(scipy_stats.pdf),
    "scipy.rv_continuous.ppf": _as(scipy_stats.ppf),
    "collections.Counter.update": _as(containers.count_into),
    "scipy.rv_frozen.rvs": _as(scipy_stats.frozen_rvs),
    "scipy.rv_generic.rvs": _rvs,
    "scipy.rv_discrete.rvs": _rvs,
    "scipy.solve_ivp": _as(integration.solve_ivp),
    "scipy.odeint": _as(integration.odeint),
    "scipy.softmax": _as(numerics.softmax),
}
_OF_PANDAS = {
    "Timedelta": times.pandas_duration,
    "DataFrame": frames.new_frame,
    "Series": series.new_series,
    "isna": frames.is_missing,
    "notna": frames.is_there,
}


def model_of(function: object) -> Model | None:
    if isinstance(function, typing.Hashable) and function in _BY_OBJECT:
        return _BY_OBJECT[function]
    library = (getattr(function, "__module__", None) or "").partition(".")[0]
    name = getattr(function, "__qualname__", "")
    if library == "pandas" and name in _OF_PANDAS:
        return _if_traced(function, _OF_PANDAS[name])  # type: ignore[arg-type]
    return _BY_NAME.get(f"{library}.{name}".lstrip("."))
