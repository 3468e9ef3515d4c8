"""How often the host would wait for an H100 in a whole run, beside the first release; and padding.

Where loops have no fixed length, the count depends on the data. So the accelerator's plan runs on
the CPU, and counts each turn of such a loop and each branch. None of this is a speed.
"""

import harness
from harness import FIRST_RELEASE

# The counts do not depend on the network, and with a narrow one a CPU is done sooner.
NARROW = {"net_arch": [8]}


def counted(verdicts, experiment, **keys):
    job = {"experiment": experiment, "keys": keys}
    versions = map(harness.importing_from, (harness.HERE.parent, harness.first_release()))
    now, then = (
        harness.peer(None, "count_waits.py", job, JAX_PLATFORMS="cpu", **env).output
        for env in versions
    )
    for name, run in (("now", now), (FIRST_RELEASE, then)):
        waits = "{train:,} in training and {evaluate:,} in evaluating".format(**run["waits"])
        verdicts.figure(f"{name}: waits in {run['steps']:,} steps", waits)
        real, computed = map(sum, zip(*run["samples"].values(), strict=True))
        shares = ", ".join(f"{k} {1 - a / b:.0%}" for k, (a, b) in run["samples"].items())
        verdicts.figure(f"{name}: padding", f"{1 - real / computed:.0%} ({shares})")
    ratio = sum(now["waits"].values()) / sum(then["waits"].values())
    verdicts.check(f"waits to those of {FIRST_RELEASE}", ratio, at_most=0.1)


def default_space(verdicts):
    print("space: default, 1,000 trials")
    experiment = {"env": "CartPole-v1", "space": "default", "trials": 1000, "total_steps": 20_480}
    counted(verdicts, experiment, hparams=NARROW, eval={"every": 4096})


def battle(verdicts):
    print("battle_pbt.yaml, for a tenth of its steps")
    experiment = str(harness.EXPERIMENTS / "battle_pbt.yaml")
    counted(verdicts, experiment, hparams=NARROW, total_steps=20_480, scheduler=None)


if __name__ == "__main__":
    harness.run_parts(__doc__, "Waits, counted", default_space, battle)
