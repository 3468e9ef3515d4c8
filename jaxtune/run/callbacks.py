"""Those who are shown each evaluation's rows: the user's callbacks, and TensorBoard."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxtune.engine import distributed
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.store.csv_files import read_csv

if TYPE_CHECKING:
    import pandas as pd

    from jaxtune.run.tensorboard import Curves

Callback = Callable[["pd.DataFrame"], Any]


def _curves_of(study: Study, out: Path) -> "Curves":
    from jaxtune.run.tensorboard import Curves  # needs an extra

    space = study.space
    nullable = [name for name in space.varied if None in space.reach(name)]
    can_change = bool(study.experiment.pbt or space.schedules)
    return Curves(out, space.varied, nullable, can_change)


class Callbacks:
    """Attributes: `want_to_stop` once a callback has returned True."""

    def __init__(self, study: Study, ledger: RunState, out: Path, callbacks: Sequence[Callback]):
        self._ledger, self._callbacks = ledger, list(callbacks) if distributed.is_lead() else []
        self._shown, self.want_to_stop = len(ledger.metrics), False
        self._curves = None
        if study.experiment.run.tensorboard and distributed.is_lead():
            self._curves = _curves_of(study, out)
            # Written anew from the checkpoint, so that no point is lost or doubled.
            self._curves.add(read_csv("".join(ledger.metrics).encode()))
            self._callbacks.insert(0, self._curves.add)

    def close(self) -> None:
        if self._curves:
            self._curves.close()

    def show_new_rows(self) -> None:
        pieces, answers = self._ledger.metrics, []
        new, self._shown = "".join(pieces[self._shown :]), len(pieces)
        if new and self._callbacks:
            rows = read_csv((self._ledger.metrics_header + new).encode())
            answers = [callback(rows.copy()) for callback in self._callbacks]
        # Only True, since a tracker's `log` may return anything.
        says_stop = any(isinstance(answer, bool | np.bool_) and answer for answer in answers)
        self.want_to_stop |= bool(distributed.agree(says_stop))
