"""Sharing out work: members among devices, and updates among calls. Neither changes a result."""

import numpy as np

from jaxtune.engine.layout import Layout

CALL_SECONDS = 2.0
_FASTEST_GROWTH = 50


def assign_slots(layout: Layout, costs: np.ndarray) -> np.ndarray:
    """A slot for each member, so that devices finish each evaluation interval together.

    `costs` is [members, intervals]. The dearest members go first, each to the device where it
    lengthens the intervals least.
    """
    per_device = layout.groups * layout.group
    if (costs == costs[0]).all():
        members = np.arange(len(costs))
        return members % layout.devices * per_device + members // layout.devices
    loads = np.zeros((layout.devices, costs.shape[1]))
    filled = np.zeros(layout.devices, int)
    slots = np.empty(len(costs), int)
    for member in np.argsort(-costs.sum(axis=1), kind="stable"):
        overlap = np.where(filled < per_device, loads @ costs[member], np.inf)
        device = int(overlap.argmin())
        slots[member] = device * per_device + filled[device]
        loads[device] += costs[member]
        filled[device] += 1
    return slots


class Pacer:
    """Sizes calls to about CALL_SECONDS, which keeps progress, saving and Ctrl-C alive."""

    def __init__(self, layout: Layout, side_by_side: int) -> None:
        self._shape = (layout.devices, layout.groups, layout.group)
        self._per_call = 0.0  # the cost that one device gets through in a call
        self._given = 0.0  # in the latest quota
        self._side_by_side = side_by_side

    def _by_group(self, cost: np.ndarray) -> np.ndarray:
        """Lanes that stand empty take as long as full ones, so a few members can cost as many."""
        cost = cost.reshape(self._shape)
        return np.maximum(cost.sum(axis=2), self._side_by_side * cost.max(axis=2))

    def next_quota(self, owed: np.ndarray, steps: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """The part of the `owed` units of work, each of `cost`, to do now. All are [slots]."""
        heaviest = self._by_group(owed * cost).sum(axis=1).max()
        share = min(max(self._per_call / heaviest, 1e-18), 1)
        quota = np.minimum(np.ceil(owed * share), 2**30).reshape(self._shape)

        # Even one unit each may be too much. Then the groups that are furthest behind go first.
        group_cost = self._by_group(quota.ravel() * cost)
        behind = np.where(quota > 0, steps.reshape(self._shape), np.inf).min(axis=2)
        order = np.lexsort((group_cost, behind), axis=1)
        in_order = np.take_along_axis(group_cost, order, axis=1)
        goes = np.empty(order.shape, bool)
        np.put_along_axis(
            goes, order, in_order.cumsum(axis=1) - in_order <= 1.5 * self._per_call, 1
        )
        self._given = (group_cost * goes).sum(axis=1).max()
        return (quota * goes[..., None]).astype(np.int32).ravel()

    def took(self, seconds: float) -> None:
        """Learn from how long the latest quota took."""
        affordable = self._given * min(CALL_SECONDS / max(seconds, 1e-9), _FASTEST_GROWTH)
        # A short call, such as the rest of an interval, says little about what a full one can do.
        self._per_call = max(affordable, self._per_call) if seconds < CALL_SECONDS else affordable
