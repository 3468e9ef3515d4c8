"""The library functions that the interpreter has its own version of."""

import bisect
import cmath
import copy
import dataclasses
import datetime
import math
import operator
import queue
import statistics
import typing
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxtune.envs.compiler.data import arrays, math_functions, sequences
from jaxtune.envs.compiler.data.arithmetic import UFUNC_OF
from jaxtune.envs.compiler.data.iteration import collected
from jaxtune.envs.compiler.data.logic import call_method, truth, usable
from jaxtune.envs.compiler.data.operands import as_array, widened
from jaxtune.envs.compiler.data.places import integer_in, span_of
from jaxtune.envs.compiler.plain import (
    containers,
    counters,
    gymnasium_api,
    hooks,
    iterators,
    numerics,
    queues,
    sampling,
    scalars,
    seeded,
    times,
)
from jaxtune.envs.compiler.plain.tables import building, moments
from jaxtune.envs.compiler.python import (
    aggregating,
    built_ins,
    constants,
    iterating,
    libraries,
    objects,
    operators,
    randomness,
    scipy_models,
    suspending,
    table_calls,
    table_changes,
)
from jaxtune.envs.compiler.python.constants import if_traced, is_constant
from jaxtune.envs.compiler.symbolic import heap, paths
from jaxtune.envs.compiler.symbolic.forms import form_of, options_of
from jaxtune.envs.compiler.symbolic.machine import interpreted, machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import Builtin, Opaque, Padded, Value, is_array, kinds_of

Model = Callable[..., Value]


def _nothing(*args: Value, **kwargs: Value) -> None:
    return


def _refuse(problem: str, mend: str = "") -> None:
    raise refusal(problem, mend)


def _span(rows: slice, size: Value) -> Value:
    span = span_of(rows, size)
    return span.start, span.length, span.room


def _unrolled(function: Value, items: Value) -> Value:
    def of_option(items: Value) -> Value:
        content = usable(sequences.unrolled(collected(items)))
        if not isinstance(size := sequences.size_of(content), int):
            raise refusal("has a table whose number of columns or parts varies")
        each = (sequences.item_at(content, nth) for nth in range(size))
        return heap.new(list, tuple(machine().call(function, item) for item in each))

    return paths.each(of_option, items)


def _by_cases(function: Value, *args: Value) -> Value:
    """Arrays of one form are one case."""
    merged = [operators.merged(x) if all(map(is_array, options_of(x))) else x for x in args]
    return paths.each(interpreted(function), *merged)


def _examples_in(items: Value) -> Value:
    content = usable(collected(items))
    examples = [content.layout.example()] if isinstance(content, Padded) else content
    options = (option for example in examples for option in options_of(example))
    return tuple({(form_of(x, math.inf), kinds_of(x)): x for x in options}.values())


def _is_fixed(seed: Value) -> bool:
    if is_integer := isinstance(seed, int | np.integer):
        hooks.FIXED_SEEDS.add(int(seed))
    return is_integer


def _shape(value: Value) -> Value:
    return paths.each(arrays.shape_of, widened(as_array(value)))


def _np_random(owner: Value, *new: Value) -> Value:
    """Both the getter and the setter. Whatever it is set to draws from the same stream."""
    own = new[0] if new else heap.read(owner).get("_np_random")
    if any(getattr(option, "kind", None) is seeded.Seeded for option in options_of(own)):
        raise refusal("seeds a generator in every episode", "Draw from self.np_random.")
    return randomness.generator()


def _seed_space(space: Value, seed: Value = None) -> None:
    machine().remembered["seeds a space"] = machine().line


def _space_generator(space: Value) -> Value:
    machine().remembered["samples a space"] = machine().line
    return _np_random(space)


def _date(real: type, plain: Model, *args: Value, **kwargs: Value) -> Value:
    """Real dates, if there can only be a few."""
    result = libraries.by_cases(real, [*args], kwargs)
    return machine().call(plain, *args, **kwargs) if isinstance(result, Opaque) else result


def _asarray(a: Value, dtype: Value = None, *, copy: bool | None = None) -> Value:
    if table_calls.is_ours(a):
        return call_method(a, "to_numpy", dtype, copy)
    return arrays.array(a, dtype, copy=copy)


def _insert(arr: Value, obj: Value, *args: Value, **kwargs: Value) -> Value:
    if is_constant(obj) and is_constant(_shape(arr)):
        return libraries.call(np.insert, [arr, obj, *args], kwargs)
    return machine().call(numerics.insert, arr, obj, *args, **kwargs)


def _matrix_power(a: Value, n: Value) -> Value:
    if is_constant(n):
        return libraries.call(np.linalg.matrix_power, [a, n], {})
    return machine().call(numerics.matrix_power, a, n)


