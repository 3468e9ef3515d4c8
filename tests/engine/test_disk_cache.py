"""What is found in JAX's disk cache, and that damage to it costs only a compilation."""

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from jaxtune.engine.devices.disk_cache import cache_compiled_programs
from tests.engine.support import tiny
from tests.support import plan_of, program_of


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, which takes even the smallest program."""
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    before = {name: jax.config.values[name] for name in names}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    for name, value in zip(names, (None, 0), strict=True):
        jax.config.update(name, value)
    reset_cache()
    yield tmp_path / "jaxtune"
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def test_another_float_seed_or_length_of_run_finds_the_same_program(folder):
    cache_compiled_programs()
    for rate, seed, steps in [(0.001, 0, 160), (0.002, 1, 320)]:
        plan = plan_of(tiny({"learning_rate": rate}, trials=1, seed=seed, total_steps=steps))
        program_of(plan).phase("train")
    assert len(list(folder.glob("jit_train-*-cache"))) == 1


def two():
    return jax.jit(lambda x: x + 1)(1)


def test_an_entry_without_its_time_of_use_does_not_stop_later_writes(folder):
    folder.mkdir()
    for name in ("cut-cache", "whole-cache", "whole-atime"):
        (folder / name).write_bytes(bytes(8))
    cache_compiled_programs()
    two()
    kept = {path.name for path in folder.glob("*-cache")}
    assert "whole-cache" in kept
    assert "cut-cache" not in kept
    assert any(name.startswith("jit_") for name in kept)


def test_a_damaged_entry_is_compiled_anew(folder):
    cache_compiled_programs()
    two()
    (entry,) = folder.glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    with pytest.warns(UserWarning, match="Error reading persistent compilation cache"):
        assert two() == 2
