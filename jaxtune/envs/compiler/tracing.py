"""Tracing an environment's `reset` and `step`, and finding the state that they share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.envs.compiler.data import ragged
from jaxtune.envs.compiler.graphs import Graph
from jaxtune.envs.compiler.outputs import Reading, Seen
from jaxtune.envs.compiler.python.calls import new_machine
from jaxtune.envs.compiler.python.table_changes import TableChanged, machine_after
from jaxtune.envs.compiler.refusal import Fault, Line, Refusal
from jaxtune.envs.compiler.symbolic import paths
from jaxtune.envs.compiler.symbolic.carry import Carry, Widened, until_stable
from jaxtune.envs.compiler.symbolic.conditions import Path
from jaxtune.envs.compiler.symbolic.layouts import Leaf
from jaxtune.envs.compiler.symbolic.loops import SPARE_ROOM
from jaxtune.envs.compiler.symbolic.machine import Flow, first_failure, machine
from jaxtune.envs.compiler.symbolic.values import Data, Ref, next_serial
from jaxtune.envs.compiler.varying import Variation
from jaxtune.envs.episodes import example_of


class Inputs(NamedTuple):
    is_active: Data  # if not, its results mean nothing, and its loops do not run
    seed: Data
    values: Sequence[Data]  # of ``hparams.env``
    state: Sequence[Data] | None
    action: Data | None


class Results(NamedTuple):
    state: list[Data]
    seen: Seen
    fault: Data  # the code of the first, or 0
    is_raised: Data  # the environment's own raise or assert is among them


@dataclass(frozen=True)
class Trace:
    """An environment as functions from `Inputs` to `Results`.

    Attributes:
        reset: of a new copy, which takes no state.
        later_reset: of a copy that has played.
        leaves: those of the state.
        writes: a line that writes each attribute, by its name.
        changed: the real objects that get written, each with a line that does so.
    """

    reset: Graph
    later_reset: Graph
    step: Graph
    leaves: list[Leaf]
    faults: list[Fault]
    writes: Mapping[str, Line | None]
    changed: list[tuple[object, Line | None]]
    random_names: list[tuple[dict[str, object], str]]


def trace(
    env: object, reading: Reading, variation: Variation, capacities: Mapping[str, int]
) -> Trace:
    """`capacities` has the room for the lists under some attributes. Raises Refusal."""
    state = new_machine()
    while True:
        try:
            state.remembered[ragged.COMPUTED] = capacities.get(ragged.COMPUTED)
            with state.running():
                tracer = _Tracer(env, reading, variation, capacities)
                reset, step, later_reset = until_stable(tracer.all_of_it)
            break
        except TableChanged as change:
            state = machine_after(change, state)
    if (line := state.remembered.get("seeds a space")) and "samples a space" in state.remembered:
        raise Refusal("seeds a space that it also samples", "Draw from self.np_random.", line)
    writes = {key: line for key, line in state.writes.items() if isinstance(key, str)}
    changed = [(x.original, line) for x, line in state.writes.items() if not isinstance(x, str)]
    tables = {id(stand_in): table for table, stand_in in state.changed_tables.values()}
    changed = [(tables.get(id(real), real), line) for real, line in changed]
    leaves = [
        leaf._replace(name=leaf.name or _name_of(ref, state.refs.values()))
        for ref, layout in tracer.carry.layouts.items()
        for leaf in layout.leaves()
    ]
    for ref in tracer.carry.layouts.keys() & state.writes.keys():
        writes.setdefault(_name_of(ref, state.refs.values()), state.writes[ref])
    parts = leaves, [*state.faults], writes, changed, state.random_names
    return Trace(reset, later_reset, step, *parts)


def _name_of(ref: Ref, others: Iterable[Ref]) -> str:
    """Of an attribute that holds this real list or array, if any does."""
    contents = (other.initial for other in others if isinstance(other.initial, dict))
    return next((str(key) for each in contents for key, item in each.items() if item is ref), "")


class _Tracer:
    def __init__(
        self, env: object, reading: Reading, variation: Variation, capacities: Mapping[str, int]
    ) -> None:
        self._env, self._reading, self._capacities = env, reading, capacities
        self._values, self._set_values = variation.shapes, variation.install()
        self.carry = Carry(next_serial(), self._capacity)

    def _capacity(self, name: str, before: int, after: int) -> int:
        room = self._capacities.get(name, SPARE_ROOM)
        return before if before >= room else max(room, after)

    def all_of_it(self) -> tuple[Graph, Graph, Graph]:
        """Raises Widened unless all three have been traced with one layout."""
        if not self.carry.layouts:
            with suppress(Widened):
                self._reset(has_played=False)
        step = until_stable(self._step)
        later_reset = self._reset(has_played=True)
        return self._reset(has_played=False), step, later_reset

    def _reset(self, has_played: bool) -> Graph:
        return self._traced(lambda action: self._reading.reset(self._env), has_played, None)

    def _step(self) -> Graph:
        action = example_of(self._reading.spaces.action)
        return self._traced(partial(self._reading.step, self._env), True, action)

    def _traced(self, run: Callable[[Data], Seen], has_played: bool, action: Data) -> Graph:
        def function(inputs: Inputs) -> Results:
            state = machine()
            flow = state.flow = Flow(inputs.seed, Path(lambda: inputs.is_active))
            self._set_values(inputs.values)
            if inputs.state is not None:
                self.carry.load(inputs.state)
            before = paths.here().heap if has_played else None
            try:
                seen = run(inputs.action)
            except paths.Left:
                fault = [*state.faults][int(flow.failures[-1].code) - 1]
                raise Refusal(fault.problem, line=fault.line) from None
            arrays = self.carry.save(before, skipped=(state.draws, state.identities))
            return Results([*map(jnp.asarray, arrays)], seen, *first_failure(flow.failures))

        scalar = partial(jax.ShapeDtypeStruct, ())
        leaves = [jax.ShapeDtypeStruct(*leaf[:2]) for leaf in self.carry.leaves]
        state = leaves if has_played else None
        return Graph.of(
            function, Inputs(scalar(bool), scalar(np.uint64), self._values, state, action)
        )
