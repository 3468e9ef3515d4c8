"""The user's own objects, named as ``file.py:object`` or ``module:object``."""

import hashlib
import importlib
import importlib.util
import operator
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from jaxtune.errors import ConfigError, suggest, users_code

_IN_MEMORY = "<in memory>"


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and ":" in value


def file_of(value: Any) -> Path | None:
    where = value.strip().rpartition(":")[0] if is_reference(value) else ""
    return Path(where) if where.endswith(".py") else None


def anchored(value: Any, folder: Path) -> Any:
    """`value`, with a reference's path made absolute, so that it resolves from any folder."""
    if (where := file_of(value)) is None:
        return value
    # The working folder comes second, for paths typed on the command line.
    for path in (folder / where.expanduser(), where):
        if path.is_file():
            return f"{path.resolve()}:{value.strip().rpartition(':')[2]}"
    raise ConfigError(f"there is no file {where} in {folder}. Paths start at the experiment file.")


def resolve(value: Any) -> Any:
    """The object that an anchored reference names. Anything else is returned as it is."""
    if not is_reference(value):
        return value
    where, _, name = value.strip().rpartition(":")
    if is_in_memory(value):
        raise ConfigError(
            f"this run was given {name} as a Python object. Pass it to jaxtune.tune again, or put "
            "it in a file and name it here as file.py:object."
        )
    with users_code(f"importing {where}"):
        module = (
            _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
        )
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        public = [known for known in vars(module) if not known.startswith("_")]
        raise ConfigError(f"{where} has no {name}. {suggest(name, public)}") from None


def _import_file(path: Path) -> ModuleType:
    # Named by its contents, so that a file edited between two runs in a notebook is read again.
    digest = hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    name = f"{path.stem}_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for its imports of the files beside it
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_in_memory(value: Any) -> bool:
    return is_reference(value) and value.startswith(_IN_MEMORY)


def reference_to(thing: Any) -> str:
    """What stands for an object in a written experiment."""
    name = getattr(thing, "__qualname__", None)
    module = sys.modules.get(getattr(thing, "__module__", ""))
    if name and module and module.__name__ != "__main__" and getattr(module, name, None) is thing:
        return f"{module.__name__}:{name}"
    return f"{_IN_MEMORY}:{(name or type(thing).__name__).rpartition('.')[2]}"
