"""What a card would run for a study, compiled and counted, for ``--dry-run --gpu``."""

from collections.abc import Iterator

import jax

from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import size_text
from jaxtune.core.text import counted
from jaxtune.engine.program import Phases, Program
from jaxtune.gpu.cards import HOW_TO_INSTALL
from jaxtune.gpu.counting import Block, Count, blocks_of
from jaxtune.run.prepare.cohorts import Cohort
from jaxtune.run.prepare.dry_run import layout_of
from jaxtune.run.prepare.study import Study


def compiled_for_card(study: Study, cohort: Cohort) -> Phases:
    experiment, devices = study.experiment, study.devices[cohort.first_device :]
    clones, deterministic = experiment.pbt is not None, experiment.run.deterministic
    try:
        return Program(cohort.workload, cohort.plan, devices, clones, deterministic).compile()
    except jax.errors.JaxRuntimeError as error:
        if not any(tool in str(error).lower() for tool in ("ptxas", "libdevice")):
            raise
        problem = f"XLA needs ptxas and its library, and says: {str(error).splitlines()[0]}"
        raise ConfigError(f"{problem}\n{HOW_TO_INSTALL}", ("--gpu",)) from None


def update_of(cohort: Cohort, phases: Phases) -> Block:
    """One update of one group of members."""
    program = blocks_of(phases.train.as_text())
    # With environments on the host a call is one update. Otherwise it is a loop over updates.
    return program if cohort.workload.env.on_host else next(program.waiting())


def gpu_preview(study: Study) -> Iterator[str]:
    """Line by line, since each program takes a while to compile."""
    for cohort in study.cohorts:
        phases, workload = compiled_for_card(study, cohort), cohort.workload
        update = update_of(cohort, phases)
        yield ""
        yield f"Program:  {layout_of(cohort, study.space.varied)}"
        needed = _bytes_needed(phases) + _bytes_beside(study, cohort)
        yield f"Compiled: {size_text(needed)} on each device, by XLA's own count"
        if needed > study.hardware.room.limit:
            warn(
                f"XLA needs {size_text(needed)}, which is more than is allowed. If the card runs "
                "out, the run goes on in smaller shifts. To plan for those, lower run.max_memory."
            )
        yield f"Update:   {_told(update.count)}, for {counted(cohort.plan.group, 'member')}"
        if loops := len(list(update.waiting())):
            yield f"          That takes one turn of {counted(loops, 'loop')} of unknown length."
        if workload.env.on_host:
            step = blocks_of(phases.exchange.as_text()).count
            yield f"Acting:   {_told(step.plus(Count(waits=1)))}, at each environment step"
    yield ""
    yield "These figures are counted from the compiled programs, and are no timings."


def _bytes_needed(phases: Phases) -> int:
    """By the phase that needs most."""
    analyses = [phase.memory_analysis() for phase in phases if phase]
    return max(
        each.argument_size_in_bytes
        + each.temp_size_in_bytes
        + each.output_size_in_bytes
        - each.alias_size_in_bytes
        for each in analyses
    )


def _bytes_beside(study: Study, cohort: Cohort) -> int:
    """Of the members of other structures, which may be on its devices at the same time."""
    shifts = [[*dict(shift)] for shift in study.shifts if cohort in dict(shift)]
    return max(
        (
            sum(
                other.footprint.resident(other.plan) // other.plan.devices
                for other in cohorts
                if other is not cohort and device in other.devices
            )
            for cohorts in shifts
            for device in cohort.devices
        ),
        default=0,
    )


def _told(count: Count) -> str:
    kernels, waits = counted(count.kernels, "kernel"), counted(count.waits, "host wait")
    return f"{kernels}, {waits}, {size_text(int(count.bytes))} moved"
