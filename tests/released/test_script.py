"""script.py gave scores.json under 0.1.0, and every later release must give the same."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NAMES_OF_0_1_0 = """A2C Box Choice ConfigError Discrete Env Grid Halving Hyperparameter
JaxtuneWarning Learner MultiAgentEnv MultiBinary MultiDiscrete PB2 PBT PPO Range Result Schedule
Step Transition Update load pbt_step tune"""
# The script takes the best agent to be the member with the best last score, which is mostly luck.
IN_PLACE_OF_THE_PLAY_OFF = {
    "result.best_agent": "next(result.members.nlargest(1, 'score').itertuples())",
    "result.policy(agent=2)": "result.policy(*pick_member(result, None, None), agent=2)",
    "scores = {}": "from jaxtune.store.run_data import pick_member\nscores = {}",
}


@pytest.mark.parametrize("plan", ["blocks", "vmap"])
def test_a_released_program_gives_the_scores_that_it_gave(plan):
    code = (HERE / "script.py").read_text()
    for old, new in IN_PLACE_OF_THE_PLAY_OFF.items():
        assert code.count(old) == 1
        code = code.replace(old, new)
    command = [sys.executable, "-c", code, plan]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])}
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=280)
    assert run.returncode == 0, run.stderr
    scores, expected = json.loads(run.stdout), json.loads((HERE / "scores.json").read_text())
    assert scores == {name: pytest.approx(x, rel=2e-3, abs=1e-4) for name, x in expected.items()}


def test_it_uses_every_released_name():
    code = (HERE / "script.py").read_text() + (HERE / "own_code.py").read_text()
    assert set(re.findall(r"\bjt\.(\w+)", code)) == set(NAMES_OF_0_1_0.split())
