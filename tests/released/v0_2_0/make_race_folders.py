"""How 0.2.0 made its folders that were interrupted in a race. Never run it again, or edit it.

Each experiment is interrupted as its second round begins, and a copy is resumed to the end.
"""

import json
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest import mock

import jaxtune as jt
from jaxtune.run import stages
from tests.released.v0_2_0.make_folders import action_of
from tests.released.v0_2_0.script import COMMON, RATE, SWING

A2C = {"algo": "a2c", "hparams": RATE | {"n_envs": 2, "n_steps": 4, "net_arch": [4]}}
EXPERIMENTS = {
    "race": A2C | {"env": SWING, "trials": 32, "include": [{}]},
    "race-pbt": A2C
    | {"env": SWING, "trials": 4, "scheduler": jt.PBT(interval=32), "validate": {"retrainings": 8}},
    "race-gymnasium": A2C
    | {
        "env": {"id": "tests.released.v0_2_0.lane:Lane", "kwargs": {"config": {"duration": 4}}},
        "hparams": A2C["hparams"] | {"env": {"bonus": jt.Range(0.0, 0.5)}},
        "trials": 4,
        "validate": {"retrainings": 8},
    },
}


def main():
    retraining, actions = stages.retraining, {}

    def interrupting(study, leaders, nths):
        if nths.start:
            signal.raise_signal(signal.SIGINT)
        return retraining(study, leaders, nths)

    for name, keys in EXPERIMENTS.items():
        with suppress(KeyboardInterrupt), mock.patch.object(stages, "retraining", interrupting):
            jt.tune(COMMON | keys, out=name, quiet=True)
        kept = {stage: Path("kept", name, stage) for stage in ("interrupted", "finished")}
        shutil.copytree(name, kept["interrupted"])
        jt.tune(name, quiet=True)
        shutil.copytree(name, kept["finished"], ignore=shutil.ignore_patterns("report.html"))
        actions[name] = {stage: action_of(jt.load(path)) for stage, path in kept.items()}
    Path("kept/race-actions.json").write_text(json.dumps(actions, indent=1) + "\n")


if __name__ == "__main__":
    main()
