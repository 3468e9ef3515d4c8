"""Turning on JAX's disk cache of compiled programs."""

import os
from contextlib import suppress
from pathlib import Path

import jax
from filelock import FileLock

from jaxtune.core.errors import warn
from jaxtune.core.folders import cache_folder

_CACHE_BYTES = 2 * 10**9
_LOCK_SECONDS = 10


def cache_compiled_programs() -> None:
    """Turn on JAX's disk cache, unless the user has set it up."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        try:
            folder = cache_folder()
        except OSError as error:
            warn(f"compiled programs will not be cached: {error}. Set XDG_CACHE_HOME.")
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    _remove_unfinished_entries(Path(jax.config.values["jax_compilation_cache_dir"]))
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
