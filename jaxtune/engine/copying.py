"""Copying a few members' agents to the host, and not the whole population."""

import jax
import numpy as np

from jaxtune.core import keys
from jaxtune.core.types import PyTree
from jaxtune.engine.layout import Layout
from jaxtune.engine.phase import Phase, Shared
from jaxtune.engine.shapes import stacked
from jaxtune.engine.steps import Steps


def phase(steps: Steps, layout: Layout) -> Phase:
    """Each device gives the agent in one of its slots."""

    def copy(shared: Shared, agents: PyTree, slot: jax.Array) -> PyTree:
        return jax.tree.map(lambda x: x[slot], keys.unwrapped(agents))

    shapes = *layout.by_slot(steps.shapes.member.agent), stacked(np.int32(0), layout.devices)
    return Phase("copy", copy, shapes)
