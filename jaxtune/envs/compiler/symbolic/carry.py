"""What a loop's turns, or an environment's steps, hand on to one another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from jaxtune.envs.compiler.symbolic import heap
from jaxtune.envs.compiler.symbolic.aligning import Capacity, Rules, align_contents
from jaxtune.envs.compiler.symbolic.forms import reached_twice
from jaxtune.envs.compiler.symbolic.layouts import Layout, Leaf
from jaxtune.envs.compiler.symbolic.machine import Heap, machine, refusal
from jaxtune.envs.compiler.symbolic.values import Data, Ref

_MOST_PASSES = 40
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
        now, born, arrays = machine().flow.heap, self._rules.born, list[Data]()
        old = [ref for ref in now if ref.serial < born and ref not in skipped]
        changed = [ref for ref in old if now[ref] is not (before or {}).get(ref)]
        refs = {ref: self.layouts.get(ref) for ref in [*self.layouts, *changed]}
        contents = [heap.read(ref) for ref in refs]
        rules = replace(self._rules, shared=reached_twice(contents, born))
        has_widened = False
        for (ref, layout), content in zip(refs.items(), contents, strict=True):
            earlier = [layout.example()] if layout else []
            if not layout and before is not None:
                earlier = [before[ref] if ref in before else heap.initial_content(ref)]
            aligned = align_contents([*earlier, content], rules, ref.setting)
            has_widened |= aligned.layout != layout
            self.layouts[ref] = aligned.layout
            arrays += aligned.arrays_of(-1)
        if has_widened:
            raise Widened
        return arrays


def until_stable(trace: Callable[[], T]) -> T:
    for _ in range(_MOST_PASSES):
        try:
            return trace()
        except Widened:
            continue
    mend = "Keep what grows in a list or an array."
    raise refusal("keeps a value that takes ever new forms, as a growing tuple or text does", mend)
