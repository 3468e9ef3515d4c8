"""Qualify a GPU in under 8 minutes: tests, learning, a kill and a resume, and speed beside rejax.

With the wheels from --prepare, it needs only JAX and no network. It writes a page for docs/.
Whatever has not ended in time is stopped, and the page says so.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import offline
from harness import STANDARD
from learning import MARKS, scores_of
from wide_search import JOB, WIDE

import jaxtune as jt
from jaxtune.store.checkpoints import Checkpoints

SECONDS = 470
# Members, and the steps of each. The most telling come first.
SIZES = [(32, 204_800), (2048, 25_600), (1, 204_800), (16_384, 5120)]
REHEARSED_SIZES = [(4, 5120), (16, 2560), (1, 5120), (32, 1024)]
WHEELS = harness.HERE.parent / "wheels"
VMAP = "run.plan=vmap"
# The checks are not timed, so they share the card, each taking only the memory that it needs.
SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def tests():
    command = [sys.executable, "-m", "pytest", "-n", "0", "-m", ""]  # the release tests too
    command.append(harness.HERE.parent / "tests/as_shipped")
    output = harness.timed(command, JAXTUNE_TEST_AS_SHIPPED="1", **SHARING).output
    return re.search(r"\d+ passed", output)[0], True


def learning(name):
    mean = scores_of(name, VMAP, **SHARING).mean(skipna=False)
    return f"{mean:.0f}, where the mark is {MARKS[name]}", mean >= MARKS[name]


def kill_and_resume(steps):
    """With deterministic kernels, a killed PBT run must end with an unbroken one's tables."""
    experiment = [STANDARD, VMAP, "trials=8", f"total_steps={steps}", "run.deterministic=true"]
    experiment += ["scheduler.type=pbt", "run.checkpoint_every=0.1s"]
    cache, out = harness.scratch_folder(), harness.scratch_folder()
    unbroken = harness.sweep(*experiment, cache=cache, **SHARING).output
    command = [sys.executable, "-m", "jaxtune.sweep", *experiment, "validate=null", "--quiet"]
    command += ["--out", out]
    env = SHARING | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and time.monotonic() < harness.DEADLINE:
            if Checkpoints(out).numbers():
                break
            time.sleep(0.01)
        process.kill()
    if jt.load(out).summary["status"] != "running":
        return "the run ended before it could be killed", False
    harness.timed(command, **env)
    names = ["results.csv", "metrics.csv", "lineage.csv"]
    differing = [n for n in names if (out / n).read_bytes() != (unbroken.path / n).read_bytes()]
    return f"{', '.join(differing)} differ" if differing else "the tables are equal", not differing


def standard(members, steps, *overrides, **env):
    settings = [f"trials={members}", f"total_steps={steps}", f"eval.every={steps}"]
    return harness.sweep(STANDARD, VMAP, *settings, *overrides, **env)


def without_fusing(members, steps):
    """What engine/fusing is worth on this card, beside the row of the same size."""
    run = standard(members, steps, JAXTUNE_FUSING="off")
    return f"{harness.steps_per_second(run):,.0f} steps/s", None


def compiled_python(members, steps):
    """Gymnasium's own CartPole, beside the row of the same size. It must not run in workers."""
    run = standard(members, steps, "env=gymnasium:CartPole-v1")
    summary = run.output.summary
    text = f"{harness.steps_per_second(run):,.0f} steps/s"
    if summary["env_on_host"]:
        return f"{text}, in workers: it was not compiled", False
    return f"{text}, after {summary['compile_seconds']:.1f} s compiling", True


def speed(members, steps):
    run = standard(members, steps)
    job = {"env": "CartPole-v1", "total_steps": steps, "vmap": True}
    job["configs"] = harness.configs_of(run.output)
    theirs = harness.peer("rejax", "rejax_ppo.py", job).output
    ours = run.output.summary | {"steps_per_second": harness.steps_per_second(run)}
    ratio = ours["steps_per_second"] / theirs["steps_per_second"]
    form = (
        "{steps_per_second:,.0f} steps/s, after {compile_seconds:.1f} s compiling and "
        "{init_seconds:.2f} s initialising"
    )
    text = f"{ratio:.2f} times rejax. jaxtune: {form.format(**ours)}. rejax: "
    return text + form.format(**theirs), None


