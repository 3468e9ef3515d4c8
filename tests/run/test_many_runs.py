"""A process that makes run after run must not keep what the earlier ones had on the device.

Each program for a CPU has thousands of memory maps, and XLA aborts at Linux's limit of 65,530.
"""

import json
import os
import subprocess
import sys

from tests.support import ROOT

SCRIPT = """
import gc, json
import jax
import jaxtune as jt
from jaxtune.engine.population import Population
from tests.support import small

gc.disable()  # with a heap as large as JAX's, Python may not collect for dozens of runs
for name in ("compiled", "loaded"):
    jt.tune(small(), out=name, quiet=True)
programs = [each.hlo_modules()[0].name for each in jax.devices()[0].client.live_executables()]
populations = sum(type(each) is Population for each in gc.get_objects())
print(json.dumps([programs.count("jit_train"), populations]))
"""


def test_runs_that_have_ended_leave_no_program_and_no_population():
    env = os.environ | {"PYTHONPATH": str(ROOT), "JAX_COMPILATION_CACHE_DIR": "cache"}
    command = [sys.executable, "-c", SCRIPT]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == [0, 0]
