"""Writing a run's tables, summary, manifest and winner, from its run state."""

import json
import math
import platform
import time
from dataclasses import asdict
from importlib.metadata import version

from jaxtune.config.writing import as_data, as_yaml
from jaxtune.core import VERSION
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.types import JsonObject, Row
from jaxtune.engine.devices import distributed
from jaxtune.run.leaders import Winner, find_winner
from jaxtune.run.state import RunState
from jaxtune.selection import lineage
from jaxtune.selection.estimates import Collapses, is_clearly_ahead
from jaxtune.selection.ranking import best_member
from jaxtune.setup.manifest import manifest_of
from jaxtune.setup.study import Study
from jaxtune.space.env_names import nested
from jaxtune.store import folder
from jaxtune.store.csv_files import csv_text, fingerprint

# Files are rewritten whole, so the pause between writes grows with the time that they take.
_SHORTEST_PAUSE = 2.0
_PAUSE_PER_SECOND_WRITING = 200
_FAILURE = "Trial {trial}, seed {seed}, after {step:,} steps:\n{reason}"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "gymnax", "numpy")


class TableWriter:
    """Only the lead process writes."""

    def __init__(self, study: Study, state: RunState, out: folder.RunFolder) -> None:
        self._study, self._state, self._out = study, state, out
        self._next_write = 0.0
        self._versions = {"jaxtune": VERSION, "python": platform.python_version()}
        self._versions |= {name: version(name) for name in _LIBRARIES}

    def write_experiment(self) -> None:
        """Write the manifest and config.yaml, in an order that a kill cannot spoil.

        The manifest marks a new folder as a run's, and config.yaml must never lag behind it.
        """
        if not distributed.is_lead():
            return
        if not self._study.stored:
            self.write_manifest()
        self._write_first_agent()
        self._out.write(folder.CONFIG, as_yaml(self._study.experiment))
        if self._study.stored:
            self.write_manifest()
            self._write_best(find_winner(self._study, self._state))

    def _write_first_agent(self) -> None:
        if self._study.first_agent:
            self._out.write(folder.FIRST_AGENT, self._study.first_agent.as_bytes())

    def _write_best(self, winner: Winner | None) -> None:
        if winner:
            self._out.write(folder.BEST, as_yaml(winner.experiment))
        else:  # an earlier leader may have diverged since
            self._out.remove(folder.BEST)

    def write_manifest(self) -> None:
        if distributed.is_lead():
            manifest = manifest_of(self._study, self._state.draws)
            self._out.write(folder.MANIFEST, folder.json_text(manifest, indent=None))

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write:
            self.write("running")

    def write(self, status: str) -> None:
        if not distributed.is_lead():
            return
        state, out, started = self._state, self._out, time.monotonic()
        with state.timers.timing("save"):
            tables = self._tables(is_over=status == "finished")
            for name, text in tables.items():
                out.write(name, text)
            if not state.retrained:  # it may be that of a run that has since been extended
                out.remove(folder.VALIDATION)
            out.write(folder.TIMELINE, json.dumps(state.timeline))
            winner = find_winner(self._study, state)
            self._write_best(winner)
            summary = self._summary(status, winner)
            summary["tables"] = {name: fingerprint(text.encode()) for name, text in tables.items()}
            out.write(folder.SUMMARY, folder.json_text(summary))
        pause = _PAUSE_PER_SECOND_WRITING * (time.monotonic() - started)
        self._next_write = time.monotonic() + max(pause, _SHORTEST_PAUSE)

    def repair(self) -> None:
        """Write again what is missing or changed in the folder of a finished run."""
        if not distributed.is_lead():
            return
        for name, text in self._tables(is_over=True).items():
            if self._out.read(name) != text.encode():
                self._out.write(name, text)
        # People edit these two on purpose, so they are written only if nothing is left of them.
        if not self._out.read(folder.CONFIG).strip():
            self.write_experiment()
        if not self._out.read(folder.BEST).strip():
            self._write_best(find_winner(self._study, self._state))

    def names_another_winner(self) -> bool:
        """Whether the summary's winner is not the one that the retrainings show."""
        if not self._state.retrained or not distributed.is_lead():
            return False
        stored = folder.read_json(self._out.path, folder.SUMMARY)["best"]
        winner = find_winner(self._study, self._state)
        return bool(stored and winner and (stored["trial"], stored["seed"]) != winner[:2])

    def _tables(self, is_over: bool) -> dict[str, str]:
        state, results = self._state, self._results(is_over)
        tables = {
            folder.RESULTS: csv_text(list(results[0]), results),
            folder.METRICS: "".join(state.metrics),
        }
        clones = self._study.scheduler.clones
        if clones:
            tables[folder.LINEAGE] = csv_text(lineage.columns(self._study.inherited), state.copies)
        if state.retrained:
            columns = [name for name in state.retrained[0] if clones or name != "population"]
            tables[folder.VALIDATION] = csv_text(columns, state.retrained)
        if state.failures:
            tables[folder.FAILURES] = "\n".join(map(_FAILURE.format_map, state.failures))
        return tables

    def _results(self, is_over: bool) -> list[Row]:
        state = self._state
        columns = {"status": state.status(is_over), "steps": state.steps, **state.scores_to_show}
        if self._study.scoring.has_winner:
            columns["win_rate"] = state.win_rate
        if self._study.scheduler.survivors_first:
            columns["rung"] = state.rung
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [
            state.identity(member)
            | dict(zip(columns, its, strict=True))
            | state.varied_values(member)
            for member, its in enumerate(cells)
        ]

    def _summary(self, status: str, winner: Winner | None) -> JsonObject:
        study, state, experiment = self._study, self._state, self._study.experiment
        layout = [
            {"structure": as_data(cohort.structure), "members": cohort.size}
            | {key: value for key, value in asdict(cohort.plan).items() if key != "name"}
            | {"tile": cohort.workload.tile}
            for cohort in study.cohorts
        ]
        scheduler, seconds = study.written["scheduler"], state.timers.seconds
        top = best_member(state.score, experiment.eval.mode, state.rung_to_rank_by)
        highest = None if top is None else state.identity(top) | {"score": state.score[top]}
        play_off = dict(state.play_off or {})
        best_agent = play_off.pop("best_agent", highest)
        return {
            "name": experiment.name,
            "status": status,
            "mode": experiment.eval.mode,
            "rank_by": experiment.eval.rank_by,
            "noise": state.noise,
            "cut_short": state.cut_short,
            "budget": study.budget["time"] if study.budget else None,
            "scheduler": scheduler["type"] if scheduler else None,
            "clones": study.scheduler.clones,
            "varied": study.space.varied,
            "limits": {name: _limits(study.space.declared[name]) for name in study.space.varied},
            "env_steps": state.env_steps,
            "revived": state.revived,
            "warnings": study.warnings,
            **{f"{name}_seconds": round(spent, 4) for name, spent in seconds.items()},
            "env_on_host": study.env.on_host,
            "env_limit": study.scoring.env.max_steps,
            "programs": len(state.built),
            "versions": self._versions,
            "devices": [device.device_kind for device in study.devices],
            "processes": study.hardware.processes,
            "plan": study.hardware.plan_name,
            "layout": layout,
            "shifts": len(study.shifts),
            "validation": self._validation(winner) if state.retrained else None,
            "best": _best(winner) if winner else None,
            "best_agent": best_agent,
            "play_off": play_off or None,
        }

    def _validation(self, winner: Winner | None) -> JsonObject:
        leaders = winner.validated if winner else []
        return {
            "steps": sum(row["steps"] for row in self._state.retrained),
            "trainings": Collapses(**self._state.collapses).trainings + len(self._state.retrained),
            "clearly_ahead": is_clearly_ahead(leaders, self._study.experiment.eval.mode),
            "baseline": self._study.baseline,
            "leaders": [leader._asdict() for leader in leaders],
        }


def _limits(declared: Hyperparameter) -> JsonObject:
    ends = {"low": declared.low, "high": declared.high}
    return {side: end if math.isfinite(end) else None for side, end in ends.items()}


def _best(winner: Winner) -> JsonObject:
    validation = None
    if winner.validated:
        validation = {key: getattr(winner.validated[0], key) for key in ("mean", "low", "high")}
    return {
        "trial": winner.trial,
        "seed": winner.seed,
        "hparams": nested(as_data(winner.experiment.hparams)),
        "score": winner.score,
        "validation": validation,
    }
