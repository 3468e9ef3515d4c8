"""Joining the other processes of a run, through jax.distributed."""

import ipaddress
import os
import re
import socket
from typing import NamedTuple

import jax

from jaxtune.core.errors import ConfigError, warn

JOIN_SECONDS, HEARTBEAT_SECONDS = 300, 60
_FIRST_PORT, _PORTS = 61440, 4096  # those that JAX picks from


class Rendezvous(NamedTuple):
    """Where the processes of a run meet. What is left None is found from Slurm or Open MPI."""

    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None


def join(given: Rendezvous) -> None:
    """Connect to the run's other processes, unless alone or joined. Call before using devices."""
    if given.num_processes == 1 or jax.distributed.is_initialized():
        return
    found, own_devices = given, None
    if launch := _by_open_mpi() or _by_slurm():
        told, local_rank = launch
        found = told._replace(**{name: x for name, x in given._asdict().items() if x is not None})
        # Each process gets one GPU, but one that has a machine to itself gets all.
        own_devices = None if _machines() == found.num_processes else [local_rank]
    if found == Rendezvous():
        return
    _check(found)
    # That service would take SIGTERM for itself, and a run saves on it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            *found,
            local_device_ids=own_devices,
            # JAX would detect a launcher only after choosing to listen on every interface.
            cluster_detection_method="deactivate",
            coordinator_bind_address=_where_to_listen(found),
            initialization_timeout=JOIN_SECONDS,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
            shutdown_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except RuntimeError as error:
        raise ConfigError(f"cannot join the other processes: {error}") from None


def _number(variable: str) -> int:
    return int(os.environ.get(variable, 0))


def _address(machine: str, job: int) -> str:
    """With a port that follows from the job, so that jobs on one machine rarely meet."""
    return f"{machine}:{os.environ.get('JAX_COORDINATOR_PORT') or _FIRST_PORT + job % _PORTS}"


def _by_slurm() -> tuple[Rendezvous, int] | None:
    """What `srun` says, if it has started many processes, and this one's rank on its machine."""
    if (size := _number("SLURM_STEP_NUM_TASKS")) < 2:
        return None
    # The first of a list such as node[07-09,12],other.
    nodes = re.sub(r"\[(\w+).*?\]", r"\1", os.environ.get("SLURM_STEP_NODELIST", ""))
    coordinator = _address(nodes.split(",")[0], _number("SLURM_JOB_ID")) if nodes else None
    return Rendezvous(coordinator, size, _number("SLURM_PROCID")), _number("SLURM_LOCALID")


def _by_open_mpi() -> tuple[Rendezvous, int] | None:
    """The same of `mpirun`, on whose machine process 0 must be."""
    if (size := _number("OMPI_COMM_WORLD_SIZE")) < 2:
        return None
    coordinator = None
    uri, namespace = (os.environ.get(x, "") for x in ("OMPI_MCA_orte_hnp_uri", "PMIX_NAMESPACE"))
    if job := re.match(r"(\d+)\..*?tcp6?://(?:\[([^,\]]+)|([^,:]+))", uri):  # up to Open MPI 4
        coordinator = _address(job[3] or f"[{job[2]}]", int(job[1]) // _PORTS)
    elif job := re.fullmatch(r"(?:prterun|prte|mpirun|mpiexec)-(.+)-(\d+)@\d+", namespace):
        coordinator = _address(job[1], int(job[2]))
    rank, local_rank = _number("OMPI_COMM_WORLD_RANK"), _number("OMPI_COMM_WORLD_LOCAL_RANK")
    return Rendezvous(coordinator, size, rank), local_rank


def _machines() -> float:
    """How many machines a launcher uses, or 0. With Open MPI, as if all were like this one."""
    if here := _number("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return _number("OMPI_COMM_WORLD_SIZE") / here
    return _number("SLURM_STEP_NUM_NODES")


def _where_to_listen(rendezvous: Rendezvous) -> str:
    """The address for the coordinator to bind: its own, unless other machines cannot reach that.

    On a machine itself, its name often stands for a loopback address, such as 127.0.1.1.
    """
    assert rendezvous.coordinator is not None
    machine, _, port = rendezvous.coordinator.rpartition(":")
    if rendezvous.process_id != 0 or _machines() == 1 or not _only_seems_loopback(machine):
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


def _check(rendezvous: Rendezvous) -> None:
    coordinator, count, own = rendezvous
    if coordinator is None or count is None or own is None:
        raise ConfigError("give all of --coordinator, --num-processes and --process-id, or none.")
    machine, _, port = coordinator.rpartition(":")
    if not machine or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ConfigError("expected HOST:PORT, such as node1:7341.", ("--coordinator",))
    if not 0 <= own < count:
        raise ConfigError(f"must be from 0 to {count - 1}.", ("--process-id",))
