"""Ctrl-C and SIGTERM, held until the run is at a point where it can stop cleanly."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from jaxtune.core.interrupts import Interrupted, held_signals
from jaxtune.engine.devices import distributed


@contextmanager
def held_interrupts() -> Iterator[Callable[[], None]]:
    """Defer signals, and yield a check that raises Interrupted. A second Ctrl-C acts at once."""

    def acknowledge() -> None:
        with suppress(OSError):  # not print, which the signal may have cut into
            os.write(2, b"\nSaving, and then stopping.\n")

    def check() -> None:
        if number := int(distributed.agree(received[0] if received else 0)):
            raise Interrupted(number)

    with held_signals(signal.SIGINT, signal.SIGTERM, at_first=acknowledge) as received:
        yield check
