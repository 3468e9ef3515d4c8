"""Reading YAML (and so JSON) into plain data, with error messages that name the line."""

import itertools
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, Event
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from jaxtune.core.errors import ConfigError, Key

LARGEST_FILE = 1_000_000
DEEPEST_NESTING = 32
MOST_VALUES = 50_000

_TAG = "tag:yaml.org,2002:"


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}.", place=str(path)) from None
    if len(raw) > LARGEST_FILE:
        raise ConfigError("is over 1 MB, so it is no experiment file.", place=str(path))
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        problem = "this is not UTF-8 or UTF-16 text. Save the file as UTF-8."
        raise ConfigError(problem, place=f"{path}, line {line}") from None
    # Word processors and web pages swap spaces for no-break ones.
    return re.sub(r"\r\n?", "\n", text).replace("\xa0", " ")


class Document:
    """One parsed YAML text: its plain `data`, and in `lines` the line number of each key."""

    def __init__(self, text: str, origin: str, has_lines: bool = True) -> None:
        self._text, self._origin, self._has_lines = text, origin, has_lines
        self._yaml = YAML(typ="safe", pure=True)
        self._values = 0
        self.lines: dict[Key, int] = {}
        try:
            self._check_size()
            root = self._yaml.compose(text)
        except YAMLError as error:
            raise self._syntax_error(error) from None
        self.data = None if root is None else self._plain(root, ())

    def place(self, line: int | None) -> str:
        return f"{self._origin}, line {line}" if line and self._has_lines else self._origin

    def _refusal(self, problem: str, at: Node | Event, key: Key = ()) -> ConfigError:
        return ConfigError(problem, key, self.place(at.start_mark.line + 1))

    def _check_size(self) -> None:
        """Refuse huge or deep text from its events, as composing recurses and keeps everything."""
        depth = 0
        for count, event in enumerate(YAML(typ="safe", pure=True).parse(self._text)):
            depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
            self._check_limits(depth, count, event)

    def _check_limits(self, depth: int, count: int, at: Node | Event) -> None:
        if depth > DEEPEST_NESTING:
            raise self._refusal(f"values are nested over {DEEPEST_NESTING} deep. Flatten them.", at)
        if count > MOST_VALUES:
            problem = f"there are over {MOST_VALUES:,} values, counting each use of an alias."
            raise self._refusal(f"{problem} Use ranges in place of long lists.", at)

    def _syntax_error(self, error: YAMLError) -> ConfigError:
        if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
            line = self._text.count("\n", 0, getattr(error, "position", 0)) + 1
            return ConfigError("there is a control character. Remove it.", place=self.place(line))
        line = error.problem_mark.line + 1
        if "\t" in "".join(self._text.split("\n")[line - 1 : line]):
            problem = "YAML does not allow this tab. Use spaces."
        else:
            start = error.context_mark.line + 1 if error.context_mark else line
            begun = "" if start == line else f" in what starts on line {start}"
            problem = f"not valid YAML: {error.problem}{begun}. Check brackets and indentation."
        return ConfigError(problem, place=self.place(line))

    def _plain(self, node: Node, key: Key, merges: int = 0) -> Any:
        # Long text counts as many values, or aliases could multiply it out of all memory.
        self._values += 1 + (len(node.value) // 100 if isinstance(node, ScalarNode) else 0)
        self._check_limits(len(key) + merges, self._values, node)
        if isinstance(node, ScalarNode):
            return self._scalar(node, key)
        if node.tag not in (f"{_TAG}map", f"{_TAG}seq"):
            raise self._refusal(f"the tag {node.tag} is not supported. Remove it.", node, key)
        if getattr(node, "flow_style", False):
            self._refuse_decimal_commas(node, key)
        if isinstance(node, MappingNode):
            return self._mapping(node, key, merges)
        items = []
        for nth, item in enumerate(node.value):
            self.lines[(*key, nth)] = item.start_mark.line + 1
            items.append(self._plain(item, (*key, nth), merges))
        return items

    def _scalar(self, node: ScalarNode, key: Key) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if kind in ("str", "timestamp", "value", "merge"):
            return node.value
        if kind not in ("null", "bool", "int", "float"):
            raise self._refusal(f"the tag {node.tag} is not supported. Remove it.", node, key)
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self._refusal(f"{node.value[:40]} is not a valid {kind}.", node, key) from None

    def _mapping(self, node: MappingNode, key: Key, merges: int) -> dict[object, object]:
        merged: dict[object, object] = {}
        own: dict[object, object] = {}
        for name_node, value in sorted(node.value, key=lambda pair: pair[0].tag != f"{_TAG}merge"):
            if name_node.tag == f"{_TAG}merge":
                sources = value.value if isinstance(value, SequenceNode) else [value]
                for source in sources:
                    if not isinstance(source, MappingNode):
                        raise self._refusal("<< merges only keys and values.", name_node, key)
                    merged = self._plain(source, key, merges + 1) | merged
                continue
            if not isinstance(name_node, ScalarNode):
                raise self._refusal("a key must be a name or a number.", name_node, key)
            name = self._scalar(name_node, key)
            if name in own:
                problem = f"is already set on line {self.lines[(*key, name)]}. Keep one of them."
                raise self._refusal(problem, name_node, (*key, name))
            self.lines[(*key, name)] = name_node.start_mark.line + 1
            own[name] = self._plain(value, (*key, name), merges)
        return merged | own

    def _refuse_decimal_commas(self, node: Node, key: Key) -> None:
        """Refuse ``0,99`` inside brackets, which YAML would silently read as two values."""
        is_mapping = isinstance(node, MappingNode)
        parts = [part for pair in node.value for part in pair] if is_mapping else node.value
        parts = [part for part in parts if isinstance(part, ScalarNode) and not part.style]
        gaps = [(a, b, b.start_mark.index - a.end_mark.index) for a, b in itertools.pairwise(parts)]
        is_spaced = any(gap > 1 for _, _, gap in gaps)
        for before, after, gap in gaps:
            joined = f"{before.value},{after.value}"
            if gap != 1 or not re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", joined):
                continue
            is_step = is_mapping and self._text[after.end_mark.index :].startswith(":")
            if not is_step and (is_mapping or is_spaced or re.match(r"0\d", after.value)):
                problem = f"the comma in {joined} is ambiguous. Write decimals with a point (0.99)"
                raise self._refusal(f"{problem}, and a space after a list's commas.", before, key)
