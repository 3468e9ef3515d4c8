"""The compiled phases of one workload under one plan: start, train, evaluate and clone."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine import host_evaluate, host_rollout
from jaxtune.engine.backend import gpu_options
from jaxtune.engine.cloning import clone
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, Evaluator
from jaxtune.engine.fusing.graph import rewritten
from jaxtune.engine.fusing.rules import FOR_STARTING
from jaxtune.engine.host_rollout import RolloutState
from jaxtune.engine.layout import VMAP, Plan
from jaxtune.engine.member import Member, Traced, Workload, stacked
from jaxtune.engine.rollout import Collector
from jaxtune.engine.training import Trainer

_BY_MEMBER, _WHOLE = PartitionSpec("members"), PartitionSpec()


class Phases(NamedTuple):
    """Each takes what all members share, then arrays with a row for each slot.

    Where an environment is on the host, `train` is one update, and `evaluate` one step.
    """

    start: Any
    evaluate: Any
    clone: Any  # None unless members copy each other
    exchange: Any  # None unless the environments are on the host
    environments: Any  # None if they are
    train: Any


# Beyond these settings LLVM compiles for longer, and the programs run no faster.
_LEVEL = "xla_backend_optimization_level"
_CPU_OPTIONS = Phases(*[{_LEVEL: 1}] * len(Phases._fields))._replace(
    start={_LEVEL: 0, "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
)


def options_for(platform: str, deterministic: bool) -> Phases:
    if platform == "cpu" and _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        return _CPU_OPTIONS
    return Phases(*[gpu_options(platform, deterministic)] * len(Phases._fields))


class Shared(NamedTuple):
    total_steps: Any  # float32 []
    env_params: PyTree
    eval_params: PyTree  # None where the environment is the same


class Program:
    """Every device runs the same code on its own members, and only cloning talks to another."""

    def __init__(
        self,
        workload: Workload,
        plan: Plan,
        devices: Sequence[jax.Device],
        clones: bool = False,
        deterministic: bool = False,
    ) -> None:
        self.workload, self.plan, self._clones = workload, plan, clones
        self._mesh = Mesh(np.array(devices[: plan.devices]), ("members",))
        self._options = options_for(devices[0].platform, deterministic)
        self.by_member = NamedSharding(self._mesh, _BY_MEMBER)
        self.whole = NamedSharding(self._mesh, _WHOLE)
        self._compiled: Phases | None = None

    @property
    def phases(self) -> Phases:
        return self._compiled or self.compile()

    def compile(self, meanwhile: Callable[[], Any] = lambda: None) -> Phases:
        """`meanwhile` is called once Python has nothing to do but wait for XLA."""
        if self._compiled is None:
            # XLA releases the GIL, so each phase compiles while the next is traced.
            with ThreadPoolExecutor() as pool:
                jobs = [
                    phase and pool.submit(phase[0].lower(*phase[1]).compile, options)
                    for phase, options in zip(self.signatures(), self._options, strict=True)
                ]
                meanwhile()
                self._compiled = Phases(*(job and job.result() for job in jobs))
        return self._compiled

    def shared(self, total_steps: int) -> Shared:
        params, eval_params = self.workload.env.params, self.workload.scoring.env.params
        return Shared(
            np.float32(total_steps), params, None if eval_params is params else eval_params
        )

    def evaluator(self, shared: Shared) -> Evaluator:
        workload = self.workload
        params = shared.env_params if shared.eval_params is None else shared.eval_params
        return Evaluator(workload.learner, workload.constants, workload.scoring, params)

    def signatures(self) -> Phases:
        """Each phase as a jitted function, with the shapes of its arguments."""
        workload, on_host = self.workload, self.workload.env.on_host
        shared = stacked(jax.eval_shape(lambda x: x, self.shared(0)), sharding=self.whole)

        def phase(function: Any, *shapes: PyTree, donated: tuple[int, ...] = ()) -> Any:
            by_slot = stacked(shapes, self.plan.slots, sharding=self.by_member)
            return self._sharded(function, donate_argnums=donated), (shared, *by_slot)

        member, eval_agent, traced = (
            workload.member_shapes,
            EvalAgent.of(workload.member_shapes),
            workload.traced,
        )
        count, flag = np.int32(0), np.bool_(False)
        phases = Phases(
            start=phase(self._start, np.zeros(3, "u4"), traced, workload.first_obs_shape),
            evaluate=phase(self._evaluate, eval_agent, traced, flag),
            clone=phase(self._clone, member, count, count, donated=(1,)) if self._clones else None,
            exchange=None,
            environments=None if on_host else phase(self._environments, member, count),
            train=phase(self._train, member, traced, count, donated=(1,)),
        )
        if workload.scoring.env.on_host:
            shapes = host_evaluate.shapes_of(self.evaluator(shared))
            phases = phases._replace(evaluate=phase(self._respond, eval_agent, traced, *shapes))
        if on_host:
            state = (member, host_rollout.underway_shapes(workload), traced)
            phases = phases._replace(
                exchange=phase(
                    self._exchange, *state, host_rollout.news_shape(workload), donated=(1, 2)
                ),
                train=phase(self._digest, *state, flag, donated=(1, 2)),
            )
        return phases

    def _sharded(self, phase: Callable[..., Any], **options: Any) -> Any:
        def on_every_device(shared: Shared, *by_member: Any) -> Any:
            in_specs = (_WHOLE, *[_BY_MEMBER] * len(by_member))
            return jax.shard_map(
                phase, mesh=self._mesh, in_specs=in_specs, out_specs=_BY_MEMBER, check_vma=False
            )(shared, *by_member)

        on_every_device.__name__ = phase.__name__.strip("_")
        return jax.jit(on_every_device, out_shardings=self.by_member, **options)

    def _trainer(self, shared: Shared) -> Trainer:
        return Trainer(self.workload, self.plan, shared.total_steps, shared.env_params)

    def _start(self, shared: Shared, identities: jax.Array, traced: Traced, obs: Any) -> Member:
        def init(member: tuple[jax.Array, Traced, Any]) -> Member:
            return self.workload.init(member[0], member[1], shared.env_params, member[2])

        members = identities, traced, obs
        if self.plan.name == VMAP:
            return jax.lax.map(rewritten(init, FOR_STARTING), members, batch_size=self.plan.group)
        # On a CPU, the batched QR of vmapped orthogonal initialisers can deadlock.
        return jax.lax.map(init, members)

    def _train(
        self, shared: Shared, members: Member, traced: Traced, quota: jax.Array
    ) -> tuple[Member, jax.Array]:
        members, iterations = self._trainer(shared).train(members, traced, quota)
        return members, jnp.stack(iterations)[None]

    def _environments(self, shared: Shared, members: Member, steps: jax.Array) -> PyTree:
        block = self.plan.lanes(self.plan.act_width)
        episodes = Collector(self.workload, block, shared.env_params).step_environments(
            members, steps[0]
        )
        return jax.tree.map(lambda x: x[None], episodes)

    def _clone(self, shared: Shared, members: Member, donors: jax.Array, own: jax.Array) -> Member:
        return clone(members, donors, own, "members")

    def _evaluate(
        self, shared: Shared, eval_agents: EvalAgent, traced: Traced, wanted: jax.Array
    ) -> EpisodeStats:
        block = self.plan.lanes(self.plan.eval_width)
        return self.evaluator(shared).evaluate(block, eval_agents, traced, wanted)

    def _respond(self, shared: Shared, *by_member: Any) -> Any:
        return host_evaluate.respond(self.evaluator(shared), *by_member)

    def _exchange(self, shared: Shared, *by_member: Any) -> Any:
        return jax.vmap(partial(host_rollout.exchange, self.workload))(*by_member)

    def _digest(self, shared: Shared, *by_member: Any) -> tuple[Member, RolloutState]:
        group = self.plan.lanes(self.plan.group)
        before, underway, traced, ready = jax.tree.map(lambda x: x[0], group.split(by_member))
        members, buffers, _ = self._trainer(shared).digest(before, traced, underway.buffers, ready)
        after = select(ready, members, before), underway._replace(buffers=buffers)
        return group.join(jax.tree.map(lambda x: x[None], after))
