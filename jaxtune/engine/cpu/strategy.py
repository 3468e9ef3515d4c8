"""The plan `blocks`: as many members at a time as stay in a core's cache, in plain loops."""

from collections.abc import Callable

from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine.cpu import linear_algebra
from jaxtune.engine.graph import rewritten_throughout
from jaxtune.engine.layout import Layout
from jaxtune.engine.shapes import bytes_of
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Strategy

_LARGEST_TILE = 512
_LARGE_IMAGE, _TILE_OF_IMAGES = 16_384, 32  # more of those do not stay in cache

# A rollout wants width for as long as its members stay in cache; an update wants less.
_WIDEST_ROLLOUT = 16
_CACHE_BYTES = 2_000_000
_ROLLOUT_LANES_PER_UPDATE_LANE = 4
# Moving a member between blocks takes about as long as so many steps of a rollout.
_SHORT_ROLLOUT = 16


class Cpu(Strategy):
    name = "blocks"
    batch_bytes = 16e6
    piece_overhead = 40  # measured

    def phase(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return rewritten_throughout(function, linear_algebra.RULES)

    def largest_tile(self, observed: int) -> int:
        return _TILE_OF_IMAGES if observed >= _LARGE_IMAGE else _LARGEST_TILE

    def layout(self, steps: Steps, devices: int, per_device: int, widest: int) -> Layout:
        """Members whose rollouts differ run one at a time, each doing only its own work."""
        policies = steps.workload.policies.count
        in_cache = _policies_in_cache(steps) if steps.workload.length_of_all else 1
        is_wide = in_cache >= _ROLLOUT_LANES_PER_UPDATE_LANE * policies
        if steps.experience.skips_updates and steps.workload.largest_n_steps < _SHORT_ROLLOUT:
            is_wide = False
        groups = ceil_div(per_device, min(widest, in_cache // policies) if is_wide else 1)
        group = ceil_div(per_device, groups)
        learn = _update_width(steps, group, in_cache)
        review = learn if policies > 1 else group
        return Layout(devices, groups, group, group, review, learn, eval_width=1)

    def layout_acting_together(self, steps: Steps, devices: int, per_device: int) -> Layout:
        learn = _update_width(steps, per_device, _policies_in_cache(steps))
        return Layout(devices, 1, per_device, per_device, learn, learn, eval_width=1)


def _policies_in_cache(steps: Steps) -> int:
    fitting = _CACHE_BYTES * steps.workload.policies.count // bytes_of(steps.shapes.member)
    return min(fitting, _WIDEST_ROLLOUT)


def _update_width(steps: Steps, group: int, in_cache: int) -> int:
    """A width that leaves no lane empty: an empty lane costs more than a narrow block does."""
    workload = steps.workload
    # Lanes that may rest would copy their whole agents at every piece.
    if workload.pieces_of_all is None or steps.experience.skips_updates:
        return 1
    policies = group * workload.policies.count
    limit = max(in_cache // _ROLLOUT_LANES_PER_UPDATE_LANE, 1)
    if workload.pieces_of_all * workload.largest_n_steps < _SHORT_ROLLOUT:
        limit = max(in_cache, 1)
    return max(width for width in range(1, limit + 1) if policies % width == 0)
