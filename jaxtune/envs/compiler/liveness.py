"""Which parts of the state count. The rest, such as logs, is left out of the twin."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.graphs import Graph
from jaxtune.envs.compiler.outputs import Seen
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.tracing import Results, Trace

_SEEDS_TRIED = 2000


@dataclass(frozen=True)
class Liveness:
    """Flags for the leaves of a state.

    Attributes:
        of_the_task: those on which an observation, a reward, an end or a metric depends.
        kept: also those that only tell whether Python would have raised.
        metrics: the keys of the info that are kept.
        carry_over: in words, how an episode may depend on those before it, if it may.
    """

    of_the_task: list[bool]
    kept: list[bool]
    metrics: list[str]
    carry_over: str | None = None

    def part_of(self, results: Results) -> tuple[object, ...]:
        """All that the task depends on."""
        state = [*compress(results.state, self.of_the_task)]
        return state, self.seen_in(results), results.is_raised

    def seen_in(self, results: Results) -> Seen:
        if results.seen.metrics is None:
            return results.seen
        return results.seen._replace(metrics={x: results.seen.metrics[x] for x in self.metrics})


def liveness_of(trace: Trace, needs_metrics: bool) -> Liveness:
    """Unless it `needs_metrics`, any that would carry more state over a reset is left out."""
    metrics = [*trace.step.gives.seen.metrics]
    if not needs_metrics:
        anyway = _carried_over(trace, [])
        if _carried_over(trace, metrics) != anyway:
            metrics = [x for x in metrics if _carried_over(trace, [x]) == anyway]

    def along(*graphs: Graph, carry_over: str | None = None) -> Liveness:
        of_the_task, kept = (_live(graphs, metrics, faults) for faults in (False, True))
        return Liveness(of_the_task, kept, metrics, carry_over)

    if carried := [*compress(trace.leaves, _carried_over(trace, metrics))]:
        leaf = next((x for x in carried if x.capacity), carried[0])
        problem = f"keeps {leaf.name or 'a value'} from one episode to the next"
        mend = "Set it anew in reset, or make it a deque with a maxlen."
        refusal = Refusal(problem, mend, trace.writes.get(leaf.name))
        if leaf.capacity:  # no room would do for a whole run
            raise refusal
        return along(trace.step, trace.later_reset, carry_over=f"{refusal.line or 'it'} {problem}")
    liveness = along(trace.step)
    first, later = (x.only(liveness.part_of) for x in (trace.reset, trace.later_reset))
    if first.digest() == later.digest() or _start_alike(first, later):
        return liveness
    carry_over = "it starts its first episode in another way than the later ones"
    return along(trace.step, trace.later_reset, carry_over=carry_over)


def _start_alike(first: Graph, later: Graph) -> bool:
    """For resets that are written differently, as when only one has an array to fill."""

    def are_equal(seed: jax.Array) -> jax.Array:
        results = [_with_blanks(graph, seed) for graph in (first, later)]
        return jnp.stack(
            jax.tree.leaves(jax.tree.map(partial(jnp.array_equal, equal_nan=True), *results))
        ).all()

    seeds = np.random.default_rng(0).integers(2**64, size=_SEEDS_TRIED, dtype=np.uint64)
    return bool(jax.jit(partial(jax.lax.map, are_equal))(seeds).all())


def _with_blanks(reset: Graph, seed: jax.Array) -> PyTree:
    blanks = jax.tree.map(lambda like: jnp.ones(like.shape, like.dtype), reset.takes)
    return reset(blanks._replace(seed=seed))


def _read_by(graph: Graph, live: list[bool], metrics: Collection[str], faults: bool) -> list[bool]:
    """The state that it reads to give all that is seen, and the `live` state."""
    seen = jax.tree.map(lambda _: True, graph.gives.seen)
    if seen.metrics:
        seen = seen._replace(metrics={key: key in metrics for key in seen.metrics})
    return graph.reads(Results(live, seen, faults, True)).state


def _live(graphs: Sequence[Graph], metrics: Collection[str], faults: bool) -> list[bool]:
    """The state that counts, if calls of these `graphs` follow one another."""
    live = [False] * len(graphs[0].gives.state)
    while True:
        reads = [_read_by(graph, live, metrics, faults) for graph in graphs]
        if (read := [*map(any, zip(*reads, strict=True))]) == live:
            return live
        live = read


def _carried_over(trace: Trace, metrics: Collection[str]) -> list[bool]:
    """The state from before a reset that counts after it."""
    live = _live([trace.step], metrics, False)
    if any(_read_by(trace.later_reset, live, (), False)):
        live = _live([trace.step, trace.later_reset], metrics, False)
    return _read_by(trace.later_reset, live, (), False)
