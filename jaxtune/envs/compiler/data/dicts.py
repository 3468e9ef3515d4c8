"""Dicts. One whose keys are computed holds a list of its keys and values."""

from collections.abc import Callable, Hashable
from functools import partial

import jax.numpy as jnp

from jaxtune.envs.compiler.data import lists, sequences
from jaxtune.envs.compiler.data.iteration import entries_of, for_each, unpacked
from jaxtune.envs.compiler.data.logic import (
    call_method,
    equal,
    overrides,
    truth,
    usable,
)
from jaxtune.envs.compiler.data.operands import as_choice, operand
from jaxtune.envs.compiler.plain import containers, times
from jaxtune.envs.compiler.symbolic import aliasing, bounds, heap, paths
from jaxtune.envs.compiler.symbolic.aligning import as_pairs, ranks_in, select
from jaxtune.envs.compiler.symbolic.conditions import as_bool, is_present
from jaxtune.envs.compiler.symbolic.machine import machine
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    UNORDERED,
    Choice,
    Condition,
    Content,
    DictView,
    Int,
    Opaque,
    Ref,
    Tensor,
    Value,
    data_of,
    is_array,
)


def is_dict(value: Value) -> bool:
    return isinstance(value, Ref) and issubclass(value.kind, dict)


def _is_constant(key: Value) -> bool:
    if isinstance(key, times.Instant | times.Duration):  # it equals a date, but has another hash
        return False
    if isinstance(key, tuple):
        return all(map(_is_constant, key))
    if is_array(key) or (isinstance(key, Ref) and not issubclass(key.kind, Hashable)):
        paths.throw(TypeError("a key is not hashable"))
    if isinstance(key, Ref):
        return key.original is not None and key.kind.__eq__ is object.__eq__
    return not isinstance(key, Tensor | Choice | Opaque)


def _find(pairs: Content, key: Value) -> tuple[Condition, Int]:
    return sequences.first_of(sequences.flags_of(pairs, lambda pair: equal(pair[0], key)))


def look_up(ref: Ref, key: Value, otherwise: paths.Run) -> Value:
    content = heap.read(ref)
    if isinstance(content, Opaque) or isinstance(key, Opaque):
        return content if isinstance(content, Opaque) else key
    if not isinstance(content, dict):
        is_found, place = _find(content, key)
        return paths.branch(is_found, lambda: sequences.item_at(content, place)[1], otherwise)
    if _is_constant(key):
        return paths.present(content.get(key, ABSENT), otherwise)
    if isinstance(key, Choice):
        usable(key)
        return paths.each(lambda option: look_up(ref, option, otherwise), key)
    keys = tuple(x for x in content if x is not UNORDERED)
    is_found, place = _place_among(keys, key)

    def found() -> Value:
        return paths.present(sequences.item_at(tuple(content[x] for x in keys), place), otherwise)

    return paths.branch(is_found, found, otherwise)


def _place_among(keys: tuple[Value, ...], key: Value) -> tuple[Condition, Int]:
    is_integer = isinstance(key, Tensor) and key.dtype.kind in "iu"
    if not keys or not is_integer or keys != tuple(range(len(keys))):
        return sequences.find(keys, key)
    if bounds.is_within(key, 0, len(keys) - 1):  # as in a table of transitions
        return True, bounds.integer(key.data)
    return (key.data >= 0) & (key.data < len(keys)), bounds.integer(key.data)


def get_item(ref: Ref, key: Value) -> Value:
    def missing() -> Value:
        if overrides(ref, "__missing__"):
            return call_method(ref, "__missing__", key)
        if ref.setting is None:
            paths.throw(KeyError(key) if _is_constant(key) else KeyError())
        made = machine().call(ref.setting)
        set_item(ref, key, made)
        return made

    if isinstance(key, Opaque) and hasattr(ref.kind, "__missing__"):
        aliasing.write(ref, key)
    return look_up(ref, key, missing)


def contains(ref: Ref, key: Value) -> Condition:
    content = usable(heap.read(ref))
    if not isinstance(content, dict):
        return _find(content, usable(key))[0]
    flags = {x: as_bool(is_present(item)) for x, item in content.items()}
    return data_of(look_up(heap.new(dict, flags), usable(key), lambda: False))


def set_item(ref: Ref, key: Value, item: Value) -> None:
    content = heap.read(ref)
    if isinstance(content, Opaque) or isinstance(key, Opaque):
        aliasing.write(ref, content if isinstance(content, Opaque) else key)
    elif isinstance(content, dict) and _is_constant(key):
        aliasing.write(ref, _with_entry(content, key, item))
    elif isinstance(content, dict) and _has_all(content, options := as_choice(operand(key))):
        paths.each(lambda option: set_item(ref, option, item), options)
    else:
        _set_pair(ref, key, item)


def _with_entry(content: dict[Value, Value], key: Value, item: Value) -> dict[Value, Value]:
    """Where the key was not there, it now comes last."""
    was_there = is_present(content.get(key, ABSENT))
    stays_last = UNORDERED not in content and (key not in content or key == next(reversed(content)))
    if was_there is True or stays_last or (ranks := ranks_in(content)) is None:
        return content | {key: item}
    last = bounds.integer(jnp.array([-1, *map(data_of, ranks.values())]).max() + 1)
    ranks[key] = select(was_there, [last, ranks.get(key, 0)])
    return content | {key: item, UNORDERED: tuple(ranks.items())}


