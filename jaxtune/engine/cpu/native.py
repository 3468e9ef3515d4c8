"""The plan `blocks`, on native kernels."""

from collections.abc import Callable
from functools import partial

from jaxtune.core.types import PyTree
from jaxtune.engine.cpu.strategy import Cpu
from jaxtune.engine.graph import rewritten_throughout
from jaxtune.learners.protocol import Learner
from jaxtune.native import random
from jaxtune.native.library import Library


class NativeCpu(Cpu):
    kernels = "native"

    def __init__(self, library: Library) -> None:
        self._library = library

    def adapt(self, learner: Learner) -> None:
        learner.suit_native_kernels(self._library)

    def phase(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """With native random numbers, for environments and users' own learners too."""
        rules = {name: partial(rule, self._library) for name, rule in random.RULES.items()}
        return rewritten_throughout(function, rules)
