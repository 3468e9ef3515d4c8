"""Kills at random moments, over every kind of run. Each run must end as an unbroken one."""

import json
import multiprocessing
import os
import pkgutil
import random
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import harness
from harness import figure

WORKLOADS = harness.HERE / "workloads"
MOST_KILLS_A_RUN = 10
OFTEN_SAVED = ["run.checkpoint_every=0.05s", "run.devices=1"]
TINY = [WORKLOADS / "tiny.yaml", "trials=24", "total_steps=4000"]


class Kind(NamedTuple):
    """Kills come once `after` has been called, and within a `share` of the time from there on.

    The run may go on from a finished one, which had the arguments `before`.
    """

    arguments: list
    after: str = "jaxtune.run.loop:Loop._train"
    share: float = 0.25
    before: list | None = None


SEARCHES = {
    "PBT": Kind([*TINY, "scheduler={type: pbt, interval: 100}", "validate=null"]),
    "halving": Kind(
        [*TINY, "scheduler={type: halving, factor: 2, min_steps: 200}", "validate=null"]
    ),
    "waves": Kind([*TINY, "search={type: tpe, wave: 4}", "validate=null"]),
    "validation": Kind([*TINY, "eval.every=2000", "validate={retrainings: 240}"]),
    "shifts": Kind([*TINY, "run.max_memory=12kB", "validate=null"]),
}
TASKS = [{"env": {"id": f"{WORKLOADS}/tiny.py:Till", "params": {"scale": x}}} for x in (1, 10)]
TASKS += [{"env": f"{WORKLOADS}/tiny.py:Coin", "total_steps": 2000}]
RATES = ["hparams.learning_rate={low: 1e-4, high: 1, log: true}"]
FEATURES = {
    "a compiled Python environment": Kind(
        [harness.EXPERIMENTS / "inventory.yaml", "run.compile_env=true", "trials=16"]
    ),
    "tasks": Kind([*TINY, "search=auto", "env=null", f"tasks={json.dumps(TASKS)}"]),
    "a play-off": Kind(
        [*TINY, "total_steps=800", "eval.episodes=16"],
        after="jaxtune.run.conclusion:Conclusion._hold_play_off",
        share=1,
    ),
    "an extended search": Kind([*TINY, "search=auto", "trials=64"], before=[*TINY, "search=auto"]),
    "a training function": Kind(
        [f"train={WORKLOADS}/tiny.py:descend", "trials=64", "search={type: tpe, wave: 8}", *RATES]
    ),
}

# Each attempt is forked from a process that has done the imports, but has not started JAX.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["jaxtune.api", "jaxtune.cli", "orbax.checkpoint", "optuna"])


def sweep(arguments, after, has_started):
    from jaxtune import cli

    owner, _, name = after.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    method = getattr(owner, name)

    def tell_and_call(*arguments):
        has_started.set()
        return method(*arguments)

    setattr(owner, name, tell_and_call)
    sys.argv[1:], sys.stdout = arguments, open(os.devnull, "w")  # noqa: PTH123, SIM115
    cli.sweep_main()


def attempt(kind, out, kill_after=None):
    """The seconds from `kind.after` to the end, or None if the run was killed first."""
    has_started = PROCESSES.Event()
    arguments = [*map(str, kind.arguments), *OFTEN_SAVED, "--out", str(out), "--quiet"]
    process = PROCESSES.Process(target=sweep, args=(arguments, kind.after, has_started))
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


def outcome_of(out):
    files = {path.name: path.read_bytes() for path in [*out.glob("*.csv"), out / "best.yaml"]}
    summary = json.loads((out / "summary.json").read_text())
    return files, [summary[key] for key in ("status", "best", "best_agent", "tasks")]


def kill_one_kind(name, kind, wanted):
    """Returns whether each run ended as the unbroken one."""
    start, rng = harness.scratch_folder(), random.Random(name)
    if kind.before:
        attempt(Kind(kind.before), start)

    def new_folder():
        return shutil.copytree(start, harness.scratch_folder() / "run")

    seconds = attempt(kind, unbroken := new_folder())
    kills, are_the_same = 0, []
    while kills < wanted:
        out = new_folder()
        for _ in range(min(MOST_KILLS_A_RUN, wanted - kills)):
            if attempt(kind, out, rng.uniform(0.01, kind.share * seconds)) is not None:
                break
            kills += 1
        else:
            attempt(kind, out)
        are_the_same.append(outcome_of(out) == outcome_of(unbroken))
    told = f"{sum(are_the_same)} of {len(are_the_same)} runs equal an unbroken one"
    figure(f"{name}, {kills} kills", told)
    return all(are_the_same)


def kill_each(kinds, times):
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(harness.scratch_folder())
    with ThreadPoolExecutor(harness.CORES) as threads:
        outcomes = list(threads.map(lambda pair: kill_one_kind(*pair, times), kinds.items()))
    if not all(outcomes):
        sys.exit("A run that was killed ended differently.")


def searches():
    kill_each(SEARCHES, 40)


def features():
    kill_each(FEATURES, 20)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Kills", searches, features)
