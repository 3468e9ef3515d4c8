"""Digests of live objects: of their data, their code, and the globals that the code reads.

They are equal in any process. A library's classes and functions count by their names alone.
"""

import hashlib
import io
import os
import random
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial, reduce
from pathlib import Path, PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from jaxtune.config.fingerprint.bytecode import Chain, effects_of, listing
from jaxtune.config.fingerprint.sources import (
    EVERYTHING,
    Statements,
    file_behind,
    file_of_module,
    label,
)
from jaxtune.config.fingerprint.state import (
    State,
    attributes_of,
    follow,
    functions_of,
    is_table,
    part_of,
)
from jaxtune.core.kept_code import is_users_file, source_at

_NUMBERS = (bool, int, float, complex, bytes, type(None))
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# Their objects hold nothing of a task, and differ from one process to the next.
_PLUMBING = {"logging", "threading", "multiprocessing", "subprocess", "socket", "queue", "asyncio"}
_PLUMBING |= {"concurrent", "tempfile", "weakref", "typing", "os", "matplotlib", "pygame", "tqdm"}
_PLUMBING |= {"rich", "wandb", "mlflow", "tensorboardX", "flax.ids"}
_DEEPEST, _MOST_PATHS = 40, 10_000


def _digest(parts: Iterable[object]) -> str:
    text = "\n".join(map(str, parts))
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _is_users(namespace: Mapping[str, object]) -> bool:
    return namespace.get("__name__") == "__main__" or is_users_file(namespace.get("__file__"))


def _globals_of(kind: type) -> dict[str, Any]:
    """Those of its methods come first, as a notebook's `__main__` may not be in `sys.modules`."""
    for attribute in vars(kind).values():
        for function in functions_of(attribute):
            if function.__globals__.get("__name__") == kind.__module__:
                return function.__globals__
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


