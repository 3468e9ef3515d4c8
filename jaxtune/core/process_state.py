"""Keeping a package's import from changing how the whole process warns, logs and computes."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

# These flood the terminal at the level that an environment may set for its own messages.
_TALKATIVE = ("absl", "asyncio", "jax", "jaxlib", "matplotlib", "PIL")
_is_the_environments = False


def leave_the_process_to_the_environment() -> None:
    """For a worker, where an environment may rely on what it sets, as to catch an overflow."""
    global _is_the_environments
    _is_the_environments = True


@contextmanager
def kept_process_state(ours: type[Warning]) -> Iterator[None]:
    """Undo what the code inside does that would hide `ours`, or make a warning fatal."""
    if _is_the_environments:
        yield
        return
    filters, show, mode = list(warnings.filters), warnings.showwarning, np.geterr()
    level = logging.root.level
    try:
        yield
    finally:
        if list(warnings.filters) != filters:
            kept = [x for x in warnings.filters if x in filters or _may_stay(x, ours)]
            kept += [x for x in filters if x not in kept]
            warnings.resetwarnings()
            warnings.filters.extend(kept)  # type: ignore[attr-defined]
        warnings.showwarning = show
        if np.geterr() != mode:
            np.seterr(**mode)
        if logging.root.level < level:
            for logger in map(logging.getLogger, _TALKATIVE):
                logger.setLevel(logger.level or level)


def _may_stay(entry: tuple[Any, ...], ours: type[Warning]) -> bool:
    """A filter that names our warning is deliberate, and one that hides others does no harm."""
    action, message, category, module, _ = entry
    is_blanket = issubclass(ours, category) and message is None and module is None
    return category is ours or (action != "error" and not is_blanket)
