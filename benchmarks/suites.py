"""Jumanji, Craftax and MuJoCo Playground through jaxtune, beside each suite's own loop.

Where the suites are not installed, it runs in an environment of its own that has them.
"""

import importlib.util
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import harness
import numpy as np
from harness import figure

SUITES = ("jumanji", "craftax", "mujoco_playground")
EPISODES, LIMIT = 4, 12
CRAFTAX = [
    ("Craftax-Classic-Symbolic-v1", False),
    ("Craftax-Classic-Symbolic-v1", True),
    ("Craftax-Classic-Pixels-v1", False),
    ("Craftax-Symbolic-v1", False),
]
# Its locomotion and manipulation environments download their robots.
PLAYGROUND = [
    ("CartpoleBalance", {}),
    ("CartpoleSwingup", {"impl": "warp"}),
    ("PendulumSwingup", {"action_repeat": 5}),
    ("AcrobotSwingup", {}),
    ("PointMass", {}),
    ("BallInCup", {}),
    ("FingerSpin", {}),
    ("HopperHop", {}),
    ("WalkerWalk", {}),
]
MAKERS = {
    "jumanji": "import jumanji\nenv = jumanji.make('Snake-v1', time_limit={limit})",
    "craftax": "from craftax.craftax_env import make_craftax_env_from_name as make\n"
    "env = make('Craftax-Classic-Symbolic-v1', auto_reset={limit} == 50)",
    "playground": "from mujoco_playground import registry\nenv = registry.load("
    "'CartpoleBalance', config_overrides=dict(impl='jax', episode_length={limit}))",
}


def flat(obs):
    """A suite's observation as a network sees it: its arrays by name, laid flat and joined."""
    if hasattr(obs, "shape"):
        return np.ravel(obs).astype(np.float32)
    fields = obs._asdict() if hasattr(obs, "_asdict") else vars(obs)
    return np.concatenate([flat(fields[name]) for name in sorted(fields)])


def compare(label, env, reset, step, params=(), tolerance=1e-6):
    """Play random legal actions through jaxtune, and through the suite's own functions.

    `reset(key)` gives a state and an observation. `step(key, state, action)` gives a state, an
    observation or None, the reward, terminated, truncated and the info.
    """
    import jax

    from jaxtune.config.schema import EnvSpec
    from jaxtune.envs.episodes import random_legal_actions
    from jaxtune.task.runtimes.choosing import runtime_for

    ours = runtime_for(EnvSpec(id=env, params=dict(params))).env
    if ours.mask_offers:
        ours.apply_masks()
    start, go_on = jax.jit(ours.start), jax.jit(ours.step)
    draw = jax.jit(lambda key, mask: random_legal_actions(ours.spaces, key, mask))
    worst, counts = 0.0, Counter()

    def note(found, wanted):
        nonlocal worst
        found, wanted = flat(np.asarray(found)), flat(wanted)
        worst = np.max([worst, *abs(found - wanted) / np.maximum(abs(wanted), 1)])

    for seed in range(EPISODES):
        key = jax.random.key(seed)
        episode, (state, obs), has_ended = start(key, ours.params), reset(key), False
        note(episode.obs, obs)
        while not has_ended:
            if hasattr(obs, "action_mask"):
                rows = np.reshape(obs.action_mask, (len(ours.spaces.options), -1))
                note(episode.mask, rows | ~rows.any(axis=1, keepdims=True))
            key, for_action, for_step = jax.random.split(key, 3)
            action = draw(for_action, episode.mask)
            # What Craftax's automatic reset leaves of the key for the step itself.
            splits = "EnvironmentAutoReset" in [kind.__name__ for kind in type(env).__mro__]
            own_key = jax.random.split(for_step)[0] if splits else for_step
            outcome = go_on(own_key, episode, action, ours.params)
            state, obs, reward, terminated, truncated, info = step(for_step, state, action)
            episode, has_ended = outcome.episode, terminated or truncated
            if obs is not None:
                note(episode.obs, obs)
            note(outcome.reward, reward)
            note(outcome.terminated, np.bool_(terminated))
            note(outcome.truncated & ~outcome.terminated, np.bool_(truncated))
            for name in info if has_ended else ():
                note(outcome.info[name], info[name])
            counts.update(steps=1, terminated=int(terminated), truncated=int(truncated))
    told = "{steps} steps, {terminated} ended, {truncated} cut".format_map(counts)
    harness.must_agree(f"{label}: {told}", worst, tolerance)
    jax.clear_caches()


def compare_jumanji(name, **kwargs):
    import jax
    import jumanji

    def make(**more):
        env = jumanji.make(name, **kwargs | more)
        return jumanji.wrappers.MultiToSingleWrapper(env) if env.reward_spec.shape else env

    env = make()
    limit = kwargs.get("time_limit", getattr(env, "time_limit", None))
    own_reset, own_step = jax.jit(env.reset), jax.jit(env.step)
    step_with_time = jax.jit(make(time_limit=limit + 1).step) if limit else own_step

    def reset(key):
        state, timestep = own_reset(jax.random.key_data(key))
        return state, timestep.observation

    def step(key, before, action):
        if np.ndim(action) < len(env.action_spec.shape):
            action = np.unravel_index(action, env.action_spec.num_values)
        action = np.asarray(action, env.action_spec.dtype)
        state, timestep = own_step(before, action)
        is_last = bool(timestep.last())
        terminated = is_last and bool(step_with_time(before, action)[1].last())
        ends = terminated, is_last and not terminated
        return state, timestep.observation, timestep.reward, *ends, timestep.extras or {}

    compare(name, env, reset, step)


