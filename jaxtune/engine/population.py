"""The members that are on the devices: starting, training, evaluating, cloning and saving them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from jaxtune.core import keys
from jaxtune.core.arrays import ceil_div
from jaxtune.core.types import PyTree
from jaxtune.engine import counter
from jaxtune.engine.devices import distributed
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent
from jaxtune.engine.experience import Fill, Write
from jaxtune.engine.member import Member, Tally
from jaxtune.engine.program import Program
from jaxtune.engine.slots import Slots

EncodedHparams = Mapping[str, np.ndarray]
"""The value and loop hyperparameters as numbers, each [members]."""

Failures = dict[int, str]
"""The members whose environments have failed, each with the reason."""


class Evaluation(NamedTuple):
    """What evaluating found. Arrays have a row for each member."""

    stats: EpisodeStats
    failures: Failures
    tally: Tally
    losses: Mapping[str, np.ndarray]


class PopulationEnvs:
    """A population's environments, for training or evaluation. The defaults suit compiled ones."""

    pins_members = False
    """Whether members must stay in their slots, as their environments are there."""

    def take_seconds(self) -> float:
        """The time spent in environments since this was last called."""
        return 0.0

    def close(self) -> None:
        return


class Rollout(PopulationEnvs):
    """Collects a population's rollouts and has it learn from them, wherever its environments are.

    This one has no environments, and serves members that only play.
    """

    def start(self, population: "Population") -> np.ndarray | None:
        """Make the environments, and return their first observations if members lack them."""
        return None

    def set_values(self, values: EncodedHparams) -> None:
        """Take note of each slot's hyperparameters, if its environments are made from some."""
        return

    def measure(self, population: "Population") -> None:
        """Time the environments before training, if `take_seconds` has to estimate."""
        return

    def train(self, population: "Population", quota: np.ndarray) -> None:
        """Give each slot `quota` updates."""
        raise NotImplementedError

    def restart(self, slots: np.ndarray) -> None:
        """Start new episodes where `slots` holds, as their members have been cloned or loaded."""
        return


class Evaluator(PopulationEnvs, ABC):
    """Plays whole episodes with a population's current weights, and changes nothing."""

    @abstractmethod
    def evaluate(
        self, population: "Population", wanted: np.ndarray, common: np.ndarray | None = None
    ) -> tuple[EpisodeStats, Failures]:
        """The episodes follow from each member's own random stream, or else from `common`.

        That is [members, 3]: two numbers of 32 bits, and a step. Equal rows give equal episodes.
        """


