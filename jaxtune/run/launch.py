"""Starting a run, from Python or the command line: the backend, the folder, the spec, the plan."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import jax

from jaxtune.config.source import Source
from jaxtune.config.writing import objects_in
from jaxtune.core import VERSION
from jaxtune.core.errors import ConfigError, RunError, StorageError, warn
from jaxtune.core.parsing import size_text
from jaxtune.engine.devices import backend, disk_cache, distributed
from jaxtune.engine.devices.joining import Rendezvous
from jaxtune.gpu.cards import Card
from jaxtune.report.page import write_report
from jaxtune.results.result import Result
from jaxtune.run.budget import sizer_for
from jaxtune.run.callbacks import Callback
from jaxtune.run.display import open_display, say
from jaxtune.run.sizer import Sizer
from jaxtune.run.trainer import Trainer
from jaxtune.run.training.function import FunctionTrainer
from jaxtune.run.training.trainer import EngineTrainer
from jaxtune.run.whole_run import run_to_the_end
from jaxtune.setup.dry_run import describe, describe_function
from jaxtune.setup.dry_run_gpu import describe_batches, describe_programs
from jaxtune.setup.function.plan import FunctionPlan, plan_function
from jaxtune.setup.function.subject import FunctionSpec
from jaxtune.setup.hardware import Hardware, hardware_for
from jaxtune.setup.learner_spec import LearnerSpec
from jaxtune.setup.odd_sizes import warn_of_odd_sizes
from jaxtune.setup.plan import Plan, plan_for
from jaxtune.setup.resolve import resolve
from jaxtune.setup.resuming import check_all_agree
from jaxtune.setup.spec import Spec
from jaxtune.store.folder import RunFolder, check_is_shared, claimed, new_folder, stored_manifest
from jaxtune.store.manifest import Manifest
from jaxtune.trackers.process import LONGEST_WAIT, TrackerProcess, Tracking

_say_once = cache(say)  # a notebook may start many runs
_LONGEST_WAIT_OF_A_LEAD = 40  # seconds. After 60, JAX aborts the processes that wait for it at exit


class _Ready(NamedTuple):
    spec: Spec
    trainer: Trainer
    sizer: Sizer


class _Kind(NamedTuple):
    """What plans one kind of spec, and what takes that plan."""

    plan: Callable[..., Plan | FunctionPlan]
    trainer: Callable[..., Trainer]
    describe: Callable[..., str]
    describe_on_card: Callable[..., Iterator[str]]


_KINDS: dict[type[Spec], _Kind] = {
    LearnerSpec: _Kind(plan_for, EngineTrainer, describe, describe_programs),
    FunctionSpec: _Kind(plan_function, FunctionTrainer, describe_function, describe_batches),
}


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
        self._source, self._out, self._started, self._card = source, out, started, card
        self._hardware: Hardware | None = None
        if card:  # a real card, if there is one, may be someone else's
            jax.config.update("jax_platforms", "cpu")
        backend.start(None if card else rendezvous)
        if not card:  # now, as checking an environment and timing a budget compile too
            disk_cache.cache_compiled_programs()

    def dry_run(self) -> Iterator[str]:
        """What the run would do, a few lines at a time."""
        spec, _, sizer = self._prepare(stored_manifest(self._out), self._out, quiet=True)
        plan, kind = replace(self._plan, spec=spec), _KINDS[type(spec)]  # type: ignore[arg-type]
        yield kind.describe(plan, sizer.describe())
        if self._card:
            yield from kind.describe_on_card(plan)

    def run(
        self, quiet: bool, how_to_resume: Callable[[Path], str], callbacks: Sequence[Callback] = ()
    ) -> Result:
        quiet = quiet or not distributed.is_lead()
        with distributed.noticing_lost_processes(), ExitStack() as held:
            ready, folder = self._open(held, quiet)
            for line in () if quiet else ready.spec.lines:
                say(line)
            if not quiet and (advice := backend.idle_cores()):
                say(advice)
            if not quiet and (reason := self._plan.hardware.why_no_kernels):
                _say_once(f"Training on XLA's kernels, which are slower than jaxtune's: {reason}")
            tracking = _tracking(ready.spec, folder.path, quiet)
            held.callback(tracking.close)  # after the report, which it sends too
            try:
                with open_display(quiet) as display:
                    while True:
                        try:
                            run_to_the_end(*ready, folder, display, callbacks, tracking)
                            break
                        except Exception as error:
                            _raise_unless_out_of_memory(error)
                        ready = self._in_less_memory(folder.path, quiet)
            except (KeyboardInterrupt, RunError, StorageError):
                if distributed.is_lead() and stored_manifest(folder.path):
                    say(f"To resume: {how_to_resume(folder.path)}")
                raise
            experiment = ready.spec.experiment
            with distributed.together():
                if distributed.is_lead() and experiment.run.report:
                    write_report(Result(folder.path))
        return Result(folder.path, objects_in(experiment), experiment)

    def trainer_for(self, spec: Spec) -> Trainer:
        """Plan the spec for this machine."""
        if self._hardware is None:
            self._hardware = _agreed_hardware(spec, self._card)
        kind = _KINDS[type(spec)]
        with distributed.together():
            self._plan = kind.plan(spec, self._hardware)
        return kind.trainer(self._plan)

    def _prepare(self, stored: Manifest | None, out: Path | None, quiet: bool) -> _Ready:
        with distributed.together():
            spec = resolve(self._source, stored, out)
        _check_processes_agree(spec)
        announce = (lambda line: None) if quiet else say
        sizer = sizer_for(spec, self._started, announce, can_time=not self._card)
        try:
            with self._source.locating_errors():
                spec, trainer = sizer.first_sizes(spec, self.trainer_for)
        except Exception as error:
            _raise_unless_out_of_memory(error)
        else:
            warn_of_odd_sizes(spec)
            return _Ready(spec, trainer, sizer)
        return self._in_less_memory(out, quiet)

    def _open(self, held: ExitStack, quiet: bool) -> tuple[_Ready, RunFolder]:
        """A new folder is made only for good input, and a stored run is read once it is claimed."""
        with distributed.together():
            is_stored = bool(stored_manifest(self._out))
        (is_stored,) = distributed.in_any_process([is_stored])
        ready = None if is_stored else self._prepare(None, self._out, quiet)
        folder = self._claim(str(ready.spec.experiment.name) if ready else "", held)
        if (stored := stored_manifest(folder.path)) or ready is None:
            ready = self._prepare(stored, self._out, quiet)
        return ready, folder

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

    def _in_less_memory(self, out: Path | None, quiet: bool) -> _Ready:
        """After the latest plan has run out of it."""
        planned, hardware = self._plan.memory, self._plan.hardware
        gc.collect()  # the arrays that the failed attempt held
        for share in (0.5, 0.75, 0.9):
            room = replace(hardware.room, limit=int(share * planned))
            self._hardware = replace(hardware, room=room)
            try:
                ready = self._prepare(stored_manifest(out), out, quiet)
            except ConfigError as error:
                obstacle = error.problem
                continue
            warn(
                f"the device ran out of memory with {size_text(planned)} planned, so the run goes "
                f"back to its last checkpoint, and on in {size_text(self._plan.memory)}."
            )
            return ready
        raise RunError(f"the device ran out of memory, and less will not do: {obstacle}")


def _tracking(spec: Spec, out: Path, quiet: bool) -> Tracking:
    name = spec.experiment.run.tracker
    if name is None or not distributed.is_lead():
        return Tracking()
    longest_wait = LONGEST_WAIT if distributed.size() == 1 else _LONGEST_WAIT_OF_A_LEAD
    return TrackerProcess(name, out, (lambda line: None) if quiet else say, longest_wait)


def _raise_unless_out_of_memory(error: Exception) -> None:
    if not backend.is_out_of_memory(error):
        raise error
    if distributed.size() > 1:  # the other processes cannot know
        raise RunError("a device ran out of memory. Lower run.max_memory.") from error


def _check_processes_agree(spec: Spec) -> None:
    if distributed.size() == 1:
        return
    manifest = {**spec.written, **spec.manifest(spec.draws), "experiment": None}
    task = {**(spec.origin["task"] or {}), "data": None}  # each machine may have logs of its own
    versions = {"jaxtune": VERSION, "jax": version("jax")}
    check_all_agree(distributed.all_gather({**manifest, "task": task, **versions}))


def _agreed_hardware(spec: Spec, card: Card | None) -> Hardware:
    """With the least room that any process has, and kernels that all have, for one plan in all."""
    run = spec.experiment.run
    with distributed.together():
        hardware = hardware_for(run, card)
    own = [hardware.room.limit, hardware.room.host_bytes, hardware.why_no_kernels]
    limits, host_bytes, reasons = zip(*distributed.all_gather(own), strict=True)
    if reason := next(filter(None, reasons), None):
        on_xla = hardware_for(run.model_copy(update={"kernels": "xla"}), card)
        hardware = replace(on_xla, why_no_kernels=reason)
    room = replace(hardware.room, limit=min(limits), host_bytes=min(host_bytes))
    return replace(hardware, room=room)
