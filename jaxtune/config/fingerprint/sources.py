"""The statements of the user's files that some names depend on. Nothing is imported to find them.

This is what a worker process runs, also where this process has an older version, or none.
"""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from jaxtune.config.fingerprint.bytecode import MUTATORS, Import
from jaxtune.core.kept_code import is_users_file, source_at

EVERYTHING = "*"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def label(name: str, file: Path | None) -> str:
    """Such as ``Env in game/env.py``, which holds wherever the project is."""
    if file is None:
        return name
    packages = 0
    while (file.parents[packages] / "__init__.py").exists() and packages + 1 < len(file.parents):
        packages += 1
    return f"{name} in {file.relative_to(file.parents[packages]).as_posix()}"


def file_of_module(name: str, level: int = 0, importer: Path | None = None) -> Path | None:
    """The user's file that an import would load."""
    parts = name.split(".") if name else []
    if not all(part.isidentifier() for part in parts):
        return None
    folders, origin = None, None
    if level and importer:
        folders = [str(importer.parents[level - 1])]
        origin = f"{folders[0]}{os.sep}__init__.py"
    for part in parts:
        try:
            spec = find_spec(part) if folders is None else PathFinder.find_spec(part, folders)
        except (ImportError, ValueError, KeyError):
            spec = None
        if spec is None:
            return None
        # Not the spec's own list: a namespace package's looks its parents up in `sys.modules`.
        inner = [f"{folder}{os.sep}{part}" for folder in folders or ()]
        folders, origin = inner or list(spec.submodule_search_locations or ()), spec.origin
    return Path(str(origin)) if is_users_file(origin) and Path(str(origin)).is_file() else None


class Statements:
    """Gathers the statements that are needed.

    Attributes:
        texts: without comments and docstrings, by the `label` of the name that they define.
    """

    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = defaultdict(list)
        self._defining: dict[Path, dict[str, list[ast.stmt]]] = {}
        self._followed: set[tuple[Path, str]] = set()

    @property
    def files(self) -> list[Path]:
        return list(self._defining)

    def add(self, file: Path, name: str, attributes: Collection[str] = ()) -> None:
        """Add a file's global. If it is a module, only those `attributes` of it are used."""
        defining = self._read(file)
        if name == EVERYTHING:
            for each in [each for each in defining if each != EVERYTHING]:
                self.add(file, each)
        for statement in defining.get(name) or defining.get(EVERYTHING, []):
            key = file, f"{name} {statement.lineno} {statement.col_offset} {sorted(attributes)}"
            if key not in self._followed:
                self._followed.add(key)
                self._follow(file, name, statement, attributes)
        # The method `__init__` must not be taken for a submodule, which would be this file again.
        if name not in defining and file.name == "__init__.py" and name != "__init__":
            self.add_import(Import(name, 1, ()), file, attributes)

    def add_import(self, wanted: Import, importer: Path | None, used: Collection[str]) -> None:
        """Of a module that is imported whole, only the `used` names count, if any are known."""
        if file := file_of_module(wanted.module, wanted.level, importer):
            own = [name for name in used if name in self._read(file) or _is_beside(name, file)]
            for name in wanted.names or own or [EVERYTHING]:
                self.add(file, name, used)
        else:  # a folder without __init__.py
            for name in wanted.names:
                inner = Import(f"{wanted.module}.{name}".lstrip("."), wanted.level, ())
                self.add_import(inner, importer, used)

    def _follow(self, file: Path, name: str, statement: ast.stmt, used: Collection[str]) -> None:
        nodes = list(ast.walk(statement))
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for wanted in _imports_of(node, name if node is statement else None):
                    self.add_import(wanted, file, {*used, *attributes})
        if isinstance(statement, ast.ImportFrom | ast.Import):
            text = repr(list(_imports_of(statement, name)))
        else:
            text = ast.unparse(statement)
            for read, its in _globals_read(statement).items():
                self.add(file, read, its)
        if text not in (texts := self.texts[label(name, file)]):
            texts.append(text)

    def _read(self, file: Path) -> dict[str, list[ast.stmt]]:
        """The statements that define or change each global."""
        if file not in self._defining:
            defining = self._defining[file] = {}
            try:
                tree = ast.parse(source_at(file))
            except (OSError, SyntaxError, ValueError):  # whoever imports it will find out
                return defining
            _drop_docstrings(tree)
            for statement in tree.body:
                if not _is_main_guard(statement):
                    for name in dict.fromkeys(_defined_by(statement)):
                        defining.setdefault(name, []).append(statement)
        return self._defining[file]


def _is_beside(name: str, file: Path) -> bool:
    return file.name == "__init__.py" and file_of_module(name, 1, file) is not None


def _imports_of(node: ast.Import | ast.ImportFrom, bound: str | None) -> Iterator[Import]:
    """All that it imports, or only what it binds to that name."""
    for alias in node.names:
        name = bound if bound and alias.name == EVERYTHING else alias.name
        if bound in (None, alias.asname or name.partition(".")[0]):
            if isinstance(node, ast.Import):
                yield Import(name, 0, ())
            else:
                yield Import(node.module or "", node.level, (name,))


def _globals_read(node: ast.AST, local: Collection[str] = ()) -> dict[str, set[str]]:
    """Each with the attributes that are taken of it. None are given if it is also used whole."""
    reads: dict[str, set[str]] = defaultdict(set)
    pending, whole = [(node, local)], set()
    while pending:
        node, local = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            body = node.body if isinstance(node.body, list) else [node.body]
            inner = {*local, *_locals_of(node)}
            pending += [(each, inner) for each in body]
            pending += [(each, local) for each in ast.iter_child_nodes(node) if each not in body]
            continue
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in local:
            reads[node.id].update(attributes)
            whole |= set() if attributes else {node.id}
        pending += [(each, local) for each in ast.iter_child_nodes(node)]
    return {name: set() if name in whole else its for name, its in reads.items()}


def _locals_of(function: ast.AST) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    declared = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
    return (stored | {x.arg for x in nodes if isinstance(x, ast.arg)}) - declared


def _defined_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in MUTATORS:
        yield from _root_of(node.func)
    elif isinstance(getattr(node, "ctx", None), ast.Store) and (root := _root_of(node)):
        yield from root
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _defined_by(child)


def _root_of(node: ast.AST) -> list[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _drop_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, _DEFINITIONS) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]


def file_behind(namespace: dict[str, object]) -> Path | None:
    """The file that these globals are loaded from. A script's are never loaded again."""
    file, name = namespace.get("__file__"), str(namespace.get("__name__"))
    is_imported = name != "__main__" and getattr(sys.modules.get(name), "__file__", file) == file
    return Path(str(file)) if is_imported and is_users_file(file) else None
