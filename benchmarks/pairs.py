"""Every pair of features in at least one tiny run, which must work or be refused before compiling.

It needs the `test` extra and mpe2. Each run is exported, evaluated, and retrained from best.yaml.
"""

import argparse
import itertools
import random
import subprocess
import sys
import warnings

import harness
import numpy as np
import onnxruntime
from harness import EXPERIMENTS

import jaxtune as jt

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
}
SEARCHES = {name: name for name in ("sobol", "random", "auto", "tpe", "gp", "warm")} | {
    "optuna": {"type": "optuna.samplers:NSGAIISampler", "seed": 0},
    "own": f"{EXPERIMENTS}/hill_climbing.py:HillClimbing",
}
SCHEDULERS = {
    "none": None,
    "halving": "halving",
    **{name: {"type": name, "interval": 64} for name in ("pbt", "pb2", "mfpbt")},
    "own": {"type": f"{EXPERIMENTS}/median_stopping.py:MedianStopping", "interval": 64},
}
SPREAD = "mpe2.simple_spread_v4:parallel_env"
# With discrete actions, and with continuous ones.
ENVS = {
    "gymnax": ("CartPole-v1", "Pendulum-v1"),
    "gymnasium": ("gymnasium:CartPole-v1", "gymnasium:Pendulum-v1"),
    "workers": ("gymnasium:CartPole-v1", "gymnasium:Pendulum-v1"),
    "own": (f"{EXPERIMENTS}/shaped_car.py:ShapedCar", "brax:inverted_pendulum"),
    "masks": (f"{harness.HERE}/workloads/masked.py:MaskedCartPole",) * 2,
    "many": (
        {"id": "Battle", "kwargs": {"map_size": 16, "max_cycles": 10}},
        {"id": "jaxmarl:MPE_simple_spread_v3", "kwargs": {"action_type": "Continuous"}},
    ),
    "pettingzoo": (SPREAD, {"id": SPREAD, "kwargs": {"continuous_actions": True}}),
}
FEATURES = {
    "learner": [*LEARNERS],
    "search": [*SEARCHES],
    "scheduler": [*SCHEDULERS],
    "env": [*ENVS],
    "init_from": [False, True],
    "budget": [False, True],
    "resume": [False, True],
}
# Pairs that do not go together, with some words of the reason.
REFUSED = {
    (("learner", "sac"), ("env", "masks")): "take no mask",
    (("learner", "own"), ("env", "masks")): "take no mask",
    (("learner", "own"), ("env", "many")): "alive",
    (("learner", "own"), ("env", "pettingzoo")): "alive",
} | {
    (("search", search), ("scheduler", scheduler)): "no results to learn from"
    for search in ("tpe", "gp", "optuna", "own")
    for scheduler in ("pbt", "pb2", "mfpbt")
}


def pairs_in(case):
    return set(itertools.combinations(case.items(), 2))


def cases():
    """Few runs that hold every pair, picked greedily. Slow ones, with a budget, come last."""
    every = [dict(zip(FEATURES, x, strict=True)) for x in itertools.product(*FEATURES.values())]
    refused = [next(c for c in every if pair in pairs_in(c)) for pair in REFUSED]
    allowed = [case for case in every if not pairs_in(case) & REFUSED.keys()]
    random.Random(0).shuffle(allowed)
    picked, covered = [], set()
    for budget in (False, True):
        options = [(case, pairs_in(case)) for case in allowed if case["budget"] == budget]
        while (best := max(options, key=lambda x: len(x[1] - covered)))[1] - covered:
            picked.append(best[0])
            covered |= best[1]
    return refused + picked


def experiment(case, folder):
    algo, hparams = LEARNERS[case["learner"]]
    keys = {
        "env": ENVS[case["env"]][algo == "sac"],
        "algo": algo,
        "total_steps": 256,
        "trials": 16,
        "hparams": hparams | {"learning_rate": jt.Range(1e-4, 1e-2, log=True)},
        "eval": {"episodes": 2, "every": 64, "max_steps": 25},
    }
    if case["env"] == "workers":
        keys["run"] = {"compile_env": False}
    if case["env"] == "masks":
        keys["mask_actions"] = True
    if case["init_from"] or case["search"] == "warm":
        jt.tune(keys, seed=1, validate=None, out=folder / "earlier", quiet=True)
    keys |= {"search": SEARCHES[case["search"]], "scheduler": SCHEDULERS[case["scheduler"]]}
    if case["search"] == "warm":
        keys["search"] = {"warm_start": folder / "earlier"}
    if case["init_from"]:
        keys["init_from"] = folder / "earlier"
    if case["budget"]:
        del keys["trials"]
        keys["budget"] = "60s"
    return keys


class Interruption(Exception):
    pass


def interrupt(rows):
    if rows["step"].max() >= 128:
        raise Interruption


def check_export(result, path):
    result.export(path)
    session, policy = onnxruntime.InferenceSession(path), result.policy()
    space, rng = policy.observation_space, np.random.default_rng(0)
    obs = rng.normal(size=(50, *space.shape)).astype(np.float32)
    sizes = {each.name: each.shape[-1] for each in session.get_inputs()}
    masks = {"action_masks": rng.random((50, 4)).argsort() < 2} if "action_masks" in sizes else {}
    state = {"state": np.zeros((50, sizes["state"]), np.float32)} if "state" in sizes else {}
    actions = session.run(["action"], {"observation": obs} | masks | state)[0]
    expected, _ = policy.predict(obs, deterministic=True, **masks)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def check(case):
    folder = harness.scratch_folder()
    keys, out = experiment(case, folder), folder / "run"
    if refused := pairs_in(case) & REFUSED.keys():
        with np.testing.assert_raises_regex(jt.ConfigError, REFUSED[refused.pop()]):
            jt.tune(keys, out=out, quiet=True)
        assert not out.exists()
        return
    if case["resume"]:
        with np.testing.assert_raises(Interruption):
            jt.tune(keys, out=out, quiet=True, callbacks=[interrupt])
    result = jt.tune(keys, out=out, quiet=True)
    assert result.summary["status"] == "finished"
    assert set(result.members["status"]) <= {"finished", "stopped"}
    assert not result.metrics.duplicated(["trial", "seed", "step"]).any()
    assert np.isfinite([result.best.validation["mean"], result.evaluate(episodes=2).mean]).all()
    if case["resume"] and not case["budget"] and not result.summary["env_on_host"]:
        unbroken = jt.tune(keys, out=folder / "unbroken", quiet=True)
        for table in ("members", "metrics", "lineage", "validation"):
            assert getattr(result, table).equals(getattr(unbroken, table)), table
    check_export(result, folder / "policy.onnx")
    assert jt.tune(out / "best.yaml", out=folder / "again", quiet=True).best is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=int, help="Run only this one, in this process.")
    parser.add_argument("--first", type=int, default=0, help="Skip the cases before this one.")
    args, every = parser.parse_args(), cases()
    if args.case is not None:
        warnings.simplefilter("ignore", jt.JaxtuneWarning)
        return check(every[args.case])
    failed = 0
    for nth, case in [*enumerate(every)][args.first :]:
        command = ["timeout", "900", sys.executable, __file__, "--case", str(nth)]
        run = subprocess.run(command, capture_output=True, text=True)
        names = " ".join(k if v is True else f"{k}={v}" for k, v in case.items() if v)
        verdict = f"FAILED\n{run.stderr[-1500:]}" if run.returncode else "ok"
        print(f"{nth:2} of {len(every)}: {names}: {verdict}", flush=True)
        failed += run.returncode != 0
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
