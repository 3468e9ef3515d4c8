"""Python's operators, on values of any kind."""

import inspect
import operator
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxtune.envs.compiler.data import arrays, dicts, indexing, lists, logic, ragged, sequences
from jaxtune.envs.compiler.data.arithmetic import UFUNC_OF, elementwise
from jaxtune.envs.compiler.data.iteration import collected, merged_container
from jaxtune.envs.compiler.data.logic import call_method, family_of, truth
from jaxtune.envs.compiler.data.operands import (
    as_array,
    is_numeric,
    is_sequence,
    operand,
    result_of,
)
from jaxtune.envs.compiler.data.places import integer_in
from jaxtune.envs.compiler.plain import containers, times
from jaxtune.envs.compiler.plain.tables import moments
from jaxtune.envs.compiler.python import constants, effects, libraries, scipy_models, table_changes
from jaxtune.envs.compiler.python.table_calls import as_ours, is_ours
from jaxtune.envs.compiler.symbolic import aliasing, heap, paths
from jaxtune.envs.compiler.symbolic.conditions import as_bool
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.machine import machine
from jaxtune.envs.compiler.symbolic.values import (
    Bound,
    Choice,
    Closure,
    Content,
    DictView,
    FrozenSet,
    Items,
    Opaque,
    Padded,
    Pushed,
    Ref,
    Tensor,
    Value,
    is_array,
    is_number,
    is_numeric_content,
)

Operator = Callable[..., object]
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_ON_SETS = {
    operator.or_: containers.union,
    operator.and_: containers.intersection,
    operator.sub: containers.difference,
    operator.xor: containers.symmetric_difference,
    operator.lt: containers.is_proper_subset,
    operator.gt: containers.is_proper_superset,
    operator.le: containers.is_subset,
    operator.ge: containers.is_superset,
}


def has_own(value: Value, name: str) -> bool:
    """Whether its class has that special method in Python."""
    kind = value.kind if isinstance(value, Ref) else type(value)
    method = getattr(kind, f"__{name}__", None)
    return inspect.isfunction(method) and effects.is_read(method)


def unary(function: Operator, value: Value) -> Value:
    def of_option(content: Content) -> Value:
        if has_own(content, function.__name__):
            return call_method(content, f"__{function.__name__}__")
        if is_numeric(content):
            return result_of(elementwise(function, UFUNC_OF[function], content))
        return _natively(function, content)

    return paths.each(of_option, operand(value))


def binary(function: Operator, a: Value, b: Value) -> Value:
    return paths.each(partial(_binary, function), merged(a), merged(b))


def merged(value: Value) -> Value:
    """A choice of arrays, or of lists, with as few options as can be."""
    if not isinstance(value, Choice):
        return value
    content = operand(merged_container(value))
    if isinstance(content, Choice):
        return Choice(content.tag, tuple(map(result_of, content.options)))
    return result_of(content)


def _binary(function: Operator, a: Value, b: Value) -> Value:
    name, state = function.__name__.strip("_"), machine()
    if is_number(a) and is_number(b) and function in UFUNC_OF:
        return elementwise(function, UFUNC_OF[function], a, b)
    if any(is_ours(x) or constants.is_table(x) for x in (a, b)):
        return _on_tables(function, a, b)
    if any(isinstance(x, times.Instant | times.Duration) for x in (a, b)) or (
        any(map(times.is_time, (a, b))) and any(isinstance(x, Tensor) for x in (a, b))
    ):
        if a is not None and b is not None:
            return state.call(moments.operate, function, a, b)
        if function in (operator.eq, operator.ne):
            return function is operator.ne
        return _natively(function, a, b)
    if function in _ON_SETS and any(isinstance(x, DictView) for x in (a, b)):
        a, b = (state.call(set, x) for x in (a, b))
    if function in (operator.eq, operator.ne):
        return (logic.equals if function is operator.eq else logic.differs)(a, b)
    a, b = scipy_models.stand_in(a), scipy_models.stand_in(b)
    for own, other, method in ((a, b, name), (b, a, _REFLECTED.get(name, f"r{name}"))):
        if not has_own(own, method) or _is_generated(own, method):
            continue
        if (result := call_method(own, f"__{method}__", other)) is not NotImplemented:
            return result
    if is_array(a) or is_array(b):
        return _on_arrays(function, a, b)
    if is_sequence(a) or is_sequence(b) or any(isinstance(x, Ref) for x in (a, b)):
        return _on_containers(function, a, b)
    if name in _REFLECTED and any(isinstance(x, Bound | Closure) for x in (a, b)):
        paths.throw(TypeError("a function has no order"))
    a, b = operand(a), operand(b)
    return _binary(function, a, b) if is_number(a) and is_number(b) else _natively(function, a, b)


