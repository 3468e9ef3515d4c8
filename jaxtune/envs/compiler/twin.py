"""A twin: a traced Gymnasium environment, as the JAX environment that the engine runs."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxtune.core.errors import RunError
from jaxtune.core.types import PyTree
from jaxtune.envs.compiler.graphs import Graph
from jaxtune.envs.compiler.liveness import Liveness
from jaxtune.envs.compiler.outputs import Seen
from jaxtune.envs.compiler.precision import in_64_bits
from jaxtune.envs.compiler.proof.playing import Extent, Played
from jaxtune.envs.compiler.proof.ports import Stepper, play_beside
from jaxtune.envs.compiler.refusal import Fault
from jaxtune.envs.compiler.settings import Settings
from jaxtune.envs.compiler.stream import seed_of
from jaxtune.envs.compiler.symbolic.values import Data
from jaxtune.envs.compiler.symbolic.words import from_words, to_words
from jaxtune.envs.compiler.tracing import Inputs, Results, Trace
from jaxtune.envs.episodes import Choose, Episode, Outcome, TwinEnv
from jaxtune.envs.hoisting import LARGE, Hoisted
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.masks import has_legal_action

IN_WORKERS = (
    "To go on in worker processes, resume the run with run.compile_env=false. It starts again from "
    "its last checkpoint, with all agents and scores up to there."
)
_AFTER_TRAINING = Extent(steps=300, episodes=1, most_steps=10_000, excused=1)
_HEAVY_RESET = 20_000  # elements computed; so much is not worth doing at each step, just in case


class Twin(TwinEnv):
    """It computes what `hosted` does. Its state is the live part of the trace's, as words.

    After a fault, an episode never ends and keeps the fault's code, until the host finds it.

    Attributes:
        random_names: the globals that the original draws random numbers from.
        operations: how many a step and a reset have.
    """

    hosted: HostEnv

    def __init__(
        self,
        hosted: HostEnv,
        trace: Trace,
        liveness: Liveness,
        settings: Settings,
        hoisted: Hoisted,
    ) -> None:
        self.hosted, self.settings, self.random_names = hosted, settings, trace.random_names
        self.name, self.original, self.pays_the_dead = hosted.name, None, False
        self.spaces, self.max_steps = hosted.spaces, hosted.max_steps
        self.teams, self.agent_axis = {}, ()
        self._leaves = [
            leaf for leaf, kept in zip(trace.leaves, liveness.kept, strict=True) if kept
        ]
        self._faults = [*trace.faults]
        overflows = self._overflow_codes(trace, liveness)
        self._reset, self._step = (
            _Function(graph, liveness, overflows, hoisted) for graph in (trace.reset, trace.step)
        )
        self.params = ((), hoisted.arrays)
        self.info = {key: jax.ShapeDtypeStruct((), np.float32) for key in liveness.metrics}
        self.state_digest = hashlib.sha256(
            repr([x[:3] for x in self._leaves]).encode()
        ).hexdigest()[:16]
        self.operations = self._reset.operations + self._step.operations

    def _overflow_codes(self, trace: Trace, liveness: Liveness) -> dict[int, tuple[int, int]]:
        """For each leaf that is a length: its capacity, and the fault of outgrowing that, or 0."""
        codes = {}
        for nth, leaf in enumerate(trace.leaves):
            if leaf.capacity is not None:
                problem = f"lets {leaf.name or 'a list'} grow past {leaf.capacity:,} items"
                self._faults.append(Fault(trace.writes.get(leaf.name), problem))
                codes[nth] = leaf.capacity, len(self._faults) * liveness.of_the_task[nth]
        return codes

    def stop_at_faults(self, faults: np.ndarray) -> None:
        for code in faults[faults != 0].tolist():
            raise RunError(
                f"the compiled {self.name} has stopped, as {self._faults[code - 1]}. {IN_WORKERS}"
            )

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self, [*self.info], self._faults)

    def play(
        self,
        choose: Choose,
        extent: Extent,
        examples: Sequence[Mapping[str, object]],
        seed: int = 0,
    ) -> Played:
        """Beside its original, with each of these `examples` of ``hparams.env`` in turn."""
        members = [(self.settings.hparams(x), self.settings.arguments(x)) for x in examples]
        extent = extent._replace(episodes=max(extent.episodes, 2 * len(examples) - 1))
        return play_beside(
            self.stepper, self.hosted, self.random_names, members, choose, extent, seed
        )

    def confirm(self, choose: Choose, hp: Mapping[str, ArrayLike], seed: int) -> None:
        values = {
            name: x.decoded(hp[x.declared.name]) for name, x in self.settings.settings.items()
        }
        if found := self.play(choose, _AFTER_TRAINING, [values], 1 + seed).difference:
            problem = f"the compiled {self.name} differs from its source for a trained agent"
            raise RunError(f"{problem}: {found}. {IN_WORKERS}")

    def params_for(self, params: PyTree, hp: Mapping[str, ArrayLike]) -> PyTree:
        return self.settings.values_in(hp), params[1]

    def start(self, key: jax.Array, params: PyTree) -> Episode:
        return self.restart(key, params, True)

    def restart(self, key: jax.Array, params: PyTree, has_ended: ArrayLike) -> Episode:
        words, seen, fault = self._reset(
            has_ended if self._reset.may_skip else True, key, params, None, None
        )
        state, nothing = (words, jnp.bool_(False)), jnp.float32(0)
        mask = None if seen.mask is None else seen.mask | (fault != 0)
        return Episode(
            state, jnp.where(fault == 0, seen.obs, 0), nothing, jnp.int32(0), None, mask, fault
        )

    def step(self, key: jax.Array, episode: Episode, action: jax.Array, params: PyTree) -> Outcome:
        words, is_over = episode.state
        is_sane = jnp.isfinite(action).all()  # or else the learner has diverged
        is_active = (episode.fault == 0) & ~is_over & is_sane
        words, seen, fault = self._step(is_active, key, params, words, action)
        fault = jnp.where(is_active, fault, episode.fault)
        terminated, truncated = (end & (fault == 0) for end in (seen.terminated, seen.truncated))
        # What follows a fault means nothing, and must not make the member diverge.
        obs, reward = (jnp.where(fault == 0, x, 0) for x in (seen.obs, seen.reward))
        reward, mask = jnp.where(is_sane, reward, jnp.nan), seen.mask
        if mask is not None:
            mask |= (terminated | truncated | ~is_active | (fault != 0)) & ~has_legal_action(
                self.spaces, mask
            )
        state, total = (words, terminated | truncated), episode.reward_sum + reward
        episode = Episode(state, obs, total, episode.length + 1, None, mask, fault)
        return Outcome(episode, reward, terminated, truncated, seen.metrics)


@dataclass
class _Function:
    """A traced reset or step, with only the state that is kept, and words for all 64-bit arrays."""

    traced: Graph
    liveness: Liveness
    overflows: Mapping[int, tuple[int, int]]
    hoisted: Hoisted

    def __post_init__(self) -> None:
        self._graph = self.traced.only(self._wanted)
        self.operations, elements, has_loop = self._graph.work()
        self.may_skip = self.traced.takes.action is None and (has_loop or elements > _HEAVY_RESET)
        self._tables = {
            nth: [self.hoisted.index_of(words) for words in to_words(np.asarray(constant))]
            for nth, constant in enumerate(self._graph.closed.consts)
            if np.size(constant) >= LARGE
        }

    def _wanted(self, results: Results) -> PyTree:
        state = {nth: x for nth, x in enumerate(results.state) if self.liveness.kept[nth]}
        return state, self.liveness.seen_in(results), results.fault

    @cached_property
    def _gives(self) -> PyTree:
        state, seen, fault = self._graph.gives
        as_words = jax.ShapeDtypeStruct
        words = [
            [as_words(x.shape, np.uint32)] * 2
            if x.dtype.itemsize == 8
            else [as_words(x.shape, x.dtype)]
            for x in state.values()
        ]
        return [word for each in words for word in each], seen, fault

    def __call__(
        self, is_active: ArrayLike, key: jax.Array, params: PyTree, words: PyTree, action: Data
    ) -> tuple[list[jax.Array], Seen, jax.Array]:
        values, arrays = params
        tables = {nth: [arrays[place] for place in its] for nth, its in self._tables.items()}
        given = jnp.asarray(is_active), jax.random.key_data(key), values, tables, words, action
        args, takes = jax.tree.flatten(given)
        shapes, gives = jax.tree.flatten(self._gives)

        def flat(*args: jax.Array) -> Sequence[jax.Array]:
            return jax.tree.leaves(self._run(*jax.tree.unflatten(takes, args)))

        shapes = [jax.ShapeDtypeStruct(like.shape, like.dtype) for like in shapes]
        return jax.tree.unflatten(gives, in_64_bits(flat, tuple(shapes), self.may_skip, *args))

    def _run(
        self, is_active: Data, key: Data, values: Data, tables: Data, words: Data, action: Data
    ) -> PyTree:
        constants = [
            from_words(iter(tables[nth]), np.dtype(x.dtype)) if nth in tables else x
            for nth, x in enumerate(self._graph.closed.consts)
        ]
        state, given = self.traced.takes.state, iter(words or ())
        if state is not None:
            pairs = zip(state, self.liveness.kept, strict=True)
            state = [
                from_words(given, x.dtype) if kept else jnp.zeros(x.shape, x.dtype)
                for x, kept in pairs
            ]
        inputs = Inputs(is_active, seed_of(key), values, state, action)
        after, seen, fault = self._graph(inputs, constants)
        for nth in after.keys() & self.overflows.keys():
            capacity, code = self.overflows[nth]
            fault = jnp.where((fault == 0) & (after[nth] > capacity).any(), np.int32(code), fault)
            after[nth] = jnp.minimum(after[nth], capacity)
        return [word for array in after.values() for word in to_words(array)], seen, fault
