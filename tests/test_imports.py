import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
import jaxtune as jt
from jaxtune.envs.adapters.gymnax import import_gymnax
from jaxtune.search.samplers.sobol import sobol_draws

import_gymnax()
draws = sobol_draws({"x": jt.Range(0.0, 1.0)}, 4, np.random.default_rng(0))
assert not {"matplotlib", "seaborn", "scipy.stats"} & set(sys.modules)

import scipy.stats

points = scipy.stats.qmc.Sobol(1, rng=np.random.default_rng(0)).random_base2(2)
np.testing.assert_allclose([draw["x"] for draw in draws], points[:, 0], rtol=1e-3)
assert scipy.stats.norm.cdf(0) == 0.5
"""


def test_slow_modules_that_a_run_does_not_need_are_skipped_and_still_work_afterwards():
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=200
    )
    assert run.returncode == 0, run.stderr
