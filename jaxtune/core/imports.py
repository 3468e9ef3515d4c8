"""Using a library without the slow modules that it imports and a run never needs."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import ModuleType


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        _withdraw_stand_ins()
        return getattr(importlib.import_module(self.__name__), name)


def _withdraw_stand_ins() -> None:
    for name, module in sys.modules.copy().items():
        if type(module) is _StandIn:
            del sys.modules[name]


@contextmanager
def imported_on_use(*names: str) -> Iterator[None]:
    """Within it, importing one of these modules gives a stand-in, which imports it when touched.

    List a package before its modules. Those that are not listed are imported as usual.
    """
    try:
        for name in names:
            if name in sys.modules or not (spec := find_spec(name)):
                continue
            stand_in = sys.modules[name] = _StandIn(name)
            stand_in.__spec__, stand_in.__path__ = spec, spec.submodule_search_locations or []
            package, _, attribute = name.rpartition(".")
            if type(sys.modules.get(package)) is _StandIn:
                setattr(sys.modules[package], attribute, stand_in)
        yield
    finally:
        _withdraw_stand_ins()
