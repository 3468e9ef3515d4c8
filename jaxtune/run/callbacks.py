"""Showing each evaluation's rows to the user's callbacks, and to TensorBoard."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.engine.devices import distributed
from jaxtune.run.state import RunState
from jaxtune.setup.study import Study
from jaxtune.store.csv_files import read_csv

if TYPE_CHECKING:
    import pandas as pd

Callback = Callable[["pd.DataFrame"], object]


class Callbacks:
    """Only the lead process calls them."""

    def __init__(self, study: Study, state: RunState, out: Path, callbacks: Sequence[Callback]):
        self._state, self._callbacks = state, list(callbacks) if distributed.is_lead() else []
        self._shown = len(state.metrics)
        self._curves = None
        if study.experiment.run.tensorboard and distributed.is_lead():
            from jaxtune.run.tensorboard import Curves  # needs an extra

            self._curves = Curves(study, out)
            # Written anew from the checkpoint, so that no point is lost or doubled.
            self._curves.add(read_csv("".join(state.metrics).encode()))
            self._callbacks.insert(0, self._curves.add)

    def close(self) -> None:
        if self._curves:
            self._curves.close()

    def show_new_rows(self) -> bool:
        """Returns whether a callback asks the run to stop."""
        pieces, answers = self._state.metrics, []
        new, self._shown = "".join(pieces[self._shown :]), len(pieces)
        if new and self._callbacks:
            rows = read_csv((self._state.metrics_header + new).encode())
            answers = [callback(rows.copy()) for callback in self._callbacks]
        # Only True, since a tracker's `log` may return anything.
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
