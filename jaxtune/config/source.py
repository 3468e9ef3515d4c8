"""An experiment as the user gave it: a file, overrides on the command line, and keywords."""

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jaxtune.config.schema import OtherEnv
from jaxtune.config.yaml_text import Document, read_text
from jaxtune.core.errors import SEE_THE_RECIPE, ConfigError, Key, dotted
from jaxtune.core.sections import parse_section
from jaxtune.core.types import JsonObject
from jaxtune.space.env_hparams import entries_of
from jaxtune.space.forms import as_written

_SECTIONS = ("hparams", "eval", "stop", "run")
_ANY = "*"  # place in a list
_ENVIRONMENTS = (("env",), ("eval", "env"), ("tasks", _ANY, "env"))
_SHORT_FORMS: dict[Key, str] = {("search",): "type", ("scheduler",): "type"}
_SHORT_FORMS |= {("init_from",): "run", ("tasks", _ANY): "env"} | dict.fromkeys(_ENVIRONMENTS, "id")
_IN_PLACE_OF = {"budget": "trials", "trials": "budget", "env": "tasks", "tasks": "env"}


def env_written_as(text: str) -> OtherEnv:
    """Parse a command line's environment: an id, a reference, or ``{id: ..., kwargs: {...}}``."""
    is_a_mapping = text.lstrip().startswith("{")
    return env_given_as(Document(text, "", has_lines=False).data if is_a_mapping else text)


def env_given_as(env: object) -> OtherEnv:
    """Parse an environment from Python: an id, an object, or a dict as in an experiment."""
    return parse_section(OtherEnv, env if isinstance(env, Mapping) else {"id": env})


def _copy_of_task(task: object) -> object:
    if not isinstance(task, Mapping):
        return task
    return {key: x if key == "env" else as_written(x) for key, x in task.items()}


class Source:
    """An experiment's unchecked `data`, and where each key was set. Paths start at `folder`."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self.folder = Path.cwd() if path is None else path.resolve().parent
        self.data: JsonObject = {}
        self._places: dict[Key, str] = {}
        self._overridden: set[str] = set()
        if path is not None:
            document = Document(read_text(path), str(path))
            if not isinstance(document.data, dict):
                problem = "expected keys and values, such as `env: CartPole-v1`."
                raise ConfigError(problem, place=str(path))
            self.data = document.data
            self._places = {key: document.place(line) for key, line in document.lines.items()}
            self._places[()] = str(path)

    def override(self, assignment: str) -> None:
        """Apply ``dotted.key=value``, where the value is YAML."""
        name, is_assignment, text = assignment.partition("=")
        place = f"in the override {assignment[:80]}"
        if not is_assignment or not all(name.split(".")):
            raise ConfigError("write overrides as dotted.key=value.", place=place)
        value = Document(text, place, has_lines=False).data
        self._overridden.add(name)
        self._make_way_for(name, value, self._overridden)
        self._set(tuple(name.split(".")), value, place)

    def update(self, keywords: Mapping[str, object]) -> None:
        """Apply Python keywords. Sections are laid over the file's, key by key."""
        for name, value in keywords.items():
            self._make_way_for(name, value, keywords)
            changes: dict[Key, object] = {(name,): value}
            if name in _SECTIONS and isinstance(value, Mapping):
                changes = {(name, inner): item for inner, item in value.items()}
            if isinstance(of_env := changes.get(("hparams", "env")), Mapping) and of_env:
                del changes["hparams", "env"]
                entries = entries_of(as_written(of_env))
                changes |= {("hparams", "env", *path): item for path, item in entries}
            for key, change in changes.items():
                # An environment's arguments reach it as they are, tuples and arrays included.
                if key in _ENVIRONMENTS and isinstance(change, Mapping):
                    if hasattr(change, "step"):  # as chex's dataclasses are mappings
                        problem = f"{type(change).__name__} is a mapping, and no jaxtune.Env."
                        raise ConfigError(f"{problem} {SEE_THE_RECIPE}", key)
                    self._set(key, dict(change), place="")
                elif key == ("tasks",) and isinstance(change, list | tuple):
                    self._set(key, [*map(_copy_of_task, change)], place="")
                else:
                    self._set(key, as_written(change), place="")

    def _make_way_for(self, name: str, value: object, given_with_it: Container[str]) -> None:
        """`budget` replaces the file's `trials` and waves, `env` its `tasks`, and vice versa."""
        other = _IN_PLACE_OF.get(name)
        if other and value is not None and other not in given_with_it:
            self.data.pop(other, None)
            search = self.data.get("search")
            is_the_files = not any(key in given_with_it for key in ("search", "search.wave"))
            if name == "budget" and isinstance(search, dict) and is_the_files:
                search.pop("wave", None)

    def _set(self, key: Key, value: object, place: str) -> None:
        holder: Any = self.data
        for depth, name in enumerate(key, start=1):
            if isinstance(holder, list):
                if not str(name).isdecimal() or int(name) >= len(holder):
                    problem = f"the list has {len(holder)} items, numbered from 0."
                    raise ConfigError(problem, key[:depth], place)
                name = int(name)
            else:
                name = next((known for known in holder if str(known) == name), name)
                holder.setdefault(name, None)
            key = (*key[: depth - 1], name, *key[depth:])
            if depth == len(key):
                holder[name] = value
            elif not isinstance(holder[name], dict | list):
                short = _SHORT_FORMS.get(tuple(_ANY if type(x) is int else x for x in key[:depth]))
                holder[name] = {short: holder[name]} if short and holder[name] else {}
                if name not in _SECTIONS:  # which are not any one override's doing
                    self._places.setdefault(key[:depth], place)
            holder = holder[name]
        self._places = {k: v for k, v in self._places.items() if k[: len(key)] != key}
        self._places[key] = place

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add to a ConfigError where its key was written."""
        try:
            yield
        except ConfigError as error:
            places = {dotted(key): place for key, place in self._places.items()}
            keys = (dotted(error.key[:depth]) for depth in range(len(error.key), -1, -1))
            error.place = error.place or next((places[k] for k in keys if k in places), "")
            raise
