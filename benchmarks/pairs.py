"""Every pair of features in at least one tiny run, which must work or be refused before compiling.

It needs the `test` extra and mpe2. Each run is exported, evaluated, and retrained from best.yaml.
Stop it at any time, and run it again: it skips the cases that have passed.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
import onnxruntime
from harness import EXPERIMENTS, OFFLINE

import jaxtune as jt

WORKLOADS = harness.HERE / "workloads"
SMALL = {"n_envs": 2, "net_arch": [8]}
OFF_POLICY = SMALL | {"learning_starts": 16, "batch_size": 8, "train_freq": jt.Choice([2, 4])}
ROLLOUT = {"n_steps": jt.Choice([4, 8])}
LEARNERS = {
    "ppo": ("ppo", SMALL | ROLLOUT | {"n_epochs": 2, "norm_obs": True}),
    "lstm": ("ppo", SMALL | ROLLOUT | {"n_epochs": 1, "network": "lstm", "lstm_hidden_size": 4}),
    "a2c": ("a2c", SMALL | ROLLOUT),
    "dqn": ("dqn", OFF_POLICY),
    "sac": ("sac", OFF_POLICY),
    "own": (f"{EXPERIMENTS}/reinforce.py:Reinforce", {"n_envs": 2} | ROLLOUT),
    "extra_loss": (f"{WORKLOADS}/calm.py:Calm", SMALL | ROLLOUT | {"n_epochs": 1}),
    "function": (None, {}),
}
SEARCHES = {name: name for name in ("sobol", "random", "auto", "tpe", "gp", "warm")} | {
    "optuna": {"type": "optuna.samplers:NSGAIISampler", "seed": 0},
    "own": f"{EXPERIMENTS}/hill_climbing.py:HillClimbing",
}
SCHEDULERS = {
    "none": None,
    "halving": "halving",
    **{name: {"type": name, "interval": 64} for name in ("pbt", "pb2", "mfpbt")},
    "copying": {"type": "pbt", "interval": 64, "mutate": []},
    "own": {"type": f"{EXPERIMENTS}/median_stopping.py:MedianStopping", "interval": 64},
}
SPREAD = "mpe2.simple_spread_v4:parallel_env"
# With discrete actions, and with continuous ones.
ENVS = {
    "gymnax": ("CartPole-v1", "Pendulum-v1"),
    "gymnasium": ("gymnasium:CartPole-v1", "gymnasium:Pendulum-v1"),
    "workers": ("gymnasium:CartPole-v1", "gymnasium:Pendulum-v1"),
    "own": (f"{EXPERIMENTS}/shaped_car.py:ShapedCar", "brax:inverted_pendulum"),
    "masks": (f"{WORKLOADS}/masked.py:MaskedCartPole",) * 2,
    "many": (
        {"id": "Battle", "kwargs": {"map_size": 16, "max_cycles": 10}},
        {"id": "jaxmarl:MPE_simple_spread_v3", "kwargs": {"action_type": "Continuous"}},
    ),
    "pettingzoo": (SPREAD, {"id": SPREAD, "kwargs": {"continuous_actions": True}}),
    "opponent": (
        {"id": "Battle", "kwargs": {"map_size": 16, "max_cycles": 10}},
        {"id": "jaxmarl:MPE_simple_push_v3", "kwargs": {"action_type": "Continuous"}},
    ),
    "tasks": (["CartPole-v1", "gymnasium:Acrobot-v1"], ["Pendulum-v1", "gymnasium:Pendulum-v1"]),
}
CLONING = ("pbt", "pb2", "mfpbt", "copying")
FEATURES = {
    "learner": [*LEARNERS],
    "search": [*SEARCHES],
    "scheduler": [*SCHEDULERS],
    "env": [*ENVS],
    "init_from": [False, True],
    "budget": [False, True],
    "resume": [False, True],
    "more_trials": [False, True],
    "constraint": [False, True],
    "central": [False, True],
    "optimizer": [None, "muon", "optax:lion"],
    "kernels": ["auto", "xla"],
    "tracker": [None, "wandb", "mlflow"],
}
PLAIN = {name: options[0] for name, options in FEATURES.items()}


def refused(reason, **features):
    """Each pair of the two features' options, with some words of the `reason`."""
    options = ([(name, x) for x in features[name]] for name in FEATURES if name in features)
    return dict.fromkeys(itertools.product(*options), reason)


