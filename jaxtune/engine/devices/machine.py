"""The cores and the memory that this process may use, in a container or a Slurm job too."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for group in _own_groups("cpu"):
        v1_quota = _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        quota = _numbers(group, "cpu.max") or v1_quota
        if quota and quota[0] > 0:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(limits)


def total_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for group in _own_groups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    return min(limits)


def _own_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control groups, v1 and v2, and of all the groups above them."""
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            below_root = Path(own.lstrip("/"))
            yield from (_CGROUPS / controllers / x for x in (below_root, *below_root.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # no Linux, or a container that hides the groups above its own
        return ""


def _numbers(group: Path, *names: str) -> list[int]:
    """The numbers in a control group's files, or none if the files are missing or say "max"."""
    words = " ".join(_text(group / name) for name in names).split()
    return [] if "max" in words else [int(word) for word in words]
