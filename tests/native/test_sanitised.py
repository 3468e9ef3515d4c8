"""The kernels' tests once more, built with the address sanitiser."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, native_library


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs GCC on Linux")
def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path):
    def runtime(name):
        return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()

    if not Path(runtime("libasan.so")).is_absolute():
        pytest.skip("this GCC has no address sanitiser")
    env = os.environ | {
        "CXX": "g++ -fsanitize=address",
        # The sanitiser must find C++'s exceptions as it starts, which Python does not load.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0",
    }
    chosen = f"{native_library().instruction_set} and not (derivatives or vmap or False)"
    command = [sys.executable, "-m", "pytest", "-n", "0", "-s", f"--basetemp={tmp_path}/tests"]
    command += [ROOT / "tests/native/test_kernels.py", "-k", chosen]
    env.pop("PYTEST_XDIST_WORKER", None)
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert any(b"__asan_report" in path.read_bytes() for path in tmp_path.rglob("kernels/*.so"))
