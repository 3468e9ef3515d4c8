"""Ranges and choices as Optuna's distributions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxtune.config.values import Range


def import_optuna() -> Any:
    """It is slow to import, and in a notebook its tqdm asks for widgets that we do not use."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        import optuna
    return optuna


@contextmanager
def quiet_optuna() -> Iterator[Any]:
    optuna = import_optuna()
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield optuna
    finally:
        optuna.logging.set_verbosity(level)


def distribution_of(form: Range | list[Any]) -> Any:
    distributions = import_optuna().distributions
    if not isinstance(form, Range):
        return distributions.CategoricalDistribution(form)
    if isinstance(form.low, int) and isinstance(form.high, int):
        return distributions.IntDistribution(form.low, form.high, form.log, int(form.step or 1))
    return distributions.FloatDistribution(form.low, form.high, form.log, form.step)
