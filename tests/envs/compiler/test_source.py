"""The syntax tree that is compiled is that of the code which Python would run."""

import ast
import linecache
from pathlib import Path

import pytest

from jaxtune.config.references import resolve
from jaxtune.envs.compiler.python import source
from jaxtune.envs.compiler.refusal import Refusal

TEXT = """import numpy as np

def step(x, y):
    assert x
    for _ in "café":
        if not x:
            y += 1
        y -= np.sum([max(x, z) for z in y], axis=0)
    return -y
"""
EDITS = {"max": "min", "café": "thés", "1": "2", "-y": "+y", "axis": "keep", "not x": "x"}
EDITS |= {"(x, y)": "(y, x)", "        y -=": "    y -=", "x, z": "z, x"}


@pytest.fixture(autouse=True)
def _outside_an_interpreter(monkeypatch):
    monkeypatch.setattr(source, "refusal", Refusal)


def imported(data):
    Path("shop.py").write_bytes(data)
    return resolve(f"{Path('shop.py').resolve()}:step")


def is_read_as(function, text):
    return ast.dump(source.definition_of(function)) == ast.dump(ast.parse(text).body[-1])


def test_a_file_is_read_however_it_was_saved():
    saved = [TEXT.encode("utf-8-sig"), f"# coding: latin-1\n{TEXT}".encode("latin-1")]
    changes = [("\n", "\r\n"), ("\n", "\r"), ("    ", "\t"), ("\n\n", "\n\f\n")]
    for data in saved + [TEXT.replace(*change).encode() for change in changes]:
        assert is_read_as(imported(data), TEXT)


def test_an_edit_counts_once_it_is_imported_and_is_refused_before():
    for nth, change in enumerate(EDITS.items()):
        before = imported(TEXT.encode())
        assert is_read_as(before, TEXT)
        edited = TEXT.replace(*change) + "#" * nth + "\n"  # in case the clock has not moved
        assert is_read_as(imported(edited.encode()), edited)
        with pytest.raises(Refusal, match="has changed since import"):
            source.definition_of(before)


def test_a_notebook_compiles_a_statement_at_a_time(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, TEXT.splitlines(True), "<cell>"))
    names = {}
    for statement in ast.parse(TEXT).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), names)
    assert is_read_as(names["step"], TEXT)
