"""Reading and writing attributes, by Python's own rules of look-up."""

import functools
import inspect
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType

from jaxtune.envs.compiler.data import arrays, dicts, lists, sets
from jaxtune.envs.compiler.data.logic import call_method, family_of, overrides, usable
from jaxtune.envs.compiler.plain import times
from jaxtune.envs.compiler.plain.tables.table import OWN_ATTRIBUTES
from jaxtune.envs.compiler.python import (
    caches,
    constants,
    effects,
    randomness,
    scipy_models,
    table_calls,
    table_changes,
)
from jaxtune.envs.compiler.python.subscripts import Locator
from jaxtune.envs.compiler.symbolic import aliasing, heap, paths
from jaxtune.envs.compiler.symbolic.forms import options_of
from jaxtune.envs.compiler.symbolic.machine import machine, opaque, refusal
from jaxtune.envs.compiler.symbolic.values import (
    ABSENT,
    Bound,
    Builtin,
    Closure,
    FrozenSet,
    Items,
    Pushed,
    Ref,
    Tensor,
    Value,
    is_array,
    like_tuple,
)

_OF_AN_EVENT = ("terminal", "direction")  # which `solve_ivp` reads from a function


@dataclass(frozen=True, eq=False)
class Super:
    """As ``super(after, owner)``."""

    after: type
    owner: Value


def kind_of(value: Value) -> type:
    return value.kind if isinstance(value, Ref) else type(value)


def get(value: Value, name: str) -> Value:
    def missing() -> Value:
        paths.throw(AttributeError(f"there is no attribute {name!r}"))

    return look_up(value, name, missing)


def look_up(value: Value, name: str, otherwise: paths.Run) -> Value:
    return paths.each(lambda option: _look_up(option, name, otherwise), value)


def _look_up(value: Value, name: str, otherwise: paths.Run) -> Value:
    if is_array(value) or isinstance(value, Tensor):
        return arrays.attribute(value, name, otherwise)
    if isinstance(value, Super):
        classes = kind_of(value.owner).__mro__
        member = _in_classes(classes[classes.index(value.after) + 1 :], name)
        return otherwise() if member is ABSENT else _bound(member, value.owner, name)
    if table_calls.is_ours(value):
        return table_changes.attempted(Builtin(_of_object), value, name, otherwise)
    if isinstance(value, Ref):
        return _of_object(value, name, otherwise)
    if isinstance(value, Bound) and name in _OF_AN_EVENT:
        return _look_up(value.function, name, otherwise)
    if isinstance(value, Closure) and name in _OF_AN_EVENT and value.scopes:
        return paths.present(
            heap.read(value.scopes[0]).get(_key_of(value, name), ABSENT), otherwise
        )
    if isinstance(value, Closure | Bound | Builtin | Items):
        return opaque(f"uses the {name} of a function or an iterator")
    if isinstance(value, heap.GENERATORS):
        stand_in = randomness.stand_in(value)
        if stand_in is None:
            raise refusal("draws from a generator of its own kind")
        return _look_up(stand_in, name, otherwise)
    if isinstance(value, ModuleType) and name in vars(value):
        return randomness.global_in(vars(value), name)
    member = _in_classes(type(value).__mro__, name)
    if isinstance(value, tuple) and name in ("index", "count", "_replace"):
        return Builtin(partial(_replaced if name == "_replace" else lists.METHODS[name], value))
    is_method = effects.is_read(member.fget if isinstance(member, property) else member)
    if is_method and not isinstance(member, type) and not isinstance(value, type):
        return _bound(member, value, name)  # of an enum's member, or a named tuple
    if isinstance(value, times.Instant | times.Duration) and member is ABSENT:
        return machine().call(type(value).__getattr__, value, name)
    if not hasattr(value, name):
        return otherwise()
    if not constants.is_table(value):
        return heap.existing(getattr(value, name))
    if name in ("loc", "iloc", "at", "iat"):
        return Locator(value, name)
    return constants.with_constants(getattr, [value, name], {})


def _key_of(function: Closure, name: str) -> str:
    """An inner function's attribute is kept among the variables of the call that defined it."""
    return f"{function.node.lineno}:{function.node.col_offset}.{name}"


def _replaced(value: Value, **changes: Value) -> Value:
    return like_tuple(value, (dict(zip(value._fields, value, strict=True)) | changes).values())


def _in_classes(classes: tuple[type, ...], name: str) -> object:
    return next((vars(kind)[name] for kind in classes if name in vars(kind)), ABSENT)


