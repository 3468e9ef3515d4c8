"""Keeping a run's folder up to date with its run state. Only the lead process writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from jaxtune.config.writing import as_yaml
from jaxtune.core.errors import warn
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import distributed
from jaxtune.report.page import write_report
from jaxtune.run.leaders import Winner, find_winner
from jaxtune.run.state import RunState
from jaxtune.run.summary import best_experiment, summary_of
from jaxtune.run.tables import Tables
from jaxtune.run.trainer import Trainer
from jaxtune.setup.spec import Spec, ValidationPlan
from jaxtune.store import folder
from jaxtune.store.csv_files import fingerprint
from jaxtune.store.run_data import RunData

_SHORTEST_PAUSE = 2.0


class _Pace:
    """When to rewrite a file, so that this takes at most a `share` of the run's time."""

    def __init__(self, share: float) -> None:
        self._share, self._next, self._rows = share, 0.0, 0

    def is_due(self, rows: int) -> bool:
        """Never unless the run has more `rows` of metrics than the file."""
        return rows > self._rows and monotonic() >= self._next

    @contextmanager
    def writing(self, rows: int) -> Iterator[None]:
        started = monotonic()
        yield
        now, self._rows = monotonic(), rows
        self._next = now + max((now - started) / self._share, _SHORTEST_PAUSE)


class FolderWriter:
    def __init__(
        self, spec: Spec, trainer: Trainer, state: RunState, out: folder.RunFolder
    ) -> None:
        self._spec, self._trainer, self._state, self._out = spec, trainer, state, out
        self.tables, self._of_tables, self._of_report = Tables(state), _Pace(0.005), _Pace(0.01)
        self._keeps_a_report = spec.experiment.run.report and distributed.is_lead()

    @property
    def validation(self) -> ValidationPlan:
        return self._spec.validation(self._state.sizes, self._trainer.costs.cheap_steps)

    def _winner(self) -> Winner | None:
        return find_winner(self._state, self.validation.baseline)

    def write_experiment(self) -> None:
        """Write the manifest and config.yaml, in an order that a kill cannot spoil.

        The manifest marks a new folder as a run's, and config.yaml must never lag behind it.
        """
        if not distributed.is_lead():
            return
        spec = self._spec
        if not spec.stored:
            self.write_manifest()
        for name, copy in spec.agent_files.items():
            self._out.write(name, copy.as_bytes())
        self._out.write(folder.CONFIG, as_yaml(spec.experiment, spec.unwritten))
        if spec.stored:
            self.write_manifest()
            self._write_best(self._winner())

    def write_new_sizes(self) -> None:
        self._spec = self._spec.resized(self._state.sizes)
        self.write_manifest()  # first, as sizes may shrink. It notes those that config.yaml has
        self.write_experiment()

    def _write_best(self, winner: Winner | None) -> None:
        if winner:
            best = best_experiment(self._spec, winner, self._state.members.scale)
            self._out.write(folder.BEST, as_yaml(best, self._spec.unwritten))
        else:  # an earlier leader may have diverged since
            self._out.remove(folder.BEST)

    def write_manifest(self) -> None:
        if distributed.is_lead():
            manifest = self._spec.manifest(self._state.draws)
            self._out.write(folder.MANIFEST, folder.json_text(manifest, indent=None))

    def keep_current(self) -> None:
        """Write the tables and the report of a live run, if they are behind and it is time."""
        if not distributed.is_lead():
            return
        rows = len(self._state.metrics)
        is_report_due = self._keeps_a_report and self._of_report.is_due(rows)
        if is_report_due or self._of_tables.is_due(rows):
            self.write("running")
        if is_report_due:
            self.write_report()

    def write_report(self) -> None:
        """That of a run which has not finished, from its tables. A fault here costs no training."""
        if not self._keeps_a_report:
            return
        with self._state.timers.timing("save"):
            import jaxtune.report.figures  # noqa: F401  (slow once, so it must not set the pace)

            try:
                with self._of_report.writing(len(self._state.metrics)):
                    write_report(RunData(self._out.path))
            except Exception as error:
                self._keeps_a_report = False
                warn(f"{folder.REPORT} will be written only when the run ends: {error}")

    def write(self, status: str) -> None:
        """The tables, the winner and the summary."""
        if not distributed.is_lead():
            return
        state, out = self._state, self._out
        with state.timers.timing("save"), self._of_tables.writing(len(state.metrics)):
            tables, winner = self.tables.by_name(is_over=status == "finished"), self._winner()
            self._write_best(winner)
            summary = {"status": status, **summary_of(self._spec, state, winner, self.validation)}
            self._write_tables(tables, summary | self._trainer.summary(state))
            if not state.retrained:  # it may be that of a run that has since been extended
                out.remove(folder.VALIDATION)
            out.write(folder.TIMELINE, json.dumps(state.timeline))

    def _write_tables(self, tables: dict[str, str], summary: JsonObject) -> None:
        checksums = {name: fingerprint(text.encode()) for name, text in tables.items()}
        text = folder.json_text(summary | {"tables": checksums})
        self._out.write_all(tables | {folder.SUMMARY: text})

    def repair(self) -> None:
        """Write again what is missing or changed in the folder of a finished run."""
        if not distributed.is_lead():
            return
        tables = self.tables.by_name(is_over=True)
        summary = folder.read_json(self._out.path, folder.SUMMARY)
        if any(self._out.read(name) != text.encode() for name, text in tables.items()):
            self._write_tables(tables, summary)
        # People edit these two on purpose, so they are written only if nothing is left of them.
        if not self._out.read(folder.CONFIG).strip():
            self.write_experiment()
        winner = self._winner()
        if not self._out.read(folder.BEST).strip():
            self._write_best(winner)
        named = summary["best"] and (summary["best"]["trial"], summary["best"]["seed"])
        if named and winner and winner.validated and named != winner.leader.who:
            self.write("finished")  # the retrainings show another winner than the summary names
