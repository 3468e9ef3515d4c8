"""Telling what an object was given from what merely using it changes, such as a cache."""

import functools
import sys
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType

import numpy as np

from jaxtune.config.fingerprint.bytecode import Chain, Write, effects_of

# What jaxtune, Gymnasium's wrappers and Python itself call.
_CALLED = {"reset", "step", "reset_env", "step_env", "render", "close", "seed", "action_masks"}
_CALLED |= {"observation", "reward", "action", "observe", "observation_space", "action_space"}
_CALLED |= {"init", "act", "predict", "learn", "loss", "__call__", "__getitem__", "__next__"}
_ALLOCATORS = {"zeros", "ones", "full", "empty", "zeros_like", "deque", "range"}
_ABSENT = object()


def functions_of(attribute: object) -> Iterator[FunctionType]:
    """Those behind an attribute of a class."""
    if isinstance(attribute, property):
        yield from functions_of(attribute.fget)
    elif isinstance(attribute, functools.cached_property | functools.partialmethod):
        yield from functions_of(attribute.func)
    elif isinstance(attribute, staticmethod | classmethod):
        yield from functions_of(attribute.__func__)
    elif callable(attribute) and not isinstance(attribute, type):
        if isinstance(attribute, FunctionType):
            yield attribute
        yield from functions_of(attributes_of(attribute).get("__wrapped__"))


def attributes_of(thing: object) -> Mapping[str, object]:
    """Without asking the object, which might compute or import something."""
    try:
        return object.__getattribute__(thing, "__dict__")
    except (AttributeError, TypeError):
        return {}


def methods_run(kind: type, also: Collection[str]) -> list[FunctionType]:
    """The methods that using an instance runs, if those named in `also` are called too."""
    attributes = [each for base in kind.__mro__ for each in vars(base).items()]
    lazy = property | functools.cached_property
    names = {*_CALLED, *also, *(name for name, x in attributes if isinstance(x, lazy))}
    while True:
        found = [f for name, x in attributes if name in names for f in functions_of(x)]
        called = {name for each in found for name in effects_of(each.__code__).names}
        if not (further := called - names - {"__init__"}):
            return found
        names |= further


def own_writes(method: FunctionType) -> Iterator[Write]:
    """Those that start at its `self` or `cls`, without that."""
    code = method.__code__
    for write in effects_of(code).writes:
        if code.co_argcount and write.chain[0] == code.co_varnames[0] and len(write.chain) > 1:
            yield write._replace(chain=write.chain[1:])


def follow(holder: object, chain: Chain) -> tuple[object, Chain]:
    """Go along a chain while it leads through namespaces. Returns the last, and what is left."""
    while len(chain) > 1:
        inner = part_of(holder, chain[0])
        if callable(inner) or part_of(inner, chain[1]) is _ABSENT:
            break
        holder, chain = inner, chain[1:]
    return holder, chain


def part_of(holder: object, name: str) -> object:
    if isinstance(holder, type):
        return vars(holder).get(name, _ABSENT)
    return (holder if isinstance(holder, dict) else attributes_of(holder)).get(name, _ABSENT)