def _on_tables(function: Operator, a: Value, b: Value) -> Value:
    if constants.is_constant((a, b)):
        return constants.with_constants(function, [a, b], {})
    a, b = as_ours(a), as_ours(b)
    table, other, is_first = (a, b, True) if is_ours(a) else (b, a, False)
    return table_changes.attempted(
        machine().attribute(table, "apply_operator"), function, other, is_first
    )


def _is_generated(value: Value, method: str) -> bool:
    kind = value.kind if isinstance(value, Ref) else type(value)
    return bool(getattr(kind, f"__{method}__").__code__.co_filename == "<string>")


def _on_arrays(function: Operator, a: Value, b: Value) -> Value:
    if function is operator.matmul:
        return libraries.call(np.matmul, [a, b], {})

    def of_contents(a: Content, b: Content) -> Value:
        if is_numeric(a) and is_numeric(b):
            return result_of(elementwise(function, UFUNC_OF[function], a, b))
        return _natively(function, a, b)

    return paths.each(of_contents, as_array(a), as_array(b))


def _natively(function: Operator, *values: Value) -> Value:
    """Python raises for a number beside None. Beside a word or a date, it might not."""
    if any(value is None for value in values) and not isinstance(values[0], str):
        paths.throw(TypeError(f"unsupported operand for {function.__name__}: None"))
    try:
        return constants.with_constants(function, [*values], {})
    except heap.NotKnown:
        return libraries.by_cases(function, [*values], {})


def _on_containers(function: Operator, a: Value, b: Value) -> Value:
    kind, other_kind = (x.kind if isinstance(x, Ref) else type(x) for x in (a, b))
    state, name = machine(), function.__name__
    if family_of(a) is set and family_of(b) is set and function in _ON_SETS:
        return state.call(_ON_SETS[function], a, b)
    if dicts.is_dict(a) and dicts.is_dict(b) and function is operator.or_:
        dicts.update(both := lists.copy(a), b)
        return both
    if name in _REFLECTED and kind is other_kind and has_own(a, name):  # a dataclass's order
        a, b = logic.compared_fields(a), logic.compared_fields(b)
    if is_sequence(a) and is_sequence(b) and name in _REFLECTED:
        return state.call(containers.is_before, a, b, function)
    if is_sequence(a) and is_sequence(b) and function is operator.add:
        is_alike = family_of(a) is not None and family_of(a) is family_of(b)
        paths.require(is_alike, TypeError("sequences of two kinds are added"))
        return like(a, sequences.joined(*map(sequences.content_of, (a, b))))
    if function is operator.mul and (is_number(a) or is_number(b)):
        items, count = (b, a) if is_number(a) else (a, b)
        if is_sequence(items):
            content = logic.usable(collected(items))
            return like(items, sequences.repeated(content, integer_in(count)))
    if (is_number(a) or is_number(b)) and logic.is_numpy_number(a if is_number(a) else b):
        return _on_arrays(function, a, b)
    is_mixed = any(map(is_number, (a, b))) and any(map(family_of, (a, b)))
    if name in _REFLECTED and (is_mixed or _have_no_order(kind, other_kind)):
        paths.throw(TypeError("the values have no order"))
    return _natively(function, a, b)


