"""What a study would do, as text, for ``--dry-run``, and with ``--gpu`` what a card would run."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import size_text
from jaxtune.core.text import brief, counted, plain, table
from jaxtune.engine.devices import backend
from jaxtune.engine.program import Phases
from jaxtune.engine.training import updates_per_loop
from jaxtune.gpu.cards import HOW_TO_INSTALL
from jaxtune.gpu.counting import Block, Count, blocks_of
from jaxtune.search.samplers.warm_start import trials_of
from jaxtune.setup.cohorts import Cohort, checkpoints_of, resident_bytes
from jaxtune.setup.study import Study

_ROWS = 64


def describe_study(study: Study) -> str:
    experiment, varied = study.experiment, study.space.varied
    shown = study.configs[: min(_ROWS, len(study.draws.configs))]
    rows = ([nth, *(as_data(config[name]) for name in varied)] for nth, config in enumerate(shown))
    more, seeds = len(study.configs) - len(shown), counted(experiment.seeds, "seed")
    steps = study.planned_steps() if study.scheduler.stops else sum(study.final_steps.tolist())
    lines = [
        f"{experiment.name}: {as_data(experiment.algo)} on {as_data(experiment.env.id)}",
        "",
        plain(table(["trial", *varied], rows)),
        *([f"... and {more:,} more"] if more > 0 else []),
        "",
        f"Trials:   {counted(len(study.configs), 'trial')} × {seeds} = "
        f"{counted(study.n_members, 'member')}, {steps:,} steps in all",
        *_choosing(study),
        f"Validate: {_validation(study, steps)}",
        f"Plan:     {study.hardware.plan_name}, on {backend.describe(study.devices)}",
        f"Programs: {len(study.cohorts)} to compile",
        *(f"          {_layout_of(cohort, varied)}" for cohort in study.cohorts[:_ROWS]),
        *_memory(study),
    ]
    return "\n".join(lines)


def _memory(study: Study) -> Iterator[str]:
    room, shifts = study.hardware.room, study.shifts
    allowed = f"{size_text(room.limit)} allowed{' on each device' if room.are_separate else ''}"
    in_shifts = f"in {counted(len(shifts), 'shift')}"
    yield f"Memory:   about {size_text(study.memory)} of the {allowed}, {in_shifts}"
    if any(cohort.footprint.replay for cohort in study.cohorts):
        sizes = [
            sum(len(its) * (c.footprint.state + c.footprint.replay) for c, its in shift.items())
            for shift in shifts
        ]
        # Besides the newest checkpoint of each member, the one before it and one being written.
        disk = sum(sizes) + 2 * max(sizes) + sum(sizes) // 2 * study.scheduler.stops
        # A round of validation is saved likewise, and then keeps its members but no buffers.
        rounds = [each.top * each.seeds for each in study.retrainings]
        state, replay = np.max([(c.footprint.state, c.footprint.replay) for c in study.cohorts], 0)
        disk += int(3 * max(rounds, default=0) * (state + replay) + 2 * sum(rounds) * state)
        yield f"Disk:     up to about {size_text(disk)}, for checkpoints with their replay buffers"
    processes = any(cohort.footprint.processes for cohort in study.cohorts)
    if room.are_separate or processes:
        saving = max(checkpoints_of(shift) for shift in shifts)
        purpose = "the environments' processes and checkpoints" if processes else "checkpoints"
        yield f"          and up to {size_text(saving)} on the host, for {purpose}"


def _choosing(study: Study) -> Iterator[str]:
    sampler, scheduler, first = study.sampler, study.scheduler, len(study.waves[0])
    if study.budget and study.plan_anew:
        yield f"Budget:   not sized for {study.budget['time']}, as only the card can be timed;"
        yield "          a run times these sizes first, and then chooses its own"
    elif study.budget:
        yield f"Budget:   sized for {study.budget['time']}; a run corrects that after each wave"
    if sampler.uses_history:
        sizes = " then ".join(f"{size:,}" for size in study.experiment.search.wave_sizes[:_ROWS])
        yield f"Search:   {sampler.name}, in {counted(len(study.waves), 'wave')} of {sizes} trials"
    for run in sampler.earlier:
        by = "scores" if run["is_comparable"] else "ranks"
        trials = counted(len(trials_of(run, study.space.drawn)), "trial")
        yield f"Earlier:  the {by} of {trials} of {run['path']}"
    if origin := study.experiment.init_from:
        yield f"Start:    trial {origin.trial}, seed {origin.seed} of {origin.run}"
    if scheduler.clones:
        rounds = scheduler.rounds
        when = (
            f"every {rounds.step:,} steps" if isinstance(rounds, range) else f"{len(rounds)} times"
        )
        mutated = ", ".join(scheduler.space) or "nothing"
        yield f"Rounds:   {scheduler.name} {when}, mutating {mutated}"
    if scheduler.stops:
        steps = enumerate(scheduler.rungs[:_ROWS])
        rungs = (f"{scheduler.survivors(first, nth):,} to {step:,}" for nth, step in steps)
        yield f"Rungs:    {', then '.join(rungs)} steps"


def _validation(study: Study, tuning_steps: int) -> str:
    if not (rounds := study.retrainings):
        is_wanted = study.experiment.validation
        return "no, as the run is too small to spare the steps" if is_wanted else "no"
    first, *later = (each for each in rounds if not each.is_tie_break)
    steps = sum(x.top * x.seeds for x in (first, *later)) * study.experiment.total_steps
    who = f"the top {first.top:,} on {counted(first.seeds, 'new seed')} each"
    who += "".join(f", then {each.top:,} on {each.seeds:,} more" for each in later)
    who += ", counting the baseline" if study.baseline is not None else ""
    told = f"{who}, {steps:,} more steps ({steps / tuning_steps:.0%})"
    if more := sum(each.top * each.seeds for each in rounds if each.is_tie_break):
        told += f"\n          and up to {more:,} more retrainings if the winner is in doubt"
    return told


def _layout_of(cohort: Cohort, varied: list[str]) -> str:
    structure = [f"{k} {brief(as_data(v))}" for k, v in cohort.structure.items() if k in varied]
    widths = f"acting {cohort.plan.act_width} and learning {cohort.plan.learn_width} at a time"
    return ", ".join([*structure, counted(cohort.size, "member"), widths])


def compiled_for_card(study: Study, cohort: Cohort) -> Phases:
    try:
        return study.program_for(cohort).compile()
    except jax.errors.JaxRuntimeError as error:
        if not any(tool in str(error).lower() for tool in ("ptxas", "libdevice")):
            raise
        problem = f"XLA needs ptxas and its library, and says: {str(error).splitlines()[0]}"
        raise ConfigError(f"{problem}\n{HOW_TO_INSTALL}", ("--gpu",)) from None


def _blocks_in(phase: jax.stages.Compiled) -> Block:
    return blocks_of(str(phase.as_text()))


def update_of(phases: Phases) -> Block:
    """One update of one group of members."""
    if "update" in phases:
        return _blocks_in(phases["update"])
    return next(_blocks_in(phases["train"]).waiting())  # its loop over updates


def describe_programs(study: Study) -> Iterator[str]:
    """Compile and count each program, and tell of it before the next one compiles."""
    for cohort in study.cohorts:
        phases = compiled_for_card(study, cohort)
        update = update_of(phases)
        yield ""
        yield f"Program:  {_layout_of(cohort, study.space.varied)}"
        needed = _bytes_needed(phases) + _bytes_beside(study, cohort)
        yield f"Compiled: {size_text(needed)} on each device, by XLA's own count"
        if needed > study.hardware.room.limit:
            warn(
                f"XLA needs {size_text(needed)}, which is more than is allowed. If the card runs "
                "out, the run goes on in smaller shifts. To plan for those, lower run.max_memory."
            )
        count = 1 if "act" in phases else updates_per_loop(cohort.workload)
        members = counted(cohort.plan.group, "member") + f", in {count} updates" * (count > 1)
        yield f"Update:   {_told(update.count)}, for {members}"
        if loops := len(list(update.waiting())):
            yield f"          That takes one turn of {counted(loops, 'loop')} of unknown length."
        if "act" in phases:
            step = _blocks_in(phases["act"]).count
            yield f"Acting:   {_told(step.plus(Count(waits=1)))}, at each environment step"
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


def _bytes_beside(study: Study, cohort: Cohort) -> int:
    """Those of other structures' members, which may be on its devices at the same time."""
    others = [resident_bytes(shift.keys() - {cohort}) for shift in study.shifts if cohort in shift]
    return max((held[device] for held in others for device in cohort.devices), default=0)


def _told(count: Count) -> str:
    kernels, waits = counted(count.kernels, "kernel"), counted(count.waits, "host wait")
    return f"{kernels}, {waits}, {size_text(int(count.bytes))} moved"