def jumanji():
    """Every registered environment, with a short time limit where it has one."""
    import jumanji.wrappers
    from jumanji.environments.routing.sokoban.generator import ToyGenerator

    for name in sorted(jumanji.registered_environments()):
        kwargs = {"generator": ToyGenerator()} if "Sokoban" in name else {}  # or it downloads
        has_limit = hasattr(jumanji.make(name, **kwargs), "time_limit")
        compare_jumanji(name, **kwargs, **{"time_limit": LIMIT} if has_limit else {})
    compare_jumanji("Snake-v1", num_rows=3, num_cols=3)  # where it gets trapped
    compare_jumanji("MMST-v0")


def compare_craftax(name, auto_reset):
    from craftax.craftax_env import make_craftax_env_from_name

    env, limit = make_craftax_env_from_name(name, auto_reset), 160  # some die before, some do not
    params = replace(env.default_params, max_timesteps=limit)

    def step(key, before, action):
        obs, state, reward, done, info = env.step(key, before, action, params)
        terminated = bool(done and (before.timestep + 1 < limit or ends(key, before, action)))
        obs = None if done and auto_reset else obs  # which is the next episode's
        return state, obs, reward, terminated, bool(done) and not terminated, info

    def ends(*given):
        return env.step(*given, replace(params, max_timesteps=limit + 1))[3]

    label = name.removeprefix("Craftax-") + ", auto" * auto_reset
    compare(label, env, lambda key: env.reset(key, params)[::-1], step, {"max_timesteps": limit})


def craftax():
    for name, auto_reset in CRAFTAX:
        compare_craftax(name, auto_reset)


def compare_playground(name, overrides):
    import jax
    from brax.envs.wrappers.training import EpisodeWrapper
    from mujoco_playground import registry

    overrides = {"impl": "jax", "episode_length": LIMIT} | overrides
    env = registry.load(name, config_overrides=overrides)
    limited = EpisodeWrapper(env, LIMIT, overrides.get("action_repeat", 1))
    own_reset, own_step = jax.jit(limited.reset), jax.jit(limited.step)

    def reset(key):
        state = own_reset(jax.random.key_data(key))
        return state, state.obs

    def step(key, before, action):
        state = own_step(before, action)
        truncated = bool(state.info["truncation"])
        ends = bool(state.done) and not truncated, truncated
        return state, state.obs, state.reward, *ends, state.metrics

    compare(f"{name}, {overrides['impl']}", env, reset, step, tolerance=1e-3)


def playground():
    for name, overrides in PLAYGROUND:
        compare_playground(name, overrides)


def resuming():
    """A run from a file that is extended in a new process, beside one that ran unbroken."""
    import jaxtune as jt
    from jaxtune.store.saved_member import read_member

    for suite, maker in MAKERS.items():
        folder = harness.scratch_folder()
        (file := folder / "suite.py").write_text(maker.format(limit=50))
        sweep = [sys.executable, "-m", "jaxtune.sweep", "--quiet"]
        keys = [f"env={file}:env", "hparams.n_envs=4", "hparams.n_steps=32", "validate=null"]
        keys += ["eval.episodes=4", "eval.every=512", "eval.max_steps=50"]
        harness.timed([*sweep, *keys, "total_steps=1024", "--out", folder / "whole"])
        harness.timed([*sweep, *keys, "total_steps=512", "--out", folder / "parts"])
        harness.timed([*sweep, folder / "parts", "total_steps=1024"])
        whole, parts = (read_member(folder / run, 0).arrays for run in ("whole", "parts"))
        differing = sum(not np.array_equal(whole[name], parts[name]) for name in whole)
        harness.must_agree(f"{suite}: the checkpoint's {len(whole)} arrays", differing, 0)
        figure(f"{suite}: loaded, and scored", jt.load(folder / "parts").evaluate(episodes=4).mean)
        file.write_text(maker.format(limit=60))
        extended = [*sweep, folder / "parts", "total_steps=2048"]
        status = subprocess.run(extended, capture_output=True).returncode
        harness.must_agree(f"{suite}: a changed one is refused with status 2", abs(status - 2), 0)


def manual():
    """The examples of docs/suites.md, as they are written."""
    page = (harness.HERE.parent / "docs" / "suites.md").read_text()
    for nth, example in enumerate(re.findall(r"(?s)```python\n(.*?)```", page), 1):
        (file := harness.scratch_folder() / "example.py").write_text(example)
        subprocess.run([sys.executable, file], cwd=file.parent, check=True)
        figure(f"example {nth}", "ran")


if __name__ == "__main__":
    if not all(map(importlib.util.find_spec, SUITES)) and "--help" not in sys.argv:
        python = harness.peer_python("suites")
        subprocess.run([python, "-m", "pip", "install", "-qe", harness.HERE.parent], check=True)
        os.execv(python, [python, *sys.argv])
    harness.run_parts(__doc__, "JAX suites", jumanji, craftax, playground, resuming, manual)