def wide_search(trials, sample):
    """Whole commands. rejax compiles each config, so it runs a sample and its time is scaled up."""
    run = harness.sweep(WIDE, VMAP, f"trials={trials}", "search=sobol")
    job = JOB | {"configs": harness.configs_of(run.output)[:sample], "vmap": False}
    peer = harness.peer("rejax", "rejax_ppo.py", job)
    theirs = peer.seconds + sum(peer.output["seconds"]) * (trials / sample - 1)
    parts = (
        "{compile_seconds:.1f} s compiling, {init_seconds:.2f} s initialising, "
        "{train_seconds:.1f} s training with that, {eval_seconds:.1f} s evaluating"
    ).format(**run.output.summary)
    text = f"{theirs / run.seconds:.1f} times rejax. jaxtune: {run.seconds:.0f} s ({parts}). "
    return f"{text}rejax: {theirs:,.0f} s, scaled up from {sample} trials", None


def row(name, check):
    """`check` gives its text, and whether it has passed, or None if it only measures."""
    try:
        text, has_passed = check()
    except (harness.Failed, Exception) as failure:  # so that the other rows are not lost
        print(f"{name}: {failure}", file=sys.stderr)
        text, has_passed = (
            f"{type(failure).__name__}\n{failure}".strip().splitlines()[-1].replace("|", "/"),
            False,
        )
    verdict = "" if has_passed is None else "yes" if has_passed else "**no**"
    line = f"| {name} | {text} | {verdict} |"
    print(line, flush=True)
    return line, has_passed is None or has_passed


def device_name():
    code = "import jax; device = jax.devices()[0]; print(device.platform, device.device_kind)"
    return harness.timed([sys.executable, "-c", code], **SHARING).output.strip().split(" ", 1)


def qualify(is_rehearsal):
    checks = {"tests/as_shipped": tests}
    checks["A kill and a resume"] = partial(kill_and_resume, 25_600 if is_rehearsal else 512_000)
    for name in ["ppo_cartpole"] if is_rehearsal else MARKS:
        checks[f"`{name}.yaml`"] = partial(learning, name)
    with ThreadPoolExecutor(harness.CORES) as pool:
        rows = list(pool.map(row, checks, checks.values()))

    sizes = REHEARSED_SIZES if is_rehearsal else SIZES
    timings = {
        f"Standard workload, {members:,} × {steps:,} steps": partial(speed, members, steps)
        for members, steps in sizes
    }
    timings["The first of those, with `JAXTUNE_FUSING=off`"] = partial(without_fusing, *sizes[0])
    timings["The first, on Gymnasium's Python, compiled"] = partial(compiled_python, *sizes[0])
    trials = 8 if is_rehearsal else 1000
    timings[f"Wide search, {trials:,} trials"] = partial(wide_search, trials, sample=2)
    return rows + [row(name, timing) for name, timing in timings.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepare", action="store_true", help="download wheels, and do no more")
    parser.add_argument("--without", nargs="+", default=[], help="packages for it to leave out")
    parser.add_argument("--wheels", type=Path, default=WHEELS, help="their folder")
    parser.add_argument("--rehearse", action="store_true", help="at small sizes, on any device")
    parser.add_argument("--out", type=Path, help="the page; by default docs/<the card's name>.md")
    arguments = parser.parse_args()
    if arguments.prepare:
        size = offline.download(arguments.wheels, arguments.without)
        print(f"{arguments.wheels} has {size / 2**20:.1f} MiB of wheels.")
        return
    of_rejax = sorted(arguments.wheels.glob("rejax/*.whl"))
    if not of_rejax and not (harness.REJAX / "ready").exists():
        sys.exit(f"{arguments.wheels} has no rejax. Run --prepare, where there is a network.")
    harness.prepare_rejax(of_rejax)

    started = time.monotonic()
    harness.DEADLINE = started + SECONDS * (3 if arguments.rehearse else 1)
    platform, name = device_name()
    if platform != "gpu" and not arguments.rehearse:
        sys.exit("JAX finds no GPU. Install jaxtune's cuda extra, or try this with --rehearse.")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # rejax would use only one
    lines, passes = zip(*qualify(arguments.rehearse), strict=True)

    command = "python benchmarks/accelerator.py" + (" --rehearse" if arguments.rehearse else "")
    seconds = time.monotonic() - started
    page = [f"# {name}", "", f"From `{command}`, in {seconds:.0f} s, with {harness.machine()}.", ""]
    page += ["| Check | Outcome | Passed |", "|---|---|---|", *lines, ""]
    folder = harness.HERE.parent / ("runs" if arguments.rehearse else "docs")
    out = arguments.out or folder / f"{re.sub(r'[^a-z0-9]+', '-', name.lower())}.md"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text("\n".join(page))
    print(f"Wrote {out}.")
    sys.exit(0 if all(passes) else 1)


if __name__ == "__main__":
    main()
