"""Ranges and choices as Optuna's distributions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxtune.config.values import Range

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


def import_optuna() -> ModuleType:
    """Import Optuna late, as that is slow, and without tqdm's warning about notebook widgets."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        import optuna
    return optuna


@contextmanager
def quiet_optuna() -> Iterator[ModuleType]:
    optuna = import_optuna()
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield optuna
    finally:
        optuna.logging.set_verbosity(level)


def distribution_of(form: Range | list[Any]) -> "BaseDistribution":
    distributions = import_optuna().distributions
    if not isinstance(form, Range):
        return distributions.CategoricalDistribution(form)
    if isinstance(form.low, int) and isinstance(form.high, int):
        return distributions.IntDistribution(form.low, form.high, form.log, int(form.step or 1))
    return distributions.FloatDistribution(form.low, form.high, form.log, form.step)
