"""Telling the run folder and the display what the ledger says."""

import platform
import time
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

import jaxtune
from jaxtune.config.writing import as_data, as_yaml
from jaxtune.engine import backend
from jaxtune.report.progress import Display, Leader, Snapshot
from jaxtune.report.text import counted
from jaxtune.store import folder, lineage
from jaxtune.store.ranking import best_member
from jaxtune.store.tables import Row, csv_text
from jaxtune.tuning.ledger import Ledger
from jaxtune.tuning.manifest import manifest_of
from jaxtune.tuning.study import Study
from jaxtune.tuning.winner import Winner, find_winner

# Files are rewritten whole, so the pause between writes grows with the time that they take.
_SHORTEST_PAUSE = 2.0
_PAUSE_PER_SECOND_WRITING = 200
_LEADERS = 5
_FAILURE = "Trial {trial}, seed {seed}, after {step:,} steps:\n{reason}"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class Recorder:
    def __init__(self, study: Study, ledger: Ledger, out: folder.RunFolder, display: Display):
        self._study, self._ledger, self._out, self._display = study, ledger, out, display
        self._final_steps = study.final_steps()
        self._next_write = 0.0
        self._versions = {"jaxtune": jaxtune.__version__, "python": platform.python_version()}
        self._versions |= {name: version(name) for name in _LIBRARIES}
        # The manifest marks a new folder as this run's, and config.yaml must never lag behind it.
        manifest = manifest_of(study.experiment, study.space, study.configs)
        files = [
            (folder.MANIFEST, folder.json_text(manifest, indent=None)),
            (folder.CONFIG, as_yaml(study.experiment)),
        ]
        for name, text in reversed(files) if study.stored else files:
            out.write(name, text)
        self.write("running")

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write:
            self.write("running")

    def write(self, status: str) -> None:
        ledger, out, started = self._ledger, self._out, time.monotonic()
        with ledger.timing("save"):
            results = self._results(is_over=status == "finished")
            out.write(folder.RESULTS, csv_text(list(results[0]), results))
            out.write(folder.METRICS, "".join(ledger.metrics))
            if self._study.experiment.scheduler:
                out.write(
                    folder.LINEAGE, csv_text(lineage.columns(ledger.inherited), ledger.copies)
                )
            if ledger.failures:
                out.write(folder.FAILURES, "\n".join(map(_FAILURE.format_map, ledger.failures)))
            if winner := find_winner(self._study, ledger):
                out.write(folder.BEST, as_yaml(winner.experiment))
            else:  # an earlier leader may have diverged since
                (out.path / folder.BEST).unlink(missing_ok=True)
            out.write(folder.SUMMARY, folder.json_text(self._summary(status, winner)))
        pause = _PAUSE_PER_SECOND_WRITING * (time.monotonic() - started)
        self._next_write = time.monotonic() + max(pause, _SHORTEST_PAUSE)

    def _results(self, is_over: bool) -> list[Row]:
        ledger = self._ledger
        return [
            ledger.identity(member)
            | {"status": status, "steps": int(ledger.steps[member]), "score": ledger.score[member]}
            | ({"win_rate": ledger.win_rate[member]} if ledger.has_wins else {})
            | ledger.in_force(member)
            for member, status in enumerate(ledger.status(is_over).tolist())
        ]

    def _summary(self, status: str, winner: Winner | None) -> dict[str, Any]:
        study, ledger, experiment = self._study, self._ledger, self._study.experiment
        layout = [
            {"structure": as_data(cohort.structure), "members": len(cohort.members)}
            | {key: value for key, value in asdict(cohort.plan).items() if key != "name"}
            | {"tile": cohort.work.tile}
            for cohort in study.cohorts
        ]
        best = winner and {
            "trial": winner.trial,
            "seed": winner.seed,
            "hparams": as_data(winner.experiment.hparams),
            "score": winner.score,
            "validation": None,
        }
        top = best_member(ledger.score, experiment.eval.mode)
        return {
            "name": experiment.name,
            "status": status,
            "mode": experiment.eval.mode,
            "scheduler": experiment.scheduler and experiment.scheduler.type,
            "env_steps": int(ledger.steps.sum()),
            **{f"{name}_seconds": round(spent, 4) for name, spent in ledger.seconds.items()},
            "env_on_host": study.cohorts[0].work.env.on_host,
            "programs": len(ledger.built),
            "versions": self._versions,
            "devices": [device.device_kind for device in study.devices],
            "plan": study.hardware.plan_name,
            "layout": layout,
            "waves": len(study.waves),
            "best": best,
            "best_agent": None
            if top is None
            else ledger.identity(top) | {"score": ledger.score[top]},
        }

    def show(self, activity: str) -> None:
        study, ledger, standings = self._study, self._ledger, self._ledger.standings()
        leaders = []
        for entry in standings.order[:_LEADERS].tolist():
            member, score = entry * ledger.ranked_together, float(standings.score[entry])
            if not np.isnan(score):
                leaders.append(
                    Leader(ledger.identity(member)["trial"], score, ledger.in_force(member))
                )
        is_going = ledger.has_work_left & (activity != "done")
        members, devices = counted(study.n_members, "member"), backend.describe(study.devices)
        snapshot = Snapshot(
            title=f"{study.experiment.name}: {members} on {devices}",
            activity=activity,
            steps=int(ledger.steps.sum()),
            steps_left=int(
                np.maximum(self._final_steps - ledger.steps, 0)[is_going].sum(dtype=float)
            ),
            train_seconds=ledger.seconds["train"],
            eval_seconds=ledger.seconds["eval"],
            diverged=int(ledger.diverged.sum()),
            leaders=leaders,
        )
        self._display.show(snapshot)
