"""How a population lies on the devices. A layout follows from rules, never from timing."""

from dataclasses import dataclass

from jaxtune.core.types import PyTree
from jaxtune.engine.shapes import stacked


@dataclass(frozen=True)
class Layout:
    """Each device holds `groups` groups of `group` members, which run in blocks of these widths.

    Reviewing and learning count policies, and the others members.
    """

    devices: int
    groups: int
    group: int
    act_width: int
    review_width: int
    learn_width: int
    eval_width: int

    @property
    def slots(self) -> int:
        return self.devices * self.groups * self.group

    def by_slot(self, *shapes: PyTree) -> tuple[PyTree, ...]:
        """One member's `shapes`, with a row for each slot."""
        return stacked(shapes, self.slots)
