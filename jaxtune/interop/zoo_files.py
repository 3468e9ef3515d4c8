"""rl-zoo's configs: YAML, Python, and what it saves with an agent.

Its YAML is version 1.1, where ``off`` is false and ``9:30`` a number, so PyYAML is used here.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from jaxtune.config.yaml_text import DEEPEST_NESTING, MOST_VALUES, read_text
from jaxtune.core.errors import ConfigError, Key
from jaxtune.core.text import brief
from jaxtune.core.types import JsonObject
from jaxtune.interop.python_values import Code, refuse_code_in, variables_of

_CONFIG, _ARGUMENTS = "config.yml", "args.yml"
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Makes no Python object that a tag names."""

    def tagged(self, name: str, node: Any) -> object:
        if name == "tuple":
            return self.construct_sequence(node, deep=True)
        if name == "object/apply:collections.OrderedDict":
            if isinstance(node, yaml.SequenceNode):
                return dict(*self.construct_sequence(node, deep=True))
            return self.construct_mapping(node, deep=True).get("dictitems", {})
        return Code(name.partition(":")[2] or name)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


_Loader.add_multi_constructor(f"{_TAG}python/", _Loader.tagged)
# To PyYAML 1e-5 is text, though whoever writes it means the number.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(
        f"{_TAG}float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
    )


def entry_text(env: str, settings: JsonObject, comments: Iterable[str]) -> str:
    text = yaml.dump({env: settings}, Dumper=_Dumper, sort_keys=False, width=4096)
    return "".join(f"# {brief(line)}\n" for line in comments) + text


class ZooFile:
    """A config, by its file, its module's name, or the folder of an agent that was trained on it.

    Attributes:
        path: the file that is read.
        entries: by the names of their environments. It is empty if the config is `saved`.
        saved: the one entry that an agent was trained on, which names no environment.
        arguments: those of the command that trained that agent, if they lie beside it.
    """

    def __init__(self, given: Path) -> None:
        self.path = path = _config_meant(given)
        self._lines: dict[Key, int] = {}
        if path.suffix == ".py":
            data = variables_of(read_text(path), str(path)).get("hyperparams")
            if data is None:
                problem = "rl-zoo reads a Python config's variable hyperparams, and this sets none."
                raise ConfigError(f"{problem} Name the file that does.", place=str(path))
        else:
            data = self._read_yaml(path)
        with self.locating_errors():
            if not isinstance(data, dict):
                refuse_code_in(data if isinstance(data, Code) else None)
                raise ConfigError("expected an entry under each environment's id.")
            data = _plain(data)
        self.saved: JsonObject | None = data if "n_timesteps" in data else None
        self.entries: JsonObject = {} if self.saved else data
        self.arguments: JsonObject = {}
        if self.saved and (beside := path.with_name(_ARGUMENTS)).is_file():
            arguments = self._read_yaml(beside, notes_lines=False)
            self.arguments = _plain(arguments) if isinstance(arguments, dict) else {}

    def _read_yaml(self, path: Path, notes_lines: bool = True) -> object:
        text = read_text(path)
        try:
            loader = _Loader(text)
            root = loader.get_single_node()
            if notes_lines:
                self._lines = dict(_lines_of(root))
            return root and loader.construct_document(root)
        except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
            raise ConfigError(
                f"not valid YAML: {problem}. Check brackets and indentation. A config in Python "
                "must end in .py.",
                place=f"{path}, line {mark.line + 1}" if mark else str(path),
            ) from None

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Add to a ConfigError where its key was written."""
        try:
            yield
        except ConfigError as error:
            line = self._lines.get(error.key[:2]) or self._lines.get(error.key[:1])
            error.place = error.place or f"{self.path}{f', line {line}' if line else ''}"
            raise


def _config_meant(given: Path) -> Path:
    if given.is_dir():
        found = [*given.glob(_CONFIG), *given.glob(f"*/{_CONFIG}")]
        if len(found) != 1:
            problem = f"is a folder, but not that of one agent with its {_CONFIG}. Name a file."
            raise ConfigError(problem, place=str(given))
        return found[0]
    if given.name == _ARGUMENTS:
        return given.with_name(_CONFIG)
    as_module = Path(f"{str(given).replace('.', '/')}.py")
    return as_module if not given.exists() and as_module.is_file() else given


def _lines_of(node: yaml.Node | None, key: Key = ()) -> Iterator[tuple[Key, int]]:
    """Of the entries, and of their keys."""
    for name, value in node.value if isinstance(node, yaml.MappingNode) and len(key) < 2 else ():
        if isinstance(name, yaml.ScalarNode):
            yield (*key, name.value), name.start_mark.line + 1
            yield from _lines_of(value, (*key, name.value))


def _plain(data: Mapping[Any, object]) -> JsonObject:
    """A copy that shares nothing, as aliases and variables may repeat a value without end."""
    count = 0

    def plain(value: object, depth: int) -> Any:
        nonlocal count
        count += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if count > MOST_VALUES or depth > DEEPEST_NESTING:
            raise ConfigError("there are too many values, or they hold themselves.")
        if isinstance(value, Mapping):
            return {key: plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
        return value if isinstance(value, str | int | float | None) else Code(repr(value))

    return plain(data, 0)
