"""From a Gymnasium environment to a twin that has been shown to be the same task."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import jax
import numpy as np

from jaxtune.core.errors import users_code
from jaxtune.envs.compiler.capacities import capacities_for
from jaxtune.envs.compiler.data.ragged import COMPUTED
from jaxtune.envs.compiler.differences import Differences, arrays_in
from jaxtune.envs.compiler.liveness import Liveness, liveness_of
from jaxtune.envs.compiler.outputs import Reading
from jaxtune.envs.compiler.proof.original import Original
from jaxtune.envs.compiler.proof.playing import Extent
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.setting import Setting
from jaxtune.envs.compiler.tracing import Trace, trace
from jaxtune.envs.compiler.twin import Twin
from jaxtune.envs.compiler.varying import Make, Values, Variation
from jaxtune.envs.hoisting import Hoisted
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.unwrapping import discarding

BEFORE_TRAINING = Extent(steps=1000, episodes=3, most_steps=10_000)
THOROUGHLY = Extent(steps=10_000, episodes=4, most_steps=20_000)
SLOW = "has loops over long lists, which a CPU runs faster in Python"
_MOST_OPERATIONS = 40_000  # XLA would take minutes over more


@dataclass
class Compiler:
    """Makes the twin of one environment. Its methods raise Refusal, with the reason.

    Attributes:
        metrics: the keys of the info that it must give. None asks for all that it can.
        settings: the names under ``hparams.env``.
        hoisted: its large tables, which twins of one environment share.
    """

    hosted: HostEnv
    metrics: Sequence[str] | None = ()
    settings: Mapping[str, Setting] = field(default_factory=dict)
    hoisted: Hoisted = field(default_factory=Hoisted)

    def proven(self, extent: Extent, may_be_slow: bool = True) -> Twin:
        twin = self.twin()
        if twin.is_slow and not may_be_slow:
            raise Refusal(SLOW, "Set run.compile_env: true to compile it anyway.")
        twin.prove(extent)
        return twin

    def twin(self) -> Twin:
        """One that has not been played."""
        if self.hosted.teams:
            raise Refusal("is a PettingZoo environment")
        if not self.hosted.can_be_remade or not self.hosted.shares_workers:
            raise Refusal("needs a process for each copy")
        with ExitStack() as copies, jax.enable_x64(True), jax.default_matmul_precision("highest"):
            twin = self._twin(partial(self._made, copies))
        if twin.operations > _MOST_OPERATIONS:
            raise Refusal(f"would compile to {twin.operations:,} operations, which takes too long")
        return twin

    def _made(self, copies: ExitStack, arguments: Values) -> object:
        # The user's constructor may use JAX, and must get its usual types.
        with users_code("making the environment"), jax.enable_x64(False):
            return copies.enter_context(discarding(self.hosted.factory.make(arguments)))

    def _twin(self, make: Make) -> Twin:
        env, other, capacities = make({}), make({}), dict[str, int]()
        variation = Variation.of(env, self.settings, make)
        traced, liveness = self._traced(env, variation, capacities)
        differences = Differences.between(env, other)
        _refuse_shared_writes(traced, differences, arrays_in([env, other]))
        # It is now known to have no side effect, so it may be played in this process.
        if growing := _growing(traced, liveness):
            original = Original(make({}), self.hosted.spaces, traced.random_names, ())
            capacities = capacities_for(original, growing, self.hosted.max_steps)
        if capacities:
            traced, liveness = self._traced(env, variation, capacities)
        # Each copy in a worker is made anew, so a constructor's draws are part of the task.
        if differences.values and self._digests(env, capacities) != self._digests(
            other, capacities
        ):
            names = ", ".join(dict.fromkeys(str(key) for _, key in differences.values))
            problem = f"makes copies that differ in {names[:60]}, as when __init__ draws them"
            raise Refusal(problem, "Draw them in reset, or from a generator with a fixed seed.")
        return Twin(self.hosted, traced, liveness, variation, self.hoisted)

    def _traced(
        self, env: object, variation: Variation, capacities: Mapping[str, int]
    ) -> tuple[Trace, Liveness]:
        reading = Reading(self.hosted.spaces, self.hosted.mask_source, self.metrics)
        try:
            traced = trace(env, reading, variation, capacities)
        except Refusal:
            raise
        except Exception as error:  # nothing that was not foreseen is taken to be understood
            raise Refusal("keeps or gives a value in a form that is not compiled") from error
        return traced, liveness_of(traced, needs_metrics=self.metrics is not None)

    def _digests(self, env: object, capacities: Mapping[str, int]) -> list[str]:
        traced, liveness = self._traced(env, Variation(), capacities)
        graphs = [traced.reset, traced.step, *[traced.later_reset] * bool(liveness.carry_over)]
        return [graph.only(liveness.part_of).digest() for graph in graphs]


def _refuse_shared_writes(
    traced: Trace, differences: Differences, arrays: list[np.ndarray]
) -> None:
    for written, line in traced.changed:
        if id(written) not in differences.own:
            problem = f"changes a {type(written).__name__} that all copies share"
            raise Refusal(problem, "Make it in __init__, as an attribute.", line)
        others = arrays if isinstance(written, np.ndarray) else ()
        if any(x is not written and np.may_share_memory(x, written) for x in others):
            problem = "changes an array whose memory another attribute, or another copy, shares"
            raise Refusal(problem, "Make it by .copy().", line)


def _growing(traced: Trace, liveness: Liveness) -> set[str]:
    pairs = zip(traced.leaves, liveness.of_the_task, strict=True)
    names = {leaf.name for leaf, counts in pairs if counts and leaf.capacity}
    return names | {COMPUTED for fault in traced.faults if fault.problem.endswith(COMPUTED)}
