"""The update that PPO and A2C share: sum a minibatch's gradients tile by tile, then step."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxtune.core.arrays import ceil_div, choose, is_static, select
from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree
from jaxtune.envs.spaces import Space
from jaxtune.learners.on_policy import Agent, OnPolicy, Params, Reviewed, RolloutStep
from jaxtune.learners.parts.accelerator_kernels import LayerwiseKernels
from jaxtune.learners.parts.accelerator_layers import RecomputingLSTM, TransposedTower
from jaxtune.learners.parts.extra_loss import Samples, by_sample
from jaxtune.learners.parts.kernels import Flag
from jaxtune.learners.parts.minibatches import Minibatches, Picked, Size, TilePlace, gather
from jaxtune.learners.parts.moments import Moments
from jaxtune.learners.parts.networks import TOWERS, Network
from jaxtune.learners.parts.optimisers import Optimiser, optimiser_for
from jaxtune.learners.parts.optimising import Descent, learning_rate
from jaxtune.learners.protocol import Hparams, Update

# Advantages are only scalars, so their moments are gathered over this many tiles at a time.
_TILES_PER_GATHER = 16


class Sums(NamedTuple):
    """Sums over the samples of a minibatch."""

    gradient: PyTree  # as the optimiser takes it
    terms: jax.Array  # in the order of term_names, and then of extra_names
    n: jax.Array


class Work(NamedTuple):
    """What an update carries from piece to piece."""

    seed: jax.Array  # uint32 [], of the shuffle
    learning_rate: jax.Array
    n_batches: jax.Array  # finished so far
    # The minibatch under way, where it can take more than one tile:
    sums: Sums | None
    advantage_moments: Moments | None
    annealed: Hparams  # the other hyperparameters that a linear schedule has changed


class ActorCritic(OnPolicy):
    """The base of PPO and A2C. A subclass gives the loss and the epochs' sizes."""

    term_names: tuple[str, ...] = ("policy_loss", "value_loss", "entropy")
    _diagnostics: tuple[str, ...] = ()  # those of `loss_terms` that are only logged

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        *,
        tile: int = 256,
        global_size: int = 0,
        **hparams: Any,
    ) -> None:
        super().__init__(observation_space, action_space, hparams, global_size)
        self._chunk_length = self.config["lstm_chunk_length"] if self.network.lstm_size else 1
        self._largest_batch = int(self._minibatches(self.hparams).chunks_per_batch)
        tiles_per_batch = ceil_div(self._largest_batch, max(tile // self._chunk_length, 1))
        self._tile = ceil_div(self._largest_batch, tiles_per_batch)

    @cached_property
    def loss_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return *self._all_terms, "grad_norm"

    @property
    def _all_terms(self) -> tuple[str, ...]:
        return *self.term_names, *self.extra_names

    @abstractmethod
    def epochs_and_batch_size(self, hp: Hparams) -> tuple[Size, Size]: ...

    def _optimiser_for(self, chosen: object) -> Optimiser:
        return optimiser_for(chosen, adam_eps=1e-5, is_flat=True)

    @abstractmethod
    def loss_terms(
        self,
        hp: Hparams,
        old: Reviewed,
        advantage: jax.Array,
        log_prob: jax.Array,
        value: jax.Array,
    ) -> dict[str, jax.Array]:
        """``policy_loss``, ``value_loss`` and the `_diagnostics`, for each sample.

        Any other term belongs in `extra_loss`.
        """

    def annealed(self, hp: Hparams, budget_left: jax.Array) -> dict[str, jax.Array]:
        """This update's values of the loss's hyperparameters, where they fall over total_steps."""
        return {}

    def has_gone_too_far(self, hp: Hparams, means: dict[str, jax.Array]) -> jax.Array | None:
        """Whether to end the update before this minibatch's step. None if that never happens."""
        return None

    def init(
        self, key: jax.Array, hp: Hparams, obs: jax.Array, alive: jax.Array | None = None
    ) -> Agent:
        agent = super().init(key, hp, obs, alive)
        return agent._replace(optimiser=self._optimiser.init(hp, agent.params))

    def suit_accelerator(self) -> None:
        super().suit_accelerator()
        # A subclass's own `learn` or network may rely on the plain layout.
        if type(self).learn is ActorCritic.learn and type(self.network) is Network:
            self.kernels = LayerwiseKernels() if self._optimiser.is_flat else self.kernels
            self.network = self.network.clone(tower=TransposedTower, lstm=RecomputingLSTM)

    def for_learning(self, agent: Agent) -> Agent:
        return self.kernels.for_learning(agent)

    def after_learning(self, agent: Agent) -> Agent:
        return self.kernels.after_learning(agent)

    def n_pieces(self, hp: Hparams) -> Size:
        return self.epochs_and_batch_size(hp)[0] * self._minibatches(hp).tiles_per_epoch(self._tile)

    def begin_update(
        self, agent: Agent, hp: Hparams, key: jax.Array, budget_left: jax.Array
    ) -> Update:
        rate, zero = learning_rate(hp, budget_left), jnp.float32(0)
        terms = jnp.zeros(len(self._all_terms), jnp.float32)
        seed = jax.random.bits(key, dtype=jnp.uint32)
        work = Work(seed, rate, zero, None, None, self.annealed(hp, budget_left))
        if self._most_chunks(hp) > self._tile:
            gradient = self._for_optimiser(optax.tree.zeros_like(agent.params))
            sums = Sums(gradient, terms, zero)
            work = work._replace(sums=sums, advantage_moments=Moments.prior(n=0))
        may_stop = self.has_gone_too_far(hp, self._named(terms)) is not None
        return Update(jnp.append(terms, zero), work, jnp.bool_(False) if may_stop else None)

    def learn(
        self,
        agent: Agent,
        hp: Hparams,
        rollout: RolloutStep,
        reviewed: Reviewed,
        update: Update,
        piece: jax.Array,
    ) -> tuple[Agent, Update]:
        chex.assert_tree_shape_prefix((rollout, reviewed), (len(reviewed.value), self.n_envs))
        work, minibatches = update.work, self._minibatches(hp)
        place, hp = minibatches.place_of(piece, self._tile), {**hp, **work.annealed}

        def pick(first: Size, count: int) -> Picked:
            samples, real = minibatches.pick(place, first, count, work.seed)
            is_alive = True if rollout.alive is None else gather(rollout.alive, samples)
            return Picked(samples, real & is_alive)

        def step(update: Update, sums: Sums, is_due: Flag = True) -> tuple[Agent, Update]:
            if rollout.alive is not None:
                # A minibatch of only dead agents makes no step, not even by momentum.
                is_due &= sums.n > 0
            masked_step = partial(self._step, agent, hp, update, sums)
            return self.kernels.step_if(is_due, masked_step, unchanged=(agent, update))

        picked = pick(place.tile_start, self._tile)
        old = gather(reviewed, picked.samples)

        if work.sums is None:
            moments = Moments.of(old.advantage, picked.real)
            sums = self._tile_sums(agent.params, hp, rollout, old, picked, moments)
            return step(update, sums)

        moments = choose(
            hp["normalize_advantage"],
            lambda: self._advantage_moments(hp, reviewed.advantage, pick, place, work),
            work.advantage_moments,
        )
        sums = self._tile_sums(agent.params, hp, rollout, old, picked, moments)
        is_first = place.tile_start == place.start
        sums = jax.tree.map(lambda new, total: new + jnp.where(is_first, 0, total), sums, work.sums)
        update = update._replace(work=work._replace(sums=sums, advantage_moments=moments))
        return step(update, sums, is_due=place.tile_start + self._tile >= place.stop)

    def _for_optimiser(self, gradient: Params) -> PyTree:
        return self.kernels.for_optimiser(gradient) if self._optimiser.is_flat else gradient

    def _named(self, terms: jax.Array) -> dict[str, jax.Array]:
        return dict(zip(self._all_terms, terms, strict=True))

    def _minibatches(self, hp: Hparams) -> Minibatches:
        _, batch_size = self.epochs_and_batch_size(hp)
        largest_rollout = self.config["n_steps"] * self.n_envs
        sizes = hp["n_steps"], batch_size, self.n_envs, self._chunk_length, largest_rollout
        return Minibatches(*sizes, self.kernels.shuffled)

    def _most_chunks(self, hp: Hparams) -> int:
        """The largest number of chunks in a minibatch, whatever the traced values are."""
        if is_static(own := self._minibatches(hp).chunks_per_batch):
            return int(own)
        if self._chunk_length == 1:
            return self._largest_batch
        # A shorter rollout has shorter chunks, so its minibatch may hold more than the largest's.
        all_chunks = int(self._minibatches(self.hparams).n_chunks)
        return min(self._largest_batch + self.n_envs, all_chunks)

    def _advantage_moments(
        self,
        hp: Hparams,
        advantage: jax.Array,
        pick: Callable[[Size, int], Picked],
        place: TilePlace,
        work: Work,
    ) -> Moments:
        """The moments of the advantages of the whole minibatch that this tile is in."""

        def moments_of(first: Size, count: int) -> Moments:
            picked = pick(first, count)
            return Moments.of(gather(advantage, picked.samples), picked.real)

        def kept_from_the_first_tile() -> Moments:
            count = min(self._largest_batch, _TILES_PER_GATHER * self._tile)
            is_first = place.tile_start == place.start

            def add(nth: jax.Array, moments: Moments) -> Moments:
                return moments.merged(moments_of(place.start + nth * count, count))

            n_gathers = jnp.where(is_first, ceil_div(place.stop - place.start, count), 0)
            start = select(is_first, Moments.prior(n=0), work.advantage_moments)
            return jax.lax.fori_loop(0, n_gathers, add, start)

        most = self._most_chunks(hp)
        return self.kernels.advantage_moments(
            kept_from_the_first_tile,
            anew=partial(moments_of, place.start, most),
            tiles=ceil_div(most, self._tile),
            is_whole=self._minibatches(hp).is_always_whole,
        )

    def _tile_sums(
        self,
        params: Params,
        hp: Hparams,
        rollout: RolloutStep,
        old: Reviewed,
        picked: Picked,
        moments: Moments,
    ) -> Sums:
        acted = rollout.policy_step
        columns = acted.obs, acted.action, acted.mask, rollout.ended, rollout.used
        obs, action, mask, ended, used = gather(columns, picked.samples)
        state = gather(acted.recurrent, picked.samples[0])
        global_state = gather(rollout.global_state, picked.samples)
        advantage = choose(
            hp["normalize_advantage"], lambda: moments.standardise(old.advantage), old.advantage
        )

        def summed_loss(params: Params) -> tuple[jax.Array, dict[str, jax.Array]]:
            outputs, _ = self.forward(params, obs, state, ended, TOWERS, global_state)
            policy = self.masked(outputs["pi"], mask)
            log_prob, entropy = self.distribution.log_prob_and_entropy(
                params.distribution, policy, action, used
            )
            value = outputs["vf"][..., 0]
            terms = self.loss_terms(hp, old, advantage, log_prob, value)
            self._check_are_trained_on(terms)
            loss = terms["policy_loss"] + hp["vf_coef"] * terms["value_loss"]
            if self.extra_names:
                reward, after = gather((rollout.reward, rollout.final_obs), picked.samples)
                inputs, after = map(self.inputs.loaded, (obs, after))
                features = self._last_layer(params, inputs, state, ended)
                batch = Samples(
                    inputs, action, policy, features, value, reward, after, log_prob, advantage
                )
                batch = jax.tree.map(
                    lambda x: jax.lax.collapse(x, 0, 2), self._for_extra_loss(batch, used)
                )
                extra = by_sample(partial(self.extra_loss, hp), params, batch, picked.real.ravel())
                extra = {name: term.reshape(loss.shape) for name, term in extra.items()}
                loss, terms = loss + sum(extra.values()), terms | extra
            loss = jnp.where(picked.real, loss - hp["ent_coef"] * entropy, 0).sum()
            return loss, terms | {"entropy": entropy}

        gradient, terms = jax.grad(summed_loss, has_aux=True)(params)
        stacked = jnp.stack([jnp.where(picked.real, terms[name], 0) for name in self._all_terms])
        n = picked.real.sum(dtype=jnp.float32)
        return Sums(self._for_optimiser(gradient), stacked.sum(axis=(1, 2)), n)

    def _check_are_trained_on(self, terms: dict[str, jax.Array]) -> None:
        if others := sorted(terms.keys() - {"policy_loss", "value_loss", *self._diagnostics}):
            raise ConfigError(
                f"loss_terms gives {others[0]}, which would not be trained on. Return it from "
                "extra_loss(self, hp, params, batch), and leave term_names alone."
            )

    def _for_extra_loss(self, batch: Samples, used: jax.Array | None = None) -> Samples:
        """Without gSDE's last layer among the outputs, and with 0 as the padding of actions."""
        action, outputs = batch.action, batch.outputs[..., : self.distribution.n_outputs]
        if used is not None:
            action, outputs = jnp.where(used, action, 0), jnp.where(used, outputs, 0)
        return replace(batch, action=action, outputs=outputs)

    def _example_samples(
        self, agent: Agent, inputs: jax.Array, key: jax.Array
    ) -> tuple[Params, Samples]:
        params, (_, state, ended, _, global_state) = agent.params, self._example(len(inputs))
        outputs, _ = self.forward(params, inputs[None], state, ended, TOWERS, global_state)
        policy, value = outputs["pi"][0], outputs["vf"][0, :, 0]
        features = self._last_layer(params, inputs[None], state, ended)[0]
        action = self.distribution.draw(params.distribution, policy, key)
        log_prob, _ = self.distribution.log_prob_and_entropy(params.distribution, policy, action)
        numbers, after = jnp.linspace(-1, 2, len(inputs)), inputs[::-1]
        batch = Samples(inputs, action, policy, features, value, numbers, after, log_prob, numbers)
        return params, self._for_extra_loss(batch)

    def _step(
        self, agent: Agent, hp: Hparams, update: Update, sums: Sums, is_due: Flag
    ) -> tuple[Agent, Update]:
        """Finish a minibatch, if that `is_due`: clip its mean gradient, and step."""
        work, means = update.work, sums.terms / sums.n
        finished = self.has_gone_too_far(hp, self._named(means))
        goes = is_due if finished is None else is_due & ~finished
        how = Descent(work.learning_rate, hp["max_grad_norm"], sums.n, goes)
        params, optimiser, norm = self._optimiser.step(
            self.kernels, hp, agent.params, agent.optimiser, sums.gradient, how
        )

        n_batches = work.n_batches + 1
        losses = update.losses + (jnp.append(means, norm) - update.losses) / n_batches
        counted = Update(losses, work._replace(n_batches=n_batches), finished)
        stepped = agent._replace(params=params, optimiser=optimiser)
        return stepped, choose(is_due, lambda: counted, update)
