"""What PBT, PB2 and MF-PBT share: the worst members copy the best, in one jitted step a round."""

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.sections import MOST_STEPS, Steps, about, between, whole
from jaxtune.core.types import JsonObject, PyTree
from jaxtune.engine.devices.backend import gpu_options
from jaxtune.search.protocols import Decision, Round, Scheduler, SchedulerContext
from jaxtune.search.schedulers.checks import check_first_round, check_interval, mutable_forms
from jaxtune.search.schedulers.mutation import axis_for
from jaxtune.space.forms import Choice, nearest_in

Values = Mapping[str, jax.Array]
"""Hyperparameters as numbers, each [n]."""


def _names(written: object) -> list[str]:
    if not isinstance(written, list) or not all(isinstance(name, str) for name in written):
        raise ConfigError("expected names, such as [learning_rate]. Their ranges go under hparams.")
    return written


Interval = Annotated[Steps | None, about("Steps between rounds; a tenth of the run.")]
Quantile = Annotated[
    float, between(0.001, 0.5), about("The share that is replaced, and the share that donates.")
]
BurnIn = Annotated[int, whole(0, MOST_STEPS), about("No round comes before this step.")]
Mutate = Annotated[
    Annotated[Sequence[str], BeforeValidator(_names)] | None,
    about("What is mutated; every range and choice that can change."),
]


class JittedScheduler(Scheduler):
    """Takes a round's values to the device as numbers, runs `step` there, and brings them back."""

    clones = True
    default_rounds = 10
    fewest_rounds = 4  # by default, however much their evaluations cost

    def __init__(self, settings: Any, context: SchedulerContext) -> None:
        self._interval = settings.interval or self._default_interval(context, settings.burn_in)
        self._forms, self._declared = mutable_forms(context, settings.mutate), context.declared
        if not self._forms and settings.mutate is None:
            raise ConfigError(
                "there is nothing to mutate. Give a hyperparameter such as learning_rate a range "
                "or a choice; a grid only sets where members start."
            )
        self.mutate = list(self._forms)
        self.settings = replace(settings, interval=self._interval, mutate=self.mutate)
        check_interval(self._interval, context, "interval")
        is_the_default = settings.burn_in == context.total_steps // 4
        if 0 < settings.burn_in < context.largest_rollout and not is_the_default:
            warn("scheduler.burn_in is within the first rollout. It counts steps, not iterations.")
        too_late = "interval" if self._interval >= settings.burn_in else "burn_in"
        check_first_round(self.rounds(context.total_steps).start, context, too_late)

        self._axes = {}
        for name, form in self._forms.items():
            encoded = (
                Choice(self._encoded(name, form.values).tolist())
                if isinstance(form, Choice)
                else form
            )
            self._axes[name] = axis_for(encoded, self._declared[name].dtype)
        self._options = gpu_options(jax.default_backend(), context.deterministic)
        self._program_for = functools.cache(self._compiled)

    def _default_interval(self, context: SchedulerContext, burn_in: int) -> int:
        total = context.total_steps
        usual = max(ceil_div(total, self.default_rounds), context.largest_rollout)
        if not context.cheap_interval:
            return usual
        cheap = ceil_div(total, max(total // context.cheap_interval, self.fewest_rounds))
        return max(usual, min(cheap, total - burn_in))  # a round must follow the burn-in

    def initial_state(self, n: int) -> dict[str, np.ndarray]:
        """What `step` carries from round to round, for a population of `n`."""
        return {}

    @abstractmethod
    def step(
        self, state: Values, key: jax.Array, scores: jax.Array, values: Values
    ) -> tuple[Values, jax.Array, Values]:
        """The next state, each member's donor [n], and the values to go on with. It is pure."""

    def rounds(self, total_steps: int) -> range:
        """The multiples of the interval, from the burn-in on."""
        first = max(ceil_div(self.settings.burn_in, self._interval), 1) * self._interval
        return range(first, total_steps, self._interval)

    def decide(self, round: Round, state: JsonObject) -> Decision:
        n = len(round.scores)
        carried = {
            name: np.asarray(state.get(name, first), first.dtype)
            for name, first in self.initial_state(n).items()
        }
        values = {name: self._encoded(name, round.hparams[name]) for name in self._forms}
        arguments = (
            carried,
            np.array(round.entropy, np.uint32),
            round.scores.astype(np.float32),
            values,
        )
        carried, donors, values = jax.device_get(self._program_for(n)(*arguments))
        state.update(carried)
        hparams = {name: list(round.hparams[name]) for name in self._forms}
        for member in np.flatnonzero(donors != np.arange(n)):
            for name, column in hparams.items():
                column[member] = self._decoded(name, values[name][member])
        return Decision(donors=donors, hparams=hparams)

    def compile(self, members: int) -> None:
        self._program_for(members)

    def _compiled(self, n: int) -> jax.stages.Compiled:
        def schedule(
            state: Values, entropy: jax.Array, scores: jax.Array, values: Values
        ) -> PyTree:
            key = jax.random.wrap_key_data(entropy[:2], impl="threefry2x32")
            for number in entropy[2:]:
                key = jax.random.fold_in(key, number)
            return self.step(state, key, scores, values)

        values = {name: np.zeros(n, self._declared[name].dtype) for name in self._forms}
        like = self.initial_state(n), np.zeros(5, np.uint32), np.zeros(n, np.float32), values
        # PB2's variances are differences that nearly cancel, which TF32 would leave as noise.
        with jax.default_matmul_precision("highest"):
            return jax.jit(schedule).lower(*like).compile(self._options)

    def _encoded(self, name: str, values: Sequence[object]) -> np.ndarray:
        declared = self._declared[name]
        return np.array([declared.encode(value) for value in values], declared.dtype)

    def _decoded(self, name: str, number: np.generic) -> object:
        """The value of the space that a number from the device stands for."""
        form = self._forms[name]
        if isinstance(form, Choice):
            return form.values[int((self._encoded(name, form.values) == number).argmax())]
        return nearest_in(form, number.item())


def choose_donors(key: jax.Array, scores: jax.Array, quantile: float) -> jax.Array:
    """Each member's donor [n], which is itself if it is kept. Ties go to the lower index.

    A member whose score is not finite ranks last, never donates, and is always replaced, unless
    there is nobody to copy.
    """
    chex.assert_rank(scores, 1)
    n, is_finite = len(scores), jnp.isfinite(scores)
    cut = min(max(int(quantile * n + 1e-9), 1), n // 2)
    order = jnp.argsort(jnp.where(is_finite, -scores, jnp.inf), stable=True).astype(jnp.int32)
    members = jnp.arange(n, dtype=jnp.int32)
    rank = jnp.zeros_like(order).at[order].set(members)
    n_donors = jnp.minimum(cut, is_finite.sum())
    drawn = order[jax.random.randint(key, (n,), 0, n_donors, jnp.int32)]
    is_replaced = ((rank >= n - cut) | ~is_finite) & (n_donors > 0)
    return jnp.where(is_replaced, drawn, members)
