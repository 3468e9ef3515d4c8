"""Building the kernels, and runs with and without them."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.native import building, library
from jaxtune.native.building import Unavailable, built
from tests.support import native_library, plan_of, program_of, small, tune


@pytest.fixture(autouse=True)
def _needs_a_compiler():
    native_library()


def probe(folder, flags=()):
    return built(folder, "probe", ["probe.cc"], flags)


def test_runs_at_once_end_with_one_library_which_needs_no_compiler_again(tmp_path, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(probe, [tmp_path] * 4))
    assert set(tmp_path.iterdir()) == paths == {probe(tmp_path)}
    monkeypatch.setenv("CXX", "false")
    assert {probe(tmp_path)} == paths


def test_a_damaged_library_is_built_again(tmp_path):
    whole = probe(tmp_path).read_bytes()
    probe(tmp_path).write_bytes(whole[:1000])
    assert len(probe(tmp_path).read_bytes()) == len(whole)


def test_another_machine_or_source_never_gets_this_library(tmp_path, monkeypatch):
    paths = [probe(tmp_path), probe(tmp_path, ["-DOTHER"])]
    monkeypatch.setattr("platform.machine", lambda: "another")
    paths.append(probe(tmp_path))
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "1.0"))
    paths.append(probe(tmp_path))
    monkeypatch.setattr(building, "SOURCES", shutil.copytree(building.SOURCES, tmp_path / "src"))
    (building.SOURCES / "simd.h").write_text("")
    assert len({*paths, probe(tmp_path)}) == 5


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CXX": "", "PATH": ""}, "no C\\+\\+ compiler was found. Install g\\+\\+"),
        ({"CXX": "g+++"}, "CXX names g\\+\\+\\+, which was not found"),
        ({"CXX": "c++ --no-such-flag"}, "failed .*no-such-flag.* Name a working"),
        ({"CXX": '"c++'}, "CXX cannot be read"),
    ],
)
def test_a_failed_build_names_the_cause_and_leaves_nothing(
    tmp_path, monkeypatch, variables, message
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(Unavailable, match=message):
        probe(tmp_path)
    assert not list(tmp_path.iterdir())


def test_without_a_cache_the_library_is_built_for_this_process(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert library.runnable.__wrapped__() == library.runnable()


def test_the_kernels_are_no_wider_than_xla_may_be(monkeypatch):
    native_library("avx2")
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=avx2")
    assert library.widest().instruction_set == "avx2"
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=SSE4_2")
    with pytest.raises(Unavailable, match="a CPU with AVX2"):
        library.widest()


def test_without_a_compiler_runs_use_xla_and_say_so_once(tmp_path):
    script = """
import json, sys, jaxtune as jt
experiment = json.loads(sys.argv[1])
print([jt.tune(experiment).summary["kernels"] for _ in range(2)])
jt.tune(experiment, run={"kernels": "native"})
"""
    env = os.environ | {"PATH": "", "CXX": "", "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-W", "error::UserWarning", "-c", script, json.dumps(small())]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert "['xla', 'xla']" in done.stdout, done.stderr
    assert (done.stdout + done.stderr).count("Training on XLA's kernels") == 1
    assert "run.kernels: no C++ compiler was found. Install g++" in done.stderr


def test_both_kinds_of_kernels_train_the_same_and_the_summary_tells_which():
    native, xla = tune(), tune(run={"kernels": "xla"})
    assert [each.summary["kernels"] for each in (native, xla)] == ["native", "xla"]
    for name in ("score", "value_loss", "grad_norm"):
        np.testing.assert_allclose(native.metrics[name], xla.metrics[name], rtol=1e-3, atol=1e-5)


def test_native_kernels_are_refused_under_another_plan():
    with pytest.raises(jt.ConfigError, match=r"run.kernels: .* only the plan blocks"):
        plan_of(small(run={"kernels": "native", "plan": "vmap"}))
    assert plan_of(small(run={"plan": "vmap"})).hardware.strategy.kernels == "xla"


def kernels_in(experiment):
    function, shapes = program_of(plan_of(experiment)).signatures()["train"]
    text = function.lower(*shapes).as_text()
    names = (name for its in library.KERNELS.values() for name in its)
    return {name for name in names if native_library().target(name) in text}, text


def test_a_run_leaves_no_matrix_product_or_random_number_to_xla():
    used, text = kernels_in(small())
    assert used == {"mlp_forward", "mlp_backward", "adam", "threefry", "shuffle", "advantages"}
    assert "dot_general" not in text
    assert "threefry2x32" not in text


def test_a_large_network_is_left_to_xla_if_cores_would_idle(monkeypatch):
    monkeypatch.setattr("jaxtune.engine.devices.machine.usable_cores", lambda: 4)
    large = {"net_arch": [256, 256]}
    assert "mlp_forward" in kernels_in(small(large, trials=4, run={"devices": 4}))[0]
    assert not {"mlp_forward", "adam"} & kernels_in(small(large, trials=1))[0]
    assert "mlp_forward" in kernels_in(small(large, trials=1, run={"kernels": "native"}))[0]
