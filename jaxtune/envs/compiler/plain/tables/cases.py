"""For functions that ask what kind of value they have been given."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from jaxtune.envs.compiler.plain.hooks import by_cases

F = TypeVar("F", bound=Callable[..., Any])


def for_each_form(function: F) -> F:
    """An argument may have one of several forms, as in a state. Each call then sees only one."""

    def apart(*args: Any) -> Any:
        return by_cases(function, *args)

    return cast(F, apart)
