"""Finding a program in JAX's disk cache without tracing its loops.

JAX finds an executable by its program's text, and making that text is most of a short run's wait.
The loops are jaxtune's own, so its source and the steps inside them say as much.
"""

import dataclasses
import functools
import hashlib
import io
import pickle
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
from jax._src import compilation_cache, compiler
from jax._src.lib import xla_client

from jaxtune.core.types import PyTree
from jaxtune.engine.devices import disk_cache
from jaxtune.engine.jaxpr_digest import digest_of
from jaxtune.engine.member import Workload
from jaxtune.engine.steps import all_steps


def key_of(workload: Workload, devices: Sequence[jax.Device], settings: object) -> str | None:
    """What names a program in the cache, or None if it cannot be kept there.

    `settings` are all else that it follows from, as plain values.
    """
    is_here = jax.process_count() == 1 and devices[0] in jax.devices()
    if not (is_here and compilation_cache.is_persistent_cache_enabled()):
        return None
    steps = {
        name: (jaxpr, [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(out)])
        for name, (jaxpr, out) in all_steps(workload).items()
    }
    envs = [(env.on_host, env.agent_axis) for env in (workload.env, workload.scoring.env)]
    sizes = _numbers_of(workload), _numbers_of(workload.scoring), workload.pieces_of_all, envs
    with suppress(Exception):  # Opaque, or JAX's private functions have changed
        machine = _own_source(), _compiler(devices), repr(sorted(jax.config.values.items()))
        return "jaxtune-" + digest_of((steps, sizes, settings, machine))
    return None


def _numbers_of(record: object) -> dict[str, object]:
    """Its fields, but for those that the steps show."""
    names = {field.name for field in dataclasses.fields(record)}  # type: ignore[arg-type]
    return {name: getattr(record, name) for name in names - {"env", "learner", "scoring", "traced"}}


@functools.cache
def _own_source() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _compiler(devices: Sequence[jax.Device]) -> object:
    """JAX's key for a tiny program, which covers XLA's version, its flags and the hardware."""
    # Lowering linear algebra also links JAX to LAPACK. Without that, a loaded program that calls
    # it, as an orthogonal initialiser does, would crash the process.
    module = jax.jit(jax.lax.linalg.qr).lower(np.ones((1, 1), np.float32)).compiler_ir()
    assert module is not None
    options = compiler.get_compile_options(num_replicas=1, num_partitions=len(devices))
    key = compilation_cache.get_cache_key(module, np.array(devices), options, devices[0].client)
    return key, jax.__version__, np.__version__, [device.id for device in devices]


class _Pickler(pickle.Pickler):
    """Writes all of a compiled phase but XLA's executable, which has an entry of its own."""

    def persistent_id(self, obj: object) -> object:
        if isinstance(obj, jax.Device):
            return obj.id
        if isinstance(obj, xla_client.LoadedExecutable):
            return "executable"
        return "client" if isinstance(obj, xla_client.Client) else None


class _Unpickler(pickle.Unpickler):
    """Puts back what `_Pickler` left out."""

    def __init__(self, entry: io.BytesIO, outside: dict[object, object]) -> None:
        super().__init__(entry)
        self._outside = outside

    def persistent_load(self, name: object) -> object:
        return self._outside[name]


# Whatever goes wrong below, a phase is traced as if it had not been kept. JAX then warns of a
# folder that it cannot use.


def store(key: str, phase: jax.stages.Compiled, its_key: str, device: jax.Device) -> None:
    """Keep a phase whose executable is in JAX's cache as `its_key`."""
    if phase._params.const_args:
        return
    with suppress(Exception):  # such as a state whose class cannot be pickled
        entry = io.BytesIO()
        pickle.dump(its_key, entry)
        unloaded = phase._executable._unloaded_executable  # type: ignore[attr-defined]
        _Pickler(entry).dump((unloaded, jax.tree.flatten(phase.args_info), phase.out_tree))
        disk_cache.write(key, zlib.compress(entry.getvalue()), device)  # which adds a checksum


def find(key: str, device: jax.Device) -> bytes | None:
    with suppress(Exception):
        return disk_cache.read(key, device)
    return None


def load(
    found: bytes, devices: Sequence[jax.Device], arguments: PyTree
) -> jax.stages.Compiled | None:
    """The phase in an entry, if it is whole and takes such `arguments`."""
    with suppress(Exception):
        entry = io.BytesIO(zlib.decompress(found))
        executable = disk_cache.executable(pickle.load(entry), devices)
        outside: dict[object, object] = {device.id: device for device in devices}
        outside |= {"executable": executable, "client": devices[0].client}
        unloaded, (leaves, in_tree), out_tree = _Unpickler(entry, outside).load()
        if executable is not None and in_tree == jax.tree.structure((arguments, {})):
            # For whoever watches JAX's own counts.
            jax.monitoring.record_event("/jax/compilation_cache/cache_hits")
            return jax.stages.Compiled(unloaded.load(), [], in_tree.unflatten(leaves), out_tree)
    return None