# Pairs that do not go together.
FUNCTION, ALONE = ["function"], ["gymnax", "gymnasium", "workers", "own", "masks", "tasks"]
REFUSED = {
    **refused("take no mask", learner=["sac", "own"], env=["masks"]),
    **refused("alive", learner=["own"], env=["many", "pettingzoo", "opponent"]),
    **refused("no results to learn", search=["tpe", "gp", "optuna", "own"], scheduler=CLONING),
    **refused("weights", scheduler=CLONING, env=["tasks"]),
    **refused("holds another experiment", scheduler=CLONING, more_trials=[True]),
    **refused("global state", env=ALONE, central=[True]),
    **refused("critic", learner=["dqn", "sac", "own"], central=[True]),
    **refused("optimizer", learner=["own"], optimizer=["muon", "optax:lion"]),
    **refused("beside train", learner=FUNCTION, env=FEATURES["env"][1:]),
    **refused("nothing can stop or clone", learner=FUNCTION, scheduler=FEATURES["scheduler"][1:]),
    **refused("its own first weights", learner=FUNCTION, init_from=[True]),
    **refused("cannot be timed", learner=FUNCTION, budget=[True]),
    **refused("critic", learner=FUNCTION, central=[True]),
    **refused("optimizer", learner=FUNCTION, optimizer=["muon", "optax:lion"]),
}


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def completed(pair, uncovered, rng):
    """A case with that pair and no refused one, which covers as many other pairs as it can."""
    while True:
        case = dict(pair)
        for name in rng.sample([*FEATURES], len(FEATURES)):
            options = [case[name]] if name in case else FEATURES[name]
            tried = [
                {x: (case | {name: o})[x] for x in FEATURES if x in (*case, name)} for o in options
            ]
            allowed = [x for x in tried if not pairs_in(x) & REFUSED.keys()]
            if not allowed:
                break
            # Of equals the first wins, which is the cheapest.
            case = max(allowed, key=lambda x: len(pairs_in(x) & uncovered))
        else:
            return case


def cases():
    """Few that hold every pair that is not refused, picked greedily."""
    every = (
        ((one, x), (other, y))
        for one, other in itertools.combinations(FEATURES, 2)
        for x, y in itertools.product(FEATURES[one], FEATURES[other])
    )
    wanted, picked, rng = [pair for pair in every if pair not in REFUSED], [], random.Random(0)
    while wanted:
        uncovered = set(wanted)
        tried = (completed(pair, uncovered, rng) for pair in rng.choices(wanted, k=20))
        picked.append(best := max(tried, key=lambda x: len(pairs_in(x) & uncovered)))
        wanted = [pair for pair in wanted if pair not in pairs_in(best)]
    return picked


def subject(case):
    """The keys that say what is trained, and how it is scored."""
    algo, hparams = LEARNERS[case["learner"]]
    hparams = hparams | {"learning_rate": jt.Range(1e-4, 1e-2, log=True)}
    hparams |= {"critic": "central"} if case["central"] else {}
    hparams |= {"optimizer": case["optimizer"]} if case["optimizer"] else {}
    keys = {"hparams": hparams, "trials": 16, "run": {"kernels": case["kernels"]}}
    if algo:
        keys |= {"algo": algo, "total_steps": 256}
        keys["eval"] = {"episodes": 2, "every": 64, "max_steps": 25}
    else:
        keys |= {"train": f"{WORKLOADS}/tiny.py:descend", "eval": {}}
    if algo or case["env"] != PLAIN["env"]:
        keys["tasks" if case["env"] == "tasks" else "env"] = ENVS[case["env"]][algo == "sac"]
    if case["env"] == "workers":
        keys["run"]["compile_env"] = False
    if case["env"] == "masks":
        keys["mask_actions"] = True
    if case["env"] == "opponent":
        keys["train_teams"] = ["agent", "adversary"] if algo == "sac" else ["red"]
    if case["constraint"]:
        keys["eval"]["constraints"] = {"length" if algo else "info.length": {"max": 24}}
    return keys


def experiment(case, folder, earlier=None):
    """Some features build on an `earlier` run, which is made unless it is given."""
    keys = subject(case)
    if not earlier and (case["init_from"] or case["search"] == "warm" or case["env"] == "opponent"):
        earlier = jt.tune(keys, seed=1, validate=None, out=folder / "earlier", quiet=True).path
    keys |= {"search": SEARCHES[case["search"]], "scheduler": SCHEDULERS[case["scheduler"]]}
    keys["run"]["tracker"] = case["tracker"]
    if case["search"] == "warm":
        keys["search"] = {"warm_start": earlier}
    if case["env"] == "opponent":
        keys["eval"]["opponent"] = earlier
    if case["init_from"]:
        keys["init_from"] = {"run": earlier, "task": 0} if case["env"] == "tasks" else earlier
        if case["env"] == "tasks":  # one agent must suit them all
            keys["tasks"] = [keys["tasks"][0], f"gymnasium:{keys['tasks'][0]}"]
    if case["budget"]:
        del keys["trials"]
        keys["budget"] = "60s"
    return keys


