"""How wide an accelerator's blocks are.

Members whose loops differ take turns in lanes. Wide blocks waste lanes on padding, but narrow ones
launch more kernels and make the host wait more often, which costs more.
"""

import math

import numpy as np

from jaxtune.engine.layout import Layout
from jaxtune.engine.workload import LoopSizes, Workload

# With fewer lanes than these for each core, launching a kernel would take longer than running it.
_ACTING_LANES_PER_CORE, _LEARNING_LANES_PER_CORE = 4, 2
_MEMBERS_PER_LANE = 16


def lay_out(workload: Workload, devices: int, groups: int, group: int, cores: int) -> Layout:
    act, review = group, group * workload.policies.count
    learn = review
    if workload.length_of_all is None:
        act = _lanes_for(act, _ACTING_LANES_PER_CORE * cores)
        review = _lanes_for(review, _ACTING_LANES_PER_CORE * cores)
    if workload.pieces_of_all is None:
        # An empty lane costs a learning step more than it does an acting one.
        step = max(cores // 2, 1)
        kept_full = step * max(math.ceil(learn * _share_learning(workload.loops) / step), 1)
        learn = _lanes_for(learn, min(kept_full, _LEARNING_LANES_PER_CORE * cores))
    return Layout(devices, groups, group, act, review, learn, eval_width=group)


def _lanes_for(takers: int, fewest: int) -> int:
    """Taking turns costs copies, so it must at least halve the lanes."""
    lanes = max(fewest, takers // _MEMBERS_PER_LANE)
    return lanes if takers >= 2 * lanes else takers


def _share_learning(loops: LoopSizes) -> float:
    """The share of all members that can be learning at one time, on average.

    Members with short rollouts update often, and each pass of updates lasts as long as its
    longest. So the more the loops differ, the fewer lanes can be kept full.
    """
    n_steps, pieces = np.broadcast_arrays(np.atleast_1d(loops.lengths), loops.pieces)
    order = np.argsort(n_steps)
    updates, pieces = n_steps.max() / n_steps[order], pieces[order].astype(float)
    # The passes in which only the members up to this one take part.
    passes = updates - np.append(updates[1:], 0)
    return float(np.mean(updates * pieces) / max(passes @ np.maximum.accumulate(pieces), 1))
