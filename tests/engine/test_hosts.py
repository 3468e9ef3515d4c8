"""One population on several devices, and in two real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
import pytest

import jaxtune as jt
from jaxtune.engine.compiled.rollout import CompiledRollout
from jaxtune.engine.devices import distributed, joining
from jaxtune.engine.devices.backend import options_for
from jaxtune.setup.hardware import hardware_for
from jaxtune.setup.plan import plan_for
from jaxtune.store.checkpoints import Checkpoints
from tests.engine.support import tiny
from tests.support import ROOT, flat, small, spec_of

# With 5 members, no device count but 1 divides the population.
PBT = tiny(trials=5, scheduler={"type": "pbt", "interval": 32}, validate={"top": 2, "seeds": 2})
DOOMED = ROOT / "tests" / "run" / "doomed.py"


def on_devices(devices):
    return PBT | {"run": {"devices": devices, "report": False}}


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    return jt.tune(on_devices(1), out=tmp_path_factory.mktemp("one"), quiet=True)


def assert_same_run(result, expected):
    """Scores agree to rounding, so they rank alike, and the same copies must follow."""
    assert result.summary["status"] == "finished"
    assert len(expected.lineage) == 4 * 2
    for table in ("lineage", "metrics", "validation"):
        pd.testing.assert_frame_equal(
            getattr(result, table), getattr(expected, table), rtol=1e-3, atol=1e-5
        )
    np.testing.assert_allclose(
        *(flat(run.policy()._agent) for run in (result, expected)), atol=1e-4
    )


@pytest.mark.release
def test_more_devices_make_the_same_copies(on_one_device):
    result = jt.tune(on_devices(4), quiet=True)
    assert len(result.summary["devices"]) == 4
    assert_same_run(result, on_one_device)


class Processes:
    """Each is `jaxtune sweep` on one device, through doomed.py."""

    def __init__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port, self.started = probe.getsockname()[1], []

    def start(self, experiment, *overrides, doom=("clone", "0", "SIGKILL")):
        number = len(self.started)
        Path(f"{number}.json").write_text(json.dumps(experiment | {"name": "pbt"}))
        meeting = ["--coordinator", f"127.0.0.1:{self.port}", "--num-processes", "2"]
        command = [sys.executable, DOOMED, *doom, f"{number}.json", *overrides, "--out", "run"]
        self.started.append(
            subprocess.Popen(
                [*command, *meeting, "--process-id", str(number)],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env=os.environ | {"JAX_NUM_CPU_DEVICES": "1"},
            )
        )
        return self.started[-1]

    def ends(self):
        outputs = [process.communicate(timeout=200) for process in self.started]
        return [(p.returncode, *output) for p, output in zip(self.started, outputs, strict=True)]


@pytest.fixture
def processes():
    made = Processes()
    yield made
    for process in made.started:
        process.kill()
        process.communicate()


@pytest.mark.release
def test_two_processes_make_the_same_copies_and_one_of_them_speaks(on_one_device, processes):
    lead = psutil.Process(processes.start(on_devices(1)).pid)
    listening = []
    while not listening and lead.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.1)
        listening = [c.laddr for c in lead.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [(ip.removeprefix("::ffff:"), port) for ip, port in listening] == [
        ("127.0.0.1", processes.port)
    ]
    processes.start(on_devices(1))

    (status, out, err), (other_status, other_out, other_err) = processes.ends()
    assert (status, other_status) == (0, 0), err + other_err
    assert "5 members on 2 × CPU device in 2 processes" in err
    assert "Best: trial" in out
    assert "trial" not in other_out + other_err
    assert_same_run(jt.load("run"), on_one_device)
    assert list(Path("run/checkpoints").glob("*/*/ocdbt.process_1"))


@pytest.mark.release
def test_all_processes_use_xlas_kernels_if_one_has_no_compiler(processes, monkeypatch, tmp_path):
    processes.start(on_devices(1))
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    processes.start(on_devices(1))
    (status, _, err), (other_status, *_) = processes.ends()
    assert (status, other_status) == (0, 0), err
    assert "CXX names no-such-compiler" in " ".join(err.split())
    assert jt.load("run").summary["kernels"] == "xla"


@pytest.mark.release
def test_the_lead_is_killed_and_the_run_finishes_on_one_process(on_one_device, processes):
    for count in ("3", "0"):
        doom = ("evaluate", count, "SIGKILL")
        processes.start(on_devices(1), "run.checkpoint_every=0.001s", doom=doom)
    status, _, err = processes.ends()[1]
    # Whichever comes first: a call that needs the lead fails, or JAX misses it and aborts.
    assert status == -signal.SIGABRT or "error: another process of this run has died" in err
    assert status != 0
    assert "Traceback" not in err
    assert Checkpoints(Path("run")).newest().sections["ledger"]["steps"].min() >= 32
    assert_same_run(jt.tune("run", quiet=True), on_one_device)


@pytest.mark.release
def test_a_run_from_one_process_carries_on_in_two_and_a_copy_equals_its_donor(processes):
    """The learning rate is 0 from the first round on, so weights show who copied whom."""
    hparams = {"learning_rate": {"schedule": {0: 0.01, 32: 0}}, "unused": {"low": 0.9, "high": 1}}
    scheduler = {"type": "pbt", "interval": 32, "quantile": 0.5}
    experiment = tiny(hparams, trials=6, total_steps=64, scheduler=scheduler, run={"devices": 1})
    first = jt.tune(experiment, name="pbt", stop={"score": -1e9}, out="run", quiet=True)
    before = [flat(first.policy(trial)._agent) for trial in range(6)]
    for _ in range(2):
        processes.start(experiment)
    assert [end[0] for end in processes.ends()] == [0, 0]
    result = jt.load("run")
    donors = dict(zip(result.lineage["trial"], result.lineage["donor"], strict=True))
    assert any(trial % 2 != donor % 2 for trial, donor in donors.items()), "none crosses over"
    for trial in range(6):
        assert (flat(result.policy(trial)._agent) == before[donors.get(trial, trial)]).all()


@pytest.mark.release
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (([], ["hparams.unused=0.7"]), "hparams.unused: 0.5 and 0.7"),
        ((["hparams.nonesuch=1"], []), "hparams.nonesuch: "),
    ],
)
def test_bad_input_on_one_process_is_refused_by_all(processes, overrides, message):
    for own in overrides:
        processes.start(PBT | {"run": {}}, *own)
    for status, _, err in processes.ends():
        assert (status, message in err) == (2, True), err
    assert not Path("run").exists()


def test_a_python_environment_cannot_span_machines():
    spec = spec_of(small(env="gymnasium:Pendulum-v1"))
    with pytest.raises(jt.ConfigError, match="env: a Python environment cannot span machines"):
        plan_for(spec, replace(hardware_for(spec.experiment.run), processes=2))


@pytest.mark.release
def test_a_process_that_nobody_joins_gives_up(processes):
    processes.start(PBT, doom=("joining", "1", "-"))
    ((status, _, err),) = processes.ends()
    assert (status, "DEADLINE_EXCEEDED" in err) == (-signal.SIGABRT, True), err


SLURM = {
    "JOB_ID": 4096,
    "STEP_NODELIST": "node[7-8]",
    "NTASKS": 4,
    "STEP_NUM_TASKS": 4,
    "PROCID": 3,
}
SLURM = {f"SLURM_{name}": value for name, value in (SLURM | {"LOCALID": 1}).items()}
OPEN_MPI = {"SIZE": 2, "RANK": 1, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}
OPEN_MPI = {f"OMPI_COMM_WORLD_{name}": value for name, value in OPEN_MPI.items()}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SLURM | {"SLURM_STEP_NUM_NODES": 2}, [("node7:61440", 4, 3), [1]]),
        (SLURM | {"SLURM_STEP_NUM_NODES": 4}, [("node7:61440", 4, 3), None]),
        (
            OPEN_MPI | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://node7:5"},
            [("node7:61441", 2, 1), None],
        ),
        (OPEN_MPI | {"PMIX_NAMESPACE": "prterun-node-7-4099@1"}, [("node-7:61443", 2, 1), None]),
        (
            OPEN_MPI | {"OMPI_MCA_orte_hnp_uri": "8192.0;tcp6://[fe80::b9b,2620::2]:5"},
            [("[fe80::b9b]:61442", 2, 1), None],
        ),
        (
            SLURM | {"SLURM_STEP_NODELIST": "r[2,4]n[01-09],x", "JAX_COORDINATOR_PORT": 7},
            [("r2n01:7", 4, 3), [1]],
        ),
        ({"SLURM_JOB_ID": 1, "SLURM_NTASKS": 4}, []),  # a batch script's own process, with no srun
    ],
)
def test_a_launcher_is_found_by_its_variables(monkeypatch, variables, expected):
    calls = []

    def initialize(*rendezvous, local_device_ids, coordinator_bind_address, **_):
        assert coordinator_bind_address == rendezvous[0]
        calls.extend([rendezvous, local_device_ids])

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    joining.join(joining.Rendezvous())
    assert calls == expected


@pytest.mark.parametrize(
    ("host", "resolved", "variables", "everywhere"),
    [
        ("node1", "127.0.1.1", {}, True),
        ("node1", "127.0.1.1", {"SLURM_STEP_NUM_NODES": "1"}, False),
        ("node1", "192.0.2.7", {}, False),
        ("localhost", "127.0.0.1", {}, False),
        ("127.0.0.1", "127.0.0.1", {}, False),
    ],
)
def test_the_coordinator_listens_where_other_machines_can_reach_it(
    monkeypatch, host, resolved, variables, everywhere
):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: [(0, 0, 0, "", (resolved, 0))])
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.warns(jt.JaxtuneWarning, match="every interface") if everywhere else nullcontext():
        address = joining._where_to_listen(joining.Rendezvous(f"{host}:7", 2, 0))
    assert address == ("[::]:7" if everywhere else f"{host}:7")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("a:1", 2), "give all of"),
        (("a", 2, 0), "expected HOST:PORT"),
        (("a:1", 2, 2), "from 0 to 1"),
    ],
)
def test_a_bad_rendezvous_is_refused(given, message):
    with pytest.raises(jt.ConfigError, match=message):
        joining.join(joining.Rendezvous(*given))


def test_structures_on_different_devices_train_at_the_same_time(monkeypatch):
    both, call, met = threading.Barrier(2, timeout=60), CompiledRollout.train, {}

    def meeting(rollout, population, quota):
        if population not in met:
            met[population] = population.members.steps.sharding.mesh.devices[0]
            both.wait()
        call(rollout, population, quota)

    monkeypatch.setattr(CompiledRollout, "train", meeting)
    result = jt.tune(
        tiny({"n_envs": jt.Grid([1, 2]), "n_steps": 16}, trials=2, total_steps=32), quiet=True
    )
    assert result.members["steps"].tolist() == [32, 32]
    assert len({*met.values()}) == 2


def test_deterministic_asks_only_a_gpu_and_xla_knows_the_options(monkeypatch):
    assert options_for("train", "gpu", False) == {}
    assert options_for("train", "cpu", True) == options_for("train", "cpu", False)
    monkeypatch.setattr(distributed, "size", lambda: 2)
    options = options_for("train", "gpu", True)
    assert options["xla_gpu_deterministic_ops"]
    assert options["xla_gpu_shard_autotuning"] is False
    assert jax.jit(abs, compiler_options=options)(-1) == 1


@pytest.mark.release
def test_two_processes_share_out_the_batches_of_a_training_function(processes):
    Path("mine.py").write_text("import jax\nf = lambda key, hp: hp['x'] + jax.random.normal(key)\n")
    experiment = {"train": "mine.py:f", "trials": 5, "hparams": {"x": {"low": 0.0, "high": 9.0}}}
    experiment |= {"validate": {"top": 2, "seeds": 2}, "run": {"report": False}}
    processes.start(experiment)
    processes.start(experiment)
    (status, _, err), (other_status, _, other_err) = processes.ends()
    assert (status, other_status) == (0, 0), err + other_err
    result, alone = jt.load("run"), jt.tune(experiment, quiet=True)
    assert result.summary["processes"] == 2
    pd.testing.assert_frame_equal(result.validation, alone.validation, rtol=1e-5)
