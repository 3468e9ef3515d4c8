"""Ctrl-C and SIGTERM, held until the run is at a point where it can stop cleanly."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from jaxtune.engine.devices import distributed


class Interrupted(KeyboardInterrupt):
    """A signal asked the run to stop. It is raised only where the run can be saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number


@contextmanager
def held_interrupts() -> Iterator[Callable[[], None]]:
    """Defer signals, and yield a check that raises Interrupted. A second Ctrl-C acts at once."""
    received: list[int] = []

    def hold(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and signal_number in received:
            raise KeyboardInterrupt
        if not received:
            with suppress(OSError):  # not print, which the signal may have cut into
                os.write(2, b"\nSaving, and then stopping.\n")
        received.append(signal_number)

    def check() -> None:
        if number := int(distributed.agree(received[0] if received else 0)):
            raise Interrupted(number)

    # Only the main thread may set handlers, and a signal that is ignored stays so.
    on_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            if on_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous = signal.signal(number, hold)
                restore.callback(signal.signal, number, previous)
        yield check
