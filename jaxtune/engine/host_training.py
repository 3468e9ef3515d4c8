"""Rollouts whose environments are on the host: one compiled call a step, for all members.

Each member has its own place in its own rollout, and is updated as soon as that is full.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.engine.member import Member, Pending, Scratch, Traced, Workload, fresh_episodes
from jaxtune.envs.checked import Episode, Outcome
from jaxtune.envs.host.bank import Answer, Bank, Stepped, seeds_for
from jaxtune.envs.host.worker import row_size
from jaxtune.envs.host.workers import Workers
from jaxtune.envs.protocol import PyTree
from jaxtune.learners.static import select

if TYPE_CHECKING:
    from jaxtune.engine.population import Population

# What has happened to a member's environments since the last call.
_RESTED, _STEPPED, _RESTARTED = range(3)
_TRAINING_STREAM = 0


class Underway(NamedTuple):
    scratch: Scratch
    pending: Pending
    t: Any  # int32 [], the place in the rollout


def underway_shapes(work: Workload) -> Underway:
    member = work.member_shapes
    _, pending = jax.eval_shape(work.choose, member, work.traced, member.key)
    return Underway(work.scratch_shapes, pending, jax.ShapeDtypeStruct((), jnp.int32))


def news_shape(work: Workload) -> jax.ShapeDtypeStruct:
    """A bank's rows, each with one more column for what has happened: one array crosses faster."""
    return jax.ShapeDtypeStruct((work.n_envs, row_size(work.env.spaces) + 1), jnp.float32)


def exchange(
    work: Workload, member: Member, underway: Underway, traced: Traced, news: jax.Array
) -> tuple[Member, Underway, jax.Array]:
    """Take in what one member's environments did, and choose its next actions."""
    event, rows, before, t = news[0, -1], Stepped.of(news[:, :-1]), member.episodes, underway.t
    final_obs, first_obs = (x.reshape(before.obs.shape).astype(before.obs.dtype) for x in rows[:2])
    stepped = Episode(None, final_obs, before.reward_sum + rows.reward, before.length + 1)
    outcome, fresh = (
        Outcome(stepped, rows.reward, rows.terminated > 0, rows.truncated > 0),
        fresh_episodes(first_obs),
    )
    episodes = select(outcome.terminated | outcome.truncated, fresh, stepped)
    moved_on = member._replace(key=jax.random.split(member.key)[0])
    recorded, row = work.record(moved_on, traced, t, underway.pending, outcome, episodes)

    def written(buffer: jax.Array, new: jax.Array) -> jax.Array:
        return buffer.at[jnp.where(event == _STEPPED, t, len(buffer))].set(new, mode="drop")

    scratch = underway.scratch._replace(
        rollout=jax.tree.map(written, underway.scratch.rollout, row)
    )
    restarted = member._replace(episodes=fresh, memory=work.initial_memory())
    member = select(event == _STEPPED, recorded, select(event == _RESTARTED, restarted, member))
    t = jnp.where(event == _RESTARTED, 0, (t + (event == _STEPPED)) % work.hp(traced)["n_steps"])
    # The key moves on only with a step, so a member at rest is given the same actions again.
    action, pending = work.choose(member, traced, jax.random.split(member.key)[1])
    return member, Underway(scratch, pending, t), action


class HostRollouts:
    """The host's half of that exchange. Arrays have a row for each member of the population."""

    def __init__(self, population: "Population", workers: Workers) -> None:
        self._population, self._work = population, population.program.work
        n = len(population.identities)
        self.bank = Bank(workers, self._work.env, n, self._work.n_envs, resets=True)
        self._news = np.zeros((n, *news_shape(self._work).shape), np.float32)
        self._underway: PyTree = None
        self._must_restart = np.zeros(n, bool)

    def restart_later(self, members: np.ndarray) -> None:
        """Between rollouts, when members may also have changed their slots."""
        self._must_restart |= members
        self._underway = None

    def first_obs(self) -> np.ndarray:
        """Make the environments. A member whose own fail keeps zeros."""
        self._must_restart[:] = True
        while self._must_restart.any():
            self._restart(self._must_restart.copy())
        like: Any = self._work.first_obs_shape
        obs = Stepped.of(self._news[..., :-1]).first_obs
        return obs.reshape(-1, *like.shape).astype(like.dtype)

    def train(self, updates: np.ndarray, n_steps: np.ndarray) -> None:
        population, t, left = self._population, np.zeros_like(updates), updates.copy()
        while (going := (left > 0) & ~population.diverged).any():
            if (restarting := going & self._must_restart).any():
                self._restart(restarting)
                t[restarting] = 0
                continue
            actions = self._exchange()
            is_wild = going & ~np.isfinite(actions.reshape(len(actions), -1)).all(axis=1)
            population.retire(is_wild)
            going &= ~is_wild
            t += self._hear(going, self.bank.step(self._copies(going), actions), _STEPPED)
            if (is_full := going & (t == n_steps)).any():
                self._exchange()
                self._underway = population.digest(self._underway, is_full)
                left, t[is_full] = left - is_full, 0

    def _copies(self, members: np.ndarray) -> np.ndarray:
        return np.broadcast_to(members[:, None], self.bank.shape)

    def _restart(self, members: np.ndarray) -> None:
        population = self._population
        seeds = np.zeros(self.bank.shape, np.uint32)
        seeds[members] = seeds_for(population.streams(_TRAINING_STREAM)[members], seeds.shape[1])
        self._must_restart &= ~members
        self._hear(members, self.bank.start(self._copies(members), seeds), _RESTARTED)

    def _hear(self, asked: np.ndarray, answer: Answer, event: int) -> np.ndarray:
        """Note an answer for the next exchange, and return the members that gave one."""
        heard = asked & ~answer.lost
        self._news[heard, :, :-1], self._news[heard, :, -1] = answer.rows[heard], event
        self._must_restart |= answer.lost
        self._must_restart[list(answer.failures)] = False
        self._population.fail(answer.failures)
        return heard

    def _exchange(self) -> np.ndarray:
        population = self._population
        if self._underway is None:
            self._underway = population.zeros(underway_shapes(self._work))
        self._underway, actions = population.exchange(self._underway, self._news)
        self._news[..., -1] = _RESTED
        return actions
