"""Does PBT ship a better agent than its controls do? Stop it at any time, and run it again.

In each repeat, all tuners have the same seed, and all populations the same first draws. They take
the same steps, evaluations included. What counts is the run's best agent, on new episodes.

The first draws are Sobol's, as a portfolio would make half of them the same in every repeat.
"""

import argparse
import gc
import json
import shutil
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from harness import figure
from quality import with_interval

import jaxtune as jt
from jaxtune.config.source import Source
from jaxtune.core.data_files import watching_data
from jaxtune.core.kept_code import keeping_code
from jaxtune.engine.devices import backend, disk_cache
from jaxtune.run.sizer import Sizer
from jaxtune.run.training.trainer import EngineTrainer
from jaxtune.run.whole_run import run_to_the_end
from jaxtune.setup.hardware import hardware_for
from jaxtune.setup.plan import Plan, plan_for
from jaxtune.setup.resolve import resolve, with_another_search_size
from jaxtune.store.folder import claimed

EPISODES_TO_JUDGE = 256
SMALL = {"net_arch": [32, 32]}
FIXED_LOOPS = SMALL | {"n_steps": 64, "n_epochs": 4, "batch_size": 128}
REACTOR = f"{harness.HERE}/workloads/users/cstr_env.py:CSTR"


def task(env, algo, steps, hparams):
    return {"env": env, "algo": algo, "total_steps": steps, "hparams": hparams}


TASKS = {
    "Pendulum": task("Pendulum-v1", "ppo", 20_480, SMALL),
    "Reacher": task("Reacher-misc", "ppo", 40_960, SMALL),
    "PointRobot": task("PointRobot-misc", "ppo", 40_960, FIXED_LOOPS),
    "Breakout": task("Breakout-MinAtar", "ppo", 20_480, FIXED_LOOPS),
    "Reactor": task(REACTOR, "ppo", 20_480, FIXED_LOOPS),
    "Acrobot": task("Acrobot-v1", "dqn", 6_400, SMALL),
}
# These played no part in choosing the defaults. Keep it so.
KEPT_ASIDE = {
    "Asterix": task("Asterix-MinAtar", "ppo", 20_480, FIXED_LOOPS),
    "CartPole": task("CartPole-v1", "a2c", 5_120, SMALL),
}
CONTROL, LONGER = "left alone", "left alone, for four times the steps"
LONGER_REPEATS = 4


