"""The host's handle on members that live on the devices. It speaks of members, never of slots."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtune.engine import counter, keys
from jaxtune.engine.evaluation import Played
from jaxtune.engine.lanes import Trips
from jaxtune.engine.member import Member, Tally
from jaxtune.engine.pacing import Pacer, assign_slots
from jaxtune.engine.plan import update_cost
from jaxtune.engine.program import Program, Shared
from jaxtune.envs.protocol import PyTree
from jaxtune.learners.static import ceil_div

Values = Mapping[str, np.ndarray]
"""Encoded value and loop hyperparameters, each [members]."""


class Evaluation(NamedTuple):
    """Arrays with a row for each member."""

    played: Played
    tally: Tally
    losses: Mapping[str, np.ndarray]


class Population:
    # Each is [members], as of the last call.
    steps: np.ndarray
    diverged: np.ndarray

    def __init__(
        self,
        program: Program,
        identities: np.ndarray,
        values: Values,
        total_steps: int,
        updates: np.ndarray,
    ) -> None:
        """Start members from their `identities` [members, 3]: seed, trial and member seed.

        `updates` [members, stretches] forecasts their work, to balance the devices.
        """
        self.program = program
        plan, work = program.plan, program.work
        self._lay_out(values, updates)
        self._train_pacer, self._eval_pacer = Pacer(plan), Pacer(plan)
        shared = Shared(np.float32(total_steps), work.env.params)
        self._shared = jax.device_put(shared, program.whole)
        self.set_values(values)
        identities = self.put(identities.astype(np.uint32))
        self.members: Member = program.phases.start(self._shared, identities, self._traced)
        self.trips = Trips()
        self._read_progress()

    def _lay_out(self, values: Values, updates: np.ndarray) -> None:
        plan, cost = self.program.plan, update_cost(self.program.work, values)
        self._slot_of = assign_slots(plan, updates * cost[:, None])
        # Spare slots hold copies of the first member, and are never given work.
        self._member_in = np.zeros(plan.slots, int)
        self._member_in[self._slot_of] = np.arange(len(updates))

    def clone(self, donors: np.ndarray, values: Values, updates: np.ndarray) -> None:
        """Make each member a clone of its donor, and balance the devices for the new `values`."""
        was_in = self._slot_of.astype(np.int32)
        self._lay_out(values, updates)
        sources = self.put((was_in[donors], was_in))
        self.members = self.program.phases.clone(self._shared, self.members, *sources)
        self.set_values(values)
        self._read_progress()

    def set_values(self, values: Values) -> None:
        work = self.program.work
        self._traced = self.put({n: values[n].astype(x.dtype) for n, x in work.traced.items()})
        self._rollout = values["n_steps"].astype(np.int64) * work.n_envs
        self._cost = update_cost(work, values)[self._member_in]

    def is_short_of(self, targets: np.ndarray) -> np.ndarray:
        return (self.steps < targets) & ~self.diverged

    def train_towards(self, targets: np.ndarray) -> Callable[[], None]:
        """Start to train for a moment, and return the function that waits for it.

        A member stops at its first update at or past its target.
        """
        owed = ceil_div(targets - self.steps, self._rollout) * self.is_short_of(targets)
        started = time.perf_counter()
        quota = self._train_pacer.next_quota(*self._in_slots(owed), self._cost)
        train = self.program.phases.train
        self.members, trips = train(self._shared, self.members, self._traced, quota)

        def wait() -> None:
            self.trips = self.trips.plus(Trips(*(int(np.sum(n)) for n in jax.device_get(trips))))
            self._read_progress()
            self._train_pacer.took(time.perf_counter() - started)

        return wait

    def evaluate(self, wanted: np.ndarray, between_calls: Callable[[], None]) -> Evaluation:
        """Play the `wanted` members. Nothing changes, so `between_calls` may raise to give up."""
        owed, steps = self._in_slots(wanted)
        played: Any = None
        while owed.any():
            between_calls()
            started = time.perf_counter()
            now = self._eval_pacer.next_quota(owed, steps, np.ones_like(owed)) > 0
            some = self.program.phases.evaluate(self._shared, self.members, self._traced, now)
            played = _merged(now, jax.device_get(some), played)
            owed[now] = 0
            self._eval_pacer.took(time.perf_counter() - started)

        played = jax.tree.map(lambda x: x[self._slot_of], played)
        tally, losses = self.fetch((self.members.tally, self.members.losses))
        names = self.program.work.learner.loss_names
        return Evaluation(played, tally, dict(zip(names, losses.T, strict=True)))

    def settle(self, wanted: np.ndarray, evaluation: Evaluation) -> None:
        """Start the evaluated members' tallies afresh, and mark those that proved non-finite."""
        played = evaluation.played
        is_finite = played.agent_is_finite & np.isfinite(played.returns).all(axis=1)
        self.diverged = self.diverged | (wanted & ~is_finite)
        fresh = Tally(*(np.where(wanted, 0, column) for column in evaluation.tally))
        self.members = self.members._replace(
            tally=self.put(fresh), diverged=self.put(self.diverged)
        )

    def dump(self) -> Member:
        """All state as NumPy arrays, with a row for each member."""
        return self.fetch(keys.unwrapped(self.members))

    def load(self, which: np.ndarray, saved: Member) -> None:
        """Replace the members where `which` holds by the rows of an earlier `dump`."""
        state = self.dump()
        for column, rows in zip(jax.tree.leaves(state), jax.tree.leaves(saved), strict=True):
            column[which] = rows
        like = self.program.work.member_shapes
        del self.members  # so that the devices never hold two populations
        self.members = keys.wrapped(self.put(state), like)
        self._read_progress()

    def put(self, tree: PyTree) -> PyTree:
        """Arrays with a row for each member, placed on the devices with a row for each slot."""
        in_slots = jax.tree.map(lambda x: x[self._member_in], tree)
        return jax.device_put(in_slots, self.program.by_member)

    def fetch(self, tree: PyTree) -> PyTree:
        """Arrays with a row for each slot, brought to the host with a row for each member."""
        return jax.tree.map(lambda x: x[self._slot_of], jax.device_get(tree))

    def _in_slots(self, owed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        in_slots = np.zeros(self.program.plan.slots)
        in_slots[self._slot_of] = owed
        return in_slots, self.steps[self._member_in]

    def _read_progress(self) -> None:
        steps, self.diverged = self.fetch((self.members.steps, self.members.diverged))
        self.steps = counter.to_int64(steps)


def _merged(now: np.ndarray, new: Played, so_far: Played | None) -> Played:
    if so_far is None:
        return Played(*(np.array(column) for column in new))
    for kept, column in zip(so_far, new, strict=True):
        kept[now] = column[now]
    return so_far
