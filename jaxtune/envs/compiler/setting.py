"""A name under ``hparams.env``, as the compiler is told of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.hyperparameters import Hyperparameter


class Setting(NamedTuple):
    """A name under ``hparams.env``, with all its `values` if it `is_listed`, and else some."""

    declared: Hyperparameter
    values: Sequence[Any]
    is_listed: bool

    def encoded(self, value: Any) -> Any:
        """As a member's hyperparameters hold it."""
        kind = self.declared.type
        return np.asarray(
            kind.index(value) if isinstance(kind, tuple) else value, self.declared.dtype
        )

    def matches(self, number: Any) -> Any:
        """bool [values]: the one that has this encoding."""
        return number == np.array([*map(self.encoded, self.values)])

    def decoded(self, number: Any) -> Any:
        kind = self.declared.type
        return kind[int(number)] if isinstance(kind, tuple) else kind(np.asarray(number).item())

    def as_trained(self, value: Any) -> Any:
        """As a worker's copy gets it, which for a float is rounded to 32 bits."""
        return float(np.float32(value)) if self.declared.type is float else value
