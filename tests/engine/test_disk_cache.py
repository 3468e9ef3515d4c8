"""JAX's disk cache goes on taking entries after a write to it was cut off."""

import os
import subprocess
import sys

COMPILE = """
import jax
from jaxtune.engine.devices.disk_cache import cache_compiled_programs
cache_compiled_programs()
jax.jit(lambda x: x + 1)(1.0)
"""


def test_an_entry_without_its_time_of_use_does_not_stop_later_writes(tmp_path):
    folder = tmp_path / "jaxtune"
    folder.mkdir()
    for name in ("cut-cache", "whole-cache", "whole-atime"):
        (folder / name).write_bytes(bytes(8))
    env = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    env |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    subprocess.run([sys.executable, "-c", COMPILE], env=env, check=True)
    kept = {path.name for path in folder.glob("*-cache")}
    assert "whole-cache" in kept
    assert "cut-cache" not in kept
    assert any(name.startswith("jit_") for name in kept)
