"""What the commands share: printing, and turning errors into an exit status."""

import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from jaxtune.core.errors import ConfigError, JaxtuneWarning, RunError, StorageError
from jaxtune.core.interrupts import SIGNALLED
from jaxtune.run.display import say

FAILED, _BAD_INPUT = 1, 2


@contextmanager
def plain_messages() -> Iterator[None]:
    """Turn what users can mend into a line on stderr and an exit status."""
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if issubclass(category, JaxtuneWarning):
            say(f"warning: {message}")
        else:
            show_others(message, category, *where)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        yield
    except (ConfigError, RunError, StorageError) as error:
        say(f"error: {error}")
        jax = sys.modules.get("jax")
        if jax and jax.distributed.is_initialized() and not isinstance(error, ConfigError):
            os._exit(FAILED)  # at exit, JAX would wait for the other processes
        raise typer.Exit(_BAD_INPUT if isinstance(error, ConfigError) else FAILED) from None
    except KeyboardInterrupt as interrupt:
        raise typer.Exit(SIGNALLED + getattr(interrupt, "signal_number", signal.SIGINT)) from None
    finally:
        warnings.showwarning = show_others


def tell(text: str) -> None:
    say(text, sys.stdout)