class Interruption(Exception):
    pass


def interrupt(rows):
    if rows["step"].max() >= 100:
        raise Interruption


def check_export(result, path, task):
    result.export(path, task=task)
    session, policy = onnxruntime.InferenceSession(path), result.policy(task=task)
    space, rng = policy.observation_space, np.random.default_rng(0)
    obs = rng.normal(size=(50, *space.shape)).astype(np.float32)
    sizes = {each.name: each.shape[-1] for each in session.get_inputs()}
    masks = {"action_masks": rng.random((50, 4)).argsort() < 2} if "action_masks" in sizes else {}
    state = {"state": np.zeros((50, sizes["state"]), np.float32)} if "state" in sizes else {}
    actions = session.run(["action"], {"observation": obs} | masks | state)[0]
    expected, _ = policy.predict(obs, deterministic=True, **masks)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def check_refusal(pair):
    folder, case = harness.scratch_folder(), PLAIN | dict(pair)
    keys, out = experiment(case, folder, earlier="random"), folder / "run"
    if case["more_trials"]:
        before = jt.tune(keys, out=out, quiet=True).metrics
        keys["trials"] *= 2
    with np.testing.assert_raises_regex(jt.ConfigError, REFUSED[pair]):
        jt.tune(keys, out=out, quiet=True)
    assert jt.load(out).metrics.equals(before) if case["more_trials"] else not out.exists()


def run(case, keys, out, callbacks=()):
    result = jt.tune(keys, out=out, quiet=True, callbacks=callbacks)
    if case["more_trials"]:
        trials = len(result.trials) + 8
        result = jt.tune(out, trials=trials, quiet=True)
        assert len(result.trials) == trials
    return result


def check(case):
    os.chdir(folder := harness.scratch_folder())  # where the trackers write
    keys, out = experiment(case, folder), folder / "run"
    if case["resume"]:
        with np.testing.assert_raises(Interruption):
            run(case, keys, out, [interrupt])
    result = run(case, keys, out)
    assert result.summary["status"] == "finished"
    assert set(result.members["status"]) <= {"finished", "stopped"}
    assert not result.metrics.filter(["trial", "task", "seed", "step"]).duplicated().any()
    assert np.isfinite(result.best.validation["mean"])
    if case["tracker"]:
        sent = [json.loads(x.read_text()) for x in out.glob("trackers/*/trial-*.json")]
        assert sum(x["points"] for x in sent) == len(result.metrics)
        assert [x["status"] for x in sent] == ["finished"] * len(result.trials)
    if case["resume"] and not case["budget"] and not result.summary["env_on_host"]:
        keys["run"]["tracker"] = None
        unbroken = run(case, keys, folder / "unbroken")
        for table in ("members", "metrics", "lineage", "validation"):
            assert getattr(result, table).equals(getattr(unbroken, table)), table
    if case["learner"] != "function":
        task = 1 if case["env"] == "tasks" else None
        assert np.isfinite(result.evaluate(episodes=2, task=task).mean)
        check_export(result, folder / "policy.onnx", task)
    again = jt.tune(out / "best.yaml", run={"tracker": None}, out=folder / "again", quiet=True)
    assert again.best is not None


def name_of(case):
    return " ".join(k if v is True else f"{k}={v}" for k, v in case.items() if v != PLAIN[k])


def passes(name, argument, passed):
    """In a process of its own. `passed` is the file of the names that have."""
    if name in passed.read_text().splitlines():
        return True
    command = ["timeout", "1200", sys.executable, __file__, "--case", argument]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | OFFLINE)
    print(
        f"{name}: " + (f"FAILED\n{ended.stderr[-1500:]}" if ended.returncode else "ok"), flush=True
    )
    with passed.open("a") as file:
        file.writelines([] if ended.returncode else [f"{name}\n"])
    return not ended.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", help="Run only this one, as JSON, or all the `refusals`.")
    parser.add_argument("--passed", type=Path, default=Path("runs/pairs.txt"))
    args = parser.parse_args()
    warnings.simplefilter("ignore", jt.JaxtuneWarning)
    if args.case == "refusals":
        return [check_refusal(pair) for pair in REFUSED]
    if args.case:
        return check(json.loads(args.case))
    args.passed.parent.mkdir(parents=True, exist_ok=True)
    args.passed.touch()
    jobs = {"the refusals": "refusals"} | {name_of(x): json.dumps(x) for x in cases()}
    print(f"{len(REFUSED)} refusals, and {len(jobs) - 1} runs", flush=True)
    with ThreadPoolExecutor(harness.CORES) as threads:
        outcomes = list(threads.map(lambda job: passes(*job, args.passed), jobs.items()))
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
