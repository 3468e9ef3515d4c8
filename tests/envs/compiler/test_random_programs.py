"""Random programs give what Python gives, and fault just where it raises.

``JAXTUNE_PROGRAMS=500`` tries so many, and ``JAXTUNE_PROGRAMS=300:500`` those with these seeds.
"""

import os
import runpy
from contextlib import suppress

import numpy as np

from jaxtune.envs.compiler.refusal import Refusal
from tests.envs.compiler.programs import Writer
from tests.envs.compiler.stepping import ACTIONS, steps_of

SEEDS = range(*map(int, os.environ.get("JAXTUNE_PROGRAMS", "10").split(":")))


def difference(step):
    if isinstance(step.theirs, Exception):
        is_same = isinstance(step.ours, str) and f"raises {type(step.theirs).__name__}" in step.ours
    else:
        is_same = not isinstance(step.ours, str) and np.array_equal(step.ours, step.theirs)
    if is_same:
        return None
    ours, theirs = (np.trim_zeros(x, "b") if isinstance(x, np.ndarray) else x for x in step[1:])
    return f"after {step.actions} the twin has {ours!r}, and Python {theirs!r}"


def raises_at_once(kind):
    """Whatever the action. Such a program is rightly refused."""
    for action in range(ACTIONS):
        env = kind()
        env.reset(seed=action)
        with suppress(Exception):
            env.step(action)
            return False
    return True


def test_random_programs_agree_with_python(tmp_path):
    wrong, refused, steps = [], [], []
    for seed in SEEDS:
        file = tmp_path / f"program_{seed}.py"
        file.write_text(Writer(seed).source())
        kind = runpy.run_path(str(file))["Env"]
        try:
            own = steps_of(kind, episodes=12, length=8)
        except Refusal as refusal:
            if not raises_at_once(kind):
                refused.append(f"{file}: {refusal} {refusal.__cause__ or ''}")
            continue
        steps += own
        if found := next(filter(None, map(difference, own)), None):
            wrong.append(f"{file}: {found}")
    print(*refused, sep="\n")
    assert not wrong, "\n".join(wrong)
    assert len(refused) <= len(SEEDS) // 8, "\n".join(refused)
    faults = sum(isinstance(step.ours, str) for step in steps)
    assert 0 < faults < len(steps) / 3
