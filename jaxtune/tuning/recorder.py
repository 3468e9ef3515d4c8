"""Telling the run folder and the display what the ledger says."""

import platform
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

import jaxtune
from jaxtune.config.writing import as_data, as_yaml
from jaxtune.engine import backend
from jaxtune.report.progress import Display, Leader, Snapshot
from jaxtune.store.folder import RunFolder
from jaxtune.store.tables import Row
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.study import Study

_SECONDS_BETWEEN_WRITES = 2.0
_LEADERS = 5
_ACTIVITIES = ("compile", "train", "eval")


class Recorder:
    def __init__(self, study: Study, ledger: Ledger, folder: RunFolder, display: Display) -> None:
        self._study, self._ledger, self._folder, self._display = study, ledger, folder, display
        self.seconds: Counter[str] = Counter()
        self.programs = 0
        self._final_steps = study.final_steps()
        self._written_at = -np.inf
        self._versions = {"jaxtune": jaxtune.__version__, "python": platform.python_version()} | {
            name: version(name) for name in ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
        }
        folder.write_config(as_yaml(study.experiment))
        folder.start_metrics(ledger.metrics_columns())
        self.write("running")

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - started  # type: ignore[assignment]

    def record(self, metrics: list[Row]) -> None:
        self._folder.add_metrics(metrics)
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self.write("running")

    def write(self, status: str) -> None:
        study, ledger = self._study, self._ledger
        self._folder.write_results(ledger.results())
        config, best = ledger.best() or (None, None)
        if config is not None:
            one_trial = {"trials": 1, "hparams": config, "include": []}
            name = f"{study.experiment.name}-best"
            self._folder.write_best(
                as_yaml(study.experiment.model_copy(update=one_trial | {"name": name}))
            )
        self._folder.write_summary(self._summary(status, best))
        self._written_at = time.monotonic()

    def _summary(self, status: str, best: Row | None) -> dict[str, Any]:
        study = self._study
        layout = [
            {"structure": as_data(cohort.structure), "members": len(cohort.members)}
            | {key: value for key, value in asdict(cohort.plan).items() if key != "name"}
            | {"tile": cohort.work.tile}
            for cohort in study.cohorts
        ]
        return {
            "name": study.experiment.name,
            "status": status,
            "mode": study.experiment.eval.mode,
            "env_steps": int(self._ledger.steps.sum()),
            **{f"{name}_seconds": round(self.seconds[name], 4) for name in _ACTIVITIES},
            "programs": self.programs,
            "versions": self._versions,
            "devices": [device.device_kind for device in study.devices],
            "plan": study.hardware.plan_name,
            "layout": layout,
            "waves": len(study.waves),
            "best": best,
            "best_agent": self._ledger.best_agent(),
        }

    def show(self, activity: str) -> None:
        study, ledger = self._study, self._ledger
        standings, seeds = ledger.standings(), study.experiment.seeds
        leaders = [
            Leader(int(trial), float(standings.score[trial]), ledger.in_force(trial * seeds))
            for trial in standings.order[:_LEADERS]
            if not np.isnan(standings.score[trial])
        ]
        is_over = ~np.isin(ledger.status, ("pending", "running"))
        left = np.where(is_over, 0, np.maximum(self._final_steps - ledger.steps, 0))
        snapshot = Snapshot(
            title=f"{study.experiment.name}: {study.n_members:,} members on "
            f"{backend.describe(study.devices)}",
            activity=activity,
            steps=int(ledger.steps.sum()),
            steps_left=int(left.sum()),
            train_seconds=self.seconds["train"],
            eval_seconds=self.seconds["eval"],
            diverged=int((ledger.status == "diverged").sum()),
            leaders=leaders,
        )
        self._display.show(snapshot)
