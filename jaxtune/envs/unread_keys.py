"""Finding out whether a constructor reads an entry of the dict that it is given."""

import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

_BY_KEY = ("__getitem__", "__contains__", "get", "pop", "setdefault")
_WHOLE = ("__iter__", "keys", "values", "items", "copy", "popitem", "__or__", "__ror__", "__repr__")


def ignores(
    make: Callable[[dict[Any, Any]], Any], settings: Mapping[Any, Any], key: Hashable
) -> bool:
    """Whether `make` is sure to ignore `key`: it never looks it up, and keeps no way to later."""
    is_read = False

    def watching(method: str) -> Callable[..., object]:
        def call(self: dict[Any, Any], *arguments: object) -> object:
            nonlocal is_read
            is_read |= method in _WHOLE or arguments[0] == key
            return getattr(dict, method)(self, *arguments)

        return call

    watched = type("Settings", (dict,), {x: watching(x) for x in _BY_KEY + _WHOLE})(settings)
    kept, env = weakref.ref(watched), make(watched)
    del watched
    is_ignored = not is_read and kept() is None
    getattr(env, "close", lambda: None)()
    return is_ignored