def _has_all(content: dict[Value, Value], key: Value) -> bool:
    options = key.options if isinstance(key, Choice) else ()
    return bool(options) and all(
        _is_constant(x) and (x in content or isinstance(x, str)) for x in options
    )


def _pairs(ref: Ref) -> Content:
    content = heap.read(ref)
    return as_pairs(content) if isinstance(content, dict) else content


def _set_pair(ref: Ref, key: Value, item: Value) -> None:
    pairs = _pairs(ref)
    if isinstance(pairs, Opaque):
        aliasing.write(ref, pairs)
        return
    is_found, place = _find(pairs, key)

    def replace() -> None:
        old_key = sequences.item_at(pairs, place)[0]
        aliasing.write(ref, sequences.with_item(pairs, place, (old_key, item)))

    def append() -> None:
        aliasing.write(ref, sequences.joined(pairs, ((key, item),)))

    paths.branch(is_found, replace, append)


def _pop_item(ref: Ref, last: Value = True) -> Value:
    pairs = usable(_pairs(ref))
    size = sequences.size_of(pairs)
    paths.require(data_of(size) > 0, KeyError("the dict is empty"))
    place = paths.branch(truth(last), lambda: bounds.plus(size, -1), lambda: 0)
    pair = sequences.item_at(pairs, place)
    aliasing.write(ref, sequences.without(pairs, place))
    return pair


def _move_to_end(ref: Ref, key: Value, last: Value = True) -> None:
    pairs = usable(_pairs(ref))
    is_found, place = _find(pairs, usable(key))
    paths.require(is_found, KeyError())
    moved, others = (sequences.item_at(pairs, place),), sequences.without(pairs, place)
    paths.branch(
        truth(last),
        lambda: aliasing.write(ref, sequences.joined(others, moved)),
        lambda: aliasing.write(ref, sequences.joined(moved, others)),
    )


def pop(ref: Ref, key: Value, default: Value = ABSENT) -> Value:
    def missing() -> Value:
        return paths.throw(KeyError()) if default is ABSENT else default

    item, content = look_up(ref, key, missing), heap.read(ref)
    if isinstance(content, dict) and _is_constant(key):
        aliasing.write(ref, {x: each for x, each in content.items() if x != key})
    elif isinstance(pairs := _pairs(ref), Opaque):
        aliasing.write(ref, pairs)
    else:
        is_found, place = _find(pairs, usable(key))
        paths.branch(is_found, lambda: aliasing.write(ref, sequences.without(pairs, place)))
    return item


def _set_default(ref: Ref, key: Value, default: Value = None) -> Value:
    def missing() -> Value:
        set_item(ref, key, default)
        return default

    if isinstance(key, Opaque):
        aliasing.write(ref, key)
    return look_up(ref, key, missing)


def update(ref: Ref, other: Value = (), /, **named: Value) -> None:
    def of_option(other: Value) -> None:
        if isinstance(other, Ref) and overrides(other, "keys"):
            machine().call(containers.update_from, ref, other)
            return
        own, theirs = heap.read(ref), heap.read(other) if is_dict(other) else None
        if isinstance(theirs, Opaque) or (theirs is not None and isinstance(own, dict) and not own):
            aliasing.write(ref, theirs)
        elif isinstance(theirs, dict) and isinstance(own, dict):
            for key, item in theirs.items():
                if key is not UNORDERED:
                    paths.branch(is_present(item), partial(_set_present, ref, key, item))
            if UNORDERED in theirs:  # they have been set in another order than theirs
                aliasing.write(ref, heap.read(ref) | {UNORDERED: None})
        else:
            pairs = entries_of(other, lambda *pair: pair) if is_dict(other) else other
            for_each(pairs, lambda pair: set_item(ref, *unpacked(pair, 2)))

    if isinstance(other, Opaque):
        aliasing.write(ref, other)
    else:
        paths.each(of_option, usable(other))
    for name, item in named.items():
        set_item(ref, name, item)


def _set_present(ref: Ref, key: Value, item: Value) -> None:
    set_item(ref, key, paths.present(item, paths.unreachable))


def new(kind: type, other: Value = (), /, **named: Value) -> Ref:
    ref = heap.new(kind, {})
    update(ref, other, **named)
    return ref


def size_of(ref: Ref) -> Value:
    content = heap.read(ref)
    if not isinstance(content, dict):
        return content if isinstance(content, Opaque) else sequences.size_of(content)
    flags = [is_present(item) for key, item in content.items() if key is not UNORDERED]
    return bounds.integer(sum(data_of(as_bool(x)).astype(int) for x in flags), 0, len(flags))


def _view(part: Callable[[Value, Value], Value], ref: Ref) -> DictView:
    return DictView(ref, part, is_reusable=True)


METHODS: dict[str, Callable[..., Value]] = {
    "get": lambda ref, key, default=None: look_up(ref, key, lambda: default),
    "pop": pop,
    "popitem": _pop_item,
    "move_to_end": _move_to_end,
    "setdefault": _set_default,
    "update": update,
    "keys": partial(_view, lambda key, item: key),
    "values": partial(_view, lambda key, item: item),
    "items": partial(_view, lambda key, item: (key, item)),
    "clear": lambda ref: aliasing.write(ref, {}),
    "copy": lists.copy,
}


def known_keys(value: Value) -> list[str]:
    """The words that a dict, or a choice of dicts, may have as keys."""
    contents = [heap.read(x) for x in getattr(value, "options", [value]) if is_dict(x)]
    keys = (key for content in contents if isinstance(content, dict) for key in content)
    return [key for key in dict.fromkeys(keys) if isinstance(key, str)]
