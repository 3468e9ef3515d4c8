"""How 0.2.0 made tests/store/release-0.2.0. Never run it again, or edit it.

Each experiment is interrupted, and a copy of its folder is resumed to the end.
"""

import json
import os
import shutil
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import jaxtune as jt
from tests.released.v0_2_0.script import COMMON, EXPERIMENTS, RATE

DUET = {
    "env": {"id": "tests.released.v0_2_0.duet:Duet", "teams": {"both": ["alto", "bass"]}},
    "algo": "a2c",
    "policies": "independent",
    "budget": "60s",
    "hparams": RATE | {"n_envs": 2, "n_steps": 4, "net_arch": [4]},
}


def action_of(result):
    policy = result.policy()
    obs = np.linspace(0.2, 0.8, policy.observation_space.shape[0])
    is_masked = isinstance(policy.action_space, jt.Discrete)
    masks = {"action_masks": np.ones(policy.action_space.n)} if is_masked else {}
    return policy.predict(obs, deterministic=True, **masks)[0].tolist()


def interrupt(interrupted, rows):
    if rows["step"].max() >= 64 and not interrupted:
        interrupted.append(True)
        signal.raise_signal(signal.SIGINT)


def main():
    os.environ["DUET_PAUSE"] = "0.03"
    actions = {}
    for name, keys in (EXPERIMENTS | {"pettingzoo-budget": DUET}).items():
        with suppress(KeyboardInterrupt):
            jt.tune(COMMON | keys, out=name, quiet=True, callbacks=[partial(interrupt, [])])
        stages = {stage: Path("kept", name, stage) for stage in ("interrupted", "finished")}
        shutil.copytree(name, stages["interrupted"])
        jt.tune(name, quiet=True)
        shutil.copytree(name, stages["finished"], ignore=shutil.ignore_patterns("report.html"))
        actions[name] = {stage: action_of(jt.load(path)) for stage, path in stages.items()}
    Path("kept/actions.json").write_text(json.dumps(actions, indent=1) + "\n")


if __name__ == "__main__":
    main()
