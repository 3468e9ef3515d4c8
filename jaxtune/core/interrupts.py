"""Holding Ctrl-C back where it would do harm. This module is quick to import."""

import importlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType

SIGNALLED = 128
"""An exit status, with the signal's number added."""


class Interrupted(KeyboardInterrupt):
    """A signal has asked jaxtune to stop."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows."""
        return ["KeyboardInterrupt"]


@contextmanager
def held_signals(*numbers: int, at_first: Callable[[], None] = lambda: None) -> Iterator[list[int]]:
    """Yields a list that gets those signals as they come. A second Ctrl-C acts at once."""
    received: list[int] = []

    def hold(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and signal_number in received:
            raise KeyboardInterrupt
        if not received:
            at_first()
        received.append(signal_number)

    # Only the main thread may set handlers, and a signal that is ignored stays so.
    on_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in numbers:
            if on_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous = signal.signal(number, hold)
                restore.callback(signal.signal, number, previous)
        yield received


@contextmanager
def whole_imports() -> Iterator[None]:
    """Ctrl-C waits for the block to end. JAX cannot be imported again once it has been cut off."""
    with held_signals(signal.SIGINT) as received:
        yield
    if received:
        raise Interrupted


def import_for_a_command(name: str) -> ModuleType:
    """Ctrl-C ends the process without a traceback."""
    try:
        with whole_imports():
            return importlib.import_module(name)
    except KeyboardInterrupt:
        sys.exit(SIGNALLED + signal.SIGINT)
