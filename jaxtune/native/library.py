"""The kernels for this CPU: choosing its instruction set, and handing the library to XLA."""

import ctypes
import functools
import math
import os
import platform
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from jaxtune.core.folders import cache_folder
from jaxtune.core.types import PyTree
from jaxtune.native.building import Unavailable, built

KERNELS = {
    "matrices.cc": (),
    "mlp.cc": ("mlp_forward", "mlp_backward"),
    "optimisers.cc": ("adam", "rms_prop"),
    "random.cc": ("threefry", "shuffle"),
    "advantages.cc": ("advantages",),
}
# The compiler's flags for each.
INSTRUCTION_SETS = {
    "avx2": ("-mavx2", "-mfma"),
    "avx512": ("-mavx512f", "-mfma"),
    "neon": (),
}
_BY_FAMILY = {"x86_64": ("avx2", "avx512"), "aarch64": ("neon",), "arm64": ("neon",)}
# How many of its family's each value of --xla_cpu_max_isa allows, if not all.
_XLAS_LIMITS = {"SSE4_2": 0, "AVX": 0, "AVX2": 1, "AVX_VNNI": 1}


@dataclass(frozen=True)
class Library:
    """Kernels that XLA can call. `load` gives one."""

    instruction_set: str
    largest_layer: float = math.inf  # in weights. Networks with a larger one are left to XLA

    def serves(self, params: PyTree) -> bool:
        leaves = jax.tree.leaves(params)
        return all(x.dtype == np.float32 and 0 < x.size <= self.largest_layer for x in leaves)

    def call(
        self,
        kernel: str,
        results: Sequence[jax.ShapeDtypeStruct],
        *arguments: jax.Array,
        member_axes: int,
        in_place: dict[int, int] | None = None,
        **settings: int,
    ) -> Sequence[jax.Array]:
        """All arrays start with `member_axes`. `in_place` maps arguments to their results."""
        settings["member_axes"] = member_axes
        call = jax.ffi.ffi_call(self.target(kernel), results, input_output_aliases=in_place)
        return call(*arguments, **{name: np.int32(x) for name, x in settings.items()})

    def target(self, kernel: str) -> str:
        return f"jaxtune_{self.instruction_set}_{kernel}"


def widest() -> Library:
    """The best that this CPU runs, within any limit that XLA is given. Raises Unavailable."""
    limit = re.findall(r"--xla_cpu_max_isa=(\w+)", os.environ.get("XLA_FLAGS", ""))
    allowed = runnable()[: _XLAS_LIMITS.get(limit[-1].upper()) if limit else None]
    if not allowed:
        raise Unavailable("native kernels need Linux or macOS, and a CPU with AVX2 or NEON.")
    return load(allowed[-1])


@functools.cache
def runnable() -> tuple[str, ...]:
    """This CPU's instruction sets, from the narrowest on. The CPU itself is asked at each start."""
    family = _BY_FAMILY.get(platform.machine(), ()) if os.name == "posix" else ()
    return family and family[: _opened("probe", ["probe.cc"], ()).jaxtune_instruction_sets()]


@functools.cache
def load(instruction_set: str) -> Library:
    """One of those that are `runnable`."""
    opened = _opened(instruction_set, [*KERNELS], INSTRUCTION_SETS[instruction_set])
    library = Library(instruction_set)
    for kernel in (kernel for its in KERNELS.values() for kernel in its):
        handler = jax.ffi.pycapsule(opened[f"jaxtune_{kernel}"])
        jax.ffi.register_ffi_target(library.target(kernel), handler, platform="cpu")
    return library


def _opened(name: str, files: Sequence[str], flags: Sequence[str]) -> ctypes.CDLL:
    try:
        with _folder() as folder:
            return ctypes.CDLL(str(built(folder, name, files, flags)))
    except OSError as error:
        mend = "Set XDG_CACHE_HOME to a folder that has room, and from which programs may run."
        raise Unavailable(f"the kernels could not be stored or loaded ({error}). {mend}") from error


@contextmanager
def _folder() -> Iterator[Path]:
    """The cache, or where there can be none, a folder that lasts until the library is loaded."""
    try:
        folder = cache_folder("kernels")
    except OSError:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
    else:
        yield folder
