"""The signatures of users' functions."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

    # An annotation may name a type that only a type checker imports.
    _OPTIONS = {"annotation_format": Format.FORWARDREF}
else:
    _OPTIONS: dict[str, Any] = {}


def signature(function: Callable[..., object]) -> inspect.Signature:
    return inspect.signature(function, **_OPTIONS)
