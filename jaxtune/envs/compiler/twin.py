"""A twin: a traced Gymnasium environment, as the JAX environment that the engine runs."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.errors import RunError
from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.functions import Function, Room
from jaxtune.envs.compiler.liveness import Liveness
from jaxtune.envs.compiler.outputs import Seen
from jaxtune.envs.compiler.proof.exploring import Explorer
from jaxtune.envs.compiler.proof.playing import Extent, Played
from jaxtune.envs.compiler.proof.ports import Stepper, play_beside
from jaxtune.envs.compiler.refusal import Fault, Refusal
from jaxtune.envs.compiler.tracing import Trace
from jaxtune.envs.compiler.varying import Values, Variation
from jaxtune.envs.episodes import IN_WORKERS, Choose, Episode, Outcome, TwinEnv
from jaxtune.envs.hoisting import Hoisted
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.masks import has_legal_action

# Such loops then take over 100 µs a step. It is a count and no timing, so that runs repeat.
_MOST_IN_OPEN_LOOPS = 100_000
_AFTER_TRAINING = Extent(steps=300, episodes=1, most_steps=10_000, excused=1)


class Twin(TwinEnv):
    """It computes what `hosted` does. Its state is the live part of the trace's, as words.

    After a fault, an episode never ends and keeps the fault's code, until the host finds it.

    Attributes:
        operations: how many a step and a reset have.
        is_slow: whether workers would probably train faster here.
    """

    hosted: HostEnv

    def __init__(
        self,
        hosted: HostEnv,
        trace: Trace,
        liveness: Liveness,
        variation: Variation,
        hoisted: Hoisted,
    ) -> None:
        self.hosted, self.variation, self._random_names = hosted, variation, trace.random_names
        self.name, self.original, self.pays_the_dead = hosted.name, None, False
        self.spaces, self.max_steps = hosted.spaces, hosted.max_steps
        self.teams, self.agent_axis = {}, ()
        self._faults, self._metrics = [*trace.faults], liveness.metrics
        rooms = self._rooms(trace, liveness)
        self._reset = Function(trace.reset, liveness, rooms, hoisted)
        self._step = Function(trace.step, liveness, rooms, hoisted)
        self.operations = self._reset.work.operations + self._step.work.operations
        is_heavy = self._step.work.elements_in_open_loops > _MOST_IN_OPEN_LOOPS
        self.is_slow = is_heavy and jax.default_backend() == "cpu"
        self.carry_over, self._later_reset = liveness.carry_over, self._reset
        if self.carry_over:
            self._later_reset = Function(trace.later_reset, liveness, rooms, hoisted)
        self.params = ([], hoisted.arrays)
        self.info = {key: jax.ShapeDtypeStruct((), np.float32) for key in self._metrics}
        kept = [leaf[:3] for leaf in itertools.compress(trace.leaves, liveness.kept)]
        self.state_digest = hashlib.sha256(repr(kept).encode()).hexdigest()

    def _rooms(self, trace: Trace, liveness: Liveness) -> dict[int, Room]:
        """It adds a fault for each list that the task depends on."""
        rooms = {}
        for nth, leaf in enumerate(trace.leaves):
            if leaf.capacity is not None:
                problem = f"lets {leaf.name or 'a list'} grow past {leaf.capacity:,} items"
                self._faults.append(Fault(trace.writes.get(leaf.name), problem))
                rooms[nth] = Room(leaf.capacity, len(self._faults) * liveness.of_the_task[nth])
        return rooms

    def params_for(self, params: PyTree, hp: Mapping[str, ArrayLike]) -> PyTree:
        return self.variation.arrays_in(hp), params[1]

    def start(self, key: jax.Array, params: PyTree) -> Episode:
        return self._started(*self._reset(True, key, params))

    def restart(
        self, key: jax.Array, before: Episode, params: PyTree, has_ended: ArrayLike
    ) -> Episode:
        # A reset that depends on its key alone can be computed ahead, for many steps at once.
        reset, words = self._later_reset, before.state[0] if self.carry_over else ()
        return self._started(*reset(has_ended if reset.may_skip else True, key, params, words))

    def _started(self, words: list[jax.Array], seen: Seen, fault: jax.Array) -> Episode:
        state, obs = (words, jnp.bool_(False)), jnp.where(fault == 0, seen.obs, 0)
        mask = self._filled(seen.mask, fault != 0)
        return Episode(state, obs, jnp.float32(0), jnp.int32(0), None, mask, fault)

    def step(self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree) -> Outcome:
        assert episode.fault is not None
        words, was_over = episode.state
        is_finite = jnp.isfinite(action).all()  # or else the learner has diverged
        is_active = (episode.fault == 0) & ~was_over & is_finite
        words, seen, fault = self._step(is_active, key, params, words, action)
        fault = jnp.where(is_active, fault, episode.fault)
        # What follows a fault means nothing, and must not make the member diverge.
        is_sound = fault == 0
        terminated, truncated = seen.terminated & is_sound, seen.truncated & is_sound
        obs, reward = jnp.where(is_sound, seen.obs, 0), jnp.where(is_sound, seen.reward, 0)
        reward, is_over = jnp.where(is_finite, reward, jnp.nan), terminated | truncated
        mask = self._filled(seen.mask, is_over | ~is_active | ~is_sound)
        total, length = episode.reward_sum + reward, episode.length + 1
        episode = Episode((words, is_over), obs, total, length, None, mask, fault)
        return Outcome(episode, reward, terminated, truncated, seen.metrics)

    def _filled(self, mask: jax.Array | None, is_idle: jax.Array) -> jax.Array | None:
        """Where no action is needed, an empty mask is no fault."""
        return mask if mask is None else mask | (is_idle & ~has_legal_action(self.spaces, mask))

    def stop_at_faults(self, faults: np.ndarray) -> None:
        if faults.any():
            fault = self._faults[faults[faults != 0][0] - 1]
            raise RunError(f"the compiled {self.name} has stopped, as {fault}. {IN_WORKERS}")

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self, self._metrics, self._faults)

    def play(
        self, choose: Choose, extent: Extent, examples: Sequence[Values], seed: int = 0
    ) -> Played:
        """Beside its original, with each of these `examples` of ``hparams.env`` in turn."""
        members = [(self.variation.hparams(x), self.variation.arguments(x)) for x in examples]
        extent = extent._replace(episodes=max(extent.episodes, 2 * len(examples) - 1))
        names = self._random_names
        return play_beside(self.stepper, self.hosted, names, members, choose, extent, seed)

    def prove(self, extent: Extent) -> None:
        """Raise Refusal unless it agrees with its original in random play."""
        found = self.play(Explorer(self.spaces), extent, self.variation.examples()).difference
        if found and found.fault:
            raise Refusal(f"{found.fault.problem} in random play", line=found.fault.line)
        if found:
            raise Refusal(f"would differ once compiled: {found}")

    def confirm(self, choose: Choose, hp: Mapping[str, ArrayLike], seed: int) -> None:
        played = self.play(choose, _AFTER_TRAINING, [self.variation.values_in(hp)], 1 + seed)
        if played.difference:
            problem = f"the compiled {self.name} differs from its source for a trained agent"
            raise RunError(f"{problem}: {played.difference}. {IN_WORKERS}")
