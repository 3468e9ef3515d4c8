"""What the benchmarks share: timed commands, and peers in environments of their own.

A benchmark that times commands never starts JAX itself, which would take GPU memory from them.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jaxtune as jt

HERE = Path(__file__).parent
EXPERIMENTS = HERE.parent / "experiments"
STANDARD = HERE / "workloads" / "standard.yaml"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
HAS_GPU = shutil.which("nvidia-smi") is not None and os.environ.get("JAX_PLATFORMS") != "cpu"

# Trackers then write under the working folder, and reach no server.
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
OFFLINE |= {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true"}

PEERS_FOLDER = Path(os.environ.get("JAXTUNE_PEERS") or Path.home() / ".cache" / "jaxtune-peers")
REJAX = PEERS_FOLDER.resolve() / f"rejax-python{sys.version_info.minor}-jax{version('jax')}"
PEERS = {
    "sb3": [
        "torch==2.13.0",
        "stable-baselines3==2.9.2",
        "sb3-contrib==2.9.2",
        "rl_zoo3==2.9.2",
        "pandas==3.1.2",  # for the trading environment
    ],
    "onnxruntime": ["onnxruntime==1.32.0"],
    "rliable": ["rliable==1.2.0", "arch==7.2.0", "pandas==2.3.3"],  # arch 7 fails on pandas 3
    "magent": ["torch==2.13.0", "magent2==0.3.4"],
    "rltools": ["rltools==2.2.1", "mkl-static==2026.2.0", "mkl-include==2026.2.0"],
    "tuners": ["optuna==5.1.0", "smac==2.4.1", "dehb==0.1.2"],
    "suites": [
        "jumanji==1.1.2",
        "dm-tree==0.1.10",
        "craftax==1.6.1",
        "playground==0.2.0",
        "mujoco==3.17.0",
        "mujoco-mjx==3.17.0",
    ],
}

PEERS["sb3-with-jaxtune"] = PEERS["sb3"]

_scratch = tempfile.TemporaryDirectory(prefix="jaxtune-benchmark-")


def scratch_folder():
    return Path(tempfile.mkdtemp(dir=_scratch.name))


@dataclass
class Timed:
    seconds: float
    peak_bytes: int
    output: object


class Failed(SystemExit):
    """A command has failed, or has been stopped at the DEADLINE."""


DEADLINE = None  # on the clock of time.monotonic


def timed(command, **env):
    """Run a command to its end, with its wall time and peak resident memory."""
    if DEADLINE is not None:
        if (left := int(DEADLINE - time.monotonic())) < 1:
            raise Failed("no time was left")
        command = ["timeout", "--signal=KILL", str(left), *command]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0), err.seek(0)
        if process.returncode:
            is_late = DEADLINE is not None and time.monotonic() > DEADLINE - 1
            raise Failed(
                "it ran out of time" if is_late else f"{command} failed:\n{out.read()}{err.read()}"
            )
        return Timed(
            seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), out.read()
        )


def sweep(experiment, *overrides, cache=None, **env):
    """The whole command, with a cold compilation cache unless given one. Outputs its Result.

    Peers do not validate their winners, so neither does this.
    """
    out = scratch_folder()
    command = [sys.executable, "-m", "jaxtune.sweep", experiment, "validate=null", *overrides]
    run = timed(
        [*command, "--out", out, "--quiet"],
        JAX_COMPILATION_CACHE_DIR=str(cache or scratch_folder()),
        **env,
    )
    run.output = jt.load(out)
    return run


def steps_per_second(run):
    """Of training alone. Peers' initialising is not counted either."""
    summary = run.output.summary
    return summary["env_steps"] / (summary["train_seconds"] - summary["init_seconds"])


def peer_python(name):
    """The peer's interpreter. Its environment is made on first use, and kept."""
    folder = PEERS_FOLDER / name
    python, ready, wanted = folder / "bin" / "python", folder / "ready", " ".join(PEERS[name])
    if not ready.exists() or ready.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS[name]], check=True)
        ready.write_text(wanted)
    return python


def prepare_rejax(wheels=()):
    """Install what rejax needs beyond this environment into a folder of its own.

    Laid over this environment, it runs on the very same jax and CUDA libraries. Given wheels, it
    installs those, and needs no network.
    """
    if (REJAX / "ready").exists():
        return
    # rejax expects the five-value step of gymnax 0.0.9.
    wanted = ["rejax==0.1.3", "gymnax==0.0.9", *(f"{n}=={version(n)}" for n in ("jax", "flax"))]
    pip = [sys.executable, "-m", "pip", "install", "-q"]
    if wheels:
        missing = ["--no-index", *wheels]
    else:
        report = json.loads(subprocess.check_output([*pip, "--dry-run", "--report", "-", *wanted]))
        missing = ["{name}=={version}".format(**x["metadata"]) for x in report["install"]]
    subprocess.run([*pip, "--no-deps", "--upgrade", "--target", REJAX, *missing], check=True)
    (REJAX / "ready").touch()


def peer(name, script, job, cache=None, **env):
    """Run one of peers/ on a job. Outputs the JSON that it prints last. No name, no install."""
    job_file = scratch_folder() / "job.json"
    job_file.write_text(json.dumps(job))
    python = sys.executable if name in (None, "rejax") else peer_python(name)
    if name == "rejax":
        prepare_rejax()
        env["PYTHONPATH"] = os.pathsep.join([str(REJAX), os.environ.get("PYTHONPATH", "")])
    command = [python, HERE / "peers" / script, job_file]
    run = timed(command, JAX_COMPILATION_CACHE_DIR=str(cache or scratch_folder()), **env)
    run.output = json.loads(run.output.splitlines()[-1])
    return run


def configs_of(result):
    """Each trial's whole config, in order."""
    varied = result.members.drop_duplicates("trial")[result.varied].to_dict("records")
    return [result.best.hparams | values for values in varied]


def cpu_model():
    """With its family and model numbers, since a virtual machine's name for it can be vague."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.+)$", text, re.MULTILINE))
    if len(fields) < 3:
        return platform.processor() or platform.machine()
    return "{model name}, family {cpu family} model {model}".format_map(fields)


def machine():
    cores = f"{CORES} core{'s' * (CORES > 1)}"
    return f"{cores} of {cpu_model()}, Python {platform.python_version()}, jax {version('jax')}"


def heading(title):
    print(f"\n{title} ({machine()})", flush=True)


def figure(label, text):
    print(f"  {label:<58} {text}", flush=True)


def must_agree(label, difference, tolerance):
    """Report how far two computations of one thing differ. More than rounding explains is a bug."""
    figure(label, f"differs by {difference:.2g}")
    if not difference <= tolerance:
        sys.exit(f"{label}: the difference is above {tolerance}.")


def run_parts(description, title, *parts):
    """The command line of a benchmark whose parts are functions, which --only picks by name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts])
    only = parser.parse_args().only
    heading(title)
    for part in parts:
        if only is None or part.__name__ in only:
            part()
