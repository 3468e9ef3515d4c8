"""`search: auto` beside Optuna, SMAC3 and DEHB, on the recorded runs that recorded.py describes.

A peer trains for as many steps as `auto` may. Then jaxtune picks the leaders among its trials and
validates them, just as it does its own. Peers' searches are kept in --out, and never run twice.
"""

import argparse
import json
import os
import zlib
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are tiny

import harness
import numpy as np
from recorded import (
    EVERY,
    TUNING_SEEDS,
    Replay,
    Tried,
    largest_within,
    tasks_in,
    validation_cost,
)

PEERS = ("Optuna", "SMAC3", "DEHB")
RESAMPLES = 2000
TURNS = 4  # of validating each search of a peer, and of `auto` on the same seeds


def auto_for(task, trainings):
    return largest_within("auto", task.places.shape[1], trainings)


def search_of(peer, task, repeat, trainings, folder):
    """What peers/tuners.py needs for one search."""
    replay = Replay(task, repeat)
    allowed = trainings - validation_cost(auto_for(task, trainings))
    return {
        "task": str(folder / f"{task.name}.npz"),
        "seeds": replay.seeds[:TUNING_SEEDS].tolist(),
        "trainings": allowed,
        "seed": zlib.crc32(replay.name.encode()) % 2**31,
        "out": str(folder / f"{peer} {allowed} {replay.name}.json"),
    }


def tried_by(search, replay):
    """The trial that crossed the search's allowance counts in full."""
    nearest, seeds, fidelities = np.transpose(json.loads(Path(search["out"]).read_text()))
    configs = [{f"x{k}": x for k, x in enumerate(at)} for at in replay.task.places[nearest]]
    return Tried(configs, replay.seen[nearest, seeds], fidelities * EVERY)


def mean_of(outcomes):
    """The regret and the trainings."""
    return np.mean([(x.regret, x.trainings) for x in outcomes], axis=0)


def by_auto(task, repeat, trainings):
    spec = auto_for(task, trainings)
    return mean_of(Replay(task, repeat, turn).run(spec) for turn in range(TURNS))


def by_peer(task, repeat, trainings, search):
    spec, replays = auto_for(task, trainings), (Replay(task, repeat, n) for n in range(TURNS))
    return mean_of(replay.validate(spec, tried_by(search, replay)) for replay in replays)


def compare(peer, cases, autos, trainings, folder):
    """The interval is from resampling the `cases`, each a task and a repeat."""
    searches = [search_of(peer, *case, trainings, folder) for case in cases]
    if missing := [search for search in searches if not Path(search["out"]).exists()]:
        job = {"tuner": peer, "searches": missing}
        harness.peer("tuners", "tuners.py", job, PYTHONHASHSEED="0")  # or SMAC3 would not repeat
    peers = [by_peer(*case, trainings, x) for case, x in zip(cases, searches, strict=True)]
    (ours, our_cost), (theirs, their_cost) = np.transpose(autos), np.transpose(peers)
    picks = np.random.default_rng(0).integers(len(cases), size=(RESAMPLES, len(cases)))
    low, high = np.quantile(ours[picks].mean(1) - theirs[picks].mean(1), [0.025, 0.975])
    told = f"{ours.mean():.3f} and {theirs.mean():.3f}: {ours.mean() - theirs.mean():+.3f}"
    told += f" ({low:+.3f} to {high:+.3f})"
    told += f", in {our_cost.mean():.1f} and {their_cost.mean():.1f} trainings"
    harness.figure(f"regret of auto and of {peer} at {trainings}", told)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, help="the .npz file")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--trainings", nargs="+", type=int, default=[16, 64, 256])
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path("runs/beside-tuners"))
    arguments = parser.parse_args()
    tasks = list(tasks_in(arguments.runs))
    arguments.out.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        np.savez(arguments.out / f"{task.name}.npz", places=task.places, scores=task.scores)
    harness.heading(f"{len(tasks)} tasks, {arguments.repeats} paired repeats each")
    cases = [(task, repeat) for repeat in range(arguments.repeats) for task in tasks]
    for trainings in arguments.trainings:
        autos = [by_auto(*case, trainings) for case in cases]
        for peer in arguments.peers:
            compare(peer, cases, autos, trainings, arguments.out)


if __name__ == "__main__":
    main()