def _have_no_order(*kinds: type) -> bool:
    methods = [f"__{name}__" for name in _REFLECTED]
    own = [kind for kind in kinds if kind is not type(None)]
    return all(getattr(kind, x) is getattr(object, x) for kind in own for x in methods)


def like(example: Value, content: Content) -> Value:
    if isinstance(example, Ref) and example.kind is not tuple:
        kept = lists.within(content, example.setting)
        return heap.new(lists.kind_of_copy(example), kept, example.setting)
    return as_tuple(content)


def as_tuple(content: Content) -> Value:
    content = sequences.unrolled(content)
    return heap.new(tuple, content) if isinstance(content, Padded) else content


def in_place(function: Operator, a: Value, b: Value) -> Value:
    """As ``a += b``, and the like."""
    table_changes.start_again_if_real(options_of(a))
    if is_ours(a):
        return call_method(a, "operate_in_place", function, b)
    if isinstance(a, Choice) and any(is_array(x) or isinstance(x, Ref) for x in a.options):
        return paths.each(lambda option: in_place(function, option, b), a)
    if has_own(a, name := f"i{function.__name__.strip('_')}"):
        return call_method(a, f"__{name}__", b)
    if isinstance(a, Ref) and family_of(a) in (list, deque) and function is operator.add:
        lists.METHODS["extend"](a, b)
        return a
    result = binary(function, a, b)
    if is_array(a):
        if isinstance(spoilt := paths.each(partial(_overwrite, a), operand(result)), Opaque):
            aliasing.write(a, spoilt)
        return a
    if family_of(a) in (list, deque, set, dict) and a.kind is not FrozenSet:
        result = merged_container(result)
        aliasing.write(a, result if isinstance(result, Opaque) else heap.read(result))
        return a
    return result


def _overwrite(array: Value, new: Content) -> None:
    old = heap.read(array)
    new = heap.real(as_array(new)) if constants.is_table(new) else as_array(new)
    if is_numeric_content(old) and is_numeric(new):
        can_cast = np.can_cast(np.result_type(getattr(new, "dtype", new)), old.dtype, "same_kind")
        paths.require(can_cast, TypeError("the result cannot be cast to the array's type"))
        is_as_ragged = ragged.is_ragged(old) == ragged.is_ragged(new)
        if getattr(new, "shape", ()) == old.shape and is_as_ragged:
            is_traced = isinstance(new, Tensor)
            cast = arrays.cast(new, old.dtype) if is_traced else np.asarray(new, old.dtype)
            aliasing.write(array, cast)
            return
    indexing.put(array, ..., result_of(new))


def contains(container: Value, item: Value) -> Value:
    def of_option(container: Value) -> Value:
        if constants.is_table(container) and not isinstance(item, Choice):
            container = container if constants.is_constant(item) else as_ours(container)
        if has_own(container, "contains"):
            return as_bool(truth(call_method(container, "__contains__", item)))
        if dicts.is_dict(container):
            return as_bool(dicts.contains(container, item))
        if is_array(container):
            return as_bool(truth(machine().call(np.any, binary(operator.eq, container, item))))
        if isinstance(container, range) and container.step == 1 and isinstance(item, Tensor):
            number = item.data.astype(np.result_type(item.dtype, np.int64))
            is_inside = (number >= container.start) & (number < container.stop)
            return as_bool(is_inside & (number % 1 == 0))
        if isinstance(container, Pushed):  # it runs only as far as the item
            return machine().call(containers.is_among, item, container)
        if isinstance(container, Ref | tuple | Items | range):
            return as_bool(sequences.contains(logic.usable(collected(container)), item))
        return libraries.by_cases(operator.contains, [container, item], {})

    return item if isinstance(item, Opaque) else paths.each(of_option, merged_container(container))
