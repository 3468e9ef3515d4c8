"""One member's steps, each traced once: every way in which a program calls a learner or an env.

The memory plan reads their sizes. The cache of programs reads all of them, to tell whether a
user's code has changed, so a new call from the engine into such code needs a place here.
"""

import functools
from collections.abc import Callable
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from jaxtune.core.types import PyTree
from jaxtune.engine import host_steps
from jaxtune.engine.evaluate import EvalAgent, EvalLoop
from jaxtune.engine.member import Buffers, Member, Traced, Workload, is_stuck, stacked
from jaxtune.engine.replay import Place
from jaxtune.envs.checked import random_actions

Step = tuple[ClosedJaxpr, PyTree]
"""A traced function, and the shapes of its results."""

_traced: WeakKeyDictionary[Workload, dict[str, Step]] = WeakKeyDictionary()


def _trace(function: Callable[..., PyTree], *shapes: PyTree) -> Step:
    return jax.make_jaxpr(function, return_shape=True)(*shapes)


def _carried(tree: PyTree) -> PyTree:
    """As a loop hands it on. Arithmetic on a Python number would leave no trace."""
    return jax.tree.map(jnp.asarray, tree)


def repeated_steps(workload: Workload) -> dict[str, Step]:
    """``act`` and ``learn``, and ``review`` and ``evaluate`` where the program has them."""
    if workload not in _traced:
        _traced[workload] = _repeated_steps(workload)
    return _traced[workload]


def _repeated_steps(workload: Workload) -> dict[str, Step]:
    member, traced = workload.member_shapes, workload.traced
    buffers, scoring = workload.buffer_shapes, workload.scoring

    def review(agent: PyTree, traced: Traced, buffers: Buffers) -> PyTree:
        span = jax.tree.map(lambda column: column[: workload.span], buffers.rollout)
        return workload.review(agent, traced, span, _carried(workload.begin_review(agent, traced)))

    def learn(member: Member, traced: Traced, buffers: Buffers, rings: PyTree) -> PyTree:
        agent, cursor = workload.one_policy((member.agent, member.cursor))
        hp, first = workload.hp_at(member, traced, 0), jnp.int32(0)
        update = workload.learner.begin_update(agent, hp, member.key, jnp.float32(1))
        agent, update = _carried((workload.for_learning(agent), update))
        buffers = buffers if rings is None else Buffers(Place(first, cursor), None)
        return workload.learn(agent, traced, buffers, update, first, rings)

    def evaluate(eval_agent: EvalAgent, traced: Traced, env_params: PyTree) -> PyTree:
        loop = EvalLoop.of(workload, env_params)
        playing = _carried(loop.begin(eval_agent, jnp.bool_(True)))
        return loop.step(eval_agent.agent, traced, playing, jnp.int32(0))

    steps = {"act": _trace(workload.example_step, member, traced, workload.env.params)}
    if not scoring.env.on_host:
        steps["evaluate"] = _trace(evaluate, EvalAgent.of(member), traced, scoring.env.params)
    steps["learn"] = _trace(learn, member, traced, buffers, workload.ring_shapes)
    if not workload.capacity:
        agent = jax.eval_shape(workload.one_policy, member.agent)
        steps["review"] = _trace(review, agent, traced, buffers)
    return steps


def all_steps(workload: Workload) -> dict[str, Step]:
    member, traced, env = workload.member_shapes, workload.traced, workload.env
    steps = dict(repeated_steps(workload))

    def the_rest(member: Member, traced: Traced, learnt: PyTree, rollout: PyTree) -> PyTree:
        return (
            workload.learner.n_pieces(workload.hp(traced)),
            workload.after_learning(learnt),
            workload.to_replay(traced, rollout) if workload.capacity else None,
            None if member.episodes.mask is None else is_stuck(env, member.episodes),
            None if env.on_host else random_actions(env.spaces.chosen, member.key),
        )

    _, (learnt, _) = steps["learn"]
    steps["rest"] = _trace(the_rest, member, traced, learnt, workload.buffer_shapes.rollout)
    identity = jax.ShapeDtypeStruct((3,), jnp.uint32)
    steps["init"] = _trace(workload.init, identity, traced, env.params, workload.first_obs_shape)
    if env.on_host:
        act = functools.partial(host_steps.act, workload)
        steps["act on the host"] = _trace(
            act, member, traced, *host_steps.training_shapes(workload)
        )
    if workload.scoring.env.on_host:
        loop = EvalLoop.of(workload, None)
        shapes = EvalAgent.of(member), traced, *host_steps.evaluation_shapes(loop)
        steps["predict"] = _trace(functools.partial(host_steps.predict, loop), *stacked(shapes, 1))
    return steps
