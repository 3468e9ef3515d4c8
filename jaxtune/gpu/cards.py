"""Descriptions of NVIDIA cards, from which XLA makes devices that compile but cannot run."""

import os
from dataclasses import dataclass

import jax
from jax.experimental.topologies import get_topology_desc

from jaxtune.core.errors import ConfigError

_KIB, _MIB = 2**10, 2**20
# JAX takes this share of a card's memory, unless one of these variables says otherwise.
_JAXS_SHARE = 0.75
_SHARE_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")


@dataclass(frozen=True)
class Card:
    """NVIDIA's specifications for one card. Sizes are in bytes, and a core is a multiprocessor."""

    model: str
    capability: tuple[int, int]
    cores: int
    fpus_per_core: int
    threads_per_core: int
    shared_memory_per_core: int
    clock_ghz: float
    memory: int
    bytes_per_second: int
    l2_cache: int

    @property
    def memory_for_jax(self) -> int:
        given = [os.environ[name] for name in _SHARE_VARIABLES if name in os.environ]
        return int(self.memory * float(given[0] if given else _JAXS_SHARE))

    def devices(self, count: int = 1) -> list[jax.Device]:
        """Compile-only devices for `count` of these cards in one machine."""
        try:
            return get_topology_desc(
                self.model, "cuda", target_config=self.description, topology=f"1x1x{count}"
            ).devices
        except NotImplementedError:
            raise ConfigError(
                f"this needs JAX's CUDA plugin and ptxas, though no card. {HOW_TO_INSTALL}",
                ("--gpu",),
            ) from None

    @property
    def description(self) -> str:
        """The card as XLA's GpuTargetConfigProto, in text format."""
        major, minor = self.capability
        # From Ampere on, CUDA keeps 1 KiB of each block's shared memory for itself.
        largest_block = self.shared_memory_per_core - (_KIB if major >= 8 else 0)
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.model}"
            runtime_version {{ major: 12 minor: 9 }}
            dnn_version_info {{ major: 9 minor: 8 }}
            gpu_device_info {{
                cuda_compute_capability {{ major: {major} minor: {minor} }}
                core_count: {self.cores}
                fpus_per_core: {self.fpus_per_core}
                threads_per_core_limit: {self.threads_per_core}
                shared_memory_per_core: {self.shared_memory_per_core}
                shared_memory_per_block_optin: {largest_block}
                clock_rate_ghz: {self.clock_ghz}
                device_memory_size: {self.memory}
                memory_bandwidth: {self.bytes_per_second}
                l2_cache_size: {self.l2_cache}
                {_ALIKE_IN_ALL_CARDS}
            }}"""


_ALIKE_IN_ALL_CARDS = f"""
    threads_per_warp: 32  threads_per_block_limit: 1024  shared_memory_per_block: {48 * _KIB}
    registers_per_core_limit: {2**16}  registers_per_block_limit: {2**16}
    block_dim_limit_x: {2**31 - 1}  block_dim_limit_y: {2**16 - 1}  block_dim_limit_z: {2**16 - 1}
"""

HOW_TO_INSTALL = (
    f"On Linux, run: pip install jax-cuda12-plugin=={jax.__version__} nvidia-cuda-nvcc-cu12"
)

CARDS = {
    "h100": Card(
        "NVIDIA H100 80GB HBM3",
        capability=(9, 0),
        cores=132,
        fpus_per_core=128,
        threads_per_core=2048,
        shared_memory_per_core=228 * _KIB,
        clock_ghz=1.98,
        memory=80_995 * _MIB,
        bytes_per_second=3352 * 10**9,
        l2_cache=50 * _MIB,
    ),
    "a100": Card(
        "NVIDIA A100-SXM4-40GB",
        capability=(8, 0),
        cores=108,
        fpus_per_core=64,
        threads_per_core=2048,
        shared_memory_per_core=164 * _KIB,
        clock_ghz=1.41,
        memory=40_339 * _MIB,
        bytes_per_second=1555 * 10**9,
        l2_cache=40 * _MIB,
    ),
    "l4": Card(
        "NVIDIA L4",
        capability=(8, 9),
        cores=58,
        fpus_per_core=128,
        threads_per_core=1536,
        shared_memory_per_core=100 * _KIB,
        clock_ghz=2.04,
        memory=22_478 * _MIB,
        bytes_per_second=300 * 10**9,
        l2_cache=48 * _MIB,
    ),
    "t4": Card(
        "Tesla T4",
        capability=(7, 5),
        cores=40,
        fpus_per_core=64,
        threads_per_core=1024,
        shared_memory_per_core=64 * _KIB,
        clock_ghz=1.59,
        memory=14_930 * _MIB,
        bytes_per_second=320 * 10**9,
        l2_cache=4 * _MIB,
    ),
}
