"""Checkpoints cost little."""

import time

import harness

from jaxtune.store.checkpoints import Checkpoints

STANDARD = harness.HERE / "workloads" / "standard.yaml"


def cost(verdicts):
    """The loop's own waits, plus all of the background write, as if nothing overlapped."""
    result = harness.sweep(STANDARD, "trials=256", "total_steps=102_400").output
    summary, checkpoints = result.summary, Checkpoints(result.path)
    newest, times = checkpoints.newest(), []
    for _ in range(3):
        started = time.perf_counter()
        Checkpoints(harness.scratch_folder()).begin_writing(newest)()
        times.append(time.perf_counter() - started)
    verdicts.figure(
        f"256 members, {summary['train_seconds']:.0f} s of training",
        f"{newest.number + 1} checkpoints",
    )
    verdicts.figure("writing one in the background", f"{min(times):.2f} s")
    verdicts.figure(
        "waiting for checkpoints and tables, in all", f"{summary['save_seconds']:.2f} s"
    )
    share = summary["save_seconds"] / summary["train_seconds"] + min(times) / 60
    verdicts.check("saving to training", 100 * share, at_most=2, unit="%")


if __name__ == "__main__":
    harness.run_parts(__doc__, "Durability", cost)
