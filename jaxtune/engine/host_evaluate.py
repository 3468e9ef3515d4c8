"""EvalState whole episodes in environments on the host, a few at a time for each member."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.arrays import ceil_div, select
from jaxtune.core.types import PyTree
from jaxtune.engine import keys
from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, Evaluator
from jaxtune.engine.member import Scoring, Traced, all_finite
from jaxtune.envs.checked import example_of
from jaxtune.envs.host.vector import StepBatch, StepResult, VectorEnv, seeds_for
from jaxtune.envs.host.workers import Workers

# Each episode under way is one more copy of an environment, which may be large.
_EPISODES_AT_ONCE = 4


class PolicyState(NamedTuple):
    """What stays on the device from step to step, for one member."""

    key: jax.Array  # as plain numbers
    memory: PyTree


def _width(scoring: Scoring) -> int:
    return min(scoring.episodes, _EPISODES_AT_ONCE)


def shapes_of(evaluator: Evaluator) -> tuple[PolicyState, jax.ShapeDtypeStruct]:
    """One member's mind, and its sight: flat observations, and a column that starts a batch."""
    width, space = _width(evaluator.scoring), evaluator.scoring.env.spaces.observed
    memory = jax.eval_shape(lambda: evaluator.initial_memory(width))
    sight = jax.ShapeDtypeStruct((width, example_of(space).size + 1), jnp.float32)
    return PolicyState(jax.ShapeDtypeStruct((2,), jnp.uint32), memory), sight  # type: ignore[arg-type]


def respond(
    evaluator: Evaluator,
    eval_agents: EvalAgent,
    traced: Traced,
    minds: PolicyState,
    sights: jax.Array,
) -> tuple[PolicyState, jax.Array, jax.Array]:
    """Members' actions, and as a batch of episodes starts, whether their agents are finite."""
    batch, width = sights[0, 0, -1].astype(jnp.uint32), sights.shape[1]
    like = example_of(evaluator.scoring.env.spaces.observed, width)

    def one(eval_agent: EvalAgent, traced: Traced, mind: PolicyState, sight: jax.Array) -> Any:
        first_key = keys.unwrapped(jax.random.fold_in(eval_agent.key, batch))
        mind = select(batch > 0, PolicyState(first_key, evaluator.initial_memory(width)), mind)
        later, now = jax.random.split(keys.wrapped(mind.key, eval_agent.eval_key))
        obs = sight[:, :-1].reshape(like.shape).astype(like.dtype)
        action, memory = evaluator.decide(eval_agent.agent, traced, mind.memory, obs, now)
        return PolicyState(keys.unwrapped(later), memory), action

    unchecked = jnp.ones(len(sights), bool)
    is_finite = jax.lax.cond(
        batch > 0, jax.vmap(all_finite), lambda _: unchecked, eval_agents.agent
    )
    return *jax.vmap(one)(eval_agents, traced, minds, sights), is_finite


Responder = Callable[[PolicyState, np.ndarray], tuple[PolicyState, Any, Any]]
"""`respond`, compiled and given its players. Sights and answers have a row for each member."""


class HostEpisodes:
    def __init__(self, scoring: Scoring, members: int, workers: Workers) -> None:
        self._scoring = scoring
        self.bank = VectorEnv(
            workers, scoring.env, members, _width(scoring), resets=False, figure=scoring.figure
        )

    def play(
        self, responder: Responder, minds: PolicyState, streams: np.ndarray, wanted: np.ndarray
    ) -> tuple[EpisodeStats, dict[int, str]]:
        """The episodes of the `wanted` members, and why those that failed did so.

        `minds` need only have the right shapes, as each batch of episodes starts them afresh.
        """
        (members, width), episodes = self.bank.shape, self._scoring.episodes
        n_batches = ceil_div(episodes, width)
        seeds = seeds_for(streams, n_batches * width).reshape(members, n_batches, width)
        totals = np.zeros((4, members, n_batches, width))
        failures: dict[int, str] = {}
        is_finite = np.ones(members, bool)
        for batch in range(n_batches):
            owed = wanted.copy()
            # Those who shared a worker with a member that killed it play the batch again.
            while (owed := owed & is_finite & ~np.isin(np.arange(members), [*failures])).any():
                going = owed[:, None] & (batch * width + np.arange(width) < episodes)
                bout = _Bout(going, failures, is_finite)
                bout.hear(self.bank.start(going, seeds[:, batch]), is_start=True)
                self._play_out(bout, responder, minds, batch)
                totals[:, owed, batch], owed = bout.totals[:, owed], bout.lost
        returns, lengths, cut, figure = totals.reshape(4, members, -1)[..., :episodes]
        figure = figure if self._scoring.figure else None
        return EpisodeStats(returns, lengths.astype(np.int64), cut > 0, is_finite, figure), failures

    def _play_out(
        self, bout: "_Bout", responder: Responder, minds: PolicyState, batch: int
    ) -> None:
        for t in range(self._scoring.max_steps):
            if not bout.going.any():
                return
            marks = np.full((*bout.going.shape, 1), (batch + 1) * (t == 0), np.float32)
            minds, *answer = responder(minds, np.concatenate([bout.obs, marks], axis=-1))
            actions, is_finite = jax.device_get(answer)
            is_wild = ~np.isfinite(actions.reshape(*bout.going.shape, -1)).all(axis=2) & bout.going
            bout.is_finite &= is_finite & ~is_wild.any(axis=1)
            bout.going &= bout.is_finite[:, None]
            bout.hear(self.bank.step(bout.going, actions, cut=t + 1 == self._scoring.max_steps))


class _Bout:
    """One batch of episodes. `totals` are their returns, lengths, cuts and figures."""

    def __init__(self, going: np.ndarray, failures: dict[int, str], is_finite: np.ndarray) -> None:
        self.going, self._failures, self.is_finite = going.copy(), failures, is_finite
        self.totals, self.lost = np.zeros((4, *going.shape)), np.zeros(len(going), bool)

    def hear(self, answer: StepResult, is_start: bool = False) -> None:
        rows, going = StepBatch.of(answer.rows), self.going
        self.obs = rows.first_obs if is_start else rows.final_obs
        self.going = going & (rows.terminated + rows.truncated == 0) & ~answer.lost[:, None]
        if not is_start:
            self.totals[:2] += [rows.reward, going]
            self.totals[2], self.totals[3, going] = self.going, rows.figure[going]
        self.lost |= answer.lost
        self._failures |= answer.failures