_AMONG_SCALARS: tuple[Model, ...] = (
    *(math.gcd, math.isqrt, math.comb, math.factorial, math.modf),
    *(cmath.phase, cmath.polar, cmath.rect, statistics.median, statistics.variance),
)
_UNARY: tuple[Callable[..., object], ...] = (operator.neg, operator.abs)
_OF_TWO: tuple[np.ufunc, ...] = (np.add, np.subtract, np.multiply, np.maximum, np.minimum)
_WITH_OUTER: tuple[np.ufunc, ...] = (*_OF_TWO, np.divide, np.equal, np.less, np.greater, np.hypot)
_REDUCTIONS: dict[np.ufunc, Model] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
}
_BY_OBJECT: dict[object, Model] = {
    **aggregating.MODELS,
    **built_ins.MODELS,
    **iterating.MODELS,
    **{x: partial(operators.binary, x) for x in UFUNC_OF},
    **{x: partial(operators.unary, x) for x in _UNARY},
    **{
        kind: partial(arrays.number_of, kind)
        for kind in {*np.sctypeDict.values()}
        if np.dtype(kind).kind in "biufc"
    },
    operator.index: integer_in,
    operator.matmul: partial(operators.binary, operator.matmul),
    hooks.unsupported: opaque,
    hooks.refuse: _refuse,
    hooks.expect: lambda holds, problem: paths.limit(truth(holds), problem),
    hooks.reseed: randomness.reseed,
    hooks.drawn: randomness.note_drawn,
    hooks.is_fixed: _is_fixed,
    hooks.with_a_fixed_seed: interpreted(seeded.Seeded),
    hooks.natively: lambda function, *args: constants.with_constants(function, [*args], {}),
    hooks.resume: suspending.resume,
    hooks.attempted: table_changes.attempted,
    hooks.lent: table_changes.lent,
    hooks.recall: table_changes.recall,
    hooks.unrolled: _unrolled,
    hooks.span: _span,
    hooks.is_constant: is_constant,
    hooks.is_same: lambda a, b: a is b,
    hooks.by_cases: _by_cases,
    hooks.examples_in: _examples_in,
    np.array: arrays.array,
    np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.ascontiguousarray: arrays.contiguous,
    np.copy: lambda a: arrays.array(a),
    np.shape: _shape,
    np.ndim: lambda a: paths.each(len, _shape(a)),
    np.size: lambda a: machine().call(math.prod, _shape(a)),
    np.isscalar: lambda x: built_ins.MODELS[isinstance](x, np.ScalarType),
    np.fromiter: interpreted(numerics.from_items),
    np.take: interpreted(numerics.take),
    np.split: interpreted(numerics.split),
    np.array_split: interpreted(numerics.array_split),
    np.unravel_index: interpreted(numerics.unravel_index),
    np.ravel_multi_index: interpreted(numerics.ravel_multi_index),
    np.fill_diagonal: interpreted(numerics.fill_diagonal),
    np.copyto: interpreted(numerics.copy_to),
    np.broadcast_shapes: if_traced(np.broadcast_shapes, numerics.broadcast_shapes),
    np.broadcast_arrays: if_traced(np.broadcast_arrays, numerics.broadcast_arrays),
    np.ndenumerate: interpreted(numerics.enumerated),
    np.fix: interpreted(np.trunc),
    np.average: if_traced(np.average, numerics.average),
    np.histogram: if_traced(np.histogram, numerics.histogram),
    np.meshgrid: if_traced(np.meshgrid, numerics.meshgrid),
    np.ix_: if_traced(np.ix_, numerics.open_mesh),
    np.take_along_axis: if_traced(np.take_along_axis, numerics.take_along_axis),
    np.divmod: if_traced(np.divmod, numerics.quotient_and_remainder),
    np.setdiff1d: if_traced(np.setdiff1d, numerics.set_difference),
    np.intersect1d: if_traced(np.intersect1d, numerics.intersection),
    np.union1d: if_traced(np.union1d, numerics.union),
    np.partition: if_traced(np.partition, partial(numerics.partition, np.sort)),
    np.argpartition: if_traced(np.argpartition, partial(numerics.partition, np.argsort)),
    np.insert: _insert,
    np.linalg.matrix_power: _matrix_power,
    np.block: if_traced(np.block, numerics.block),
    np.choose: if_traced(np.choose, numerics.choose),
    np.piecewise: interpreted(numerics.piecewise),
    np.apply_along_axis: if_traced(np.apply_along_axis, numerics.apply_along_axis),
    np.vectorize: interpreted(numerics.Vectorized),
    np.put: interpreted(numerics.put),
    np.putmask: interpreted(numerics.put_mask),
    np.put_along_axis: interpreted(numerics.put_along_axis),
    np.polynomial.polynomial.polyval: if_traced(
        np.polynomial.polynomial.polyval, numerics.power_series
    ),
    sampling.symmetric_root: randomness.symmetric_root,
    **{x.at: partial(interpreted(numerics.at), x) for x in _OF_TWO},
    **{x.outer: if_traced(x.outer, partial(numerics.outer, x)) for x in _WITH_OUTER},
    **{x.reduce: if_traced(x.reduce, partial(numerics.reduced, y)) for x, y in _REDUCTIONS.items()},
    math.prod: interpreted(containers.product_of),
    math.fsum: if_traced(math.fsum, scalars.exact_sum),
    math.isclose: interpreted(scalars.is_close),
    math.remainder: if_traced(math.remainder, scalars.remainder),
    **{x: if_traced(x, getattr(scalars, x.__name__)) for x in _AMONG_SCALARS},
    complex: math_functions.complex_,
    cmath.exp: if_traced(cmath.exp, scalars.complex_exp),
    math.dist: interpreted(scalars.distance),
    statistics.mean: if_traced(statistics.mean, scalars.exact_mean),
    statistics.fmean: if_traced(statistics.fmean, scalars.float_mean),
    statistics.stdev: if_traced(statistics.stdev, scalars.sample_deviation),
    statistics.pstdev: if_traced(statistics.pstdev, scalars.deviation),
    bisect.bisect_left: interpreted(queues.bisect_left),
    bisect.bisect_right: interpreted(queues.bisect_right),
    bisect.insort_left: interpreted(queues.insort_left),
    bisect.insort_right: interpreted(queues.insort_right),
    queue.Queue: interpreted(queues.Queue),
    queue.PriorityQueue: interpreted(queues.PriorityQueue),
    datetime.timedelta: if_traced(datetime.timedelta, times.duration),
    datetime.datetime: partial(_date, datetime.datetime, times.instant),
    datetime.date: partial(_date, datetime.date, times.day_of),
    datetime.time: if_traced(datetime.time, times.time_of_day),
    datetime.datetime.combine: if_traced(datetime.datetime.combine, times.combined),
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
    "dict.fromkeys": interpreted(containers.from_keys),
    "gymnasium.Env.np_random": partial(_np_random),
    "gymnasium.Space.np_random": partial(_space_generator),
    "gymnasium.Space.seed": partial(_seed_space),
    "gymnasium.Discrete.contains": interpreted(gymnasium_api.is_in_discrete),
    "gymnasium.PassiveEnvChecker.reset": interpreted(gymnasium_api.unchecked_reset),
    "gymnasium.PassiveEnvChecker.step": interpreted(gymnasium_api.unchecked_step),
    "gymnasium._concatenate_base": interpreted(gymnasium_api.stacked),
    "collections.Mapping.items": interpreted(gymnasium_api.items_of),
    "collections.Mapping.values": interpreted(gymnasium_api.values_of),
    "gymnasium.warn": _nothing,
    "collections.Counter.update": interpreted(counters.count_into),
    "collections.Counter.elements": interpreted(counters.elements),
    "chain.from_iterable": interpreted(iterators.flattened),
}
_OF_PANDAS = {
    "Timedelta": moments.timedelta,
    "to_timedelta": moments.timedelta,
    "Timestamp": moments.timestamp,
    "to_datetime": moments.timestamp,
    "DateOffset": moments.Offset,
    "BusinessDay": moments.BusinessDays,
    "date_range": building.date_range,
    "cut": building.cut,
    "DataFrame": building.new_frame,
    "Series": building.new_series,
    "concat": building.concat,
    "isna": building.is_missing,
    "notna": building.is_there,
}


