"""The compiled functions of one workload in one layout.

Each *phase* takes what all members share, and then arrays with a row for each slot:

    start(traced, identities, first_obs)            -> members
    replay(slots)                                   -> empty replay buffers, if there are any
    copy(agents, slots)                             -> one agent from each device
    clone(members, donor_slots, own_slots)          -> members, if cloning was asked for

    From the driver of JAX environments:
    train(members, replay, traced, quota)           -> members, replay, iterations
    environments(members, traced, steps)            -> episodes, only to time them
    evaluate(agents, traced, wanted)                -> episode stats

    From the driver of Python environments:
    act(members, traced, rollouts, rows)            -> members, (rollouts, actions)
    update(members, replay, traced, rollouts, ready) -> members, replay, rollouts
    predict(agents, traced, states, rows)           -> states, actions, is_finite
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxtune.core.types import PyTree
from jaxtune.engine.devices.backend import options_for
from jaxtune.engine.layout import Layout
from jaxtune.engine.member import Member, Traced
from jaxtune.engine.pacing import Pacer
from jaxtune.engine.phase import AXIS, Phase, Shared
from jaxtune.engine.shapes import stacked
from jaxtune.engine.steps import IDENTITY, Steps
from jaxtune.engine.strategy import Strategy
from jaxtune.gpu.counting import Block, blocks_of

_BY_MEMBER, _WHOLE = PartitionSpec(AXIS), PartitionSpec()

Phases = dict[str, jax.stages.Compiled]
Signature = tuple[jax.stages.Wrapped, tuple[PyTree, ...]]
"""A jitted phase, and the shapes of its arguments."""


class Program:
    """Compiles the phases. Every device runs them on its own members; only cloning communicates."""

    def __init__(
        self,
        steps: Steps,
        strategy: Strategy,
        layout: Layout,
        phases: Sequence[Phase],
        devices: Sequence[jax.Device],
        deterministic: bool = False,
    ) -> None:
        self.steps, self.workload = steps, steps.workload
        self.strategy, self.layout = strategy, layout
        self._phases = [_start_phase(steps, strategy, layout), *phases]
        self._mesh = Mesh(np.array(devices[: layout.devices]), (AXIS,))
        platform = devices[0].platform
        self._options = partial(options_for, platform=platform, deterministic=deterministic)
        self.by_member = NamedSharding(self._mesh, _BY_MEMBER)
        self.whole = NamedSharding(self._mesh, _WHOLE)
        self._compiled: Phases = {}

    def compile(self, meanwhile: Callable[[], object] = lambda: None) -> Phases:
        """All phases. `meanwhile` is called once Python has nothing to do but wait for XLA."""
        # XLA releases the GIL, so each phase compiles or loads while the next is traced.
        with ThreadPoolExecutor() as pool:
            missing = (name for name in self.signatures() if name not in self._compiled)
            jobs = {name: pool.submit(self._lowered(name)) for name in missing}
            meanwhile()
            self._compiled |= {name: job.result() for name, job in jobs.items()}
        return self._compiled

    def phase(self, name: str) -> jax.stages.Compiled:
        """One phase, which is compiled now if it has not been."""
        if name not in self._compiled:
            self._compiled[name] = self._lowered(name)()
        return self._compiled[name]

    def _lowered(self, name: str) -> Callable[[], jax.stages.Compiled]:
        function, shapes = self.signatures()[name]
        return partial(function.lower(*shapes).compile, self._options(name))

    def kernels(self, phase: str) -> Block:
        """Of a program that is compiled for a GPU."""
        return blocks_of(str(self.phase(phase).as_text()))

    def pacer(self) -> Pacer:
        return Pacer(self.layout, self.strategy.side_by_side(self.layout))

    def shared(self, total_steps: int) -> Shared:
        params, eval_params = self.workload.env.params, self.workload.scoring.env.params
        other_params = None if eval_params is params else eval_params
        return Shared(np.float32(total_steps), params, other_params)

    def signatures(self) -> dict[str, Signature]:
        shared = stacked(jax.eval_shape(lambda x: x, self.shared(0)), sharding=self.whole)
        return {
            each.name: (
                self._sharded(each),
                (shared, *stacked(each.shapes, sharding=self.by_member)),
            )
            for each in self._phases
        }

    def _sharded(self, phase: Phase) -> jax.stages.Wrapped:
        specs = _WHOLE, *[_BY_MEMBER] * len(phase.shapes)
        function = self.strategy.phase(phase.function)
        on_every_device = jax.shard_map(
            function, mesh=self._mesh, in_specs=specs, out_specs=_BY_MEMBER, check_vma=False
        )
        on_every_device.__name__ = phase.name
        return jax.jit(on_every_device, out_shardings=self.by_member, donate_argnums=phase.donated)


def _start_phase(steps: Steps, strategy: Strategy, layout: Layout) -> Phase:
    def start(shared: Shared, traced: Traced, identities: jax.Array, obs: PyTree) -> Member:
        def init(inputs: PyTree, **keywords: PyTree) -> Member:
            identity, traced, obs = inputs
            return steps.init(identity, traced, shared.env_params, obs, **keywords)

        return strategy.start(init, (identities, traced, obs), layout.group)

    shapes = layout.by_slot(steps.workload.traced, IDENTITY, steps.first_obs_shape)
    return Phase("start", start, shapes)
