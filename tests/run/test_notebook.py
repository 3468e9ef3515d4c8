"""Environments that are defined in a notebook's cell, and then edited."""

import pytest

import jaxtune as jt
from jaxtune.report.terminal import outcome
from jaxtune.store.upgrades.code_digests import code_digest
from tests.envs.support import Idle
from tests.scripted import scripted_run

CELL = """
import functools
import gymnasium as gym
import jax
import numpy as np
from tests.probes import Drift

PRICES, SETTINGS, UNUSED = np.ones(3), {"fee": 1}, 1

@jax.jit
def bonus(x):
    return x + 0

class Base(Drift):
    limit = 5

    @property
    def size(self):
        return 3

    @staticmethod
    def cost(x, *, scale=1):
        return sum(scale * PRICES[i] for i in range(x) if i in {"a", "b", 0})

class Edited(Base):
    def helper(self):
        return bonus(SETTINGS["fee"]) + self.cost(1)

def make():
    return Edited()

class Plain(gym.Env):
    def step(self, action):
        return Edited

THINGS = [Edited, Edited(), make, functools.partial(Edited), gym.Wrapper(Plain())]
"""


def run_cell(code):
    names = {"__name__": "__main__"}
    exec(code, names)
    return names


def digests(code):
    return [code_digest(thing) for thing in run_cell(code)["THINGS"]]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.ones(3)", "np.zeros(3)"),
        ('"fee": 1', '"fee": 2'),
        ("x + 0", "x - 0"),
        ("limit = 5", "limit = 6"),
        ("return 3", "return 4"),
        ("scale=1", "scale=2"),
        ("scale * PRICES", "scale / PRICES"),
        ("self.cost(1)", "self.size(1)"),
    ],
)
def test_every_edit_that_could_change_a_score_changes_the_digest(old, new):
    for before, after in zip(digests(CELL), digests(CELL.replace(old, new)), strict=True):
        assert before != after


def test_running_a_cell_again_or_editing_what_is_not_used_does_not():
    assert digests(CELL) == digests("\n\n" + CELL.replace("}, 1", "}, 2"))


def test_a_cell_that_is_run_again_finds_its_folder_finished(capsys):
    run = {"report": False}
    for is_again in (False, True):
        jt.tune(env=run_cell(CELL)["Edited"], algo=Idle, total_steps=16, run=run, out="run")
        assert ("nothing to train" in capsys.readouterr().err) == is_again


def test_a_folder_that_is_reused_after_an_edit_says_so():
    def run(code, **keys):
        return scripted_run(env=run_cell(code)["Edited"], out="run", **keys)

    assert "Retrain it: jaxtune.tune('run/best.yaml', env=...)" in outcome(run(CELL))
    edited = CELL.replace("limit = 5", "limit = 6")
    with pytest.raises(jt.ConfigError, match="Base has changed"):
        run(edited)
    with pytest.warns(jt.JaxtuneWarning, match="Base has changed"):
        longer = run(edited, total_steps=192, run={"accept_changes": True})
    assert "Warning: Base has changed" in outcome(longer)
    again = scripted_run(config="run/best.yaml", env=run_cell(CELL)["Edited"])
    assert again.best.hparams == longer.best.hparams
