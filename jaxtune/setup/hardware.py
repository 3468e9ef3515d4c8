"""The devices that a run is planned for, and the room on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax

from jaxtune.config.schema import Run
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_bytes
from jaxtune.core.types import JsonObject
from jaxtune.engine.blueprint import Blueprint, strategy_for
from jaxtune.engine.devices import backend, distributed, machine
from jaxtune.engine.memory import Fitting, MemoryLimit
from jaxtune.engine.strategy import Strategy
from jaxtune.gpu.cards import Card
from jaxtune.native.building import Unavailable

# The rest is for Python, JAX and the compiler.
_SHARE_FOR_CHECKPOINTS = 0.75


@dataclass(frozen=True)
class Hardware:
    devices: Sequence[jax.Device]
    strategy: Strategy
    room: MemoryLimit
    processes: int
    why_no_kernels: str | None = None  # if the run would have had native ones

    def summary(self, used: Sequence[jax.Device]) -> JsonObject:
        """What summary.json says of it, for a run that has `used` those of its devices."""
        return {
            "devices": [device.device_kind for device in used],
            "processes": self.processes,
            "plan": self.strategy.name,
            "kernels": self.strategy.kernels,
        }

    def fitting(self, blueprint: Blueprint, fewest: int) -> Fitting:
        """For a cohort of which `fewest` members will be left at the end."""
        devices = len(self.devices)
        # Every process must take part in every call, so with many no device is left out.
        least = devices if self.processes > 1 else 1
        lay_out = partial(blueprint.layout, devices)
        widest = self.strategy.widest_for(fewest, devices)
        return Fitting(lay_out, blueprint.footprint, self.room, widest, least)


def hardware_for(run: Run, card: Card | None = None) -> Hardware:
    """This run's own, or a machine with that `card`, on which programs can only be compiled.

    `run.devices` and `run.max_memory` are for each process.
    """
    own = card.devices(1 if run.devices == "auto" else int(run.devices)) if card else _own(run)
    processes = distributed.size()
    devices = own
    if processes > 1:
        by_process = [jax.local_devices(nth)[: len(own)] for nth in range(processes)]
        devices = [device for its in by_process for device in its]
    given = None if run.max_memory == "auto" else to_bytes(run.max_memory)
    host_bytes = math.inf if card else _SHARE_FOR_CHECKPOINTS * machine.total_memory()
    room = MemoryLimit(*backend.usable_memory(own, given, card), host_bytes)
    try:
        return Hardware(devices, strategy_for(devices[0], run.plan, run.kernels), room, processes)
    except Unavailable as reason:
        if run.kernels == "native":
            raise ConfigError(f"{reason} Or use auto.", ("run", "kernels")) from reason
        on_xla = strategy_for(devices[0], run.plan, "xla")
        return Hardware(devices, on_xla, room, processes, why_no_kernels=str(reason))


def _own(run: Run) -> list[jax.Device]:
    own = jax.local_devices()
    if not isinstance(run.devices, int):
        return own
    if run.devices > len(own):
        problem = f"there are only {backend.describe(own)}. Use fewer, or auto."
        raise ConfigError(problem, ("run", "devices"))
    return own[: run.devices]
