# ruff: noqa: E501
import importlib.util
import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from jaxtune.cli import app
from jaxtune.gpu.counting import Count, blocks_of
from tests.support import ROOT

PROGRAM = """HloModule jit_train

%write_a_row (buffer: f32[100,10], table: f32[50,10], t: s32[]) -> f32[100,10] {
  %buffer = f32[100,10]{1,0} parameter(0)
  %table = f32[50,10]{1,0} parameter(1)
  %t = s32[] parameter(2)
  %row = f32[1,10]{1,0} dynamic-slice(%table, %t, %t), dynamic_slice_sizes={1,10}
  ROOT %written = f32[100,10]{1,0} dynamic-update-slice(%buffer, %row, %t, %t)
}

%step (state: (f32[100,10], f32[50,10], s32[])) -> f32[100,10] {
  %state = (f32[100,10]{1,0}, f32[50,10]{1,0}, s32[]) parameter(0)
  %a = f32[100,10]{1,0} get-tuple-element(%state), index=0
  ROOT %fusion.1 = f32[100,10]{1,0} fusion(%a, %a, %a), kind=kLoop, calls=%write_a_row
}

%nothing (x: bf16[8]) -> bf16[8] {
  ROOT %x = bf16[8]{0} parameter(0)
}

%negate (x: bf16[8]) -> bf16[8] {
  %x = bf16[8]{0} parameter(0)
  ROOT %y = bf16[8]{0} negate(%x)
}

%goes_on (x: pred[4]) -> pred[] {
  %x = pred[4]{0} parameter(0)
  ROOT %any = pred[] reduce(%x), dimensions={0}, to_apply=%nothing
}

%update (x: bf16[8]) -> bf16[8] {
  %x = bf16[8]{0} parameter(0)
  %rollout = bf16[8]{0} while(%x), condition=%goes_on, body=%step, backend_config={"known_trip_count":{"n":"100"}}
  ROOT %either = bf16[8]{0} conditional(%x, %x, %x), branch_computations={%nothing, %negate}, metadata={op_name="cond"}
}

ENTRY %main (x: bf16[8]) -> bf16[8] {
  %x = bf16[8]{0} parameter(0)
  %copy = bf16[8]{0} copy(%x)
  ROOT %updates = bf16[8]{0} while(%copy), condition=%goes_on, body=%update
}
"""
HAS_PLUGIN = any(map(importlib.util.find_spec, ["jax_cuda12_plugin", "jax_cuda13_plugin"]))
STANDARD = ROOT / "benchmarks" / "workloads" / "standard.yaml"


def test_kernels_waits_and_bytes_are_counted_through_loops_and_branches():
    program = blocks_of(PROGRAM)
    update, branch = program.waiting()
    assert branch.count == Count(kernels=1, waits=1, bytes=32)
    # A step reads a row and an index, and writes a row. The loop's condition reads 4 and writes 1.
    assert update.count == Count(kernels=100 + 2, waits=2, bytes=100 * (40 + 4 + 40) + 32 + 5)
    assert program.count == update.count.plus(Count(kernels=1, bytes=32))


def dry_run(*arguments):
    """In a process of its own, as it sets JAX up."""
    env = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, "-m", "jaxtune.sweep", STANDARD, "--dry-run", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=280)


@pytest.mark.skipif(not HAS_PLUGIN, reason="needs JAX's CUDA plugin, and ptxas")
def test_the_standard_workload_takes_few_kernels_on_an_h100():
    run = dry_run("--gpu", "h100")
    assert (run.returncode, "Traceback" in run.stderr) == (0, False), run.stderr
    assert "vmap, on 1 × NVIDIA H100" in run.stdout
    kernels, waits = re.search(r"Update: +([\d,]+) kernels, (\d+) host wait", run.stdout).groups()
    assert (int(kernels.replace(",", "")) <= 1500, waits) == (True, "1")


@pytest.mark.skipif(not HAS_PLUGIN, reason="needs JAX's CUDA plugin, and ptxas")
def test_a_budget_is_planned_for_a_card_and_said_to_be_untimed():
    run = dry_run("budget=1s", "--gpu", "h100")  # if it were timed, it would be too short
    assert run.returncode == 0, run.stderr
    assert "Budget:   not sized for 1s" in run.stdout
    assert re.search(r"Update: +[\d,]+ kernels, 1 host wait", run.stdout)


def test_without_the_plugin_it_says_what_to_install(monkeypatch):
    def no_plugin(*_, **__):
        raise NotImplementedError("topology not implemented for cuda")

    monkeypatch.setattr("jaxtune.gpu.cards.get_topology_desc", no_plugin)
    run = CliRunner().invoke(app, ["sweep", str(STANDARD), "--dry-run", "--gpu", "T4"])
    assert (run.exit_code, "pip install jax-cuda12-plugin==" in run.output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpu", "h100"], "--gpu: goes with --dry-run"),
        (["--dry-run", "--gpu", "h100", "--num-processes", "2"], "in one process"),
        (["--dry-run", "--gpu", "rtx"], "h100, a100, l4, t4"),
    ],
)
def test_a_card_that_would_be_ignored_or_is_unknown_is_refused(arguments, message):
    run = CliRunner().invoke(app, ["sweep", str(STANDARD), *arguments])
    assert (run.exit_code, message in run.output) == (2, True), run.output
