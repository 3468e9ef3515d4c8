"""Pickling for workers, which remembers the files that a script's functions came from.

Loading a script's class in its own process replaces its methods with copies that name no file.
"""

import io
from types import CodeType
from typing import Any

import cloudpickle

_files: dict[tuple[object, ...], str] = {}


def _key(code: CodeType) -> tuple[object, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_code, code.co_linetable


def _has_a_file(code: CodeType) -> bool:
    return code.co_filename != "<dynamic-code>"


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, CodeType) and _has_a_file(obj):
            _files[_key(obj)] = obj.co_filename
        return super().reducer_override(obj)


def dumps(value: object) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def file_of(code: CodeType) -> str:
    return code.co_filename if _has_a_file(code) else _files.get(_key(code), code.co_filename)