def _of_numpys_object(function: Value) -> Model | None:
    if isinstance(function, np.poly1d):
        return partial(interpreted(numerics.polynomial), heap.existing(function.coeffs))
    if isinstance(function, np.polynomial.Polynomial):
        mapping = function.mapparms()
        return partial(interpreted(numerics.scaled_series), mapping, heap.existing(function.coef))
    if function.signature or function.excluded or function.cache:
        return None
    pyfunc, otypes = heap.existing((function.pyfunc, function.otypes))
    return interpreted(machine().call(numerics.Vectorized, pyfunc, otypes))


def model_of(function: object) -> Model | None:
    if isinstance(function, typing.Hashable) and function in _BY_OBJECT:
        return _BY_OBJECT[function]
    library = (getattr(function, "__module__", None) or "").partition(".")[0]
    name = getattr(function, "__qualname__", "")
    if isinstance(function, np.poly1d | np.polynomial.Polynomial | np.vectorize):
        return _of_numpys_object(function)
    if library == "scipy" and callable(function):
        return scipy_models.model_of(function)
    if library == "pandas" and name in _OF_PANDAS:
        plain = Builtin(partial(table_changes.attempted, _OF_PANDAS[name]))
        return if_traced(function, plain)  # type: ignore[arg-type]
    return _BY_NAME.get(f"{library}.{name}".lstrip("."))
