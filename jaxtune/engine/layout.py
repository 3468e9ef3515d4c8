"""How a population is laid out on devices. Plans follow from rules, never from timing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from jaxtune.core.arrays import ceil_div, is_static
from jaxtune.engine.lanes import Lanes
from jaxtune.engine.member import Workload, bytes_of
from jaxtune.learners.protocol import Hparams, Learner

BLOCKS, VMAP = "blocks", "vmap"

# A piece of an update costs about this many samples on top of its own. For a CPU that is
# measured. For an accelerator it follows from the counts of a piece's kernels and bytes.
_PIECE_OVERHEAD = {BLOCKS: 40, VMAP: 128}
_TILES = (16, 32, 64, 128, 256, 512)
_LARGEST_TILE = {BLOCKS: 512, VMAP: 4096}
_LARGE_IMAGE, _TILE_OF_IMAGES = 16_384, 32  # more of those do not stay in a CPU's cache

# On a CPU a rollout wants width for as long as its members stay in cache; an update wants less.
_WIDEST_ROLLOUT = 16
_CACHE_BYTES = 2_000_000
_ROLLOUT_LANES_PER_UPDATE_LANE = 4

# On an accelerator, members whose loops differ take turns in lanes. With fewer than these for each
# of its cores, launching a kernel would take longer than running it.
_ACTING_LANES_PER_CORE, _LEARNING_LANES_PER_CORE = 4, 2
_MEMBERS_PER_LANE = 16
# There, an update of unknown length is run this many pieces at a time, or fewer if it is short.
_MOST_PIECES_PER_LOOP, _FEWEST_LOOPS = 8, 4

# An accelerator takes about as long over a narrower group.
_NARROWEST_GROUP = {BLOCKS: 1, VMAP: 1024}


@dataclass(frozen=True)
class Plan:
    """Each device holds `groups` groups of `group` members, which run in blocks of these widths.

    Reviewing and learning count policies, and the others members.
    """

    name: str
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

    def lanes(self, width: int) -> Lanes:
        return Lanes(width, on_accelerator=self.name == VMAP)


def update_cost(name: str, workload: Workload, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Roughly how long a rollout and its update take, in samples learnt from."""
    pieces = np.asarray(workload.learner.n_pieces({**values, **workload.constants}), float)
    learning = pieces * (workload.tile + _PIECE_OVERHEAD[name])
    return learning + 2.0 * values[workload.length_name] * workload.width


def choose_tile(
    name: str, make: Callable[[int], Learner], probes: Hparams, length: str, observed: int
) -> int:
    """The tile that wastes least, between padding and overhead, over `probes` of the space.

    An observation has `observed` numbers.
    """
    largest = _LARGEST_TILE[name]
    if name == BLOCKS and observed >= _LARGE_IMAGE:
        largest = _TILE_OF_IMAGES
    if is_static(make(largest).n_pieces(probes)):
        return largest

    def cost_per_step(tile: int) -> float:
        pieces = np.mean(make(tile).n_pieces(probes) / probes[length])
        return pieces * (tile + _PIECE_OVERHEAD[name])

    return min((tile for tile in _TILES if tile <= largest), key=cost_per_step)


def choose_pieces_per_loop(learner: Learner, probes: Hparams) -> int:
    """The pieces that an accelerator runs before it looks who has more to do."""
    typical = int(np.median(learner.n_pieces(probes)))
    return min(max(typical // _FEWEST_LOOPS, 1), _MOST_PIECES_PER_LOOP)


def few_pieces_of(learner: Learner, corners: Hparams) -> int | None:
    """The most pieces of an update, if they are so few that an accelerator always runs them all."""
    most = learner.most_pieces(corners)
    return most if most is not None and most <= _MOST_PIECES_PER_LOOP else None


def share_learning(learner: Learner, probes: Hparams, length: str) -> float:
    """The share of all members that can be learning at one time, on average.

    Members with short rollouts update often, and each round of updates lasts as long as its
    longest. So the more the loops differ, the fewer lanes can be kept full.
    """
    n_steps, pieces = np.broadcast_arrays(np.atleast_1d(probes[length]), learner.n_pieces(probes))
    order = np.argsort(n_steps)
    updates, pieces = n_steps.max() / n_steps[order], pieces[order].astype(float)
    # The rounds in which only the members up to this one take part.
    rounds = updates - np.append(updates[1:], 0)
    return float(np.mean(updates * pieces) / max(rounds @ np.maximum.accumulate(pieces), 1))


def widest_for(name: str, fewest: int, devices: int) -> int:
    """A group costs as much half empty as full, so stopping members saves only whole groups."""
    return max(ceil_div(fewest, devices), _NARROWEST_GROUP[name])


def choose_plan(
    name: str, workload: Workload, members: int, devices: int, widest: int, cores: int
) -> Plan:
    """Lay out `members`, in groups of at most about `widest`. An accelerator has `cores`."""
    devices = min(devices, members)
    per_device = ceil_div(members, devices)
    same_rollouts = workload.length_of_all is not None
    same_updates = workload.pieces_of_all is not None
    on_host, policies = workload.env.on_host, workload.policies.count

    in_cache = min(_CACHE_BYTES * policies // bytes_of(workload.member_shapes), _WIDEST_ROLLOUT)
    if on_host:  # one call acts for all
        widest = per_device
    elif name == BLOCKS:
        gains_from_width = same_rollouts and in_cache >= _ROLLOUT_LANES_PER_UPDATE_LANE * policies
        widest = min(widest, in_cache // policies) if gains_from_width else 1
    groups = ceil_div(per_device, widest)
    group = ceil_div(per_device, groups)

    if name == BLOCKS:
        learn = _update_width(group * policies, in_cache if same_rollouts or on_host else 1)
        learn = learn if same_updates else 1
        review = learn if on_host or policies > 1 else group
        return Plan(name, devices, groups, group, group, review, learn, eval_width=1)
    act, review, learn = group, group * policies, group * policies
    if not same_rollouts:
        act = act if on_host else _lanes_for(act, _ACTING_LANES_PER_CORE * cores)
        review = _lanes_for(review, _ACTING_LANES_PER_CORE * cores)
    if not same_updates:
        # An empty lane costs a learning step more than it does an acting one.
        step = max(cores // 2, 1)
        kept_full = step * max(math.ceil(learn * workload.share_learning / step), 1)
        learn = _lanes_for(learn, min(kept_full, _LEARNING_LANES_PER_CORE * cores))
    return Plan(name, devices, groups, group, act, review, learn, eval_width=group)


def _lanes_for(takers: int, fewest: int) -> int:
    """Taking turns costs copies, so it must at least halve the lanes."""
    lanes = max(fewest, takers // _MEMBERS_PER_LANE)
    return lanes if takers >= 2 * lanes else takers


def _update_width(group: int, widest: int) -> int:
    """A width that leaves no lane empty: an empty lane costs more than a narrow block does."""
    limit = max(widest // _ROLLOUT_LANES_PER_UPDATE_LANE, 1)
    return max(width for width in range(1, limit + 1) if group % width == 0)
