"""The user's own objects, named as ``file.py:object`` or ``module:object``."""

import hashlib
import importlib
import importlib.util
import operator
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard, TypeVar

from jaxtune.config.fingerprint.settings import digest_of
from jaxtune.core.errors import ConfigError, suggest, users_code
from jaxtune.core.kept_code import source_at

T = TypeVar("T")

_IN_MEMORY = "<in memory>"
_LIBRARIES = ("gymnasium", "brax", "jaxmarl")  # whose names lead an environment's id


def is_reference(value: object) -> TypeGuard[str]:
    if not isinstance(value, str) or ":" not in value:
        return False
    return value.strip().partition(":")[0].lower() not in _LIBRARIES


def file_of(value: object) -> Path | None:
    where = value.strip().rpartition(":")[0] if is_reference(value) else ""
    return Path(where) if where.endswith(".py") else None


def wherever_it_is(value: T) -> T | str:
    """A reference without its folder, since a user's files may move with their project."""
    return Path(value).name if is_reference(value) and file_of(value) else value


def anchored(value: T, folder: Path) -> T | str:
    """`value`, with a reference's path made absolute, so that it resolves from any folder."""
    if not is_reference(value) or (where := file_of(value)) is None:
        return value
    # The working folder comes second, for paths typed on the command line.
    for path in (folder / where.expanduser(), where):
        if path.is_file():
            return f"{path.resolve()}:{value.strip().rpartition(':')[2]}"
    raise ConfigError(f"there is no file {where} in {folder}. Paths start at the experiment file.")


def resolve(value: object) -> Any:
    """The object that an anchored reference names. Anything else is returned as it is."""
    if not is_reference(value):
        return value
    where, _, name = value.strip().rpartition(":")
    if is_in_memory(value):
        raise ConfigError(
            f"this run was given {name_in_memory(value)} as a Python object. Pass it to "
            "jaxtune.tune again, or an environment to result.evaluate as env. Or put it in a "
            "file, and name it here as file.py:object."
        )
    search_working_folder()
    if where.partition(".")[0] == "pettingzoo" and not importlib.util.find_spec("pettingzoo"):
        problem = "pettingzoo is not installed. In jaxtune's clone, run:"
        raise ConfigError(f'{problem} pip install ".[pettingzoo]"')
    with users_code(f"importing {where}"):
        path = file_of(value)
        module = _import_file(path) if path else importlib.import_module(where)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        public = [known for known in vars(module) if not known.startswith("_")]
        raise ConfigError(f"{where} has no {name}. {suggest(name, public)}") from None


def search_working_folder() -> None:
    """Let imports find modules in the working folder, as they do under `python -m jaxtune`."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def _import_file(path: Path) -> ModuleType:
    # Named by its contents, so that a file edited between two runs in a notebook is read again.
    source = source_at(path)
    digest = hashlib.sha256(bytes(path) + source).hexdigest()[:12]
    name = f"{path.stem}_{digest}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for its imports of the files beside it
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_in_memory(value: object) -> bool:
    return is_reference(value) and value.startswith(_IN_MEMORY)


def name_in_memory(reference: str) -> str:
    return reference.rpartition(":")[2].partition("#")[0]


def reference_to(thing: object) -> str:
    """The text that stands for a Python object when an experiment is written to a file."""
    name = getattr(thing, "__qualname__", None)
    module = sys.modules.get(getattr(thing, "__module__", ""))
    if name and module and module.__name__ != "__main__" and getattr(module, name, None) is thing:
        return f"{module.__name__}:{name}"
    return in_memory_reference(thing)


def in_memory_reference(thing: object) -> str:
    """Name an object that cannot be imported. A digest of its settings tells instances apart."""
    name = getattr(thing, "__name__", type(thing).__name__)
    return f"{_IN_MEMORY}:{name}#{digest_of(thing)}"


def file_digests(written: object) -> dict[str, str]:
    """Of the files behind an experiment's references, by their names, to tell runs apart."""
    digests: dict[str, hashlib._Hash] = {}
    for path in map(_file_behind, references_in(written)):
        if path and path.is_file():
            digests.setdefault(path.name, hashlib.sha256()).update(source_at(path))
    return {name: digest.hexdigest() for name, digest in digests.items()}


def _file_behind(value: object) -> Path | None:
    """The file behind a reference that has been resolved."""
    module = sys.modules.get(value.rpartition(":")[0]) if is_reference(value) else None
    module_file = getattr(module, "__file__", None)
    return Path(module_file) if module_file else file_of(value)


def references_in(data: object) -> Iterator[str]:
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from references_in(item)
    elif is_reference(data):
        yield data