def _of_object(ref: Ref, name: str, otherwise: paths.Run) -> Value:
    member = _in_classes(ref.kind.__mro__, name)
    if name == "__class__":
        return frozenset if ref.kind is FrozenSet else ref.kind
    if issubclass(ref.kind, (*heap.SEQUENCES, dict)):
        return _of_container(ref, name, member, otherwise)
    if (stand_in := scipy_models.stand_in(ref)) is not ref:
        return _of_object(stand_in, name, otherwise)
    if name == "__dict__" and not getattr(ref.kind, "__slots__", ()):
        return aliasing.attributes_of(ref)
    if inspect.isfunction(ref.kind.__getattribute__) or name == "__dict__":
        return opaque(f"reads an attribute of a {ref.kind.__name__} in a way of its own")
    if hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType):
        return _bound(member, ref, name)

    def from_its_class() -> Value:
        if member is not ABSENT and not isinstance(member, MemberDescriptorType):
            return _bound(member, ref, name)
        if hasattr(ref.kind, "__getattr__"):
            return machine().call(ref.kind.__getattr__, ref, name)
        return otherwise()

    if ref.original is not None and ref.kind.__module__.startswith("scipy.stats"):
        randomness.note_generators(vars(ref.original))
    return paths.present(usable(heap.read(ref)).get(name, ABSENT), from_its_class)


def _of_container(ref: Ref, name: str, member: object, otherwise: paths.Run) -> Value:
    is_dict, is_set = issubclass(ref.kind, dict), issubclass(ref.kind, set)
    methods = dicts.METHODS if is_dict else sets.METHODS if is_set else lists.METHODS
    own = getattr(ref.original, "__dict__", {})  # which stays as it is, as writing it is refused
    if name in own and not isinstance(member, property):
        return dicts.get_item(ref, name) if own is ref.original else heap.existing(own[name])
    if inspect.isfunction(member) or isinstance(member, property):
        return _bound(member, ref, name)
    if member is ABSENT and overrides(ref, "__getattr__"):
        return call_method(ref, "__getattr__", name)
    if ref.kind is FrozenSet and not hasattr(frozenset, name):
        return otherwise()
    if name == "maxlen" and member is not ABSENT:
        return ref.setting
    if member is not ABSENT and name in methods:
        return Builtin(partial(methods[name], ref))
    if member is ABSENT and ref.kind.__module__ in ("builtins", "collections"):
        return otherwise()
    return opaque(f"uses the {name} of a {ref.kind.__name__}")


def _bound(member: object, owner: Value, name: str) -> Value:
    """What a class has under that `name`, as one of its objects gives it."""
    state = machine()
    if isinstance(member, property):
        real = getattr(owner, "original", None)
        if type(real).__module__.startswith("scipy.interpolate"):  # which nothing compiled changes
            return heap.existing(getattr(real, name))
        return state.call(member.fget, owner)
    if isinstance(member, functools.cached_property):
        value, is_constant = caches.first_read(member.func, owner)
        if not is_constant:
            store(owner, name, value)
        return value
    if isinstance(member, staticmethod | classmethod):
        is_static = isinstance(member, staticmethod)
        return member.__func__ if is_static else Bound(member.__func__, kind_of(owner))
    if member is object.__setattr__:
        return Builtin(partial(store, owner))
    is_function = isinstance(member, FunctionType) or hasattr(member, "cache_info")
    if is_function or member is object.__init__:
        return Bound(member, owner)
    if hasattr(type(member), "__get__"):
        return opaque(f"uses {name}, which is written in C or is a descriptor")
    return heap.existing(member)


def put(value: Value, name: str, item: Value) -> None:
    table_changes.start_again_if_real(options_of(value))

    def in_option(value: Value) -> None:
        if value is None:
            paths.throw(AttributeError(f"None has no attribute {name!r}"))
        if isinstance(value, Closure) and name in _OF_AN_EVENT and value.scopes:
            heap.store(value.scopes[0], heap.read(value.scopes[0]) | {_key_of(value, name): item})
            return
        if not isinstance(value, Ref) or family_of(value) or is_array(value):
            owner = getattr(value, "__name__", kind_of(value).__name__)
            raise refusal(f"writes {owner}.{name}", "Keep it in an attribute of the environment.")
        if getattr(getattr(value.kind, "__dataclass_params__", None), "frozen", False):
            paths.throw(AttributeError(f"cannot assign to field {name!r}"))
        if table_calls.is_ours(value) and name not in OWN_ATTRIBUTES:
            call_method(value, "set_attribute", name, item)
        elif inspect.isfunction(value.kind.__setattr__):
            machine().call(value.kind.__setattr__, value, name, item)
        else:
            store(value, name, item)

    paths.each(in_option, usable(value))


def store(ref: Ref, name: str, item: Value) -> None:
    """As ``object.__setattr__``."""
    state, member = machine(), _in_classes(ref.kind.__mro__, name)
    if isinstance(member, property):
        paths.require(member.fset is not None, AttributeError(f"property {name!r} has no setter"))
        state.call(member.fset, ref, item)
    elif hasattr(type(member), "__set__") and not isinstance(member, MemberDescriptorType):
        raise refusal(f"writes {name}, which is a descriptor")
    else:
        if isinstance(item, Pushed) and item.suspend and not item.is_used:
            item.is_used, item = True, item.suspend()
        state.writes.setdefault(name, state.line)
        aliasing.write(ref, usable(heap.read(ref)) | {name: item})
