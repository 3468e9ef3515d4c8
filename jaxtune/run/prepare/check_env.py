"""``jaxtune check-env``: playing an environment at random, and saying what is wrong with it."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.config.references import resolve
from jaxtune.config.schema import Run
from jaxtune.config.source import env_written_as
from jaxtune.core.arrays import select
from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.parsing import size_text
from jaxtune.core.types import PyTree
from jaxtune.engine.environments import env_from, episode_limit, located, workers_for
from jaxtune.engine.member import bytes_of
from jaxtune.envs.checked import CheckedEnv, Episode, random_actions
from jaxtune.envs.findings import Finding, Sample, findings_in
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.vector import StepResult, VectorEnv
from jaxtune.envs.host.worker import StepBatch, action_dtype
from jaxtune.envs.registry import AnyEnv
from jaxtune.envs.spaces import as_arrays, describe

_COPIES, _FEWEST_STEPS, _MOST_STEPS, _STEPS_A_CALL = 16, 200, 10_000, 50
_MOST_SECONDS, _MOST_BYTES = 3.0, 200_000_000
_LARGE_STATE = 1_000_000


def check_environment(written: str) -> list[Finding]:
    """All that the checks find. Raises ConfigError only if `written` names nothing."""
    spec = located(env_written_as(written), Path.cwd())
    if resolve(spec.id) is None:
        raise ConfigError("is missing. Name an environment.", ("id",))
    findings = []
    try:
        env = env_from(spec)
        told = f"observes {describe(env.spaces.observation)}, takes {describe(env.spaces.action)}"
        findings.append(
            Finding("ok", "spaces", f"{told}; teams {env.teams}" if env.teams else told)
        )
        for finding in _on_host(env) if isinstance(env, HostEnv) else _compiled(env):
            findings.append(finding)
    except ConfigError as error:
        findings.append(Finding("FAIL", "playing" if findings else "setting up", str(error)))
    return findings


def _steps_to_play(env: AnyEnv) -> int:
    return min(max(episode_limit(env.max_steps) + 1, _FEWEST_STEPS), _MOST_STEPS)


def _compiled(env: CheckedEnv) -> Iterator[Finding]:
    def play(key: jax.Array, episode: Episode, params: PyTree) -> tuple[Episode, PyTree]:
        def step(episode: Episode, key: jax.Array) -> tuple[Episode, PyTree]:
            action_key, step_key, reset_key = jax.random.split(key, 3)
            action = random_actions(env.spaces.chosen, action_key, *env.agent_axis)
            raw = env.original.step(step_key, episode.state, env.spaces.act(action), params[0]).obs
            raw = as_arrays(env.spaces.observation, raw, jnp)
            outcome = env.step(step_key, episode, action, params)
            done = outcome.terminated | outcome.truncated
            after = select(done, env.start(reset_key, params), outcome.episode)
            ends = outcome.terminated, outcome.truncated
            return after, (raw, outcome.reward, *ends, outcome.episode.alive)

        return jax.lax.scan(step, episode, jax.random.split(key, _STEPS_A_CALL))

    keys = jax.random.split(jax.random.key(0), (1 + _MOST_STEPS // _STEPS_A_CALL, _COPIES))
    with users_code("compiling it for many copies"):
        episodes = jax.jit(jax.vmap(env.start, (0, None)))(keys[0], env.params)
        call = jax.jit(jax.vmap(play, (0, 0, None))).lower(keys[0], episodes, env.params).compile()
    yield Finding("ok", "jit and vmap", "it compiles for many copies at once")
    first, parts, times = np.asarray(episodes.obs), list[PyTree](), []
    while len(parts) * _STEPS_A_CALL < _steps_to_play(env) and bytes_of(parts) < _MOST_BYTES:
        key, started = keys[1 + len(parts)], time.perf_counter()
        episodes, part = jax.block_until_ready(call(key, episodes, env.params))
        times.append(time.perf_counter() - started)
        parts.append(part)
    obs, *rest = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *parts)
    yield from findings_in(env, Sample(first, obs, *rest))
    if (size := bytes_of(episodes.state) // _COPIES) > _LARGE_STATE:
        mend = "Keep data that never changes out of it, as an attribute or in params."
        yield Finding("warn", "state", f"every copy holds {size_text(size)} of it. {mend}")
    rate = _COPIES * _STEPS_A_CALL / min(times)
    yield Finding("ok", "speed", f"{rate:,.0f} steps a second, in {_COPIES} copies on one device")


def _on_host(env: HostEnv) -> Iterator[Finding]:
    yield Finding("note", "jit and vmap", "no: it is Python, and is stepped in worker processes")
    shape = (_steps_to_play(env), _COPIES, 1)
    actions = np.asarray(random_actions(env.spaces.chosen, jax.random.key(0), *shape))
    # First in workers, which survive a crash or a hang.
    with closing(workers_for(Run(), env)) as workers:
        envs, every = VectorEnv(workers, env, (_COPIES, 1), resets=True), np.ones(_COPIES, bool)

        def checked(result: StepResult) -> StepBatch[np.ndarray]:
            if result.failures:
                raise ConfigError(min(result.failures.items())[1].rstrip())
            return StepBatch.of(result.rows)

        seeds = np.maximum(np.arange(_COPIES), 1)[:, None]  # the first two alike
        first = checked(envs.reset(every, seeds)).first_obs
        started, steps = time.perf_counter(), 0
        while steps < len(actions) and time.perf_counter() - started < _MOST_SECONDS:
            checked(envs.step(every, actions[steps]))
            steps += 1
        rate = steps * _COPIES / (time.perf_counter() - started)
        speed = f"{rate:,.0f} steps a second, in {len(workers)} workers"
    if np.array_equal(first[0], first[1], equal_nan=True):
        yield Finding("ok", "seeding", "equal seeds give equal starts")
    else:
        yield Finding(
            "warn",
            "seeding",
            "equal seeds give different starts, so runs will not repeat. Call "
            "super().reset(seed=seed), and draw from self.np_random.",
        )
    with users_code("the environment"):
        stats = _play_here(env, actions.reshape(-1, *actions.shape[3:]))
    yield from findings_in(env, Sample(first, *stats))
    yield Finding("ok", "speed", speed)


def _play_here(env: HostEnv, actions: np.ndarray) -> PyTree:
    """Workers hand on only what learners see, and here the raw observations are wanted."""
    copy, rows, deadline = env.factory.make(), [], time.monotonic() + _MOST_SECONDS
    copy.reset(seed=0)
    for action in env.spaces.act(actions[: 2 * _steps_to_play(env)]).astype(action_dtype(copy)):
        obs, reward, terminated, truncated, _ = copy.step(action)
        raw = as_arrays(env.spaces.observation, obs)
        rows.append((raw, np.ravel(reward)[0], bool(terminated), bool(truncated)))
        if terminated or truncated:
            copy.reset()
        if time.monotonic() > deadline:
            break
    getattr(copy, "close", lambda: None)()
    return jax.tree.map(lambda *x: np.stack(x)[None], *rows)
