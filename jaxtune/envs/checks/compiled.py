"""The checks of a JAX environment."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import users_code
from jaxtune.core.parsing import size_text
from jaxtune.core.types import PyTree
from jaxtune.envs.adapters.gymnax import GymnaxEnv
from jaxtune.envs.adapters.playground import LOAD_FOR_JAX, PlaygroundEnv
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.checks.findings import (
    SAME_EPISODES,
    Finding,
    Sample,
    findings_in,
    steps_to_play,
)
from jaxtune.envs.checks.random_play import COPIES, STEPS_A_CALL, RandomPlay, Turn
from jaxtune.envs.host.generators import generators_of
from jaxtune.envs.masks import OR_NO_MASKS, has_legal_action, no_legal_action
from jaxtune.envs.spaces import as_arrays

_MOST_BYTES = 200_000_000
_LARGE_STATE = 1_000_000


def static_findings(env: CheckedEnv) -> Iterator[Finding]:
    """What shows without compiling or playing."""
    if env.spaces.masked and env.mask_source == "info":
        problem = (
            f"its mask is in {env.mask_offers[0]}, and only a step has an info, so an episode's "
            "first action could be illegal."
        )
        mend = "Give it by a method action_masks(state, params)."
        yield Finding("FAIL", "action_masks", f"{problem} {mend} {OR_NO_MASKS}")
    if isinstance(env.original, GymnaxEnv) and env.original.ignores_the_carts_mass:
        problem = "masscart has no effect, as gymnax's CartPole reads only total_mass."
        yield Finding("FAIL", "params", f"{problem} Set that to masscart + masspole.")
    if isinstance(env.original, PlaygroundEnv) and env.original.was_warp:
        problem = (
            "it is loaded for MuJoCo Warp, whose copies cannot be reset one by one, so it runs on "
            "MJX's JAX implementation, where contacts may differ."
        )
        yield Finding("warn", "impl", f"{problem} {LOAD_FOR_JAX}")
    if baked := env.hoisted.baked_bytes:
        problem = f"{size_text(baked)} of its data is behind a jit of its own, and so is baked"
        mend = "Remove that jit, or pass the data in params."
        yield Finding("warn", "data", f"{problem} into each program. {mend}")


def played_findings(
    env: CheckedEnv, seconds: float, options: dict[str, Any] | None = None
) -> Iterator[Finding]:
    """What random play shows, in about `seconds` after compiling with these `options`."""
    yield from _seeding(env)
    with users_code("compiling it for many copies"):
        play = RandomPlay(env, partial(_watched, env), options)
    yield Finding("ok", "jit and vmap", "it compiles for many copies at once")

    parts: list[PyTree] = []
    while len(parts) * STEPS_A_CALL < steps_to_play(env.max_steps):
        parts.append(play.go_on())
        if sum(play.times) > seconds or len(parts) * _bytes_of(parts[-1]) > _MOST_BYTES:
            break
    obs, seen, can_act, *rest = jax.tree.map(lambda *x: np.concatenate(x, axis=1), *parts)
    obs = [np.concatenate([a[seen[0]], b[seen[1]]]) for a, b in zip(*obs, strict=True)]
    yield from findings_in(env.spaces, env.max_steps, Sample(obs, *rest))
    if not can_act.all():
        yield Finding("FAIL", "action_masks", no_legal_action(env.name, env.mask_offers[0]))
    if (size := _bytes_of(play.episodes.state) // COPIES) > _LARGE_STATE:
        mend = "Keep data that never changes out of it, as an attribute or in params."
        text = f"every copy holds {size_text(size)} of it. {mend}"
        yield Finding("warn", "state", text, is_mild=True)
    rate = play.steps_a_second
    yield Finding("ok", "speed", f"{rate:,.0f} steps a second, in {COPIES} copies on one device")


def _watched(env: CheckedEnv, turn: Turn) -> PyTree:
    episode, outcome, params = turn.episode, turn.outcome, turn.params[0]
    # The raw observations are wanted, before anything has cut or scaled them.
    stepped = env.original.step(turn.step_key, episode.state, env.spaces.act(turn.action), params)
    raw = stepped.obs, env.original.reset(turn.reset_key, params)[1]
    obs = [as_arrays(env.spaces.observation, each, jnp) for each in raw]
    alive = [True if x.alive is None else x.alive for x in (outcome.episode, turn.fresh)]
    seen = alive[0] & ~outcome.terminated, jnp.asarray(alive[1])
    can_act = episode.mask is None or has_legal_action(env.spaces, episode.mask).all()
    return obs, seen, can_act, outcome.reward, outcome.terminated, outcome.truncated


def _bytes_of(tree: PyTree) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def _seeding(env: CheckedEnv) -> Iterator[Finding]:
    """Find random numbers that do not follow from the keys that it is given."""

    def begin(key: jax.Array, action: jax.Array, params: PyTree) -> PyTree:
        state, obs = env.original.reset(key, params[0])
        return obs, env.original.step(key, state, env.spaces.act(action), params[0])[:5]

    generators = [generators_of(env.unwrapped)]
    for _ in range(2):
        with users_code("the environment"):  # a new function each time, which JAX traces anew
            jaxpr = jax.make_jaxpr(partial(begin))(*env.key_and_action(), env.params).jaxpr
        generators.append(generators_of(env.unwrapped))
        if generators[0] == generators[1]:  # so it has drawn nothing
            break
    mend = "Draw from the key that reset and step are given, with jax.random."
    uses_key = any(jaxpr.invars[0] in eqn.invars for eqn in jaxpr.eqns)
    if generators[0] != generators[1] != generators[2]:
        problem = (
            "reset or step draws from a generator of NumPy's or Python's. Compiled code draws "
            "once, and keeps that number for ever, so the task would not be the one written."
        )
        yield Finding("FAIL", "seeding", f"{problem} {mend}")
    elif not uses_key and (generators[0] != generators[1] or "random_bits" in str(jaxpr)):
        # It may be a fixed level, whose scores are right.
        yield Finding("warn", "seeding", f"{SAME_EPISODES} {mend}")
