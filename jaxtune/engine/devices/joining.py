"""Joining the other processes of a run, through jax.distributed."""

import ctypes
import ipaddress
import os
import re
import signal
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax

from jaxtune.core.errors import ConfigError, ProcessLost, warn

JOIN_SECONDS, HEARTBEAT_SECONDS = 300, 60
# The variables that count a launch's processes, then those on this machine, or Slurm's machines.

_OPEN_MPI = ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_SLURM = ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_NODES")
_SECONDS_TO_ANSWER = 3
_ABORTED = (
    "JAX or one of its libraries aborted this process; see its message above. Any checkpoint is "
    "unharmed."
)
_ABORTED_JOINING = (
    "JAX aborted this process while it was joining the others; see its message above. The "
    "coordinator may have given up waiting, or its port may be taken."
)
_handlers: list[object] = []  # C points to them, so they must outlive the call that made them


class Rendezvous(NamedTuple):
    """Where the processes of a run meet. What is left None is found from Slurm or Open MPI."""

    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None


def join(given: Rendezvous) -> None:
    """Connect to the run's other processes, unless alone or joined. Call before using devices."""
    is_launched = any(int(os.environ.get(names[0], 1)) > 1 for names in (_OPEN_MPI, _SLURM))
    is_alone = given.num_processes == 1 or (given == Rendezvous() and not is_launched)
    if is_alone or jax.distributed.is_initialized():
        return
    found, own_devices = _detected(given) if is_launched else (given, None)
    _check(found)
    # That service would take SIGTERM for itself, and a run saves on it.
    jax.config.update("jax_enable_preemption_service", False)
    deadline = time.monotonic() + JOIN_SECONDS
    late = (
        f"not all {found.num_processes} processes reached {found.coordinator} within "
        f"{JOIN_SECONDS} s. Check that each was started, with that address and an id of its own."
    )
    _on_abort(lambda: late if time.monotonic() >= deadline else _ABORTED_JOINING)
    try:
        jax.distributed.initialize(
            *found,
            local_device_ids=own_devices,
            cluster_detection_method="deactivate",
            coordinator_bind_address=_where_to_listen(found),
            initialization_timeout=JOIN_SECONDS,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except RuntimeError as error:
        raise ConfigError(f"cannot join the other processes: {error}") from None
    _on_abort(lambda: _ABORTED if _is_still_joined() else str(ProcessLost()))


def _detected(given: Rendezvous) -> tuple[Rendezvous, Sequence[int] | None]:
    # `initialize` would detect the same, but only after choosing where to listen.
    from jax._src.clusters import ClusterEnv

    if _OPEN_MPI[0] in os.environ and "OMPI_MCA_orte_hnp_uri" not in os.environ:
        launch = _open_mpi_5()
        found = [theirs if own is None else own for own, theirs in zip(given, launch, strict=True)]
        own_devices: Sequence[int] | None = [int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"])]
    else:
        *found, own_devices = ClusterEnv.auto_detect_unset_distributed_params(
            *given, None, None, None
        )
    rendezvous = Rendezvous(*found)  # type: ignore[arg-type]
    # JAX gives each process one GPU, but one that has a machine to itself should have all.
    machines, local_processes = os.environ.get(_SLURM[1]), os.environ.get(_OPEN_MPI[1])
    is_alone_here = local_processes == "1" or machines == str(rendezvous.num_processes)
    return rendezvous, None if is_alone_here else own_devices


def _open_mpi_5() -> Rendezvous:
    """Detect Open MPI 5, for which JAX needs mpi4py. Process 0 must be on mpirun's machine."""
    job = re.fullmatch(
        r"(?:prterun|prte|mpirun|mpiexec)-(.+)-(\d+)@\d+", os.environ.get("PMIX_NAMESPACE", "")
    )
    # A port that follows from mpirun's process id, among those that JAX picks from.
    coordinator = f"{job[1]}:{61440 + int(job[2]) % 4096}" if job else None
    size, rank = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("SIZE", "RANK"))
    return Rendezvous(coordinator, size, rank)


def _where_to_listen(rendezvous: Rendezvous) -> str:
    """The address for the coordinator to bind: its own, unless other machines cannot reach that.

    On a machine itself, its name often stands for a loopback address, such as 127.0.1.1.
    """
    assert rendezvous.coordinator is not None
    machine, _, port = rendezvous.coordinator.rpartition(":")
    machines, local_processes = os.environ.get(_SLURM[1]), os.environ.get(_OPEN_MPI[1])
    is_one_machine = machines == "1" or local_processes == str(rendezvous.num_processes)
    if rendezvous.process_id != 0 or is_one_machine or not _only_seems_loopback(machine):
        return rendezvous.coordinator
    warn(
        f"on this machine {machine} is a loopback address, so the coordinator listens on every "
        "interface. To listen on one, give its address as --coordinator."
    )
    return f"[::]:{port}"


def _only_seems_loopback(machine: str) -> bool:
    """Whether a machine's name resolves only to loopback, though it is not written as that."""
    try:
        found = {str(address[4][0]) for address in socket.getaddrinfo(machine.strip("[]"), None)}
    except OSError:  # JAX will say that it cannot listen there
        return False
    is_meant = machine == "localhost" or machine.strip("[]") in found
    return not is_meant and all(ipaddress.ip_address(address).is_loopback for address in found)


def _is_still_joined() -> bool:
    """Whether the coordinator answers, and knows of no process that has died."""
    from jax._src.distributed import global_state

    def ask() -> None:
        assert global_state.client is not None
        own = global_state.process_id
        global_state.client.wait_at_barrier(f"aborted-{own}", 1000 * _SECONDS_TO_ANSWER, [own])

    # In a thread, since the thread that aborted may hold the client's lock.
    try:
        ThreadPoolExecutor(1).submit(ask).result(_SECONDS_TO_ANSWER)
    except (RuntimeError, TimeoutError):
        return False
    return True


def _check(rendezvous: Rendezvous) -> None:
    coordinator, count, own = rendezvous
    if coordinator is None or count is None or own is None:
        raise ConfigError("give all of --coordinator, --num-processes and --process-id, or none.")
    machine, _, port = coordinator.rpartition(":")
    if not machine or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ConfigError("expected HOST:PORT, such as node1:7341.", ("--coordinator",))
    if not 0 <= own < count:
        raise ConfigError(f"must be from 0 to {count - 1}.", ("--process-id",))


def _on_abort(message: Callable[[], str]) -> None:
    """Print `message()` and exit on abort(), JAX's uncatchable answer to losing its peers."""

    def explain(_: int) -> None:
        os.write(2, f"error: {message()}\n".encode())
        os._exit(1)

    if os.name == "posix":
        _handlers.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(explain))
        ctypes.CDLL(None).signal(int(signal.SIGABRT), _handlers[-1])