def is_table(thing: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(thing, pandas.DataFrame | pandas.Series)


class State:
    """The attributes, items and globals that are known to change with use."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, str], object] = {}  # each keeps its holder's id in use
        self._called: set[str] = set()
        self._stored: set[str] = set()
        self._by_class: dict[type, tuple[list[Write], dict[str, bool]]] = {}

    def has(self, holder: object, name: object) -> bool:
        return (id(_owner(holder)), name) in self._places

    def _note(self, holder: object, chain: Chain) -> None:
        for name in chain[:-1]:
            holder = part_of(holder, name)
        holder = _owner(holder)
        self._places[id(holder), chain[-1]] = holder

    def note_module(self, namespace: Mapping[str, object], code: CodeType) -> None:
        for write in effects_of(code).writes:
            if write.is_global and write.how == "stamps":
                self._note(namespace, write.chain)

    def note_function(self, function: FunctionType, enclosed: Mapping[str, object]) -> None:
        """Take note of one that using the task runs."""
        effects = effects_of(function.__code__)
        self._called |= effects.names - {"__init__"}
        self._stored |= effects.stored - {x.chain[-1] for x in own_writes(function)}
        for write in effects.writes:
            holder = function.__globals__ if write.is_global else enclosed
            # ``jnp.add(x, y)`` changes no module.
            if not isinstance(part_of(holder, write.chain[0]), ModuleType) or write.chain[1:]:
                self._note(holder, write.chain)

    def note_class(self, kind: type) -> list[FunctionType]:
        """Take note of what its instances share. Returns the methods that using the task runs."""
        methods = methods_run(kind, {"__init__", *self._called_on(kind)})
        for method in methods:
            writes, effects = list(own_writes(method)), effects_of(method.__code__)
            is_of_class = method.__code__.co_varnames[:1] == ("cls",)
            written = [x.chain for x in writes if is_of_class or x.how != "assigns" or x.chain[1:]]
            written += [chain[1:] for chain in written if chain[:-1] == ("__class__",)]
            if "type" in effects.names:  # type(self).count += 1
                written += [(name,) for name in effects.stored - {x.chain[0] for x in writes}]
            for base in kind.__mro__:
                for chain in written:
                    if chain[0] in vars(base) and not _is_a_default(vars(base), chain, method):
                        self._note(base, chain)
        return methods

    def _called_on(self, kind: type) -> set[str]:
        """An environment is played. Any other object may be asked whatever the code names."""
        return set() if hasattr(kind, "step") and hasattr(kind, "reset") else self._called

    def note_instance(self, thing: object) -> None:
        """What it was made from counts as given, unless using it is sure to overwrite that."""
        kind = type(thing)
        if kind not in self._by_class:
            self._by_class[kind] = self._writes_to(kind), _given_to(kind)
        writes, given = self._by_class[kind]
        assigned = {x.chain for x in writes if x.how != "changes" and not x.is_conditional}
        for chain in {x.chain for x in writes}:
            is_data = is_table(part_of(thing, chain[0]))
            is_kept = chain not in assigned and chain[0] in given
            is_given = is_kept or (is_data and given.get(chain[0], False))
            if chain[1:] or not is_given:
                self._note(thing, chain)

    def _writes_to(self, kind: type) -> list[Write]:
        writes = []
        for method in methods_run(kind, self._called_on(kind)):
            reads = {(x.chain[1:2], x.line) for x in effects_of(method.__code__).reads}
            for write in own_writes(method):  # ``self.x = f(self.x)`` keeps something of x
                is_derived = (write.chain, write.line) in reads
                writes.append(write._replace(how="changes") if is_derived else write)
        for base in kind.__mro__:
            for name, attribute in vars(base).items():
                if isinstance(attribute, functools.cached_property):
                    writes.append(Write((name,), False, None, "assigns"))
        writes += [x for each in _constructors(kind) for x in own_writes(each) if x.how == "stamps"]
        if self._called_on(kind):  # such as a unit that the environment moves
            writes += [Write((name,), False, None, "changes") for name in self._stored]
        return writes


def _owner(holder: object) -> object:
    return vars(holder) if isinstance(holder, ModuleType) else holder


def _is_a_default(attributes: Mapping[str, object], chain: Chain, method: FunctionType) -> bool:
    """``self.cash -= 1`` leaves the class's `cash` as it is."""
    is_through_self = (chain, "changes") in {(x.chain, x.how) for x in own_writes(method)}
    is_number = isinstance(attributes[chain[0]], int | float | np.generic)
    return is_number and is_through_self and method.__code__.co_varnames[0] != "cls"


def _constructors(kind: type) -> Iterator[FunctionType]:
    for base in kind.__mro__:
        yield from functions_of(vars(base).get("__init__"))


def _given_to(kind: type) -> dict[str, bool]:
    """The attributes that are made from the constructor's arguments, and which bear their names."""
    given = {}
    for constructor in _constructors(kind):
        code = constructor.__code__
        arguments = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        reads = effects_of(code).reads
        lines = {x.line for x in reads if x.chain[0] in arguments}
        lines -= {x.line for x in reads if x.chain[-1] in _ALLOCATORS}
        writes = list(own_writes(constructor))
        for write in writes:
            is_namesake = write.chain[0].lstrip("_") in arguments
            is_alone = sum(each.line == write.line for each in writes) == 1
            if write.line in lines and (is_namesake or is_alone):
                given[write.chain[0]] = is_namesake
    return given
