"""Starting a run, from Python or the command line: the backend, the folder, and its study."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax

from jaxtune.config.source import Source
from jaxtune.config.writing import objects_in
from jaxtune.core.errors import ConfigError, RunError, StorageError, warn
from jaxtune.core.parsing import size_text
from jaxtune.core.types import JsonObject
from jaxtune.engine.devices import backend, disk_cache, distributed
from jaxtune.engine.devices.joining import Rendezvous
from jaxtune.gpu.cards import Card
from jaxtune.report.page import write_report
from jaxtune.results.result import Result
from jaxtune.run.budget import Budget
from jaxtune.run.callbacks import Callback
from jaxtune.run.display import open_display, say
from jaxtune.run.stages import run_study
from jaxtune.setup.dry_run import describe_programs, describe_study
from jaxtune.setup.resolve import prepare, prepare_alike
from jaxtune.setup.study import Study
from jaxtune.store.folder import RunFolder, check_is_shared, claimed, new_folder, stored_manifest


class Launch:
    """An experiment that is about to run in the folder `out`, or in a new one.

    Making it starts JAX's backend and joins any other processes. With a `card`, there can only be
    a dry run. A `budget` counts from `started`, on the clock of ``time.monotonic``.
    """

    def __init__(
        self,
        source: Source,
        out: Path | None,
        rendezvous: Rendezvous,
        started: float,
        card: Card | None = None,
    ) -> None:
        self._started = started
        self._budget: Budget | None = None
        self._source, self._out, self._card = source, out, card
        if card:  # a real card, if there is one, may be someone else's
            jax.config.update("jax_platforms", "cpu")
        backend.start(None if card else rendezvous)
        if not card:  # now, as checking an environment and timing a budget compile too
            disk_cache.cache_compiled_programs()

    def dry_run(self) -> Iterator[str]:
        """What the run would do, a few lines at a time."""
        study = self._prepare(stored_manifest(self._out), quiet=True)
        yield describe_study(study)
        if self._card:
            yield from describe_programs(study)

    def run(
        self, quiet: bool, how_to_resume: Callable[[Path], str], callbacks: Sequence[Callback] = ()
    ) -> Result:
        with distributed.noticing_lost_processes(), ExitStack() as held:
            study, folder = self._open(held, quiet)
            is_quiet = quiet or not distributed.is_lead()
            if not is_quiet and (advice := backend.idle_cores()):
                say(advice)
            try:
                with open_display(is_quiet) as display:
                    while not _within_memory(
                        partial(run_study, study, folder, display, callbacks, self._budget)
                    ):
                        self._budget = None  # its sizes stay as they are
                        study = self._in_less_memory(folder.path, study)
            except (KeyboardInterrupt, RunError, StorageError):
                if distributed.is_lead() and stored_manifest(folder.path):
                    say(f"To resume: {how_to_resume(folder.path)}")
                raise
            with distributed.together():
                if distributed.is_lead() and study.experiment.run.report:
                    write_report(Result(folder.path))
        experiment = study.experiment
        return Result(folder.path, objects_in(experiment), experiment.eval.env or experiment.env)

    def _prepare(self, stored: JsonObject | None, quiet: bool) -> Study:
        study, self._budget = prepare_alike(self._source, stored, self._card, self._out), None
        if study.plan_anew is None or self._card:  # a card that is not here cannot be timed
            return study
        if not quiet and distributed.is_lead():
            say("Compiling, and timing this machine to size the run.")
        while True:
            self._budget = Budget(study, self._started)
            with self._source.locating_errors():
                if sized := _within_memory(partial(self._budget.first_sizes, study)):
                    return sized
            timed, self._budget = self._budget.timed, None
            study = self._in_less_memory(self._out, timed)

    def _open(self, held: ExitStack, quiet: bool) -> tuple[Study, RunFolder]:
        """A new folder is made only for good input, and a stored run is read once it is claimed."""
        with distributed.together():
            is_stored = bool(stored_manifest(self._out))
        (is_stored,) = distributed.in_any_process([is_stored])
        study = None if is_stored else self._prepare(None, quiet)
        folder = self._claim(str(study.experiment.name) if study else "", held)
        if (stored := stored_manifest(folder.path)) or study is None:
            study = self._prepare(stored, quiet)
        return study, folder

    def _claim(self, name: str, held: ExitStack) -> RunFolder:
        path = Path()
        with distributed.together():
            if distributed.is_lead():
                path = held.enter_context(claimed(self._out or new_folder(name))).path
        leads = Path(distributed.all_gather(str(path.resolve()))[0])
        with distributed.together():
            if not distributed.is_lead():
                path = leads
                check_is_shared(path)
        return RunFolder(path)

    def _in_less_memory(self, out: Path | None, failed: Study) -> Study:
        planned = failed.memory
        gc.collect()  # the arrays that the failed attempt held
        for share in (0.5, 0.75, 0.9):
            try:
                room = replace(failed.hardware.room, limit=int(share * planned))
                study = prepare(self._source, stored_manifest(out), room, out=out)
            except ConfigError as error:
                obstacle = error.problem
                continue
            warn(
                f"the device ran out of memory with {size_text(planned)} planned, so the run goes "
                f"back to its last checkpoint, and on in {size_text(study.memory)}."
            )
            return study
        raise RunError(f"the device ran out of memory, and less will not do: {obstacle}")


def _within_memory(attempt: Callable[[], Study]) -> Study | None:
    """What it returns, or None if the device's memory does not last."""
    try:
        return attempt()
    except Exception as error:
        if not backend.is_out_of_memory(error):
            raise
        if distributed.size() > 1:  # the other processes cannot know
            raise RunError("a device ran out of memory. Lower run.max_memory.") from error
        return None
