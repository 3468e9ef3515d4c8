"""Ctrl-C and SIGTERM, held until the run is at a point where it can stop cleanly."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from jaxtune.engine import distributed


class Interrupted(KeyboardInterrupt):
    """Raised only where the run is whole, and so can be saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.signal_number = signal_number


@contextmanager
def held_interrupts() -> Iterator[Callable[[], None]]:
    """Gives a function that raises Interrupted after a signal. A second Ctrl-C is not held."""
    received: list[int] = []

    def hold(signal_number: int, _: Any) -> None:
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
    signals = [signal.SIGINT, signal.SIGTERM] if on_main_thread else []
    signals = [
        number for number in signals if signal.getsignal(number) not in (signal.SIG_IGN, None)
    ]
    previous = {number: signal.signal(number, hold) for number in signals}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