def tuners(steps):
    return {
        CONTROL: {},
        "pbt": {"scheduler": "pbt"},
        "falling rate": {"hparams": {"lr_schedule": "linear"}},
        "auto": {"search": "auto"},
        "copying only": {"scheduler": {"type": "pbt", "mutate": []}},
        "pb2": {"scheduler": "pb2"},
        # Its default of 100 rounds would spend all of the steps on evaluations.
        "mfpbt": {
            "scheduler": {"type": "mfpbt", "interval": steps // 10, "periods": [1, 2, 3, 5]},
        },
        LONGER: {"total_steps": 4 * steps},  # which shows how far the task is from its ceiling
    }


@dataclass(frozen=True)
class CompiledOnce(Plan):
    """Repeats share their programs, as loading one takes longer than a repeat does."""

    programs: dict = field(default_factory=dict)

    def program_for(self, cohort):
        if cohort not in self.programs:
            self.programs[cohort] = super().program_for(cohort)
        return self.programs[cohort]


class Judging(EngineTrainer):
    """Scores the chosen agent in that program too, on batches that no play-off reaches."""

    def confirm(self, agents):
        state, episodes = agents[0].state, self.plan.spec.experiment.eval.episodes
        batches = range(10**6, 10**6 + EPISODES_TO_JUDGE // episodes)
        with self.playing(agents[:1]) as play:
            self.score = np.mean([x for each in play([0], batches) for x in each.episodes.returns])
        self.evaluated_steps = float(state.metrics["length"].sum()) * episodes

    def play_original(self, agent, batches, episodes):
        return None


def spec_of(task, tuner, members):
    def with_trials(trials):
        source = Source()
        source.update(task | {"space": "default", "search": "sobol", "validate": None})
        source.update(tuner | {"trials": trials})
        return resolve(source)

    spec = with_trials(members)
    if tuner.get("search") != "auto":
        return spec
    # Trials that halving stops cost less, so there are more of them.
    wanted = members * task["total_steps"]
    spec = with_trials(3 * members)
    return with_trials(3 * members * wanted // spec.job.planned_steps(spec.sizes))


def one_repeat(plan, repeat, folder):
    experiment = plan.spec.experiment.model_copy(update={"seed": repeat})
    spec = with_another_search_size(replace(plan.spec, experiment=experiment), plan.spec.sizes)
    trainer = Judging(replace(plan, spec=spec))
    shutil.rmtree(folder, ignore_errors=True)
    with claimed(folder) as out:
        run_to_the_end(spec, trainer, Sizer(), out, lambda progress: None, [])
    summary = jt.load(folder).summary
    shutil.rmtree(folder)
    steps = summary["env_steps"] + trainer.evaluated_steps + summary["play_off"]["steps"]
    return {"repeat": repeat, "score": float(trainer.score), "steps": steps}


def repeats_of(task, tuner, members, repeats, path):
    rows = json.loads(path.read_text()) if path.exists() else []
    if len(rows) < repeats:
        spec = spec_of(task, tuner, members)
        plan = CompiledOnce(**vars(plan_for(spec, hardware_for(spec.experiment.run))))
    for repeat in range(len(rows), repeats):
        rows.append(one_repeat(plan, repeat, path.with_suffix("")))
        (draft := path.with_suffix(".draft")).write_text(json.dumps(rows))
        draft.replace(path)
    return pd.DataFrame(rows[:repeats])


def report(title, rows):
    print(f"\n{title}")
    by_tuner = rows.pivot_table("score", "tuner", "task", sort=False)
    print(by_tuner.to_string(float_format="{:.4g}".format))
    rows = rows[rows["tuner"] != LONGER]
    scores = rows.pivot_table("score", "repeat", ["tuner", "task"], sort=False)
    steps = rows.pivot_table("steps", "task", "tuner")
    unit, interval = scores[CONTROL].std(), "{:.2f} ({:.2f} to {:.2f})".format
    for name in rows["tuner"].unique()[1:]:
        gains, share = (scores[name] - scores[CONTROL]) / unit, steps[name] / steps[CONTROL]
        told = f"{interval(*with_interval(gains))}, in {share.mean():.2f} of the steps"
        figure(f"{name} over {CONTROL}", told)
        for each in gains if name == "pbt" else ():
            figure(f"  on {each}", interval(*with_interval(gains[[each]])))
    for name in rows["tuner"].unique()[2:]:
        figure(f"pbt over {name}", interval(*with_interval((scores["pbt"] - scores[name]) / unit)))


def main():
    every_task = TASKS | KEPT_ASIDE
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/pbt"))
    parser.add_argument("--repeats", type=int, default=24)
    parser.add_argument("--members", type=int, default=16)
    parser.add_argument("--tasks", nargs="+", choices=every_task, default=[*every_task])
    parser.add_argument("--skip", nargs="+", choices=[*tuners(0)][1:], default=[], help="tuners")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    gc.set_threshold(200_000)
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    backend.start(None)
    disk_cache.cache_compiled_programs()
    harness.heading(f"{arguments.repeats} paired repeats. Gains are in the control's deviations")
    tables = []
    for name in arguments.tasks:
        for label, tuner in tuners(every_task[name]["total_steps"]).items():
            if label not in arguments.skip:
                repeats = LONGER_REPEATS if label == LONGER else arguments.repeats
                path = arguments.out / f"{name}, {arguments.members} members, {label}.json"
                with keeping_code(), watching_data():
                    rows = repeats_of(every_task[name], tuner, arguments.members, repeats, path)
                tables.append(rows.assign(task=name, tuner=label))
    rows = pd.concat(tables)
    for title, names in [("The tasks", TASKS), ("The tasks kept aside", KEPT_ASIDE)]:
        if len(its := rows[rows["task"].isin(names)]):
            report(title, its)


if __name__ == "__main__":
    main()
