"""Which parts of the state count. The rest, such as logs, is left out of the twin."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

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
    """

    of_the_task: list[bool]
    kept: list[bool]
    metrics: list[str]

    def part_of(self, results: Results) -> tuple[object, ...]:
        """All that the task depends on."""
        state = [x for x, counts in zip(results.state, self.of_the_task, strict=True) if counts]
        return state, self.seen_in(results), results.is_raised

    def seen_in(self, results: Results) -> Seen:
        if results.seen.metrics is None:
            return results.seen
        return results.seen._replace(metrics={x: results.seen.metrics[x] for x in self.metrics})


def liveness_of(trace: Trace, needs_metrics: bool) -> Liveness:
    """Raises Refusal if an episode depends on those before it.

    Unless it `needs_metrics`, any metric that does so is merely left out.
    """
    metrics = [*trace.step.gives.seen.metrics]
    if not needs_metrics:
        metrics = [x for x in metrics if not _carried_over(trace, _live(trace.step, [x], False))]
    live = _live(trace.step, metrics, False)
    liveness = Liveness(live, _live(trace.step, metrics, True), metrics)
    mend = "Set it anew in reset."
    for name in _carried_over(trace, live):
        problem = f"keeps {name or 'a value'} from one episode to the next"
        raise Refusal(problem, mend, trace.writes.get(name))
    first, later = (x.only(liveness.part_of) for x in (trace.reset, trace.later_reset))
    if first.digest() != later.digest() and not _start_alike(first, later):
        raise Refusal("starts its first episode in another way than the later ones")
    return liveness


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


def _wanted(graph: Graph, state: list[bool], metrics: Collection[str], faults: bool) -> Results:
    seen = jax.tree.map(lambda _: True, graph.gives.seen)
    if seen.metrics:
        seen = seen._replace(metrics={key: key in metrics for key in seen.metrics})
    return Results(state, seen, faults, True, dict.fromkeys(graph.gives.raises, False))


def _live(step: Graph, metrics: Collection[str], faults: bool) -> list[bool]:
    live = [False] * len(step.gives.state)
    while (read := step.reads(_wanted(step, live, metrics, faults)).state) != live:
        live = read
    return live


def _carried_over(trace: Trace, live: list[bool]) -> list[str]:
    read = trace.later_reset.reads(_wanted(trace.later_reset, live, (), False)).state
    return [leaf.name for leaf, is_read in zip(trace.leaves, read, strict=True) if is_read]
