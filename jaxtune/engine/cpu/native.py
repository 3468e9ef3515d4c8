"""The plan `blocks`, on native kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from jaxtune.core.types import PyTree
from jaxtune.engine.cpu import linear_algebra
from jaxtune.engine.cpu.strategy import Cpu
from jaxtune.engine.graph import rewritten_throughout
from jaxtune.engine.strategy import Strategy
from jaxtune.learners.protocol import Learner
from jaxtune.native import random
from jaxtune.native.library import Library

# A kernel runs on one core, and XLA spreads a large layer over idle ones. With so many cores for
# each member, layers of up to so many weights are left to the kernels.
_LARGEST_LAYER = {1: math.inf, 2: 512 * 512}
_LARGEST_LAYER_WITH_MORE_CORES = 128 * 128


@dataclass(frozen=True)
class NativeCpu(Cpu):
    library: Library
    cores: int  # over which XLA could spread the members. With 1, no network is left to it

    kernels = "native"

    def on_devices(self, devices: int) -> Strategy:
        cores_each = max(self.cores // devices, 1)
        largest = _LARGEST_LAYER.get(cores_each, _LARGEST_LAYER_WITH_MORE_CORES)
        return replace(self, library=replace(self.library, largest_layer=largest))

    def adapt(self, learner: Learner) -> None:
        learner.suit_native_kernels(self.library)

    def phase(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """With native random numbers, for environments and users' own learners too."""
        rules = {name: partial(rule, self.library) for name, rule in random.RULES.items()}
        return rewritten_throughout(function, {**rules, **linear_algebra.RULES})
