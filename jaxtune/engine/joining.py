"""Joining the other processes of a run, through jax.distributed."""

import ctypes
import os
import signal
from typing import Any, NamedTuple

import jax

from jaxtune.errors import ConfigError, HostLost

JOIN_SECONDS, HEARTBEAT_SECONDS = 300, 60
# The variables that give the processes of a launch, and those of them on this machine.
_OPEN_MPI = ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_SLURM = ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES")
_handlers: list[Any] = []  # which C points to, so they must outlive the call that made them


class Rendezvous(NamedTuple):
    """What is left None is found from Slurm or Open MPI."""

    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None


def join(given: Rendezvous) -> None:
    """Before the backend starts. A process that is alone, or has joined already, does nothing."""
    is_launched = any(int(os.environ.get(names[0], 1)) > 1 for names in (_OPEN_MPI, _SLURM))
    is_alone = given.num_processes == 1 or (given == Rendezvous() and not is_launched)
    if is_alone or jax.distributed.is_initialized():
        return
    found, own_devices = _detected(given) if is_launched else (given, None)
    _check(found)
    # That service would take SIGTERM for itself, and a run saves on it.
    jax.config.update("jax_enable_preemption_service", False)
    _on_abort(
        f"not all {found.num_processes} processes reached {found.coordinator} within "
        f"{JOIN_SECONDS} s. Check that each was started, with that address and an id of its own."
    )
    try:
        jax.distributed.initialize(
            *found,
            local_device_ids=own_devices,
            cluster_detection_method="deactivate",
            coordinator_bind_address=found.coordinator,  # and not every interface
            initialization_timeout=JOIN_SECONDS,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except RuntimeError as error:
        raise ConfigError(f"cannot join the other processes: {error}") from None
    _on_abort(str(HostLost()))


def _detected(given: Rendezvous) -> tuple[Rendezvous, Any]:
    # `initialize` would detect the same, but only after choosing where to listen.
    from jax._src.clusters import ClusterEnv

    *found, own_devices = ClusterEnv.auto_detect_unset_distributed_params(*given, None, None, None)
    rendezvous = Rendezvous(*found)  # type: ignore[arg-type]
    # JAX gives each process one GPU, but one that has a machine to itself should have all.
    is_alone_here = os.environ.get(_OPEN_MPI[1]) == "1" or (
        os.environ.get(_SLURM[1]) == str(rendezvous.num_processes)
    )
    return rendezvous, None if is_alone_here else own_devices


def _check(rendezvous: Rendezvous) -> None:
    coordinator, count, own = rendezvous
    if coordinator is None or count is None or own is None:
        raise ConfigError("give all of --coordinator, --num-processes and --process-id, or none.")
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ConfigError("expected HOST:PORT, such as node1:7341.", ("--coordinator",))
    if not 0 <= own < count:
        raise ConfigError(f"must be from 0 to {count - 1}.", ("--process-id",))


def _on_abort(message: str) -> None:
    """JAX ends a process that has lost its peers with abort(), which Python cannot catch."""

    def explain(_: int) -> None:
        os.write(2, f"error: {message}\n".encode())
        os._exit(1)

    if os.name == "posix":
        _handlers.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(explain))
        ctypes.CDLL(None).signal(int(signal.SIGABRT), _handlers[-1])
