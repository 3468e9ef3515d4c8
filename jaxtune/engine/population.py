"""The host's handle on members that live on the devices. It speaks of members, never of slots."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtune.core.arrays import ceil_div
from jaxtune.engine import counter, distributed, keys
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent
from jaxtune.engine.host_evaluate import HostEpisodes, PolicyState, shapes_of
from jaxtune.engine.lanes import Iterations
from jaxtune.engine.layout import VMAP, update_cost
from jaxtune.engine.member import Member, Tally
from jaxtune.engine.pacing import Pacer
from jaxtune.engine.program import Program
from jaxtune.engine.rollout import TIMED_STEPS_PER_CHUNK
from jaxtune.engine.slots import Slots
from jaxtune.envs.host.vector import EVALUATING
from jaxtune.envs.host.workers import Workers

Values = Mapping[str, np.ndarray]
"""Encoded value and loop hyperparameters, each [members]."""

_SECONDS_TIMING_ENVIRONMENTS = 0.004
_MOST_STEPS_TIMED = 2**24


class Evaluation(NamedTuple):
    """Arrays with a row for each member."""

    stats: EpisodeStats
    failures: Mapping[int, str]
    tally: Tally
    losses: Mapping[str, np.ndarray]


class Population:
    """Members whose training environments are compiled with them.

    Attributes:
        steps: [members], as of the last call.
        dropped: [members], those that have diverged or whose environments have failed.
        failures: (member, reason) of environments that failed, for the taking.
        trips: of all calls so far, which shows how much of the work was padding.
    """

    def __init__(
        self,
        program: Program,
        identities: np.ndarray,
        values: Values,
        total_steps: int,
        updates: np.ndarray,
        workers: Workers | None = None,
        will_load: bool = False,
    ) -> None:
        """Start members from their `identities` [members, 3]: seed, trial and member seed.

        `updates` [members, stretches] forecasts their work, to balance the devices. `workers` step
        any environment that is on the host. If the caller `will_load` all members, none is started.
        """
        self.program, self.identities, self._workers = program, identities, workers
        plan, workload, n = program.plan, program.workload, len(identities)
        self._lay_out(values, updates)
        self._train_pacer, self._eval_pacer = Pacer(plan), Pacer(plan)
        self._shared = distributed.put(program.shared(total_steps), program.whole)
        self.steps, self.dropped = np.zeros(n, np.int64), np.zeros(n, bool)
        self.failures: list[tuple[int, str]] = []
        self.iterations = Iterations()
        self._episodes = None
        if workers and workload.scoring.env.on_host:
            self._episodes = HostEpisodes(workload.scoring, n, workers)
        streams, obs = self.slots.put((identities.astype(np.uint32), self._make_environments()))
        self._is_empty = will_load
        if not will_load:
            self.members: Member = program.phases.start(self._shared, streams, self._traced, obs)
            self._write_dropped()
            jax.block_until_ready(self.members)  # or the first call would be timed with this one

    def _make_environments(self) -> np.ndarray | None:
        """Those on the host, if any, before members exist. Returns their first observations."""
        return None

    def close(self) -> None:
        """Free the environments on the host."""
        if self._episodes:
            self._episodes.bank.close()

    def _lay_out(self, values: Values, updates: np.ndarray) -> None:
        cost = update_cost(self.program.plan.name, self.program.workload, values)
        self.slots = Slots(self.program, updates * cost[:, None])
        self.set_values(values)

    def set_values(self, values: Values) -> None:
        workload = self.program.workload
        self._traced = self.slots.put(
            {name: values[name].astype(like.dtype) for name, like in workload.traced.items()}
        )
        self._rollout = values["n_steps"].astype(np.int64) * workload.n_envs
        self._cost = update_cost(self.program.plan.name, workload, values)[self.slots.member_in]

    def clone(self, donors: np.ndarray, values: Values, updates: np.ndarray) -> None:
        """Make each member a clone of its donor, and balance the devices for the new `values`."""
        was_in = self.slots.of_member.astype(np.int32)
        self._lay_out(values, updates)
        sources = self.slots.put((was_in[donors], was_in))
        self.members = self.program.phases.clone(self._shared, self.members, *sources)
        self._read_progress()

    def is_short_of(self, targets: np.ndarray) -> np.ndarray:
        return (self.steps < targets) & ~self.dropped

    def train_towards(self, targets: np.ndarray) -> None:
        """Train for a moment. A member stops at its first update at or past its target.

        No call is queued behind another. A GPU's calls return only when they are done, as their
        number of updates is an argument, and the pause between two is a few milliseconds.
        """
        owed = ceil_div(targets - self.steps, self._rollout) * self.is_short_of(targets)
        steps = self.steps[self.slots.member_in]
        quota = self._train_pacer.next_quota(self.slots.workload(owed), steps, self._cost)
        started = time.perf_counter()
        self._train(quota)
        self._read_progress()
        self._train_pacer.took(distributed.agree(time.perf_counter() - started))

    def _train(self, quota: np.ndarray) -> None:
        """Give each slot `quota` updates."""
        placed = distributed.put(quota, self.program.by_member)
        self.members, iterations = self.program.phases.train(
            self._shared, self.members, self._traced, placed
        )
        self.iterations = self.iterations.plus(
            Iterations(*map(int, distributed.fetch(iterations).sum(axis=0)))
        )

    def evaluate(self, wanted: np.ndarray, between_calls: Callable[[], None]) -> Evaluation:
        """Play the `wanted` members. Nothing changes, so `between_calls` may raise to give up."""
        if self._episodes:
            stats, failures = self._play_on_host(self._episodes, wanted)
        else:
            stats, failures = self._play(wanted, between_calls), {}
        tally, losses = self.slots.fetch((self.members.tally, self.members.losses))
        names = self.program.workload.learner.loss_names
        return Evaluation(stats, failures, tally, dict(zip(names, losses.T, strict=True)))

    def _play(self, wanted: np.ndarray, between_calls: Callable[[], None]) -> EpisodeStats:
        owed, steps = self.slots.workload(wanted.astype(int)), self.steps[self.slots.member_in]
        eval_agents, stats = EvalAgent.of(self.members), None
        while owed.any():
            between_calls()
            started = time.perf_counter()
            now = self._eval_pacer.next_quota(owed, steps, np.ones_like(owed)) > 0
            chosen = distributed.put(now, self.program.by_member)
            some = self.program.phases.evaluate(self._shared, eval_agents, self._traced, chosen)
            stats = _merged(now, distributed.fetch(some), stats)
            owed[now] = 0
            seconds = distributed.agree(time.perf_counter() - started)
            self._eval_pacer.took(seconds)
        return self.slots.by_member(stats)

    def _play_on_host(
        self, episodes: HostEpisodes, wanted: np.ndarray
    ) -> tuple[EpisodeStats, dict[int, str]]:
        eval_agents = EvalAgent.of(self.members)

        def respond(minds: PolicyState, sights: np.ndarray) -> Any:
            arguments = eval_agents, self._traced, minds, sights[self.slots.member_in]
            minds, *answer = self.program.phases.evaluate(self._shared, *arguments)
            return minds, *self.slots.fetch(answer)

        minds = self.slots.zeros(shapes_of(self.program.evaluator(self._shared))[0])
        return episodes.play(respond, minds, self._streams(EVALUATING), wanted)

    def _streams(self, purpose: int) -> np.ndarray:
        """What the seeds of environments on the host follow from."""
        return np.column_stack([self.identities, self.steps, np.full_like(self.steps, purpose)])

    def settle(self, wanted: np.ndarray, evaluation: Evaluation) -> None:
        """Start the evaluated members' tallies afresh, and drop those that proved non-finite."""
        stats = evaluation.stats
        is_finite = stats.agent_is_finite & np.isfinite(stats.returns).all(axis=1)
        self.dropped = self.dropped | (wanted & ~is_finite)
        self._fail(evaluation.failures)
        fresh = Tally(*(np.where(wanted, 0, column) for column in evaluation.tally))
        self.members = self.members._replace(tally=self.slots.put(fresh))
        self._write_dropped()

    def _fail(self, failures: Mapping[int, str]) -> None:
        if failures:
            self.failures += failures.items()
            self.dropped = self.dropped | np.isin(np.arange(len(self.steps)), [*failures])

    def _write_dropped(self) -> None:
        self.members = self.members._replace(dropped=self.slots.put(self.dropped))

    def _read_progress(self) -> None:
        steps, self.dropped = self.slots.fetch((self.members.steps, self.members.dropped))
        self.steps = counter.to_int64(steps)

    @property
    def seconds_on_host(self) -> tuple[float, float]:
        """Spent waiting for environments, while training and while evaluating."""
        return 0.0, self._episodes.bank.seconds if self._episodes else 0.0

    def time_environments(self) -> float:
        """Seconds that compiled environments add for each step of the population."""
        plan, run = self.program.plan, self.program.phases.environments
        steps = TIMED_STEPS_PER_CHUNK if plan.name == VMAP else 2

        def seconds() -> float:
            counts = self.slots.put(np.full(len(self.steps), steps, np.int32))
            started = time.perf_counter()
            jax.block_until_ready(run(self._shared, self.members, counts))
            return distributed.agree(time.perf_counter() - started)

        # The best of three, since whatever delays one is multiplied by all the steps of the run.
        while (best := min(seconds() for _ in range(3))) < _SECONDS_TIMING_ENVIRONMENTS:
            if steps >= _MOST_STEPS_TIMED:  # XLA has found that a step does nothing
                break
            steps *= 4
        return best / (steps * plan.devices * plan.act_width * self.program.workload.n_envs)

    def dump(self) -> Member:
        """All state as NumPy arrays, with a row for each member."""
        return jax.tree.map(self.slots.fetch_large, keys.unwrapped(self.members))

    def shards(self) -> tuple[Member, np.ndarray]:
        """All state where it is, with a row for each slot, and each member's slot."""
        return keys.unwrapped(self.members), self.slots.of_member

    def load(self, which: np.ndarray, saved: Member) -> None:
        """Replace the members where `which` holds by the rows of an earlier `dump`."""
        state, shapes = saved, self.program.workload.member_shapes
        if not which.all():
            state = self._blank() if self._is_empty else self.dump()
            for column, rows in zip(jax.tree.leaves(state), jax.tree.leaves(saved), strict=True):
                column[which] = rows
        if not self._is_empty:
            del self.members  # so that the devices never hold two populations
        # Leaf by leaf, so that the host holds no further copy of it all.
        self.members = keys.wrapped(jax.tree.map(self.slots.put, state), shapes)
        self._is_empty = False
        self._read_progress()
        self.failures = [failure for failure in self.failures if not which[failure[0]]]

    def _blank(self) -> Member:
        shapes = jax.eval_shape(keys.unwrapped, self.program.workload.member_shapes)
        return jax.tree.map(lambda x: np.zeros((len(self.steps), *x.shape), x.dtype), shapes)


def _merged(now: np.ndarray, new: EpisodeStats, so_far: EpisodeStats | None) -> EpisodeStats:
    if so_far is None:
        return jax.tree.map(np.array, new)
    for kept, column in zip(jax.tree.leaves(so_far), jax.tree.leaves(new), strict=True):
        kept[now] = column[now]
    return so_far
