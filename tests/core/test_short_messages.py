"""Bad input and Ctrl-C show no calls from inside jaxtune, in a notebook, a script or a command."""

import signal
import subprocess
import sys
import traceback

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import jaxtune as jt
from tests.probes import Drift

INTERRUPTED_AT = """
import signal, sys

class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Finder())
"""


class Impatient(Drift):
    def __init__(self):
        raise KeyboardInterrupt


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ("jt.tune(env='CartPole-v1', total_step=5)", "ConfigError: total_step: "),
        ("jt.load('nowhere')", "ConfigError: nowhere is no run folder"),
        ("jt.tune(env=Impatient, total_steps=5)", "KeyboardInterrupt"),
    ],
)
def test_a_notebook_shows_one_line(cell, shown, capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which IPython replaces
    shell = InteractiveShell(
        config=Config({"HistoryManager": {"enabled": False}}),
        ipython_dir=str(tmp_path),
        user_ns={"jt": jt, "Impatient": Impatient},
    )
    assert not shell.run_cell(cell).success
    (line,) = capsys.readouterr().out.strip().splitlines()
    assert line.startswith(shown)


def test_a_script_sees_its_own_line_and_the_cause_in_its_own_code():
    with pytest.raises(jt.ConfigError) as caught:
        jt.tune(env=lambda: 1 / 0, total_steps=5)
    assert len(traceback.extract_tb(caught.tb)) == 2
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("module", "command"), [("typer", "jaxtune"), ("numpy", "jaxtune.sweep"), ("jaxlib", "jaxtune")]
)
def test_ctrl_c_during_a_commands_imports_ends_it_silently(module, command):
    arguments = ["", "sweep", "env=CartPole-v1", "total_steps=5"]
    run = f"import runpy; sys.argv = {arguments}; runpy.run_module({command!r}, None, '__main__')"
    ended = python(INTERRUPTED_AT.format(module=module) + run)
    assert (ended.returncode, ended.stderr) == (128 + signal.SIGINT, "")


def test_ctrl_c_leaves_no_library_half_imported():
    code = """
import jaxtune as jt
try:
    jt.PPO
except KeyboardInterrupt:
    print("jax.numpy" in sys.modules, "jaxtune.learners.ppo" in sys.modules)
"""
    assert python(INTERRUPTED_AT.format(module="jax.numpy") + code).stdout == "True True\n"
