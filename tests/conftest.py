import gc
import json
import os
import signal
import time
from pathlib import Path

import jax
import pytest
from hypothesis import settings

# With this variable set, tests run as users' programs do: on the default device, at its default
# precision, and with jaxtune's own compile options. Only tests/as_shipped is written for that.
if not os.environ.get("JAXTUNE_TEST_AS_SHIPPED"):
    NAMES = ["XLA_FLAGS", "JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES"]
    NAMES += ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT"]
    os.environ.setdefault(
        "JAXTUNE_TEST_OWN_SETTINGS", json.dumps({name: os.environ.get(name) for name in NAMES})
    )
    # The tests' programs run for milliseconds, so compiling them fast halves the suite's time.
    FLAGS = ["backend_optimization_level=0", "llvm_disable_expensive_passes=true"]
    FLAGS += ["cpu_parallel_codegen_split_count=1"]
    FLAGS += ["cpu_use_fusion_emitters=false"] * jax.__version__.startswith("0.10.")
    os.environ.setdefault("XLA_FLAGS", " ".join(f"--xla_{flag}" for flag in FLAGS))
    # Tiny programs are cached too, and lowered without tracebacks, which only a profiler reads.
    for name in ("jax_persistent_cache_min_compile_time_secs", "jax_traceback_in_locations_limit"):
        os.environ[name.upper()] = "0"
        jax.config.update(name, 0)
    # On simulated CPU devices, also where there is a card. The variables are for child processes.
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    collect_ignore = ["as_shipped"]  # test_as_shipped.py runs them, in a process of their own

# No tracker may reach a server, or tell its makers of the tests.
for name in [x for x in os.environ if x.startswith(("WANDB_", "MLFLOW_"))]:
    del os.environ[name]
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ["MLFLOW_SQLALCHEMYSTORE_POOLCLASS"] = "NullPool"  # or its open files warn in other tests

gc.set_threshold(200_000)  # tracing makes many objects, and searching them is slow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _shared_compilation_cache(tmp_path_factory):
    """One cache for all workers, and one for their child processes. Neither is the user's own."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["XDG_CACHE_HOME"] = str(base)
    # With no limit to its size, as JAX would then list the whole cache at every write.
    jax.config.update("jax_compilation_cache_dir", str(base / "programs"))


@pytest.fixture(autouse=True)
def _room_for_more_programs():
    """Each kernel takes memory maps, and XLA crashes at Linux's limit of 65,530 for a process."""
    maps, started = Path("/proc/self/maps"), time.monotonic()
    yield
    may_have_compiled = time.monotonic() - started > 0.3  # reading them all takes a while
    if may_have_compiled and maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", autouse=True)
def _random_play_only_where_it_matters(request):
    """Playing a JAX environment before a run takes a second, and only ever refuses or warns."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("engine", "gpu", "learners", "results", "run"):
            patch.setattr("jaxtune.task.runtimes.compiled.played_findings", lambda *_: [])
        yield


@pytest.fixture(scope="module", autouse=True)
def _workers_where_they_are_the_subject(request):
    """Most tests that have a Gymnasium environment are about workers, so it is not compiled."""
    with pytest.MonkeyPatch.context() as patch:
        if (
            request.path.parent.name not in ("compiler", "store")
            and "docs" not in request.path.name
        ):
            patch.setattr("jaxtune.task.runtimes.hosted.HostedRuntime.can_be_compiled", False)
            patch.setattr("jaxtune.task.runtimes.hosted.compiling_findings", lambda *_: [])
        yield


def pytest_sessionfinish():
    gc.freeze()  # or pytest and Python each search JAX's whole heap several times as they end


@pytest.fixture
def interrupt_at(monkeypatch):
    """Ctrl-C within this process, at the nth call of one of Population's methods."""
    from jaxtune.engine.population import Population

    def arrange(method, nth):
        original, calls = getattr(Population, method), iter(range(1, 10**6))

        def wrapped(*args):
            if next(calls) == nth:
                signal.raise_signal(signal.SIGINT)
            return original(*args)

        monkeypatch.setattr(Population, method, wrapped)

    return arrange
