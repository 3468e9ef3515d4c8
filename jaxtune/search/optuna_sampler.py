"""Any of Optuna's samplers, as a jaxtune sampler."""

import copy
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.config.distributions import distribution_of, import_optuna, quiet_optuna
from jaxtune.config.values import Choice, Range, nearest_in
from jaxtune.config.writing import as_data
from jaxtune.core.text import cell
from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms, Sampler, Trial
from jaxtune.search.warm_start import in_order_of_rank

if TYPE_CHECKING:
    import optuna


class OptunaSpace:
    """A space in Optuna's terms. It takes only scalars as choices, so others become text."""

    def __init__(self, space: Forms) -> None:
        self._space = space
        self._options = {
            name: [cell(x) if isinstance(x, list | dict) else x for x in as_data(form.values)]
            for name, form in space.items()
            if isinstance(form, Choice)
        }
        self.distributions = {
            name: distribution_of(form if isinstance(form, Range) else self._options[name])
            for name, form in space.items()
        }

    def finished(self, draw: Draw, value: float) -> "optuna.trial.FrozenTrial":
        params = dict(draw)
        for name, form in self._space.items():
            if isinstance(form, Choice):
                params[name] = self._options[name][form.values.index(draw[name])]
        create = import_optuna().trial.create_trial
        return create(params=params, distributions=self.distributions, value=value)

    def draw(self, params: Draw) -> Draw:
        return {
            name: nearest_in(form, params[name])
            if isinstance(form, Range)
            else form.values[self._options[name].index(params[name])]
            for name, form in self._space.items()
        }


def _copy_of(sampler: "optuna.samplers.BaseSampler") -> "optuna.samplers.BaseSampler":
    """So that the user's stays as it was given. The genetic ones hold a lock, which is shared."""
    locks = {id(x): x for x in vars(sampler).values() if isinstance(x, type(threading.Lock()))}
    return copy.deepcopy(sampler, locks)


class OptunaSampler(Sampler):
    """Asks a study for each wave, and tells it the scores before the next.

    Optuna's samplers can be saved only by pickling. So a resumed run takes a fresh copy through
    the earlier waves again, which brings a seeded one to the same state.
    """

    def __init__(self, sampler: "optuna.samplers.BaseSampler") -> None:
        self._sampler = sampler
        self._asked: list[list[optuna.Trial]] = []  # by wave; all but the last have been told

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        self._space, sizes = OptunaSpace(space), state.setdefault("waves", [])
        if history and not sizes:
            state["earlier"] = len(history)  # the trials of a warm start
        earlier, history = history[: state.get("earlier", 0)], history[state.get("earlier", 0) :]
        first = len(history) - sum(sizes)  # those before it were included by hand
        with quiet_optuna() as optuna:
            if not 0 < len(self._asked) <= len(sizes):
                self._asked = []
                sampler = _copy_of(self._sampler)
                self._study = optuna.create_study(direction="maximize", sampler=sampler)
                # A grid sampler stops its study at the last point, which works only in `optimize`.
                self._study.stop = lambda: None
                for trial, value in zip(earlier, in_order_of_rank(earlier).tolist(), strict=True):
                    if not np.isnan(value):
                        self._study.add_trial(self._space.finished(trial.hparams, value))
                self._ask([*sizes, n][0])
            for wave in range(len(self._asked) - 1, len(sizes)):
                end = first + sum(sizes[: wave + 1])
                self._tell(history[end - sizes[wave] if wave else 0 : end])
                self._ask([*sizes, n][wave + 1])
        sizes.append(n)
        return [self._space.draw(trial.params) for trial in self._asked[-1]]

    def _ask(self, n: int) -> None:
        self._asked.append([self._study.ask(self._space.distributions) for _ in range(n)])

    def _tell(self, trials: Sequence[Trial]) -> None:
        """Report the latest wave, with any included trials before it."""
        import optuna

        values = in_order_of_rank(trials)  # as Optuna would ignore failures
        asked = [None] * (len(trials) - len(self._asked[-1])) + self._asked[-1]
        for own, trial, value in zip(asked, trials, values.tolist(), strict=True):
            # A sampler without a seed asks for other values after a resume.
            is_as_asked = own is not None and self._space.draw(own.params) == trial.hparams
            if own is not None and is_as_asked and not np.isnan(value):
                self._study.tell(own, value)
                continue
            if own is not None:
                self._study.tell(own, state=optuna.trial.TrialState.FAIL)
            if not np.isnan(value):
                self._study.add_trial(self._space.finished(trial.hparams, value))
