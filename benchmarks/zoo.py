"""rl-zoo's entries on their way in, and policies and configs on their way out."""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import yaml
from harness import figure

import jaxtune as jt

SEEDS = 5
EVALUATE_POLICY = """
import sys, gymnasium, jaxtune
from stable_baselines3.common.evaluation import evaluate_policy
policy = jaxtune.load(sys.argv[1]).policy()
print(evaluate_policy(policy, gymnasium.make("CartPole-v1"), n_eval_episodes=100, warn=False)[0])
"""
PUBLISHED = {
    "CartPole-v1": {"ppo": 500, "a2c": 500},
    "Acrobot-v1": {"ppo": -74, "a2c": -83},
    "MountainCar-v0": {"ppo": -110, "a2c": -111},
    "Pendulum-v1": {"ppo": -172, "a2c": -163},
    "MountainCarContinuous-v0": {"ppo": 88, "a2c": 91},
}


def zoo_file(algo):
    (folder,) = harness.peer_python("sb3").parent.parent.glob("lib/*/site-packages/rl_zoo3")
    return folder / "hyperparams" / f"{algo}.yml"


def jaxtune(*arguments):
    command = [sys.executable, "-m", "jaxtune", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def converted(algo, env):
    done, path = (
        jaxtune("convert", zoo_file(algo), "--env", env),
        harness.scratch_folder() / "x.yaml",
    )
    path.write_text(done.stdout)
    return path


def entries():
    """Run this where the environments are installed, or it only says that they are not."""
    from typer.testing import CliRunner

    from jaxtune.cli import app

    whole = planned = 0
    path = harness.scratch_folder() / "x.yaml"
    for algo in ("ppo", "a2c"):
        for env in [x for x in yaml.safe_load(zoo_file(algo).read_text()) if x != "default"]:
            done = CliRunner().invoke(app, ["convert", str(zoo_file(algo)), "--env", env])
            path.write_text(done.stdout)
            whole += not (problem := done.stderr.strip())
            if (
                not problem
                and (done := CliRunner().invoke(app, ["sweep", str(path), "--dry-run"])).exit_code
            ):
                problem = f"{done.stderr.strip().rpartition('error: ')[2] or done.exception!r}"
            planned += not problem
            if problem:
                figure(f"{algo}, {env}", problem.replace(str(path), "")[:170])
    figure("entries that convert whole", whole)
    figure("of those, pass --dry-run here", planned)


def scores_of(algo, env, *overrides):
    settings = f"seeds={SEEDS}", "eval.episodes=100", "eval.every=1e9", *overrides
    return harness.sweep(converted(algo, env), *settings).output


def told(scores):
    reach = 2.776 * statistics.stdev(scores) / SEEDS**0.5
    return f"{statistics.mean(scores):.1f} ± {reach:.1f} ({min(scores):.0f} to {max(scores):.0f})"


def returns():
    for env, published in PUBLISHED.items():
        for algo, theirs in published.items():
            scores = list(scores_of(algo, env).members["score"])
            figure(f"{algo}, {env}", f"{told(scores)}; published {theirs}")


def in_rl_zoo(algo, env, file, seeds):
    job = {"algo": algo, "env": env, "file": str(file), "seeds": seeds, "processes": harness.CORES}
    return harness.peer("sb3", "zoo_train.py", job).output


def unsteady_entry():
    """PPO's entry for MountainCarContinuous, seed by seed, here and in rl-zoo."""
    env = "MountainCarContinuous-v0"
    figure(f"ppo, {env}", [round(x) for x in scores_of("ppo", env).members["score"]])
    figure("in rl-zoo", [round(x) for x in in_rl_zoo("ppo", env, zoo_file("ppo"), SEEDS)])


def exported_entry():
    """The winner of a search on Acrobot, retrained on five seeds here and in rl-zoo."""
    path = harness.scratch_folder() / "search.yaml"
    search = {"env": "Acrobot-v1", "total_steps": 60_000, "space": "default", "trials": 16}
    search["search"] = "sobol"
    path.write_text(json.dumps(search))
    result = harness.sweep(path).output
    result.export(path.with_name("ppo.yml"))
    ours = harness.sweep(result.path / "best.yaml", f"seeds={SEEDS}", "eval.episodes=100").output
    figure("the winner, retrained here", told(list(ours.members["score"])))
    theirs = in_rl_zoo("ppo", "Acrobot-v1", path.with_name("ppo.yml"), SEEDS)
    figure("its entry, trained by rl-zoo", told(theirs))


def evaluate_policy():
    """Stable-Baselines3's function of that name runs a loaded policy, on Gymnasium's CartPole."""
    run = harness.sweep(harness.EXPERIMENTS / "ppo_cartpole.yaml", "hparams.norm_obs=true")
    python = harness.peer_python("sb3-with-jaxtune")
    subprocess.run([python, "-m", "pip", "install", "-q", harness.HERE.parent], check=True)
    mean = harness.timed([python, "-c", EVALUATE_POLICY, run.output.path]).output
    figure("evaluate_policy's mean return over 100 episodes", mean.strip())


def onnx():
    """Trained policies, in an environment that has only onnxruntime and NumPy."""
    envs = harness.HERE / "workloads" / "spaces.py"
    lstm = {"network": "lstm", "lstm_hidden_size": 32}
    cases = {
        "Box to Discrete, lstm": ("CartPole-v1", lstm | {"norm_obs": True}),
        "Box to Box, gSDE, 3 frames": ("Pendulum-v1", {"use_sde": True, "frame_stack": 3}),
        "Discrete to Discrete, masked": ("gymnasium:Taxi-v4", {"layer_norm": True}),
        "a grid, cnn": ("Breakout-MinAtar", {"network": "cnn"}),
        "an image, nature_cnn": (f"{envs}:Pixels", {"network": "nature_cnn"}),
        "a Dict to MultiDiscrete, nature_cnn": (f"{envs}:Nested", {"network": "nature_cnn"}),
        "a Tuple to MultiBinary": (f"{envs}:Switches", {}),
        "Battle's agent 3": ({"id": "Battle", "kwargs": {"map_size": 12}}, {}),
    }
    for name, (env, hparams) in cases.items():
        folder, many = harness.scratch_folder(), isinstance(env, dict)
        keys = {"env": env, "total_steps": 256, "eval": {"episodes": 1, "every": 256}}
        keys |= {"hparams": hparams | {"n_steps": 64, "n_epochs": 2, "learning_rate": 1e-3}}
        (folder / "x.yaml").write_text(
            json.dumps(keys | ({"policies": "independent"} if many else {}))
        )
        result = jt.load(harness.sweep(folder / "x.yaml").output.path)
        result.export(folder / "policy.onnx", agent=3 if many else None)
        wanted = _predicted(result.policy(agent=3 if many else None), "Taxi" in str(env), folder)
        found = harness.peer("onnxruntime", "onnx_run.py", {"folder": str(folder)}).output
        differ = (abs(np.array(found) - wanted) > 1e-4).reshape(1000, -1).any(axis=1).sum()
        harness.must_agree(f"{name}: actions, of 1,000", differ, 0)


def _predicted(policy, is_masked, folder):
    """Its actions on 10 steps of 100 random observations, which are saved in the folder."""
    rng, inputs = np.random.default_rng(0), {}

    def drawn(space, name):
        if isinstance(space, dict):
            return {key: drawn(part, f"{name}.{key}") for key, part in space.items()}
        if isinstance(space, tuple):
            return tuple(drawn(part, f"{name}.{nth}") for nth, part in enumerate(space))
        shape = (10, 100, *space.shape)
        if not isinstance(space, jt.Box):
            inputs[name] = rng.integers(getattr(space, "n", getattr(space, "nvec", 2)), size=shape)
        else:
            is_image = np.max(space.high) == 255
            inputs[name] = rng.integers(256, size=shape) if is_image else rng.normal(size=shape)
        return inputs[name]

    import jax

    obs, state, actions = drawn(policy.observation_space, "observation"), None, []
    if is_masked:
        inputs["action_masks"] = (rng.random((10, 100, 6)) < 0.5) | (np.arange(6) == 0)
    for t in range(10):
        now, mask = jax.tree.map(lambda x, t=t: x[t], (obs, inputs.get("action_masks")))
        action, state = policy.predict(now, state, deterministic=True, action_masks=mask)
        actions.append(action)
    np.savez(Path(folder, "inputs.npz"), **inputs)
    return np.array(actions)


if __name__ == "__main__":
    parts = entries, returns, unsteady_entry, exported_entry, evaluate_policy, onnx
    harness.run_parts(__doc__, "rl-zoo and ONNX", *parts)
