"""The compiled phases of one workload under one plan: start, train, evaluate and clone."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtune.engine.cloning import clone
from jaxtune.engine.evaluation import Evaluator, Played
from jaxtune.engine.lanes import Trips
from jaxtune.engine.member import Member, Traced, Workload
from jaxtune.engine.plan import Plan
from jaxtune.engine.training import Trainer
from jaxtune.envs.protocol import PyTree

_BY_MEMBER, _WHOLE = PartitionSpec("members"), PartitionSpec()


class Phases(NamedTuple):
    """Each takes what all members share, then arrays with a row for each slot."""

    start: Any
    evaluate: Any
    clone: Any  # None unless members copy each other
    train: Any


# Beyond these settings LLVM compiles for longer, and the programs run no faster.
_LEVEL = "xla_backend_optimization_level"
_CPU_OPTIONS = Phases(
    train={_LEVEL: 1},
    start={_LEVEL: 0, "xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"},
    evaluate={_LEVEL: 1},
    clone={_LEVEL: 1},
)


class Shared(NamedTuple):
    total_steps: Any  # float32 []
    env_params: PyTree


class Program:
    """Every device runs the same code on its own members, and only cloning talks to another."""

    def __init__(
        self, work: Workload, plan: Plan, devices: Sequence[jax.Device], clones: bool = False
    ) -> None:
        self.work, self.plan, self._clones = work, plan, clones
        self._mesh = Mesh(np.array(devices[: plan.devices]), ("members",))
        self._is_cpu = devices[0].platform == "cpu"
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
                    phase
                    and pool.submit(
                        phase[0].lower(*phase[1]).compile, options if self._is_cpu else {}
                    )
                    for phase, options in zip(self.signatures(), _CPU_OPTIONS, strict=True)
                ]
                meanwhile()
                self._compiled = Phases(*(job and job.result() for job in jobs))
        return self._compiled

    def signatures(self) -> Phases:
        """Each phase as a jitted function, with the shapes of its arguments."""

        def for_all(shapes: PyTree) -> PyTree:
            def leaf(x: Any) -> jax.ShapeDtypeStruct:
                shape = (self.plan.slots, *x.shape)
                return jax.ShapeDtypeStruct(shape, x.dtype, sharding=self.by_member)

            return jax.tree.map(leaf, shapes)

        members, traced = for_all((self.work.member_shapes, self.work.traced))
        identities, quota, wanted = for_all((np.zeros(3, "u4"), np.int32(0), np.bool_(0)))
        shared = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.whole),
            jax.eval_shape(lambda: Shared(jnp.float32(0), self.work.env.params)),
        )
        cloning = (self._sharded(self._clone, donate_argnums=1), (shared, members, quota, quota))
        return Phases(
            clone=cloning if self._clones else None,
            train=(self._sharded(self._train, donate_argnums=1), (shared, members, traced, quota)),
            start=(self._sharded(self._start), (shared, identities, traced)),
            evaluate=(self._sharded(self._evaluate), (shared, members, traced, wanted)),
        )

    def _sharded(self, phase: Callable[..., Any], **options: Any) -> Any:
        def on_every_device(shared: Shared, *by_member: Any) -> Any:
            in_specs = (_WHOLE, *[_BY_MEMBER] * len(by_member))
            return jax.shard_map(
                phase, mesh=self._mesh, in_specs=in_specs, out_specs=_BY_MEMBER, check_vma=False
            )(shared, *by_member)

        on_every_device.__name__ = phase.__name__.strip("_")
        return jax.jit(on_every_device, out_shardings=self.by_member, **options)

    def _start(self, shared: Shared, identities: jax.Array, traced: Traced) -> Member:
        def init(member: tuple[jax.Array, Traced]) -> Member:
            return self.work.init(*member, shared.env_params)

        # On a CPU, the batched QR of vmapped orthogonal initialisers can deadlock.
        width = None if self._is_cpu else self.plan.group
        return jax.lax.map(init, (identities, traced), batch_size=width)

    def _train(
        self, shared: Shared, members: Member, traced: Traced, quota: jax.Array
    ) -> tuple[Member, Trips]:
        members, trips = Trainer(self.work, self.plan, *shared).train(members, traced, quota)
        return members, jax.tree.map(jnp.atleast_1d, trips)

    def _clone(self, shared: Shared, members: Member, donors: jax.Array, own: jax.Array) -> Member:
        return clone(members, donors, own, "members")

    def _evaluate(
        self, shared: Shared, members: Member, traced: Traced, wanted: jax.Array
    ) -> Played:
        evaluator = Evaluator(self.work, shared.env_params)
        return evaluator.evaluate(self.plan.eval_width, members, traced, wanted)
