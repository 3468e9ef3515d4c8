"""What ``jaxtune check-env`` says of compiling a Gymnasium environment, and of a port of one."""

import random
import sys
from collections.abc import Iterator

import numpy as np

from jaxtune.envs.base import Environment
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.checks.random_play import RandomPlay
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.episodes import CompiledEnv
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.unwrapping import discarding, layers_of

# What a step of training takes on one core, besides the environment's own: for a small network,
# and for the trip to a worker and back.
_SECONDS_LEARNING, _SECONDS_CROSSING = 7e-6, 25e-6
_CALLS_TIMED = 8


def compiling_findings(env: HostEnv, python_seconds: float) -> Iterator[Finding]:
    """A step takes `python_seconds` as it is written."""
    from jaxtune.envs.compiler.compiling import SLOW, THOROUGHLY, Compiler  # which takes a while

    in_workers = python_seconds + _SECONDS_CROSSING + _SECONDS_LEARNING
    agrees = f"it compiles, and agrees with its source over {THOROUGHLY.steps:,} steps"
    try:
        twin = Compiler(env).twin()  # as a run has it, which leaves out what only the info needs
        try:
            Compiler(env, metrics=None).proven(THOROUGHLY)
        except Refusal as refusal:
            twin.prove(THOROUGHLY)
            agrees += f". But not all of its info does: {refusal}"
    except Refusal as refusal:
        text = f"no, so it runs in worker processes: {refusal}"
        gain = in_workers / _SECONDS_LEARNING
        could = f" Compiled, it could train up to {gain:.0f} times as fast."
        yield Finding("note", "compiling", text + could * (not env.teams))
        return
    yield Finding("ok", "compiling", agrees)
    if twin.carry_over:
        yield Finding("note", "compiled scores", f"they come from workers, as {twin.carry_over}")
    seconds = seconds_a_step(twin)
    gain = in_workers / (seconds + _SECONDS_LEARNING)
    times = f"{gain:.0f} times" if gain >= 10 else f"{gain:.2g} times"
    text = f"{1 / seconds:,.0f} steps a second, so a small network trains about {times} as fast"
    yield Finding("ok", "compiled speed", f"{text} as in workers")
    if twin.is_slow:
        text = f"it {SLOW}. So it runs in workers, unless you set run.compile_env: true"
        yield Finding("note", "compiled speed", text)


def seconds_a_step(env: CompiledEnv) -> float:
    play = RandomPlay(env)
    for _ in range(_CALLS_TIMED):
        play.go_on()
    return 1 / play.steps_a_second


def port_finding(port: Environment, original: HostEnv) -> Finding:
    """Both get the same actions, and the original is handed the random numbers of the port."""
    from jaxtune.envs.compiler.compiling import THOROUGHLY, Compiler
    from jaxtune.envs.compiler.proof.exploring import Explorer
    from jaxtune.envs.compiler.proof.ports import Stepper, play_beside

    if isinstance(port, HostEnv):
        try:
            stepper = Compiler(port, metrics=None).twin().stepper
        except Refusal as refusal:
            return Finding("FAIL", "agreement", f"the port must be compiled, and {refusal}")
    else:
        assert isinstance(port, CompiledEnv)
        numbers = [key for key, x in (port.info or {}).items() if getattr(x, "size", 0) == 1]
        stepper = Stepper(port, numbers)
    if port.spaces.masked != original.spaces.masked:
        return Finding("FAIL", "agreement", "only one of the two offers an action mask")
    members, names = [({}, {})], _random_names(original)  # type: ignore[var-annotated]
    played = play_beside(stepper, original, names, members, Explorer(port.spaces), THOROUGHLY)
    if not (found := played.difference):
        count = f"{played.steps:,} steps in {played.episodes:,} episodes"
        return Finding("ok", "agreement", f"it gives the same as the original, over {count}")
    rounding = " Rounding may have flipped a comparison." * found.may_be_rounding
    return Finding("FAIL", "agreement", f"{found}.{rounding}")


def _random_names(original: HostEnv) -> list[tuple[dict[str, object], str]]:
    """The globals that it may draw from: NumPy's, Python's, and those of its own modules."""
    from jaxtune.envs.compiler.plain.standing_in import can_stand_in

    with discarding(original.factory.make()) as env:
        own = {kind.__module__ for layer in layers_of(env) for kind in type(layer).__mro__}
    modules = [np.random, random, *(sys.modules[name] for name in own if name in sys.modules)]
    return [
        (names, name)
        for names in map(vars, modules)
        for name, value in names.items()
        if can_stand_in(value) and not isinstance(value, type)
    ]
