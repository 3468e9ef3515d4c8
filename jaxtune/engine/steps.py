"""One member's steps, traced to find how much memory they take."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr

from jaxtune.core.types import PyTree
from jaxtune.engine.evaluate import EvalAgent, EvalLoop
from jaxtune.engine.member import Buffers, Member, Traced, Workload
from jaxtune.engine.replay import Place

Step = tuple[ClosedJaxpr, PyTree]
"""A traced function, and the shapes of its results."""


def _trace(function: Callable[..., PyTree], *shapes: PyTree) -> Step:
    return jax.make_jaxpr(function, return_shape=True)(*shapes)


def _carried(tree: PyTree) -> PyTree:
    """As a loop hands it on. Arithmetic on a Python number would leave no trace."""
    return jax.tree.map(jnp.asarray, tree)


def repeated_steps(workload: Workload) -> dict[str, Step]:
    """``act`` and ``learn``, and ``review`` and ``evaluate`` where the program has them."""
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
