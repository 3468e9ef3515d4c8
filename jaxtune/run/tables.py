"""Telling the run folder and the display what the ledger says."""

import math
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jaxtune
from jaxtune.config.writing import as_data, as_yaml
from jaxtune.engine import distributed
from jaxtune.results import lineage
from jaxtune.results.ranking import best_member
from jaxtune.run.display import Display
from jaxtune.run.prepare.manifest import manifest_of
from jaxtune.run.prepare.study import Study
from jaxtune.run.progress import Progress
from jaxtune.run.state import RunState
from jaxtune.run.validation import is_clearly_ahead
from jaxtune.run.winner import Winner, find_winner
from jaxtune.store import folder
from jaxtune.store.csv_files import Row, csv_text

# Files are rewritten whole, so the pause between writes grows with the time that they take.
_SHORTEST_PAUSE = 2.0
_PAUSE_PER_SECOND_WRITING = 200
_FAILURE = "Trial {trial}, seed {seed}, after {step:,} steps:\n{reason}"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class TableWriter:
    def __init__(self, study: Study, ledger: RunState, out: folder.RunFolder, display: Display):
        self._study, self._ledger, self._out, self._display = study, ledger, out, display
        self._progress = Progress(study, ledger, ledger)
        self._next_write, self._shifts = 0.0, len(study.shifts)
        self._versions = {"jaxtune": jaxtune.__version__, "python": platform.python_version()}
        self._versions |= {name: version(name) for name in _LIBRARIES}

    def write_experiment(self) -> None:
        """The manifest marks a new folder as a run's, and config.yaml must never lag behind it."""
        if not distributed.is_lead():
            return
        if not self._study.stored:
            self.write_manifest()
        self._out.write(folder.CONFIG, as_yaml(self._study.experiment))
        if self._study.stored:
            self.write_manifest()
            self._write_best(find_winner(self._study, self._ledger))

    def _write_best(self, winner: Winner | None) -> None:
        if winner:
            self._out.write(folder.BEST, as_yaml(winner.experiment))
        else:  # an earlier leader may have diverged since
            self._out.remove(folder.BEST)

    def write_manifest(self) -> None:
        if not distributed.is_lead():
            return
        study = self._study
        manifest = manifest_of(study.experiment, study.space, study.configs[: study.n_drawn])
        self._out.write(folder.MANIFEST, folder.json_text(manifest, indent=None))

    @contextmanager
    def validating(self, study: Study, ledger: RunState) -> Iterator[None]:
        """Show the progress of retrainings, and leave the tables as they are."""
        tuning, self._progress = self._progress, Progress(study, ledger, self._ledger)
        self._next_write = math.inf
        try:
            yield
        finally:
            self._progress = tuning

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write:
            self.write("running")

    def write(self, status: str) -> None:
        if not distributed.is_lead():
            return
        ledger, out, started = self._ledger, self._out, time.monotonic()
        with ledger.timing("save"):
            results = self._results(is_over=status == "finished")
            out.write(folder.RESULTS, csv_text(list(results[0]), results))
            out.write(folder.METRICS, "".join(ledger.metrics))
            if self._study.experiment.pbt:
                out.write(
                    folder.LINEAGE, csv_text(lineage.columns(ledger.inherited), ledger.copies)
                )
            if ledger.retrained:
                columns = [*ledger.retrained[0]][: None if self._study.experiment.pbt else -1]
                out.write(folder.VALIDATION, csv_text(columns, ledger.retrained))
            else:  # it may be that of a run that has since been extended
                out.remove(folder.VALIDATION)
            if ledger.failures:
                out.write(folder.FAILURES, "\n".join(map(_FAILURE.format_map, ledger.failures)))
            self._write_best(winner := find_winner(self._study, ledger))
            out.write(folder.SUMMARY, folder.json_text(self._summary(status, winner)))
        pause = _PAUSE_PER_SECOND_WRITING * (time.monotonic() - started)
        self._next_write = time.monotonic() + max(pause, _SHORTEST_PAUSE)

    def _results(self, is_over: bool) -> list[Row]:
        ledger = self._ledger
        return [
            ledger.identity(member)
            | {"status": status, "steps": int(ledger.steps[member]), "score": ledger.score[member]}
            | ({"win_rate": ledger.win_rate[member]} if ledger.has_wins else {})
            | ({"rung": int(ledger.rung[member])} if self._study.experiment.halving else {})
            | ledger.in_force(member)
            for member, status in enumerate(ledger.status(is_over).tolist())
        ]

    def _summary(self, status: str, winner: Winner | None) -> dict[str, Any]:
        study, ledger, experiment = self._study, self._ledger, self._study.experiment
        layout = [
            {"structure": as_data(cohort.structure), "members": cohort.size}
            | {key: value for key, value in asdict(cohort.plan).items() if key != "name"}
            | {"tile": cohort.workload.tile}
            for cohort in study.cohorts
        ]
        validated = [estimate._asdict() for estimate in winner.validated] if winner else []
        best = winner and {
            "trial": winner.trial,
            "seed": winner.seed,
            "hparams": as_data(winner.experiment.hparams),
            "score": winner.score,
            "validation": {key: validated[0][key] for key in ("mean", "low", "high")}
            if validated
            else None,
        }
        top = best_member(ledger.score, experiment.eval.mode, ledger.rung)
        return {
            "name": experiment.name,
            "status": status,
            "mode": experiment.eval.mode,
            "scheduler": experiment.scheduler and experiment.scheduler.type,
            "varied": ledger.varied,
            "env_steps": int(ledger.steps.sum()),
            **{f"{name}_seconds": round(spent, 4) for name, spent in ledger.seconds.items()},
            "env_on_host": study.cohorts[0].workload.env.on_host,
            "env_limit": study.cohorts[0].workload.scoring.env.max_steps,
            "programs": len(ledger.built),
            "versions": self._versions,
            "devices": [device.device_kind for device in study.devices],
            "processes": study.hardware.hosts,
            "plan": study.hardware.plan_name,
            "layout": layout,
            "shifts": self._shifts,
            "validation": {
                "steps": sum(row["steps"] for row in ledger.retrained),
                "clearly_ahead": is_clearly_ahead(
                    winner.validated if winner else [], experiment.eval.mode
                ),
                "leaders": validated,
            }
            if ledger.retrained
            else None,
            "best": best,
            "best_agent": None
            if top is None
            else ledger.identity(top) | {"score": ledger.score[top]},
        }

    def show(self, activity: str) -> None:
        self._display.show(self._progress.snapshot(activity))
