import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "which", ["not release", pytest.param("release", marks=pytest.mark.release)]
)
def test_the_default_device_at_the_precision_and_with_the_options_that_ship(which):
    own = json.loads(os.environ["JAXTUNE_TEST_OWN_SETTINGS"])
    env = {name: value for name, value in (os.environ | own).items() if value is not None}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-n", "0", "-m", which, "tests/as_shipped"],
        cwd=ROOT,
        env=env | {"JAXTUNE_TEST_AS_SHIPPED": "1"},
        capture_output=True,
        text=True,
        timeout=880,
    )
    assert run.returncode == 0, run.stdout + run.stderr
