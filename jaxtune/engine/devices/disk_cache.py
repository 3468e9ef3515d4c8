"""JAX's disk cache of executables: turning it on, and reaching its entries by their keys."""

import functools
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock
from jax._src import compilation_cache
from jax._src.lib import xla_client

from jaxtune.core.errors import warn
from jaxtune.engine.devices.backend import CompilerOptions

_CACHE_BYTES = 2 * 10**9
_LOCK_SECONDS = 10
_in_this_thread = threading.local()


def cache_compiled_programs() -> None:
    """Turn on JAX's disk cache, unless the user has set it up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxtune"
            folder.mkdir(parents=True, exist_ok=True)
        except (OSError, RuntimeError) as error:
            warn(f"compiled programs will not be cached: {error}. Set XDG_CACHE_HOME.")
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    _remove_unfinished_entries(Path(jax.config.values["jax_compilation_cache_dir"]))
    _watch_lookups()
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _remove_unfinished_entries(folder: Path) -> None:
    """In a cache of limited size, one entry without its time of use makes every write fail.

    JAX writes that time last, so a full disk or a kill leaves such an entry, perhaps cut short.
    """
    if jax.config.values["jax_compilation_cache_max_size"] == -1 or not folder.is_dir():
        return
    # Under JAX's lock, as another process may be between the two writes.
    with suppress(OSError), FileLock(folder / ".lockfile", timeout=_LOCK_SECONDS):
        names = {path.name for path in folder.iterdir()}
        for name in names:
            if name.endswith("-cache") and f"{name.removesuffix('-cache')}-atime" not in names:
                (folder / name).unlink()


@functools.cache
def _watch_lookups() -> None:
    """Note the keys that JAX asks for, and remove damaged entries, which it never overwrites."""
    read = compilation_cache.get_executable_and_time

    def read_or_remove(key: str, *arguments: Any) -> Any:
        _in_this_thread.key = key
        try:
            return read(key, *arguments)
        except Exception:
            if not _remove(key):
                raise
            return None, None

    compilation_cache.get_executable_and_time = read_or_remove  # type: ignore[assignment]


def _remove(key: str) -> bool:
    try:
        Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink()
    except OSError:
        return False
    return True


def compile_with_key(
    lowered: jax.stages.Lowered, options: CompilerOptions
) -> tuple[jax.stages.Compiled, str | None]:
    """The key is the one under which JAX has looked for it, if it has."""
    _in_this_thread.key = None
    return lowered.compile(options), _in_this_thread.key


def executable(key: str, devices: Sequence[jax.Device]) -> object | None:
    listed = xla_client.DeviceList(tuple(devices))
    return compilation_cache.get_executable_and_time(key, None, devices[0].client, listed)[0]


def read(key: str, device: jax.Device) -> bytes | None:
    cache = compilation_cache._get_cache(device.client)
    return cache.get(key) if cache else None


def write(key: str, entry: bytes, device: jax.Device) -> None:
    if cache := compilation_cache._get_cache(device.client):
        _remove(key)
        cache.put(key, entry)
