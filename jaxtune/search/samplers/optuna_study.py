"""A space and a study in Optuna's terms."""

import copy
import math
import threading
import warnings
from typing import TYPE_CHECKING

from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError
from jaxtune.core.text import cell
from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms
from jaxtune.space.forms import Choice, Range, as_written, nearest_in
from jaxtune.space.optuna_distributions import distribution_of, import_optuna

if TYPE_CHECKING:
    import optuna
    from optuna.samplers import BaseSampler


class OptunaSpace:
    """Optuna takes only scalars as choices, so others become text."""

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

    def finished(
        self, draw: Draw, value: float, notes: JsonObject | None = None
    ) -> "optuna.trial.FrozenTrial":
        """`notes` are those that a sampler keeps with a trial, such as its generation."""
        params = dict(draw)
        for name, form in self._space.items():
            if isinstance(form, Choice):
                params[name] = self._options[name][form.values.index(draw[name])]
        return import_optuna().trial.create_trial(
            params=params, distributions=self.distributions, value=value, system_attrs=notes
        )

    def draw(self, params: Draw) -> Draw:
        return {
            name: _as_in(name, form, params[name])
            if isinstance(form, Range)
            else form.values[self._options[name].index(params[name])]
            for name, form in self._space.items()
        }


def _as_in(name: str, form: Range, value: float) -> float:
    """Optuna lets a grid or a fixed value leave the range, or fall between its steps."""
    nearest = nearest_in(form, value)
    near_zero = 0 if form.log else 1e-9 * (form.high - form.low)
    if not math.isclose(nearest, value, rel_tol=1e-6, abs_tol=near_zero):
        problem = f"the sampler gives {name} the value {value}, which is outside {as_written(form)}"
        raise ConfigError(f"{problem}. Change that value, or give {name} a range that holds it.")
    return nearest


class OptunaStudy:
    """A study that maximises, on a copy of `sampler`, so that the user's stays as it was given.

    Attributes:
        has_stopped: whether the sampler has ended the search.
    """

    def __init__(self, sampler: "BaseSampler", space: Forms) -> None:
        from optuna import Study, create_study, storages

        self.has_stopped, self.space = False, OptunaSpace(space)
        owner = self

        class Stoppable(Study):
            def stop(self) -> None:  # Optuna's own works only inside `optimize`
                owner.has_stopped = True

        # The genetic samplers hold a lock, which cannot be copied.
        held = (x for each in samplers_in(sampler) for x in vars(each).values())
        locks = {id(x): x for x in held if isinstance(x, type(threading.Lock()))}
        storage = storages.InMemoryStorage()
        name = create_study(storage=storage, direction="maximize").study_name
        study = Stoppable(name, storage, copy.deepcopy(sampler, locks))
        self._study, self.tell = study, study.tell

    def ask(self) -> "optuna.Trial":
        with warnings.catch_warnings():  # it says that the value will be used, and it is refused
            warnings.filterwarnings("ignore", ".* is out of range")
            return self._study.ask(self.space.distributions)

    def add(self, draw: Draw, value: float, notes: JsonObject | None = None) -> None:
        """Add a trial that it did not ask for, unless that has no value."""
        if not math.isnan(value):
            self._study.add_trial(self.space.finished(draw, value, notes))


def samplers_in(sampler: "BaseSampler") -> list["BaseSampler"]:
    """Itself, and those that it hands work to, as PartialFixedSampler does."""
    inner = [
        x for x in vars(sampler).values() if isinstance(x, import_optuna().samplers.BaseSampler)
    ]
    return [sampler, *(each for x in inner for each in samplers_in(x))]
