"""The update that PPO and A2C share: gradients summed over tiles, one step a minibatch."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxtune.envs.spaces import Space
from jaxtune.hyperparameters import with_defaults
from jaxtune.learners.acting import Acting, Agent, Params, Reviewed, Row
from jaxtune.learners.common_hyperparameters import LR_SCHEDULES
from jaxtune.learners.minibatches import Minibatches, Picked, Place, gather
from jaxtune.learners.moments import Moments
from jaxtune.learners.protocol import Hparams, Learner, Update
from jaxtune.learners.static import ceil_div, choose, select

# Advantages are only scalars, so their moments are gathered over this many tiles at a time.
_TILES_PER_GLANCE = 16


class Sums(NamedTuple):
    """Sums over the samples of a minibatch."""

    # One flat vector: an optimiser step is then a few kernels, not a few for each layer.
    gradient: jax.Array
    terms: jax.Array  # in the order of term_names
    n: jax.Array


class Work(NamedTuple):
    seed: jax.Array  # uint32 [], of the shuffle
    learning_rate: jax.Array
    n_batches: jax.Array  # finished so far
    # The minibatch under way, where it can take more than one tile:
    sums: Sums | None
    advantage_moments: Moments | None


class ActorCritic(Acting, Learner):
    """A subclass gives the loss, the optimiser and the size of its epochs.

    Attributes:
        hparams: the constructor's value and loop hyperparameters over the defaults, in the form
            that the methods take as `hp`.
    """

    term_names: tuple[str, ...] = ("policy_loss", "value_loss", "entropy")

    def __init__(
        self, observation_space: Space, action_space: Space, *, tile: int = 256, **hparams: Any
    ) -> None:
        self.config = with_defaults(self.hyperparameters, hparams)
        super().__init__(observation_space, action_space, self.config)
        self.hparams = {
            declared.name: declared.encode(self.config[declared.name])
            for declared in self.hyperparameters
            if declared.kind != "structure"
        }
        self.loss_names = (*self.term_names, "grad_norm")
        self._chunk_length = self.config["lstm_chunk_length"] if self.network.lstm_size else 1
        self._largest_batch = self._minibatches(self.hparams).chunks_per_batch
        self._tiles_per_batch = ceil_div(self._largest_batch, max(tile // self._chunk_length, 1))
        self._tile = ceil_div(self._largest_batch, self._tiles_per_batch)

    @abstractmethod
    def epochs_and_batch_size(self, hp: Hparams) -> tuple[Any, Any]: ...

    @abstractmethod
    def optimiser(self, hp: Hparams) -> optax.GradientTransformation:
        """The direction of a step, before the learning rate."""

    @abstractmethod
    def loss_terms(
        self,
        hp: Hparams,
        old: Reviewed,
        advantage: jax.Array,
        log_prob: jax.Array,
        value: jax.Array,
    ) -> dict[str, jax.Array]:
        """``policy_loss``, ``value_loss`` and any further figures, for each sample."""

    def has_gone_too_far(self, hp: Hparams, means: dict[str, jax.Array]) -> jax.Array | None:
        """Whether to end the update before this minibatch's step. None if that never happens."""
        return None

    def init(
        self, key: jax.Array, hp: Hparams, obs: jax.Array, alive: jax.Array | None = None
    ) -> Agent:
        agent = super().init(key, hp, obs, alive)
        return agent._replace(optimiser=self.optimiser(hp).init(ravel_pytree(agent.params)[0]))

    def n_pieces(self, hp: Hparams) -> Any:
        return self.epochs_and_batch_size(hp)[0] * self._minibatches(hp).tiles_per_epoch(self._tile)

    def begin_update(
        self, agent: Agent, hp: Hparams, key: jax.Array, budget_left: jax.Array
    ) -> Update:
        rate, zero = jnp.float32(hp["learning_rate"]), jnp.float32(0)
        rate = choose(
            hp["lr_schedule"] == LR_SCHEDULES.index("linear"), lambda: rate * budget_left, rate
        )
        terms = jnp.zeros(len(self.term_names), jnp.float32)
        work = Work(jax.random.bits(key, dtype=jnp.uint32), rate, zero, None, None)
        # A shorter rollout has shorter chunks, so its minibatch may hold more than the largest's.
        if self._tiles_per_batch > 1 or self._chunk_length > 1:
            sums = Sums(jnp.zeros(optax.tree.size(agent.params), jnp.float32), terms, zero)
            work = work._replace(sums=sums, advantage_moments=Moments.prior(n=0))
        may_stop = self.has_gone_too_far(hp, self._named(terms)) is not None
        return Update(jnp.append(terms, zero), work, jnp.bool_(False) if may_stop else None)

    def learn(
        self,
        agent: Agent,
        hp: Hparams,
        rollout: Row,
        reviewed: Reviewed,
        update: Update,
        piece: jax.Array,
    ) -> tuple[Agent, Update]:
        chex.assert_tree_shape_prefix((rollout, reviewed), (len(reviewed.value), self.n_envs))
        work, minibatches = update.work, self._minibatches(hp)
        place = minibatches.place_of(piece, self._tile)

        def pick(first: Any, count: int) -> Picked:
            samples, real = minibatches.pick(place, first, count, work.seed)
            is_alive = True if rollout.alive is None else gather(rollout.alive, samples)
            return Picked(samples, real & is_alive)

        def step(update: Update, sums: Sums) -> tuple[Agent, Update]:
            if rollout.alive is None:
                return self._step(agent, hp, update, sums)
            # A minibatch of the dead makes no step, not even by the optimiser's momentum.
            return jax.lax.cond(
                sums.n > 0, lambda: self._step(agent, hp, update, sums), lambda: (agent, update)
            )

        picked = pick(place.tile_start, self._tile)
        old = gather(reviewed, picked.samples)

        if work.sums is None:
            moments = Moments.of_masked(old.advantage, picked.real)
            sums = self._tile_sums(agent.params, hp, rollout, old, picked, moments)
            return step(update, sums)

        moments = choose(
            hp["normalize_advantage"],
            lambda: self._advantage_moments(reviewed.advantage, pick, place, work),
            work.advantage_moments,
        )
        sums = self._tile_sums(agent.params, hp, rollout, old, picked, moments)
        is_first = place.tile_start == place.start
        sums = jax.tree.map(
            lambda new, so_far: new + jnp.where(is_first, 0, so_far), sums, work.sums
        )
        update = update._replace(work=work._replace(sums=sums, advantage_moments=moments))
        is_last = place.tile_start + self._tile >= place.stop
        return jax.lax.cond(is_last, lambda: step(update, sums), lambda: (agent, update))

    def _named(self, terms: jax.Array) -> dict[str, jax.Array]:
        return dict(zip(self.term_names, terms, strict=True))

    def _minibatches(self, hp: Hparams) -> Minibatches:
        _, batch_size = self.epochs_and_batch_size(hp)
        largest_rollout = self.config["n_steps"] * self.n_envs
        return Minibatches(
            hp["n_steps"], batch_size, self.n_envs, self._chunk_length, largest_rollout
        )

    def _advantage_moments(
        self, advantage: jax.Array, pick: Callable[[Any, int], Picked], place: Place, work: Work
    ) -> Moments:
        """Of the whole minibatch: gathered at its first tile, and kept for the others."""
        count = min(self._largest_batch, _TILES_PER_GLANCE * self._tile)
        is_first = place.tile_start == place.start

        def glance(nth: jax.Array, moments: Moments) -> Moments:
            picked = pick(place.start + nth * count, count)
            return moments.merged(Moments.of_masked(gather(advantage, picked.samples), picked.real))

        glances = jnp.where(is_first, ceil_div(place.stop - place.start, count), 0)
        start = select(is_first, Moments.prior(n=0), work.advantage_moments)
        return jax.lax.fori_loop(0, glances, glance, start)

    def _tile_sums(
        self,
        params: Params,
        hp: Hparams,
        rollout: Row,
        old: Reviewed,
        picked: Picked,
        moments: Moments,
    ) -> Sums:
        decision = rollout.decision
        obs, action, ended = gather((decision.obs, decision.action, rollout.ended), picked.samples)
        state = gather(decision.recurrent, picked.samples[0])
        advantage = choose(
            hp["normalize_advantage"], lambda: moments.standardise(old.advantage), old.advantage
        )

        def summed_loss(params: Params) -> tuple[jax.Array, dict[str, jax.Array]]:
            outputs, _ = self.forward(params, obs, state, ended)
            log_prob, entropy = self.distribution.log_prob_and_entropy(
                params.distribution, outputs["pi"], action
            )
            terms = self.loss_terms(hp, old, advantage, log_prob, outputs["vf"][..., 0])
            loss = terms["policy_loss"] + hp["vf_coef"] * terms["value_loss"]
            loss = jnp.where(picked.real, loss - hp["ent_coef"] * entropy, 0).sum()
            return loss, terms | {"entropy": entropy}

        gradient, terms = jax.grad(summed_loss, has_aux=True)(params)
        stacked = jnp.stack([jnp.where(picked.real, terms[name], 0) for name in self.term_names])
        n = picked.real.sum(dtype=jnp.float32)
        return Sums(ravel_pytree(gradient)[0], stacked.sum(axis=(1, 2)), n)

    def _step(self, agent: Agent, hp: Hparams, update: Update, sums: Sums) -> tuple[Agent, Update]:
        """Finish a minibatch: clip its mean gradient, and step."""
        work, means = update.work, sums.terms / sums.n
        norm = jnp.sqrt(sums.gradient @ sums.gradient) / sums.n
        clipping = jnp.minimum(hp["max_grad_norm"] / (norm + 1e-6), 1)
        gradient = sums.gradient * (clipping / sums.n)
        direction, optimiser = self.optimiser(hp).update(gradient, agent.optimiser)
        _, unravel = ravel_pytree(agent.params)
        params = jax.tree.map(jnp.subtract, agent.params, unravel(work.learning_rate * direction))
        stepped = agent._replace(params=params, optimiser=optimiser)

        finished = self.has_gone_too_far(hp, self._named(means))
        if finished is not None:
            stepped = select(finished, agent, stepped)
        n_batches = work.n_batches + 1
        losses = update.losses + (jnp.append(means, norm) - update.losses) / n_batches
        return stepped, Update(losses, work._replace(n_batches=n_batches), finished)
