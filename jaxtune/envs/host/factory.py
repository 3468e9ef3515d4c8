"""Making copies of a Python environment, which share its large data and nothing else."""

import copy
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import warn
from jaxtune.core.parsing import size_text
from jaxtune.envs.arguments import arguments_of
from jaxtune.envs.host.pettingzoo_copy import as_parallel
from jaxtune.envs.host.unwrapping import innermost
from jaxtune.envs.overrides import Overrides

_LARGE_BYTES = 10**7
_MOST_SETTINGS = 1000  # in a dict; a larger one is data, which copies share


def is_maker(source: object) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


class Wrapping(NamedTuple):
    """One wrapper to put round each copy. `load` gives its class."""

    load: Callable[[], Any]
    kwargs: Mapping[str, object]


@dataclass
class EnvFactory:
    """Makes copies in a worker. `load` gives an environment, or what makes one from `kwargs`."""

    load: Callable[[], Any]
    kwargs: Mapping[str, object]
    wrappers: Sequence[Wrapping] = ()
    teams: Mapping[str, Sequence[object]] | None = None  # where the agents' names do not give them
    overrides: Overrides = field(default_factory=Overrides)  # of the names that `make` takes

    @cached_property
    def _source(self) -> Any:
        return self.load()

    def make(self, changes: Mapping[str, object] | None = None) -> Any:
        changes = copy.deepcopy(dict(changes or {}))
        return self.wrapped(self._bare(self.overrides.changes("kwargs", changes)), changes)

    def makers(self) -> list[object]:
        """The code behind the environment and its wrappers."""
        return [self._source, self._entry_point, *(load() for load, _ in self.wrappers)]

    @property
    def _entry_point(self) -> Any:
        """What really makes it, where that is behind ``gymnasium.make`` and a spec."""
        maker = self._source
        if isinstance(maker, partial) and maker.args:
            maker = getattr(maker.args[0], "entry_point", maker)
        return pkgutil.resolve_name(maker) if isinstance(maker, str) else maker

    def make_to_draw(self) -> Any:
        """A copy whose `render` gives images."""
        mode = {"render_mode": "rgb_array"}
        maker = self._entry_point
        if is_maker(maker) and "render_mode" in arguments_of(maker):
            return self.make(mode)
        with suppress(TypeError):  # PettingZoo's makers pass on whatever they are given
            if is_maker(maker) and getattr(env := self.make(mode), "render_mode", None):
                return env
        env = self._bare({})
        vars(innermost(env)).update(mode)
        return self.wrapped(env)

    def wrapped(self, env: object, changes: Mapping[str, object] | None = None) -> Any:
        for nth, (load, kwargs) in enumerate(self.wrappers):
            own = self.overrides.changes(nth, changes or {})
            env = load()(env, **with_own_tables({**kwargs, **own}))
        return as_parallel(env)

    def _bare(self, changes: Mapping[str, object]) -> Any:
        """Copies share the arrays among `kwargs`, so large ones are held once in a process."""
        if is_maker(self._source):
            return self._source(**with_own_tables({**self.kwargs, **changes}))
        shared = {id(x): x for x in _held_by(self._source) if _is_frozen(x)}
        shared |= {id(x): _own_table(x) for x in _held_by(self._source) if _is_table(x)}
        return copy.deepcopy(self._source, shared)


def with_own_tables(kwargs: Mapping[str, object]) -> dict[str, object]:
    """Environments often write to the table or the dict of settings that they are given."""

    def own(value: object) -> object:
        if type(value) is dict and len(value) <= _MOST_SETTINGS:
            return with_own_tables(value)
        return _own_table(value) if _is_table(value) else value

    return {name: own(value) for name, value in kwargs.items()}


def _is_table(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _own_table(table: Any) -> Any:
    """From version 3 on, pandas lets copies of a table share its data until one writes to it."""
    return table.copy(deep=int(sys.modules["pandas"].__version__.partition(".")[0]) < 3)


def _is_frozen(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable


def _held_by(env: object) -> Iterator[object]:
    """Its attributes, and the items of those that are dicts or lists."""
    for value in getattr(innermost(env), "__dict__", {}).values():
        items = value.values() if isinstance(value, dict) else value
        yield from items if isinstance(value, dict | list | tuple) else [value]


def warn_of_copied_arrays(env: object) -> None:
    size = sum(x.nbytes for x in _held_by(env) if isinstance(x, np.ndarray) and not _is_frozen(x))
    if size > _LARGE_BYTES:
        warn(
            f"each copy of the environment will hold its own {size_text(size)} of arrays. To share "
            "them, call setflags(write=False) on them, or name its class and pass them in kwargs."
        )
