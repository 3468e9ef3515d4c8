"""A run from its start to its end: tuning, then validating, with its folder kept up to date."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxtune.config.references import references_in
from jaxtune.config.schema import Validation
from jaxtune.config.writing import as_data
from jaxtune.core.errors import StorageError, warn
from jaxtune.core.parsing import to_seconds
from jaxtune.engine import backend, distributed
from jaxtune.engine.environments import workers_for
from jaxtune.run.callbacks import Callback, Callbacks
from jaxtune.run.checkpointer import Checkpointer
from jaxtune.run.display import Display
from jaxtune.run.interrupts import held_interrupts
from jaxtune.run.leaders import worth_retraining
from jaxtune.run.loop import Loop, Session
from jaxtune.run.prepare.study import Study
from jaxtune.run.state import RunState
from jaxtune.run.tables import TableWriter
from jaxtune.run.validation import retraining, rows_of, validation_of
from jaxtune.store.folder import RunFolder, stored_status


def run_study(
    study: Study, out: RunFolder, display: Display, callbacks: Sequence[Callback]
) -> None:
    """Run a study, or carry it on from the folder's newest checkpoint."""
    backend.cache_compiled_programs()
    ledger = RunState(study)
    with (
        held_interrupts() as check_interrupts,
        closing(Checkpointer(study, ledger, out.path)) as keeper,
    ):
        if ledger.retrained_for != _what_to_validate(study, ledger):
            ledger.retrained = []
        recorder = TableWriter(study, ledger, out, display)
        is_complete = distributed.agree(_is_complete(study, ledger, out))
        if not is_complete or _has_moved_files(study):
            recorder.write_experiment()
        with closing(Callbacks(study, ledger, out.path, callbacks)) as watchers:
            if not is_complete:
                with _sitting(study, ledger, recorder, watchers, check_interrupts) as sitting:
                    Loop(study, ledger, keeper, sitting).run()
                    if _owes_validation(study, ledger) and not watchers.want_to_stop:
                        recorder.write("running")
                        _validate(study, ledger, keeper, sitting, out.path)
        recorder.show("done")
        check_interrupts()


@contextmanager
def _sitting(
    study: Study,
    ledger: RunState,
    recorder: TableWriter,
    watchers: Callbacks,
    check_interrupts: Callable[[], None],
) -> Iterator[Session]:
    """With its workers. However it ends, the folder is left with the status that says so."""
    workload, experiment = study.cohorts[0].workload, study.experiment

    def is_out_of_time() -> bool:
        limit = experiment.stop.time
        return limit is not None and distributed.agree(ledger.elapsed) > to_seconds(limit)

    recorder.write("running")
    try:
        envs = workload.env, workload.scoring.env
        with closing(workers_for(experiment.run, *envs, between_calls=check_interrupts)) as workers:
            yield Session(recorder, watchers, workers, check_interrupts, is_out_of_time)
    except BaseException as cause:
        with suppress(StorageError):
            recorder.write("interrupted" if isinstance(cause, KeyboardInterrupt) else "failed")
        raise
    recorder.write("failed" if np.isnan(ledger.score).all() else "finished")


def _is_complete(study: Study, ledger: RunState, out: RunFolder) -> bool:
    """Then its results are left alone, so that they still name the machine that made them."""
    return (
        study.stored is not None
        and not ledger.has_work_left.any()
        and not _owes_validation(study, ledger)
        and stored_status(out.path) == "finished"
        and study.stored["experiment"]["total_steps"] == study.experiment.total_steps
        and study.stored["experiment"]["validate"] == as_data(study.experiment.validation)
    )


def _has_moved_files(study: Study) -> bool:
    written = study.stored["experiment"] if study.stored else {}
    return {*references_in(written)} != {*references_in(as_data(study.experiment))}


def _what_to_validate(study: Study, ledger: RunState) -> str:
    """A digest, which changes with the settings and with any further tuning."""
    wanted = study.experiment.validation
    settings = [wanted.top, wanted.seeds] if isinstance(wanted, Validation) else wanted
    return _digest(settings, study.experiment.total_steps, study.n_members, int(ledger.steps.sum()))


def _digest(*data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]


def _owes_validation(study: Study, ledger: RunState) -> bool:
    """A run that stops early is validated only if its experiment says how."""
    has_stopped_early = ledger.has_work_left.any()
    return not (
        validation_of(study) is None
        or ledger.retrained
        or np.isnan(ledger.score).all()
        or (has_stopped_early and study.experiment.validation == "auto")
    )


def _validate(
    study: Study, ledger: RunState, keeper: Checkpointer, sitting: Session, out: Path
) -> None:
    """The same loop runs the retrainings, with checkpoints of their own until they are done."""
    settings = validation_of(study)
    assert settings is not None
    leaders = worth_retraining(study, ledger, settings.top)
    again = retraining(study, leaders, settings.seeds)
    its_ledger = RunState(again)
    digest = _what_to_validate(study, ledger)
    who = _digest(digest, settings.seeds, [leader[:2] for leader in leaders])
    place = out / "checkpoints" / f"validation-{who}"
    if study.experiment.validation != "auto":  # asked for in so many words, it comes on top
        sitting = replace(sitting, is_out_of_time=lambda: False)
    if not sitting.is_out_of_time():
        with (
            ledger.timing("validate"),
            sitting.recorder.validating(again, its_ledger),
            closing(Checkpointer(again, its_ledger, place)) as its_keeper,
        ):
            Loop(again, its_ledger, its_keeper, sitting).run()
    if its_ledger.has_work_left.any():
        warn("time ran out before the winner was validated. Raise stop.time, and carry the run on.")
        return
    ledger.retrained, ledger.retrained_for = rows_of(again, its_ledger, leaders), digest
    for failure in its_ledger.failures:
        row = ledger.retrained[failure["trial"] * settings.seeds + failure["seed"]]
        ledger.failures.append(failure | {"trial": row["trial"], "seed": row["seed"]})
    with ledger.timing("save"):
        keeper.save([])
        keeper.wait()
    for done in place.parent.glob("validation-*") if distributed.is_lead() else ():
        shutil.rmtree(done, ignore_errors=True)
