"""Where members sit on the devices, and moving arrays between there and the host."""

import jax
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.engine import distributed
from jaxtune.engine.pacing import assign_slots
from jaxtune.engine.program import Program


class Slots:
    """On the host, arrays have a row for each member; on the devices, a row for each slot.

    Attributes:
        of_member: [members], each one's slot.
        member_in: [slots]. Spare slots hold copies of the first member, and are given no work.
    """

    def __init__(self, program: Program, costs: np.ndarray) -> None:
        """`costs` [members, stretches] forecasts the members' work, to balance the devices."""
        self._sharding = program.by_member
        self.of_member = assign_slots(program.plan, costs)
        self.member_in = np.zeros(program.plan.slots, int)
        self.member_in[self.of_member] = np.arange(len(costs))

    def put(self, by_member: PyTree) -> PyTree:
        return distributed.put(jax.tree.map(lambda x: x[self.member_in], by_member), self._sharding)

    def fetch(self, by_slot: PyTree) -> PyTree:
        return self.by_member(distributed.fetch(by_slot))

    def fetch_large(self, by_slot: jax.Array) -> np.ndarray:
        """Through a copy, since an array keeps its fetched value for as long as it lives."""
        return self.fetch(jax.device_put(by_slot, may_alias=False))

    def by_member(self, by_slot: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[self.of_member], by_slot)

    def workload(self, owed: np.ndarray) -> np.ndarray:
        """What members are `owed`, by slot, with nothing for the spare ones."""
        by_slot = np.zeros(len(self.member_in), owed.dtype)
        by_slot[self.of_member] = owed
        return by_slot

    def zeros(self, shapes: PyTree) -> PyTree:
        """A member's `shapes`, for every slot."""
        empty = jax.tree.map(lambda x: np.zeros((len(self.member_in), *x.shape), x.dtype), shapes)
        return jax.device_put(empty, self._sharding, may_alias=False)
