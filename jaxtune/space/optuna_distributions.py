"""Ranges and choices as Optuna's distributions."""

import functools
import importlib
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING, Any

from jaxtune.space.forms import Range

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution


@functools.cache
def import_optuna() -> ModuleType:
    """Import Optuna late, as that is slow, and without tqdm's warning about notebook widgets."""
    # Optuna keeps the tracebacks of its failed optional imports. In the caller's thread, those
    # would keep the caller's variables alive for good, a population on the device among them.
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as thread:
        warnings.filterwarnings("ignore", "IProgress not found")
        return thread.submit(importlib.import_module, "optuna").result()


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
