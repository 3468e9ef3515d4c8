"""The host's handle on members that live on the devices. It speaks of members, never of slots."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtune.engine import cluster, counter, keys
from jaxtune.engine.evaluation import Played, Player
from jaxtune.engine.host_evaluation import EVALUATION_STREAM, HostEpisodes, shapes_of
from jaxtune.engine.host_training import HostRollouts
from jaxtune.engine.lanes import Trips
from jaxtune.engine.member import Member, Tally
from jaxtune.engine.pacing import Pacer, assign_slots
from jaxtune.engine.plan import update_cost
from jaxtune.engine.program import Program
from jaxtune.envs.host.workers import Workers
from jaxtune.envs.protocol import PyTree
from jaxtune.learners.static import ceil_div

Values = Mapping[str, np.ndarray]
"""Encoded value and loop hyperparameters, each [members]."""

_SECONDS_TIMING_ENVIRONMENTS = 0.004


class Evaluation(NamedTuple):
    """Arrays with a row for each member."""

    played: Played
    failures: Mapping[int, str]
    tally: Tally
    losses: Mapping[str, np.ndarray]


class Population:
    """Attributes: `failures` are (member, reason) of environments that failed, for the taking."""

    # Each is [members], as of the last call.
    steps: np.ndarray
    diverged: np.ndarray  # or failed

    def __init__(
        self,
        program: Program,
        identities: np.ndarray,
        values: Values,
        total_steps: int,
        updates: np.ndarray,
        workers: Workers | None = None,
    ) -> None:
        """Start members from their `identities` [members, 3]: seed, trial and member seed.

        `updates` [members, stretches] forecasts their work, to balance the devices. `workers` step
        any environment that is on the host.
        """
        self.program, self.identities = program, identities
        plan, work, n = program.plan, program.work, len(identities)
        self._lay_out(values, updates)
        self._train_pacer, self._eval_pacer = Pacer(plan), Pacer(plan)
        self._shared = cluster.put(program.shared(total_steps), program.whole)
        self.set_values(values)
        self.steps, self.diverged = np.zeros(n, np.int64), np.zeros(n, bool)
        self.failures: list[tuple[int, str]] = []
        self.trips = Trips()
        self._calls: list[tuple[Any, float]] = []
        self._busy_since = 0.0
        self._rollouts = self._episodes = None
        if workers and work.env.on_host:
            self._rollouts = HostRollouts(self, workers)
        if workers and work.scoring.env.on_host:
            self._episodes = HostEpisodes(work.scoring, n, workers)
        obs = self._rollouts and self._rollouts.first_obs()
        arguments = self.put(identities.astype(np.uint32)), self._traced, self.put(obs)
        self.members: Member = program.phases.start(self._shared, *arguments)
        self._write_diverged()

    def close(self) -> None:
        """Free the environments on the host."""
        for part in (self._rollouts, self._episodes):
            if part:
                part.bank.close()
        self._rollouts = self._episodes = None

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
        self._restart_on_host(donors != np.arange(len(donors)))

    def _restart_on_host(self, which: np.ndarray) -> None:
        """Environments there cannot be copied or saved, so these members start new episodes."""
        if self._rollouts:
            self._rollouts.restart_later(which)

    def set_values(self, values: Values) -> None:
        work = self.program.work
        self._traced = self.put({n: values[n].astype(x.dtype) for n, x in work.traced.items()})
        self._rollout = values["n_steps"].astype(np.int64) * work.n_envs
        self._cost = update_cost(work, values)[self._member_in]

    def is_short_of(self, targets: np.ndarray) -> np.ndarray:
        return (self.steps < targets) & ~self.diverged

    def train_towards(self, targets: np.ndarray) -> None:
        """Start to train for a moment. A member stops at its first update at or past its target.

        Until `wait` has seen every call end, `steps` assumes that no more members diverge.
        """
        owed = ceil_div(targets - self.steps, self._rollout) * self.is_short_of(targets)
        quota = self._train_pacer.next_quota(*self._in_slots(owed), self._cost)
        if not self._calls:
            self._busy_since = time.perf_counter()
        if self._rollouts:
            n_steps = self._rollout // self.program.work.n_envs
            try:
                self._rollouts.train(quota[self._slot_of], n_steps)
            finally:  # an interrupt only drops the rollouts under way
                self._write_diverged()
            trips = np.zeros((1, len(Trips._fields)))
        else:
            arguments = self.members, self._traced, cluster.put(quota, self.program.by_member)
            self.members, trips = self.program.phases.train(self._shared, *arguments)
            self.steps = self.steps + quota[self._slot_of] * self._rollout
        self._calls.append((trips, self._train_pacer.given))

    def wait(self, leaving: int = 0) -> None:
        """For the calls under way, but the last `leaving`, which keep the devices busy."""
        if len(self._calls) <= leaving:
            return
        while len(self._calls) > leaving:
            trips, given = self._calls.pop(0)
            self.trips = self.trips.plus(Trips(*map(int, cluster.fetch(trips).sum(axis=0))))
            started, self._busy_since = self._busy_since, time.perf_counter()
            self._train_pacer.took(cluster.agree(self._busy_since - started), given)
        if not leaving:
            self._read_progress()

    def evaluate(self, wanted: np.ndarray, between_calls: Callable[[], None]) -> Evaluation:
        """Play the `wanted` members. Nothing changes, so `between_calls` may raise to give up."""
        played, failures = (
            self._play_on_host(wanted) if self._episodes else self._play(wanted, between_calls)
        )
        tally, losses = self.fetch((self.members.tally, self.members.losses))
        names = self.program.work.learner.loss_names
        return Evaluation(played, failures, tally, dict(zip(names, losses.T, strict=True)))

    def _play(self, wanted: np.ndarray, between_calls: Callable[[], None]) -> tuple[Played, Any]:
        owed, steps = self._in_slots(wanted)
        players, played = Player.of(self.members), None
        while owed.any():
            between_calls()
            started = time.perf_counter()
            now = self._eval_pacer.next_quota(owed, steps, np.ones_like(owed)) > 0
            chosen = cluster.put(now, self.program.by_member)
            some = self.program.phases.evaluate(self._shared, players, self._traced, chosen)
            played = _merged(now, cluster.fetch(some), played)
            owed[now] = 0
            seconds = cluster.agree(time.perf_counter() - started)
            self._eval_pacer.took(seconds, self._eval_pacer.given)
        return self._by_member(played), {}

    def _play_on_host(self, wanted: np.ndarray) -> Any:
        players = Player.of(self.members)
        minds = self.zeros(shapes_of(self.program.evaluator(self._shared))[0])

        def responder(sights: np.ndarray) -> Any:
            nonlocal minds
            arguments = players, self._traced, minds, sights[self._member_in]
            minds, *answer = self.program.phases.evaluate(self._shared, *arguments)
            return self.fetch(answer)

        assert self._episodes is not None
        return self._episodes.play(responder, self.streams(EVALUATION_STREAM), wanted)

    def settle(self, wanted: np.ndarray, evaluation: Evaluation) -> None:
        """Start the evaluated members' tallies afresh, and mark those that proved non-finite."""
        played = evaluation.played
        is_finite = played.agent_is_finite & np.isfinite(played.returns).all(axis=1)
        self.retire(wanted & ~is_finite)
        self.fail(evaluation.failures)
        fresh = Tally(*(np.where(wanted, 0, column) for column in evaluation.tally))
        self.members = self.members._replace(tally=self.put(fresh))
        self._write_diverged()

    def retire(self, which: np.ndarray) -> None:
        self.diverged = self.diverged | which

    def fail(self, failures: Mapping[int, str]) -> None:
        if failures:
            self.failures += failures.items()
            self.retire(np.isin(np.arange(len(self.steps)), [*failures]))

    def _write_diverged(self) -> None:
        self.members = self.members._replace(diverged=self.put(self.diverged))

    def streams(self, purpose: int) -> np.ndarray:
        """What the seeds of environments on the host follow from."""
        return np.column_stack([self.identities, self.steps, np.full_like(self.steps, purpose)])

    def exchange(self, underway: PyTree, news: np.ndarray) -> tuple[PyTree, np.ndarray]:
        arguments = self.members, underway, self._traced, news[self._member_in]
        self.members, underway, actions = self.program.phases.exchange(self._shared, *arguments)
        return underway, np.asarray(actions)[self._slot_of]

    def digest(self, underway: PyTree, ready: np.ndarray) -> PyTree:
        arguments = self.members, underway, self._traced, self._in_slots(ready)[0] > 0
        self.members, underway = self.program.phases.train(self._shared, *arguments)
        retired = self.diverged
        self._read_progress()
        self.retire(retired)
        return underway

    @property
    def seconds_on_host(self) -> tuple[float, float]:
        """Spent waiting for environments, while training and while evaluating."""
        training, evaluating = (
            p.bank.seconds if p else 0.0 for p in (self._rollouts, self._episodes)
        )
        return training, evaluating

    def time_environments(self) -> float:
        """Seconds that compiled environments add for each step of the population."""
        plan, steps = self.program.plan, 2

        def seconds() -> float:
            counts, started = (
                self.put(np.full(len(self.steps), steps, np.int32)),
                time.perf_counter(),
            )
            jax.block_until_ready(
                self.program.phases.environments(self._shared, self.members, counts)
            )
            return cluster.agree(time.perf_counter() - started)

        # The best of three, since whatever delays one is multiplied by all the steps of the run.
        while (best := min(seconds() for _ in range(3))) < _SECONDS_TIMING_ENVIRONMENTS:
            steps *= 4
        return best / (steps * plan.devices * plan.act_width * self.program.work.n_envs)

    def dump(self) -> Member:
        """All state as NumPy arrays, with a row for each member."""
        return self.fetch(keys.unwrapped(self.members))

    def shards(self) -> tuple[Member, np.ndarray]:
        """All state where it is, with a row for each slot, and each member's slot."""
        return keys.unwrapped(self.members), self._slot_of

    def load(self, which: np.ndarray, saved: Member) -> None:
        """Replace the members where `which` holds by the rows of an earlier `dump`."""
        state = saved if which.all() else self.dump()
        for column, rows in zip(jax.tree.leaves(state), jax.tree.leaves(saved), strict=True):
            column[which] = rows
        like = self.program.work.member_shapes
        del self.members  # so that the devices never hold two populations
        self.members = keys.wrapped(self.put(state), like)
        self._read_progress()
        self._restart_on_host(which)
        self.failures = [failure for failure in self.failures if not which[failure[0]]]

    def zeros(self, shapes: PyTree) -> PyTree:
        """A member's `shapes`, for every slot."""
        slots = self.program.plan.slots
        empty = jax.tree.map(lambda x: np.zeros((slots, *x.shape), x.dtype), shapes)
        return jax.device_put(empty, self.program.by_member, may_alias=False)

    def put(self, tree: PyTree) -> PyTree:
        """Arrays with a row for each member, placed on the devices with a row for each slot."""
        in_slots = jax.tree.map(lambda x: x[self._member_in], tree)
        return cluster.put(in_slots, self.program.by_member)

    def fetch(self, tree: PyTree) -> PyTree:
        """Arrays with a row for each slot, brought to the host with a row for each member."""
        return self._by_member(cluster.fetch(tree))

    def _by_member(self, in_slots: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[self._slot_of], in_slots)

    def _in_slots(self, owed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        in_slots = np.zeros(self.program.plan.slots)
        in_slots[self._slot_of] = owed
        return in_slots, self.steps[self._member_in]

    def _read_progress(self) -> None:
        steps, self.diverged = self.fetch((self.members.steps, self.members.diverged))
        self.steps = counter.to_int64(steps)


def _merged(now: np.ndarray, new: Played, so_far: Played | None) -> Played:
    if so_far is None:
        return jax.tree.map(np.array, new)
    for kept, column in zip(jax.tree.leaves(so_far), jax.tree.leaves(new), strict=True):
        kept[now] = column[now]
    return so_far
