"""What a card would run, for ``--dry-run --gpu``: each program compiled for it, and counted."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import size_text
from jaxtune.core.text import counted
from jaxtune.engine.program import Phases, Program
from jaxtune.gpu.cards import HOW_TO_INSTALL
from jaxtune.gpu.counting import Count
from jaxtune.setup.cohorts import Cohort, resident_bytes
from jaxtune.setup.dry_run import layout_of
from jaxtune.setup.function.plan import FunctionPlan
from jaxtune.setup.plan import Plan


def compiled_for_card(plan: Plan, cohort: Cohort) -> Program:
    program = plan.program_for(cohort)
    with _explaining_missing_tools():
        program.compile()
    return program


@contextmanager
def _explaining_missing_tools() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if not any(tool in str(error).lower() for tool in ("ptxas", "libdevice")):
            raise
        problem = f"XLA needs ptxas and its library, and says: {str(error).splitlines()[0]}"
        raise ConfigError(f"{problem}\n{HOW_TO_INSTALL}", ("--gpu",)) from None


def describe_batches(plan: FunctionPlan) -> Iterator[str]:
    for batches in plan.programs.values():
        with _explaining_missing_tools():
            needed = _bytes_needed({"train": batches.program.compiled})
        yield f"Compiled: {size_text(needed)} on each device, by XLA's own count"


def describe_programs(plan: Plan) -> Iterator[str]:
    """Compile and count each program, and tell of it before the next one compiles."""
    for cohort in plan.cohorts:
        program = compiled_for_card(plan, cohort)
        update, count, acting = cohort.blueprint.driver.kernels(program)
        yield ""
        yield f"Program:  {layout_of(cohort, plan.spec)}"
        needed = _bytes_needed(program.compile()) + _bytes_beside(plan, cohort)
        yield f"Compiled: {size_text(needed)} on each device, by XLA's own count"
        if needed > plan.hardware.room.limit:
            warn(
                f"XLA needs {size_text(needed)}, which is more than is allowed. If the card runs "
                "out, the run goes on in smaller shifts. To plan for those, lower run.max_memory."
            )
        members = counted(cohort.layout.group, "member") + f", in {count} updates" * (count > 1)
        yield f"Update:   {_told(update.count)}, for {members}"
        if loops := len(list(update.waiting())):
            yield f"          That takes one turn of {counted(loops, 'loop')} of unknown length."
        if acting:
            yield f"Acting:   {_told(acting)}, at each environment step"
    yield ""
    yield "These figures are counted from the compiled programs, and are no timings."


def _bytes_needed(phases: Phases) -> int:
    """The memory of the phase that needs most."""
    analyses = [phase.memory_analysis() for phase in phases.values()]
    return max(
        each.argument_size_in_bytes
        + each.temp_size_in_bytes
        + each.output_size_in_bytes
        - each.alias_size_in_bytes
        for each in analyses
        if each
    )


def _bytes_beside(plan: Plan, cohort: Cohort) -> int:
    """Those of other structures' members, which may be on its devices at the same time."""
    others = [resident_bytes(shift.keys() - {cohort}) for shift in plan.shifts if cohort in shift]
    return max((held[device] for held in others for device in cohort.devices), default=0)


def _told(count: Count) -> str:
    kernels, waits = counted(count.kernels, "kernel"), counted(count.waits, "host wait")
    return f"{kernels}, {waits}, {size_text(int(count.bytes))} moved"
