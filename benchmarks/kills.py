"""200 kills at random moments, over every kind of run. Each run must end as an unbroken one."""

import multiprocessing
import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import harness
from harness import figure

TINY = harness.HERE / "workloads" / "tiny.yaml"
KILLS_EACH, MOST_KILLS_A_RUN = 40, 10
COMMON = ["trials=24", "total_steps=4000", "run.checkpoint_every=0.05s", "run.devices=1"]
KINDS = {
    "PBT": ["scheduler={type: pbt, interval: 100}", "validate=null"],
    "halving": ["scheduler={type: halving, factor: 2, min_steps: 200}", "validate=null"],
    "waves": ["search={type: tpe, wave: 4}", "validate=null"],
    "validation": ["eval.every=2000", "validate={retrainings: 240}"],
    "shifts": ["run.max_memory=12kB", "validate=null"],
}

# Each attempt is forked from a process that has done the imports, but has not started JAX.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["jaxtune.api", "jaxtune.cli", "orbax.checkpoint", "optuna"])


def sweep(arguments, has_started):
    from jaxtune import cli
    from jaxtune.run.training.trainer import EngineTrainer

    def compile_and_tell(*arguments, compile_shift=EngineTrainer.compile):
        compile_shift(*arguments)
        has_started.set()

    EngineTrainer.compile = compile_and_tell
    sys.argv[1:], sys.stdout = arguments, open(os.devnull, "w")  # noqa: PTH123, SIM115
    cli.sweep_main()


def attempt(arguments, out, kill_after=None):
    """The seconds from compiling to the end, or None if the run was killed first."""
    has_started = PROCESSES.Event()
    arguments = [str(TINY), *COMMON, *arguments, "--out", str(out), "--quiet"]
    process = PROCESSES.Process(target=sweep, args=(arguments, has_started))
    process.start()
    while process.is_alive() and not has_started.wait(0.02):
        pass
    started = time.monotonic()
    process.join(kill_after or 600)
    if process.is_alive():
        process.kill()
        process.join()
        return None
    assert process.exitcode == 0, arguments
    return time.monotonic() - started


def files_of(out):
    return {path.name: path.read_bytes() for path in [*out.glob("*.csv"), out / "best.yaml"]}


def kill_one_kind(name):
    """The kills of a live run, the runs, and those that ended as the unbroken one."""
    unbroken, rng = harness.scratch_folder(), random.Random(name)
    seconds = attempt(KINDS[name], unbroken)
    kills = runs = same = 0
    while kills < KILLS_EACH:
        out = harness.scratch_folder()
        for _ in range(min(MOST_KILLS_A_RUN, KILLS_EACH - kills)):
            if attempt(KINDS[name], out, rng.uniform(0.01, seconds / 4)) is not None:
                break
            kills += 1
        attempt(KINDS[name], out)
        runs, same = runs + 1, same + (files_of(out) == files_of(unbroken))
    return kills, runs, same


def kills():
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(harness.scratch_folder())
    with ThreadPoolExecutor(2) as threads:
        outcomes = dict(zip(KINDS, threads.map(kill_one_kind, KINDS), strict=True))
    for name, (killed, runs, same) in outcomes.items():
        figure(f"{name}, {killed} kills", f"{same} of {runs} runs equal an unbroken one")
    if any(same < runs for _, runs, same in outcomes.values()):
        sys.exit("A run that was killed ended differently.")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Kills", kills)
