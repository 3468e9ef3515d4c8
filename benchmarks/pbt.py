"""What PBT and PB2 cost beside training, and the PBT experiment at both ends of its size."""

import argparse

import harness

STANDARD = harness.HERE / "workloads" / "standard.yaml"
SEARCHED = ["hparams.gamma={low: 0.9, high: 0.999}", "hparams.clip_range={choice: [0.1, 0.2, 0.3]}"]
INTERVAL = 10_000


def cost(verdicts, kind, members, intervals):
    steps, scheduler = intervals * INTERVAL, f"scheduler={{type: {kind}, interval: {INTERVAL}}}"
    overrides = [scheduler, f"trials={members}", f"total_steps={steps}", f"eval.every={INTERVAL}"]
    summary = harness.sweep(STANDARD, *SEARCHED, *overrides).output.summary
    # No round follows the last interval, so each cost is taken for one interval.
    training = (summary["train_seconds"] - summary["schedule_seconds"]) / intervals
    a_round, name = summary["schedule_seconds"] / (intervals - 1), f"{kind}, {members:,} members"
    label = f"{name}: a round ({1000 * a_round:.0f} ms) to training"
    if kind == "pbt":
        verdicts.check(label, 100 * a_round / training, at_most=2, unit="%")
    else:
        verdicts.figure(label, f"{a_round / training:.2%}")
    verdicts.figure(
        f"{name}: evaluating to training", f"{summary['eval_seconds'] / intervals / training:.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("cost", "job"))
    only = parser.parse_args().only
    harness.heading("Population Based Training")
    verdicts = harness.Verdicts()
    for members, intervals in ((32, 10), (1024, 2)) if only != "job" else ():
        for kind in ("pbt", "pb2"):
            cost(verdicts, kind, members, intervals)
    for members in (4, 64) if only != "cost" else ():
        run = harness.sweep(harness.EXPERIMENTS / "pbt_ppo.yaml", f"trials={members}")
        result, name = run.output, f"pbt_ppo.yaml, {members} members"
        verdicts.figure(name, f"{run.seconds:.0f} s, best score {result.best.score:.1f}")
        verdicts.check(
            f"{name}: alive at the end",
            (result.members["status"] == "finished").sum(),
            at_least=members,
        )
    verdicts.exit()


if __name__ == "__main__":
    main()