class Fingerprint:
    """Add the objects that make up a task, and then `finish`.

    Attributes:
        texts: the text in their data, by its place, as any of it may name a file.
        constants: of each global or class attribute that is read in an imported file, the digest
            if it is a number or text, and otherwise None.
    """

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.constants: dict[str, str | None] = {}
        self.statements, self._state = Statements(), State()
        self._entries: dict[str, set[str]] = defaultdict(set)
        self._known: dict[int, tuple[object, str]] = {}  # each keeps its id in use
        self._visited: set[tuple[int, str]] = set()
        self._run: set[FunctionType] = set()
        self._not_run: set[FunctionType] = set()
        # Data waits for all code, which tells what of it is only state.
        self._code: deque[Callable[[], None]] = deque()
        self._data: deque[Callable[[], None]] = deque()
        self._depth, self._entry, self._is_in_a_file = 0, "", False

    def add(self, place: str, thing: object) -> None:
        """Add an object that the experiment has at that place."""
        self._code.append(partial(self._meet, thing))
        self._data.append(partial(self._enter, place, thing, place))

    def finish(self) -> dict[str, dict[str, str]]:
        """Digests by what they are of: as it is `loaded` here, and as it is `written` in files."""
        while self._code or self._data:
            (self._code or self._data).popleft()()
        found: dict[str, Mapping[str, Iterable[str]]]
        found = {"loaded": self._entries, "written": self.statements.texts}
        return {
            kind: {name: _digest(sorted(parts)) for name, parts in sorted(entries.items())}
            for kind, entries in found.items()
        }

    def _meet(self, thing: object) -> None:
        self._of(thing if isinstance(thing, type | FunctionType) else type(thing))

    def _enter(self, entry: str, thing: object, place: str = "", file: Path | None = None) -> None:
        self._entry, self._is_in_a_file = entry, file is not None
        self._entries[entry].add(self._of(thing, place))

    def _of(self, thing: object, place: str = "") -> str:
        """`place` is where it is in the experiment's data, if it is there."""
        if type(thing) in _NUMBERS:
            return repr(thing)
        if isinstance(thing, str | PurePath):
            return self._of_text(str(thing), place)
        if id(thing) in self._known:
            return self._known[id(thing)][1]
        if self._depth > _DEEPEST:
            self._data.append(partial(self._enter, self._entry, thing, place))
            return "deeper"
        self._known[id(thing)] = thing, "itself"
        self._depth += 1
        try:
            digest = _digest(self._parts(thing, place))
        finally:
            self._depth -= 1
        self._known[id(thing)] = thing, digest
        return digest

    def _of_text(self, text: str, place: str) -> str:
        """A project may move. What a path in the data leads to is compared apart."""
        if place:
            self.texts[place] = text
        if not text.startswith(os.sep) or not text.strip(os.sep):
            return repr(text)
        if self._is_in_a_file:  # whose statements tell where it leads
            return "a path"
        script = str(getattr(sys.modules["__main__"], "__file__", "notebook"))
        for project in (Path(script).absolute().parent, Path.cwd()):
            if Path(text).is_relative_to(project):
                return repr(str(Path(text).relative_to(project)))
        return repr(Path(text).name if place else text)

    def _parts(self, thing: Any, place: str) -> Iterator[object]:
        kind = type(thing)
        if isinstance(thing, ModuleType):
            self._add_module(thing)
        elif isinstance(thing, type):
            yield self._of_class(thing)
        elif isinstance(thing, FunctionType):
            yield from self._of_function(thing, place)
        elif isinstance(thing, MethodType):
            yield from (self._of(thing.__self__, place), self._of(thing.__func__))
        elif isinstance(thing, partial):
            yield from (self._of(x, place) for x in (thing.func, thing.args, thing.keywords))
        elif isinstance(thing, Enum):
            yield from (self._of(kind), self._of(thing.value))
        elif _is_plumbing(thing):
            return
        elif not _is_users(_globals_of(kind)) and (functions := list(functions_of(thing))):
            yield from map(self._of, functions)  # as behind jax.jit or a property
        elif is_table(thing):
            yield from self._of_table(thing)
        elif (array := _as_array(thing)) is not None:
            yield from self._of_array(array)
        elif isinstance(thing, set | frozenset):
            yield from sorted(map(self._of, thing))
        elif isinstance(thing, list | tuple | deque):
            yield self._of(kind)
            has_paths = place and len(thing) <= _MOST_PATHS
            for nth, item in enumerate(thing):
                yield self._of(item, f"{place}.{nth}" if has_paths else "")
        elif isinstance(thing, dict | MappingProxyType):
            yield from self._of_items(thing, thing.items(), place)
        else:
            yield from self._of_instance(thing, place)

    def _of_items(
        self, holder: object, items: Collection[tuple[object, object]], place: str
    ) -> Iterator[str]:
        for key, item in list(items):
            if not (isinstance(key, str) and self._state.has(holder, key)):
                has_paths = place and isinstance(key, str | int) and len(items) <= _MOST_PATHS
                yield f"{self._of(key)}={self._of(item, f'{place}.{key}' if has_paths else '')}"

    def _of_instance(self, thing: object, place: str) -> Iterator[str]:
        yield self._of(type(thing))
        entry = self._entry, self._is_in_a_file
        while self._code:  # that of its class, which may be new
            self._code.popleft()()
        self._entry, self._is_in_a_file = entry
        self._state.note_instance(thing)
        attributes = dict(attributes_of(thing))
        for base in type(thing).__mro__:
            for name in vars(base).get("__slots__", ()):
                with suppress(AttributeError):
                    attributes |= {} if name.startswith("__") else {name: getattr(thing, name)}
        yield from self._of_items(thing, sorted(attributes.items(), key=lambda x: x[0]), place)
        if not attributes:  # it may be written in C, like a date
            with suppress(Exception):
                yield self._of(thing.__reduce_ex__(4)[1:3])

    def _of_array(self, array: np.ndarray) -> Iterator[object]:
        yield array.shape
        if isinstance(array, np.ma.MaskedArray):
            yield from self._of_array(np.ma.getmaskarray(array))
        if array.dtype.hasobject:
            yield from map(self._of, array.ravel().tolist())
        else:
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            yield from (array.dtype, hashlib.sha256(content.data).hexdigest())

    def _of_table(self, table: Any) -> Iterator[object]:
        columns = table.items() if table.ndim == 2 else [(table.name, table)]
        for name, column in [("index", table.index), *columns]:
            if not (isinstance(name, str) and self._state.has(table, name)):
                yield name
                is_time = column.dtype.kind == "M"  # with a time zone, each would be an object
                yield from self._of_array(column.to_numpy("M8[ns]" if is_time else None))

    def _of_function(self, function: FunctionType, place: str) -> Iterator[object]:
        code, namespace = function.__code__, function.__globals__
        enclosed = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it may be empty
                enclosed[name] = cell.cell_contents
        if not _is_users(namespace):
            yield function.__name__
            if "__wrapped__" in vars(function):
                yield self._of(vars(function)["__wrapped__"])
            else:  # such as the learning rate in an optimiser's functions
                yield from self._of_items(enclosed, enclosed.items(), "")
            return
        if function not in self._not_run or function in self._run:
            self._state.note_function(function, enclosed)
        yield from listing(code)
        yield from (self._of(x, place) for x in (function.__defaults__, function.__kwdefaults__))
        effects, file = effects_of(code), file_behind(namespace)
        self._add_definition(code.co_qualname, namespace)
        for read in effects.reads:
            if read.is_global:
                self._add_global(namespace, read.chain)
            elif read.chain[0] in enclosed:
                holder, (name, *_) = follow(enclosed, read.chain)
                if not self._state.has(holder, name):
                    yield self._of(part_of(holder, name), place and f"{place}.{name}")
        for wanted in effects.imports:
            self.statements.add_import(wanted, file, effects.names)
            if not wanted.level and file_of_module(wanted.module):
                loaded = getattr(sys.modules.get(wanted.module), "__dict__", {})
                for name in sorted({*wanted.names} or effects.names):
                    self._add_global(loaded, (name,))

    def _add_definition(self, qualified_name: str, namespace: dict[str, Any]) -> None:
        if file := file_behind(namespace):
            self.statements.add(file, qualified_name.partition(".")[0])

    def _of_class(self, kind: type) -> str:
        namespace = _globals_of(kind)
        if _is_users(namespace):
            self._add_definition(kind.__qualname__, namespace)
            self._run |= {*self._state.note_class(kind)}
            self._not_run |= {f for x in vars(kind).values() for f in functions_of(x)}
            file = file_behind(namespace)
            entry = label(kind.__qualname__, file)
            self._code.append(partial(self._enter, entry, kind.__bases__))
            for name, attribute in vars(kind).items():
                # Python keeps notes under such names, and the experiment has all hyperparameters.
                is_a_note = name.startswith("__") or name in ("hyperparameters", "search_space")
                if not is_a_note or any(functions_of(attribute)):
                    self._queue(entry, kind, (name,), file)
        return kind.__qualname__

    def _add_module(self, module: ModuleType) -> None:
        """All of it, as nothing tells which part is used."""
        if file := file_behind(vars(module)):
            self.statements.add(file, EVERYTHING)
            for name in [name for name in vars(module) if not name.startswith("__")]:
                self._add_global(vars(module), (name,))

    def _add_global(self, namespace: dict[str, Any], chain: Chain) -> None:
        while isinstance(module := namespace.get(chain[0]), ModuleType) and chain[1:]:
            namespace, chain = vars(module), chain[1:]
            if not _is_users(namespace) and namespace.get("__file__"):
                return
        if chain[0] not in namespace or chain[0].startswith("__"):
            return
        if file := file_behind(namespace):
            self.statements.add(file, chain[0], chain[1:])
        self._note_stamps(namespace)
        taken = chain[: len(chain) - len(follow(namespace, chain)[1]) + 1]
        self._queue(label(".".join(taken), file), namespace, taken, file)

    def _note_stamps(self, namespace: dict[str, Any]) -> None:
        if (id(namespace), "") not in self._visited and is_users_file(namespace.get("__file__")):
            self._visited.add((id(namespace), ""))
            with suppress(OSError, SyntaxError, ValueError):
                code = compile(source_at(namespace["__file__"]), "", "exec", dont_inherit=True)
                self._state.note_module(namespace, code)

    def _queue(self, entry: str, root: object, chain: Chain, file: Path | None) -> None:
        """Have what a chain leads to entered, unless it turns out to be state."""
        if (key := (id(root), ".".join(chain))) in self._visited:
            return
        self._visited.add(key)
        thing = reduce(part_of, chain, root)

        def enter() -> None:
            inner = root
            for name in chain:
                if self._state.has(inner, name):
                    return
                inner = part_of(inner, name)
            self._entry, self._is_in_a_file = entry, file is not None
            self._entries[entry].add(f"{chain[-1]}={self._of(thing)}")
            if file and not is_code:
                name = f"{chain[-1]} of {entry}" if isinstance(root, type) else entry
                is_plain = isinstance(thing, (*_NUMBERS, str, PurePath))
                self.constants[name] = _digest([repr(thing)]) if is_plain else None

        is_code = isinstance(thing, type) or any(functions_of(thing))
        (self._code if is_code else self._data).append(enter)


def _is_plumbing(thing: object) -> bool:
    module = str(type(thing).__module__)
    is_a_librarys = module in _PLUMBING or module.partition(".")[0] in _PLUMBING
    is_an_iterator = isinstance(thing, Iterator) and not attributes_of(thing)
    return is_a_librarys or is_an_iterator or isinstance(thing, (io.IOBase, *_GENERATORS))


def _as_array(thing: Any) -> np.ndarray | None:
    if not hasattr(type(thing), "__array__"):
        return None
    jax = sys.modules.get("jax")
    with suppress(Exception):
        is_key = jax and isinstance(thing, jax.Array) and "key" in str(thing.dtype)
        return np.asanyarray(jax.random.key_data(thing) if jax and is_key else thing)
    return None
