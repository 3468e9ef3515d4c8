"""Starting JAX, and what the machine offers."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jax

from jaxtune.core.compile_options import CompilerOptions, cpu_options
from jaxtune.core.errors import ConfigError, warn
from jaxtune.engine.devices import distributed
from jaxtune.engine.devices.joining import Rendezvous, join
from jaxtune.engine.devices.machine import total_memory, usable_cores
from jaxtune.gpu.cards import CARDS, Card

_PLANNED_SHARE = 0.8  # of the memory that JAX takes of an accelerator

_NVIDIA_DEVICES = Path("/dev")


def start(rendezvous: Rendezvous | None = None) -> None:
    """Start the backend with one CPU device a core, unless the user has chosen or started it.

    With a `rendezvous`, this process first joins any others of its run.
    """
    if not _has_device_count():
        # JAX refuses once the backend runs. Its devices then serve as they are.
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", usable_cores())
    if rendezvous:
        join(rendezvous)
    if len(set(counts := Counter(device.process_index for device in jax.devices()).values())) > 1:
        raise ConfigError(
            f"the processes have {', '.join(map(str, counts))} devices, and must all have as many. "
            "Set CUDA_VISIBLE_DEVICES, or on CPUs JAX_NUM_CPU_DEVICES."
        )
    if jax.default_backend() == "cpu" and _has_idle_nvidia_gpu():
        warn(
            "this machine has an NVIDIA GPU, but JAX is using the CPU. Install jaxtune with its "
            "cuda extra, or set JAX_PLATFORMS=cpu to say that you mean it."
        )


def _has_device_count() -> bool:
    is_flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return is_flagged or jax.config.values["jax_num_cpu_devices"] >= 1


def idle_cores() -> str | None:
    """Advice, if JAX was started before `start` could give it a device for each core."""
    if _has_device_count() or jax.default_backend() != "cpu" or (cores := usable_cores()) < 2:
        return None
    return (
        f"JAX was used before this run, so it has one CPU device for {cores} cores, which is "
        f"slower. To avoid that, set JAX_NUM_CPU_DEVICES={cores} before importing JAX."
    )


def _has_idle_nvidia_gpu() -> bool:
    return jax.config.values["jax_platforms"] != "cpu" and any(_NVIDIA_DEVICES.glob("nvidia[0-9]*"))


def multiprocessors(device: jax.Device) -> int:
    """A GPU's. Any other device lays out the vmap plan as an H100 would."""
    return device.core_count if device.platform == "gpu" else CARDS["h100"].cores


def usable_memory(
    own: Sequence[jax.Device], given: int | None, card: Card | None
) -> tuple[int, bool]:
    """Bytes that a run may plan to fill, and whether that is on each device or on all together.

    `own` are this process's devices, for all of which a size may be `given`. It reads capacities
    only, so that plans repeat.
    """
    if own[0].platform == "cpu":
        return distributed.size() * (total_memory() // 2 if given is None else given), False
    if given is not None:
        return given // len(own), True
    sizes = [card.memory_for_jax] if card else map(_memory_of, own)
    return int(_PLANNED_SHARE * min(sizes)), True


def _memory_of(accelerator: jax.Device) -> int:
    if not (size := (accelerator.memory_stats() or {}).get("bytes_limit")):
        problem = "JAX does not tell this device's memory. Give a size, such as 16GB."
        raise ConfigError(problem, ("run", "max_memory"))
    return size


def options_for(phase: str, platform: str, deterministic: bool) -> CompilerOptions:
    if platform != "cpu":
        return gpu_options(platform, deterministic)
    return cpu_options(is_brief=phase in ("start", "check"))


def gpu_options(platform: str, deterministic: bool) -> CompilerOptions:
    """The options for compiling any program that has matrix products."""
    options: CompilerOptions = {}
    if platform == "gpu" and deterministic:  # no atomics, and no choosing of kernels by timing
        options |= {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}
    if platform == "gpu" and distributed.size() > 1:
        # Processes would share out that timing, and wait for ever for one that skips it because
        # it has the program in its cache. Only process 0 writes one.
        options["xla_gpu_shard_autotuning"] = False
    return options


def describe(devices: list[jax.Device]) -> str:
    kind = "CPU device" if devices[0].platform == "cpu" else devices[0].device_kind
    processes = len({device.process_index for device in devices})
    text = f"{len(devices)} × {kind}"
    return f"{text} in {processes} processes" if processes > 1 else text


def is_out_of_memory(error: BaseException) -> bool:
    is_xlas = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return is_xlas and ("RESOURCE_EXHAUSTED" in str(error) or "out of memory" in str(error).lower())
