"""How much memory a plan needs, from shapes alone, and the largest plan that fits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from jaxtune.engine.evaluation import Evaluator
from jaxtune.engine.member import Member, Scratch, Traced, Workload
from jaxtune.engine.plan import Plan, bytes_of, choose_plan
from jaxtune.envs.protocol import PyTree
from jaxtune.errors import ConfigError
from jaxtune.learners.static import ceil_div
from jaxtune.parsing import size_text


@dataclass(frozen=True)
class Footprint:
    """Bytes for one member: what it always holds, and what each phase adds while it runs."""

    state: int
    scratch: int
    acting: int
    learning: int
    evaluating: int
    cloning: int

    def resident(self, plan: Plan) -> int:
        return plan.slots * self.state

    def working(self, plan: Plan) -> int:
        def in_block(width: int, phase: int) -> int:
            is_copied = width < plan.group
            return width * (phase + is_copied * (self.state + self.scratch))

        # A group is held before, during and after an update, beside its buffers.
        training = plan.group * (3 * self.state + self.scratch) + max(
            in_block(plan.act_width, self.acting), in_block(plan.learn_width, self.learning)
        )
        evaluating = plan.eval_width * (self.state + self.evaluating)
        return max(plan.devices * max(training, evaluating), plan.slots * self.cloning)

    def total(self, plan: Plan) -> int:
        return self.resident(plan) + self.working(plan)


def footprint_of(work: Workload, clones: bool) -> Footprint:
    def act(member: Member, traced: Traced, scratch: Scratch, env_params: PyTree) -> Any:
        span = jax.tree.map(lambda column: column[: work.span], scratch.rollout)
        carry = work.begin_review(member.agent, traced)
        reviewed = work.review(member.agent, traced, span, carry)
        return work.take_step(member, traced, jnp.int32(0), env_params), reviewed

    def learn(member: Member, traced: Traced, scratch: Scratch, env_params: PyTree) -> Any:
        _, update = work.begin_update(member, traced, jnp.float32(1))
        return work.learn(member.agent, traced, scratch, update, jnp.int32(0))

    def evaluate(member: Member, traced: Traced, scratch: Scratch, env_params: PyTree) -> Any:
        evaluator = Evaluator(work, env_params)
        playing = evaluator.begin(member, jnp.bool_(True))
        return evaluator.step(member.agent, traced, playing, jnp.int32(0))

    shapes = (work.member_shapes, work.traced, work.scratch_shapes, work.env.params)

    def peak(phase: Callable[..., Any]) -> int:
        return _peak_bytes(jax.make_jaxpr(phase)(*shapes).jaxpr)

    held = bytes_of(work.member_shapes), bytes_of(work.scratch_shapes)
    return Footprint(
        *held,
        acting=peak(act),
        learning=peak(learn),
        evaluating=peak(evaluate),
        cloning=3 * held[0] * clones,
    )


def _peak_bytes(jaxpr: Jaxpr) -> int:
    """The most that a function's own values hold at once, before XLA fuses any away."""
    readers = [*(eqn.invars for eqn in jaxpr.eqns), jaxpr.outvars]
    last_read = {v: nth for nth, read in enumerate(readers) for v in read if isinstance(v, Var)}
    freed_after = [0] * len(readers)
    held = peak = 0
    for nth, eqn in enumerate(jaxpr.eqns):
        is_view = eqn.primitive.name == "reshape" and eqn.invars[0] in jaxpr.invars
        for var in [] if is_view else eqn.outvars:
            held += bytes_of(var.aval)
            freed_after[last_read.get(var, nth)] += bytes_of(var.aval)
        peak = max(peak, held + max(map(_peak_bytes, jaxprs_in_params(eqn.params)), default=0))
        held -= freed_after[nth]
    return peak


def fit(
    name: str, work: Workload, footprint: Footprint, members: int, devices: int, limit: int
) -> Plan:
    """The plan for as many of `members` at once as fit in `limit` bytes; the rest wait in waves."""
    waves = 1
    while True:
        at_once = ceil_div(members, waves)
        plan = choose_plan(name, work, at_once, devices, widest=at_once)
        # Narrower groups are slower, so they serve only where buffers, not members, fill memory.
        may_narrow = footprint.cloning or footprint.resident(plan) <= limit // 2
        while may_narrow and plan.group > 1 and footprint.total(plan) > limit:
            plan = choose_plan(name, work, at_once, devices, widest=plan.group // 2)
        if footprint.total(plan) <= limit:
            return plan
        if footprint.cloning and footprint.total(choose_plan(name, work, 1, 1, 1)) <= limit:
            raise cannot_stay_together(footprint.total(plan), limit)
        if at_once == 1:
            raise _too_large(footprint, plan, limit)
        waves += ceil_div(waves, 8)


def cannot_stay_together(needed: int, limit: int) -> ConfigError:
    return ConfigError(
        f"a scheduler keeps every member on the device, which takes {size_text(needed)}, and only "
        f"{size_text(limit)} may be used. Reduce trials, seeds or net_arch, or raise "
        "run.max_memory."
    )


def _too_large(footprint: Footprint, plan: Plan, limit: int) -> ConfigError:
    causes = [
        (4 * footprint.state, "its weights and environments", "net_arch or n_envs"),
        (footprint.scratch, "its rollout", "n_steps or n_envs"),
        (footprint.learning, "its gradients", "net_arch or batch_size"),
        (footprint.acting, "stepping its environments", "n_envs or net_arch"),
        (footprint.evaluating, "its evaluation", "eval.episodes"),
    ]
    _, cause, settings = max(causes)
    return ConfigError(
        f"one member needs {size_text(footprint.total(plan))}, most of it for {cause}, and only "
        f"{size_text(limit)} may be used. Reduce {settings}, or raise run.max_memory."
    )
