"""Runs the command line, and signals its own process at a chosen point.

Usage: doomed.py POINT COUNT SIGNAL ARGUMENTS...

A count of 0 never signals. At the point "joining", the count is the seconds to wait for others.
"""

import functools
import os
import signal
import sys
from pathlib import Path

from jaxtune import cli
from jaxtune.engine import pacing
from jaxtune.engine.devices import joining
from jaxtune.engine.population import Population
from jaxtune.run.checkpointer import Checkpointer

point, count, signal_name, *arguments = sys.argv[1:]
calls = 0


def strike():
    global calls
    calls += 1
    if calls == int(count):
        os.kill(os.getpid(), signal.Signals[signal_name])


def before(owner, name, action):
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args, **kwargs):
        action(*args)
        return original(*args, **kwargs)

    setattr(owner, name, wrapped)


def on_audit(event, args):
    """Orbax has written a checkpoint's files, and is about to give the folder its name."""
    if (
        event == "os.rename"
        and str(args[0]).endswith("orbax-checkpoint-tmp")
        and Path(args[1]).name.isdecimal()
    ):
        strike()


# Short calls, and each checkpoint on disk before the next call, however fast the machine is.
pacing.CALL_SECONDS = 0
before(Checkpointer, "is_due", lambda checkpointer: checkpointer.wait())
if point == "joining":
    joining.JOIN_SECONDS = int(count)
elif point == "saving":
    sys.addaudithook(on_audit)
else:
    before(Population, point, lambda *_: strike())
sys.argv[1:] = arguments
cli.sweep_main()