class Population:
    """Members of one structure on the devices. Callers see members, and never their slots.

    Attributes:
        members, traced: the state and the hyperparameters on the devices, a row for each slot.
        replay: the replay buffers, a row for each policy of each slot, or None.
        steps: [members], as last read from the devices.
        dropped: [members], those that have diverged or whose environments have failed.
        n_steps: [members], the length of each one's next rollout.
    """

    def __init__(
        self,
        program: Program,
        rollout: Rollout,
        evaluator: Evaluator,
        identities: np.ndarray,
        values: EncodedHparams,
        total_steps: int,
        updates: np.ndarray,
        will_load: bool = False,
        trained: PyTree = None,
    ) -> None:
        """Start members from their `identities` [members, 3]: seed, trial and member seed.

        `updates` [members, intervals] forecasts their work, to balance the devices. If the caller
        `will_load` all members, none is initialised. All take the leaves of a `trained` agent that
        are not None.
        """
        self.program, self.rollout, self.evaluator = program, rollout, evaluator
        self.identities, self._total_steps = identities, total_steps
        self.replay: PyTree = None
        self.shared = distributed.put(program.shared(total_steps), program.whole)
        self.steps = np.zeros(len(identities), np.int64)
        self.dropped = np.zeros(len(identities), bool)
        self._failures: Failures = {}
        self._pacer = program.pacer()
        self._is_empty = True
        self._experience, self._shapes = program.steps.experience, program.steps.shapes
        self._lay_out(values, updates)
        streams, obs = self.slots.put((identities.astype(np.uint32), rollout.start(self)))
        if not will_load:
            self.replay = self._experience.start(program.phase, self.shared, self.slots)
            self.members: Member = program.phase("start")(self.shared, self.traced, streams, obs)
            if trained is not None:
                agent = jax.tree.map(self._for_all, self.members.agent, trained)
                self.members = self.members._replace(agent=agent)
            self._is_empty = False
            self.drop(self.dropped)
            jax.block_until_ready(self.members)  # or the first call would be timed with this one

    def _for_all(self, own: jax.Array, given: np.ndarray | None) -> jax.Array:
        if given is None:
            return own
        return self.slots.put(np.broadcast_to(given, (len(self.steps), *given.shape)))

    def close(self) -> None:
        """Free any environments on the host."""
        self.rollout.close()
        self.evaluator.close()

    def _lay_out(self, values: EncodedHparams, updates: np.ndarray) -> None:
        program = self.program
        cost = program.strategy.update_cost(program.workload, values)
        self.slots = Slots(program.layout, program.by_member, updates * cost[:, None])
        self.set_values(values)

    def set_values(self, values: EncodedHparams) -> None:
        """Set the hyperparameters of the updates that follow."""
        workload = self.program.workload
        self.traced = self.slots.put(workload.traced_from(values, self._total_steps))
        self.rollout.set_values({name: x[self.slots.member_in] for name, x in values.items()})
        self.n_steps = values[workload.length_name].astype(np.int64)
        self._cost = self.program.strategy.update_cost(workload, values)[self.slots.member_in]

    def call(self, phase: str, *arguments: PyTree) -> PyTree:
        """Run a phase that changes the members, and return whatever else it gives."""
        run = self.program.phase(phase)
        self.members, rest = run(self.shared, self.members, self.traced, *arguments)
        return rest

    def learn(self, phase: str, *arguments: PyTree) -> PyTree:
        """As `call`, for a phase that also changes the replay buffers."""
        state = self.shared, self.members, self.replay, self.traced
        self.members, self.replay, rest = self.program.phase(phase)(*state, *arguments)
        return rest

    def read_progress(self) -> None:
        steps, self.dropped = self.slots.fetch((self.members.steps, self.members.dropped))
        self.steps = counter.to_int64(steps)

    def set_steps(self, steps: np.ndarray) -> None:
        self.steps = steps
        self.members = self.members._replace(steps=self.slots.put(counter.from_int64(steps)))

    def is_short_of(self, targets: np.ndarray) -> np.ndarray:
        return (self.steps < targets) & ~self.dropped

    def train_towards(self, targets: np.ndarray) -> None:
        """Train for about two seconds. A member stops at its first update at or past its target.

        No call is queued behind another. A GPU's calls return only when they are done, as their
        number of updates is an argument, and the pause between two is a few milliseconds.
        """
        steps_per_update = self.n_steps * self.program.workload.n_envs
        owed = ceil_div(targets - self.steps, steps_per_update) * self.is_short_of(targets)
        steps = self.steps[self.slots.member_in]
        quota = self._pacer.next_quota(self.slots.spread(owed), steps, self._cost)
        started = time.perf_counter()
        self.rollout.train(self, quota)
        self._pacer.took(distributed.agree(time.perf_counter() - started))

    def to_evaluate(self, common: np.ndarray | None) -> EvalAgent:
        """A row for each slot, with any `common` episodes as `Evaluator.evaluate` takes them."""
        if common is None:
            return EvalAgent.of(self.members)
        streams = common[:, :2].astype(np.uint32), counter.from_int64(common[:, 2])
        key, steps = self.slots.put(streams)
        return EvalAgent(self.members.agent, keys.wrapped(key, self.members.eval_key), steps)

    def evaluate(self, wanted: np.ndarray, common: np.ndarray | None = None) -> Evaluation:
        """Play the `wanted` members. Nothing changes until `finish_evaluation`."""
        stats, failures = self.evaluator.evaluate(self, wanted, common)
        tally, losses = self.slots.fetch((self.members.tally, self.members.losses))
        names = self.program.workload.learner.loss_names
        return Evaluation(stats, failures, tally, dict(zip(names, losses.T, strict=True)))

    def finish_evaluation(self, wanted: np.ndarray, evaluation: Evaluation) -> None:
        """Start the evaluated members' tallies afresh, and drop those that proved non-finite."""
        stats = evaluation.stats
        is_finite = stats.agent_is_finite & np.isfinite(stats.returns).all(axis=1)
        self.drop(wanted & ~is_finite)
        self.fail(evaluation.failures)
        fresh = Tally(*(np.where(wanted, 0, column) for column in evaluation.tally))
        self.members = self.members._replace(tally=self.slots.put(fresh))

    def drop(self, members: np.ndarray) -> None:
        """Stop training where `members` holds."""
        self.dropped = self.dropped | members
        if members.any() and not self._is_empty:
            self.members = self.members._replace(dropped=self.slots.put(self.dropped))

    def fail(self, failures: Failures) -> None:
        if failures:
            self._failures |= failures
            self.drop(np.isin(np.arange(len(self.steps)), list(failures)))

    def take_failures(self) -> Failures:
        """Those since this was last called."""
        failures, self._failures = self._failures, {}
        return failures

    def clone(
        self, donors: np.ndarray, steps: np.ndarray, values: EncodedHparams, updates: np.ndarray
    ) -> None:
        """Make each member a clone of its donor at `steps`, and balance the devices anew."""
        was_in = self.slots.of_member.astype(np.int32)
        if any(x.pins_members for x in (self._experience, self.rollout, self.evaluator)):
            self.set_values(values)
        else:
            self._lay_out(values, updates)
        sources = self.slots.put((was_in[donors], was_in))
        self.members = self.program.phase("clone")(self.shared, self.members, *sources)
        self.set_steps(steps)
        self.read_progress()
        self.rollout.restart(self.slots.spread(donors != np.arange(len(donors))))

    def streams(self, purpose: int) -> np.ndarray:
        """[members, 5]: what the seeds of environments on the host follow from."""
        return np.column_stack([self.identities, self.steps, np.full_like(self.steps, purpose)])

    def dump(self) -> Member:
        """All state as NumPy arrays, with a row for each member."""
        return jax.tree.map(self.slots.fetch_large, keys.unwrapped(self.members))

    def agent_of(self, member: int) -> PyTree:
        """As NumPy arrays with one row."""
        layout = self.program.layout
        device, slot = divmod(self.slots.of_member[member], layout.slots // layout.devices)
        slots = distributed.put(np.full(layout.devices, slot, np.int32), self.program.by_member)
        agents = self.program.phase("copy")(self.shared, self.members.agent, slots)
        return jax.tree.map(lambda x: x[[device]], distributed.fetch(agents))

    def load(self, which: np.ndarray, saved: Member) -> None:
        """Replace the members where `which` holds by the rows of an earlier `dump`."""
        state, shapes = saved, self._shapes.member
        if not which.all():
            state = self._blank() if self._is_empty else self.dump()
            for column, rows in zip(jax.tree.leaves(state), jax.tree.leaves(saved), strict=True):
                column[which] = rows
        if not self._is_empty:
            del self.members  # so that the devices never hold two populations
        # Leaf by leaf, so that the host holds no further copy of it all.
        self.members = keys.wrapped(jax.tree.map(self.slots.put, state), shapes)
        self._is_empty = False
        self.read_progress()
        self._failures = {row: why for row, why in self._failures.items() if not which[row]}
        self.rollout.restart(self.slots.spread(which))

    def save_replay(self, rows: np.ndarray, write: Write) -> None:
        """Hand any replay buffers to `write`, which knows the members by their `rows` in a run."""
        self._experience.save(self.replay, self.members.cursor, self.slots.spread(rows, -1), write)

    def load_replay(self, rows: np.ndarray, fill: Fill) -> None:
        self.replay = None  # so that the devices never hold two sets
        by_slot, sharding = self.slots.spread(rows, -1), self.program.by_member
        self.replay = self._experience.load(self._shapes.replay, by_slot, sharding, fill)

    def _blank(self) -> Member:
        shapes = jax.eval_shape(keys.unwrapped, self._shapes.member)
        return jax.tree.map(lambda x: np.zeros((len(self.steps), *x.shape), x.dtype), shapes)
