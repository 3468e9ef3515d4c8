"""Where members sit on the devices."""

import jax
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.engine.devices import distributed
from jaxtune.engine.layout import Layout
from jaxtune.engine.pacing import assign_slots


class Slots:
    """Moves arrays between the host, a row for each member, and the devices, a row for each slot.

    Attributes:
        of_member: [members], each one's slot.
        member_in: [slots]. Spare slots hold copies of the first member, and are given no work.
    """

    def __init__(self, layout: Layout, sharding: jax.sharding.Sharding, costs: np.ndarray) -> None:
        """`costs` [members, intervals] forecasts the members' work, to balance the devices."""
        self.sharding = sharding
        self.of_member = assign_slots(layout, costs)
        self.member_in = np.zeros(layout.slots, int)
        self.member_in[self.of_member] = np.arange(len(costs))

    @classmethod
    def for_one_member(cls) -> "Slots":
        on_one_device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        return cls(Layout(1, 1, 1, 1, 1, 1, 1), on_one_device, np.ones((1, 1)))

    def put(self, by_member: PyTree) -> PyTree:
        return distributed.put(jax.tree.map(lambda x: x[self.member_in], by_member), self.sharding)

    def fetch(self, by_slot: PyTree) -> PyTree:
        return self.by_member(distributed.fetch(by_slot))

    def fetch_large(self, by_slot: jax.Array) -> np.ndarray:
        """Through a copy, since an array keeps its fetched value for as long as it lives."""
        return self.fetch(jax.device_put(by_slot, may_alias=False))

    def by_member(self, by_slot: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[self.of_member], by_slot)

    def spread(self, by_member: np.ndarray, spare: int = 0) -> np.ndarray:
        """By slot, with `spare` where there is no member."""
        by_slot = np.full(len(self.member_in), spare, by_member.dtype)
        by_slot[self.of_member] = by_member
        return by_slot

    def zeros(self, shapes: PyTree) -> PyTree:
        """A member's `shapes`, for every slot."""
        empty = jax.tree.map(lambda x: np.zeros((len(self.member_in), *x.shape), x.dtype), shapes)
        return jax.device_put(empty, self.sharding, may_alias=False)
