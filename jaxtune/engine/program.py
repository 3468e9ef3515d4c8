"""The compiled functions of one workload under one plan.

Each *phase* takes what all members share, and then arrays with a row for each slot:

    start(traced, identities, first_obs)        -> members
    clone(members, donor_slots, own_slots)      -> members, if members copy each other

    With a compiled environment:
    train(members, rings, traced, quota)        -> members, rings, iterations
    environments(members, traced, steps)        -> episodes, only to time them
    evaluate(agents, traced, wanted)            -> episode stats

    With an environment on the host:
    act(members, traced, rollouts, step)        -> members, (rollouts, actions)
    update(members, rings, traced, rollouts, ready) -> members, rings, rollouts
    predict(agents, traced, states, obs)        -> states, actions, is_finite

The `rings` are the replay buffers, or None. The phase `rings` makes empty ones. They have a row
for each policy of each slot, since XLA may copy an array that a phase reshapes.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtune.core.arrays import select
from jaxtune.core.types import PyTree
from jaxtune.engine import host_steps
from jaxtune.engine.cloning import clone
from jaxtune.engine.devices.backend import CompilerOptions, gpu_options
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalLoop
from jaxtune.engine.fusing.graph import rewritten
from jaxtune.engine.fusing.rules import FOR_STARTING
from jaxtune.engine.host_steps import PolicyState, RolloutState
from jaxtune.engine.layout import VMAP, Plan
from jaxtune.engine.member import Member, Traced, Workload, stacked
from jaxtune.engine.rollout import Collector
from jaxtune.engine.training import Held, Trainer

_BY_MEMBER, _WHOLE = PartitionSpec("members"), PartitionSpec()


Phases = dict[str, jax.stages.Compiled]
Signature = tuple[jax.stages.Wrapped, tuple[PyTree, ...]]
"""A jitted phase, and the shapes of its arguments."""

_LEVEL = "xla_backend_optimization_level"


def options_for(phase: str, platform: str, deterministic: bool) -> CompilerOptions:
    if platform != "cpu" or _LEVEL in os.environ.get("XLA_FLAGS", ""):
        return gpu_options(platform, deterministic)
    # Beyond these settings LLVM compiles for longer, and the programs run no faster.
    if phase in ("start", "check"):  # which run only briefly
        options: CompilerOptions = {_LEVEL: 0, "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
        if jax.__version_info__ < (0, 11):  # twice as quick to compile, but slow in training
            options["xla_cpu_use_fusion_emitters"] = False
        return options
    return {_LEVEL: 1}


class Shared(NamedTuple):
    total_steps: PyTree  # float32 []
    env_params: PyTree
    eval_params: PyTree  # None where the environment is the same


class Program:
    """Compiles the phases. Every device runs them on its own members; only cloning communicates."""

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
        platform = devices[0].platform
        self._options = partial(options_for, platform=platform, deterministic=deterministic)
        self.by_member = NamedSharding(self._mesh, _BY_MEMBER)
        self.whole = NamedSharding(self._mesh, _WHOLE)
        self._compiled: Phases | None = None

    @property
    def phases(self) -> Phases:
        return self._compiled or self.compile()

    def compile(self, meanwhile: Callable[[], object] = lambda: None) -> Phases:
        """`meanwhile` is called once Python has nothing to do but wait for XLA."""
        if self._compiled is None:
            # XLA releases the GIL, so each phase compiles or loads while the next is traced.
            with ThreadPoolExecutor() as pool:
                jobs = {
                    name: pool.submit(function.lower(*shapes).compile, self._options(name))
                    for name, (function, shapes) in self.signatures().items()
                }
                meanwhile()
                self._compiled = {name: job.result() for name, job in jobs.items()}
        return self._compiled

    def shared(self, total_steps: int) -> Shared:
        params, eval_params = self.workload.env.params, self.workload.scoring.env.params
        other_params = None if eval_params is params else eval_params
        return Shared(np.float32(total_steps), params, other_params)

    def eval_loop(self, shared: Shared) -> EvalLoop:
        params = shared.env_params if shared.eval_params is None else shared.eval_params
        return EvalLoop.of(self.workload, params)

    def signatures(self) -> dict[str, Signature]:
        """The phases that this workload needs, by name."""
        workload, signatures = self.workload, {}
        shared = stacked(jax.eval_shape(lambda x: x, self.shared(0)), sharding=self.whole)

        def add(name: str, *shapes: PyTree, donated: tuple[int, ...] = ()) -> None:
            signatures[name] = self._sharded(name, donated), (shared, *shapes)

        def by_slot(shapes: PyTree) -> PyTree:
            return stacked(shapes, self.plan.slots, sharding=self.by_member)

        member, traced = by_slot((workload.member_shapes, workload.traced))
        agent = by_slot(EvalAgent.of(workload.member_shapes))
        count, flag = by_slot((np.int32(0), np.bool_(False)))
        add("start", traced, *by_slot((np.zeros(3, np.uint32), workload.first_obs_shape)))
        if (rings := self.ring_shapes(self.plan.slots, self.by_member)) is not None:
            add("rings", count)
        if workload.scoring.env.on_host:
            inputs = by_slot(host_steps.evaluation_shapes(self.eval_loop(shared)))
            add("predict", agent, traced, *inputs)
        else:
            add("evaluate", agent, traced, flag)
        if self._clones:
            add("clone", member, count, count, donated=(1,))
        if workload.env.on_host:
            rollout, step = by_slot(host_steps.training_shapes(workload))
            add("act", member, traced, rollout, step, donated=(1, 3))
            add("update", member, rings, traced, rollout, flag, donated=(1, 2, 4))
        else:
            add("environments", member, traced, count)
            add("train", member, rings, traced, count, donated=(1, 2))
        return signatures

    def ring_shapes(self, slots: int, sharding: jax.sharding.Sharding | None = None) -> PyTree:
        """Of the replay buffers of `slots` members: [slots × policies, width, capacity, ...]."""

        def leaf(x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            shape = slots * x.shape[0], *x.shape[1:]
            return jax.ShapeDtypeStruct(shape, x.dtype, sharding=sharding)

        return jax.tree.map(leaf, self.workload.ring_shapes)

    def _sharded(self, name: str, donated: tuple[int, ...]) -> jax.stages.Wrapped:
        phase = getattr(self, f"_{name}")

        def on_every_device(shared: Shared, *by_member: PyTree) -> PyTree:
            in_specs = (_WHOLE, *[_BY_MEMBER] * len(by_member))
            return jax.shard_map(
                phase, mesh=self._mesh, in_specs=in_specs, out_specs=_BY_MEMBER, check_vma=False
            )(shared, *by_member)

        on_every_device.__name__ = name
        return jax.jit(on_every_device, out_shardings=self.by_member, donate_argnums=donated)

    def _trainer(self, shared: Shared) -> Trainer:
        return Trainer(self.workload, self.plan, shared.total_steps, shared.env_params)

    def _start(self, shared: Shared, traced: Traced, identities: jax.Array, obs: PyTree) -> Member:
        def init(member: tuple[jax.Array, Traced, PyTree]) -> Member:
            identity, traced, obs = member
            return self.workload.init(identity, traced, shared.env_params, obs)

        members = identities, traced, obs
        if self.plan.name == VMAP:
            return jax.lax.map(rewritten(init, FOR_STARTING), members, batch_size=self.plan.group)
        # On a CPU, the batched QR of vmapped orthogonal initialisers can deadlock.
        return jax.lax.map(init, members)

    def _train(
        self, shared: Shared, members: Member, rings: PyTree, traced: Traced, quota: jax.Array
    ) -> tuple[Member, PyTree, jax.Array]:
        members, rings, made = self._trainer(shared).train(members, traced, quota, rings)
        return members, rings, jnp.stack(made)[None]

    def _rings(self, shared: Shared, slots: jax.Array) -> PyTree:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self.ring_shapes(len(slots)))

    def _environments(
        self, shared: Shared, members: Member, traced: Traced, steps: jax.Array
    ) -> PyTree:
        block = self.plan.lanes(self.plan.act_width)
        collector = Collector(self.workload, block, shared.env_params)
        episodes = collector.step_environments(members, traced, steps[0])
        return jax.tree.map(lambda x: x[None], episodes)

    def _clone(self, shared: Shared, members: Member, donors: jax.Array, own: jax.Array) -> Member:
        clones = clone(members, donors, own, "members")
        if members.cursor is None:
            return clones
        # A buffer stays in its slot. Its last rows do not lead to the donor's episodes, and those
        # of a member that has diverged may hold anything.
        cursor = select(members.dropped, jax.tree.map(jnp.zeros_like, clones.cursor), clones.cursor)
        fresh = jax.vmap(self.workload.initial_memory, axis_size=len(own))()
        return clones._replace(cursor=cursor, memory=select(donors != own, fresh, clones.memory))

    def _evaluate(
        self, shared: Shared, eval_agents: EvalAgent, traced: Traced, wanted: jax.Array
    ) -> EpisodeStats:
        block = self.plan.lanes(self.plan.eval_width)
        return self.eval_loop(shared).evaluate(block, eval_agents, traced, wanted)

    def _predict(
        self, shared: Shared, *by_member: PyTree
    ) -> tuple[PolicyState, jax.Array, jax.Array]:
        return host_steps.predict(self.eval_loop(shared), *by_member)

    def _act(self, shared: Shared, *by_member: PyTree) -> tuple[Member, PyTree]:
        return jax.vmap(partial(host_steps.act, self.workload))(*by_member)

    def _update(
        self, shared: Shared, members: Member, rings: PyTree, *rest: PyTree
    ) -> tuple[Member, PyTree, RolloutState]:
        group = self.plan.lanes(self.plan.group)
        before, traced, state, ready = jax.tree.map(lambda x: x[0], group.split((members, *rest)))
        held = Held(state.buffers, rings)
        members, held, _ = self._trainer(shared).learn(before, traced, held, ready)
        after = select(ready, members, before), state._replace(buffers=held.buffers)
        members, state = group.join(jax.tree.map(lambda x: x[None], after))
        return members, held.rings, state
