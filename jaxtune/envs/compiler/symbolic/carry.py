"""What a loop's turns, or an environment's steps, hand on to one another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.aligning import Capacity, Rules, align_contents
from jaxtune.envs.compiler.symbolic.forms import reached_twice
from jaxtune.envs.compiler.symbolic.layouts import Layout, Leaf
from jaxtune.envs.compiler.symbolic.machine import Heap, machine, refusal
from jaxtune.envs.compiler.symbolic.values import Data, Identity, Ref

_MOST_PASSES = 40
_MOST_LEAVES = 3000
_USE_A_LIST = "Keep what grows in a list or an array."
T = TypeVar("T")


class Widened(Exception):
    """The layout has had to grow, so what was traced with it must be traced again."""


class Carry:
    """The contents of the objects from before the serial `born` that get written.

    It starts empty, and widens until it holds whatever a pass leaves in them.
    """

    def __init__(self, born: int, capacity: Capacity) -> None:
        self._rules = Rules(born, capacity=capacity)
        self.layouts: dict[Ref, Layout] = {}

    @property
    def leaves(self) -> list[Leaf]:
        return [leaf for layout in self.layouts.values() for leaf in layout.leaves()]

    def load(self, arrays: Iterable[Data]) -> None:
        """Put the contents into the heap, from an array for each leaf."""
        arrays = iter(arrays)
        for ref, layout in self.layouts.items():
            heap.store(ref, layout.unpack(arrays))

    def save(self, before: Heap | None, skipped: Sequence[Ref] = ()) -> list[Data]:
        """The arrays of the heap as it is now, or else raise Widened.

        An object that is new to it also holds what it did `before`, unless that is None.
        """
        layouts = dict(self.layouts)
        refs = [x for x in self._written(before, skipped) if x.kind is not Identity]
        shared = reached_twice([*map(heap.read, refs)], self._rules.born)
        rules = replace(self._rules, shared=shared)
        arrays = {ref: self._arrays_of(ref, before, rules) for ref in refs}
        for ref in self._written(before, skipped):
            if ref.kind is Identity:  # last, as saving the others gives out identities
                arrays[ref] = self._arrays_of(ref, before, rules)
        if self.layouts != layouts:
            if len(self.leaves) > _MOST_LEAVES:  # each further pass would take longer still
                raise refusal(f"keeps over {_MOST_LEAVES:,} separate values", _USE_A_LIST)
            raise Widened
        return [array for ref in self.layouts for array in arrays[ref]]

    def _written(self, before: Heap | None, skipped: Sequence[Ref]) -> list[Ref]:
        now = machine().flow.heap
        old = [ref for ref in now if ref.serial < self._rules.born and ref not in skipped]
        changed = [ref for ref in old if now[ref] is not (before or {}).get(ref)]
        return [*dict.fromkeys([*self.layouts, *changed])]

    def _arrays_of(self, ref: Ref, before: Heap | None, rules: Rules) -> list[Data]:
        """Its layout widens to hold its content."""
        earlier = []
        if ref in self.layouts:
            earlier = [self.layouts[ref].example()]
        elif before is not None:
            earlier = [before[ref] if ref in before else heap.initial_content(ref)]
        aligned = align_contents([*earlier, heap.read(ref)], rules, ref)
        self.layouts[ref] = aligned.layout
        return aligned.arrays_of(-1)


def until_stable(trace: Callable[[], T]) -> T:
    for _ in range(_MOST_PASSES):
        try:
            return trace()
        except Widened:
            continue
    problem = "keeps a value that takes ever new forms, as a growing tuple or text does"
    raise refusal(problem, _USE_A_LIST)
