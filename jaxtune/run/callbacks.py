"""Showing each evaluation's rows to the user's callbacks, and to TensorBoard."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.run.tables import Tables
from jaxtune.setup.spec import Spec
from jaxtune.store.csv_files import read_csv
from jaxtune.store.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

Callback = Callable[["pd.DataFrame"], object]


class Callbacks:
    """They get rows just as a Result's `metrics` has them. Only the lead process calls them."""

    def __init__(
        self,
        spec: Spec,
        state: RunState,
        tables: Tables,
        out: RunFolder,
        functions: Sequence[Callback],
    ) -> None:
        self._state, self._tables, self._shown = state, tables, len(state.metrics.batches)
        self._functions = list(functions) if distributed.is_lead() else []
        self._curves = None
        if spec.experiment.run.tensorboard and distributed.is_lead():
            from jaxtune.run.tensorboard import Curves  # needs an extra

            self._curves = Curves(spec.job, out.path)
            # Written anew from the checkpoint, so that no point is lost or doubled.
            self._curves.add(read_csv(tables.metrics().encode()))
            self._functions.insert(0, self._curves.add)

    def close(self) -> None:
        if self._curves:
            self._curves.close()

    def show_new_rows(self) -> bool:
        """Returns whether a callback asks the run to stop."""
        first, self._shown = self._shown, len(self._state.metrics.batches)
        if first == self._shown or not self._functions:
            return False
        rows = read_csv(self._tables.metrics(first).encode())
        answers = [function(rows.copy()) for function in self._functions]
        # Only True, since a tracker's `log` may return anything.
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
