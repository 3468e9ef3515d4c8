"""The devices that a run is planned for, and the room on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax

from jaxtune.config.schema import Run
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.parsing import to_bytes
from jaxtune.engine.devices import backend, distributed, machine
from jaxtune.engine.layout import BLOCKS, VMAP, Plan, choose_plan, widest_for
from jaxtune.engine.member import Workload
from jaxtune.engine.memory import Footprint, MemoryLimit, fit
from jaxtune.gpu.cards import CARDS, Card

# The rest is for Python, JAX and the compiler.
_SHARE_FOR_CHECKPOINTS = 0.75


@dataclass(frozen=True)
class Hardware:
    devices: Sequence[jax.Device]
    plan_name: str
    room: MemoryLimit
    processes: int

    @property
    def cores(self) -> int:
        """A GPU's multiprocessors. Any other device lays out the vmap plan as an H100 would."""
        is_gpu = self.devices[0].platform == "gpu"
        return self.devices[0].core_count if is_gpu else CARDS["h100"].cores

    def plan_for(self, workload: Workload, footprint: Footprint, members: int, fewest: int) -> Plan:
        """A plan that fits, for `members` of which `fewest` will be left at the end."""
        name, devices = self.plan_name, len(self.devices)
        # Every process must take part in every call, so with many no device is left out.
        least = devices if self.processes > 1 else 1
        widest = widest_for(name, fewest, devices)

        def lay_out(members: int, widest: int) -> Plan:
            return choose_plan(name, workload, members, devices, widest, self.cores)

        with under("run", "max_memory"):
            return fit(lay_out, footprint, self.room, members, widest, least)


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
    is_cpu = own[0].platform == "cpu"
    if run.max_memory != "auto":
        limit = to_bytes(run.max_memory) // (1 if is_cpu else len(own))
    elif card:
        limit = int(backend.PLANNED_SHARE * card.memory_for_jax)
    else:
        limit = min(map(backend.usable_memory, own))
    on_host = math.inf if card else _SHARE_FOR_CHECKPOINTS * machine.total_memory()
    room = MemoryLimit(processes * limit if is_cpu else limit, not is_cpu, on_host)
    suited = BLOCKS if is_cpu else VMAP
    return Hardware(devices, suited if run.plan == "auto" else run.plan, room, processes)


def _own(run: Run) -> list[jax.Device]:
    own = jax.local_devices()
    if not isinstance(run.devices, int):
        return own
    if run.devices > len(own):
        problem = f"there are only {backend.describe(own)}. Use fewer, or auto."
        raise ConfigError(problem, ("run", "devices"))
    return own[: run.devices]
