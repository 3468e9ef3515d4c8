"""What a run would do, as text, for ``--dry-run``."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jaxtune.config.compared_settings import bound_text, envs_text
from jaxtune.config.writing import as_data
from jaxtune.core.parsing import size_text
from jaxtune.core.text import brief, counted, plain, table
from jaxtune.engine.devices import backend
from jaxtune.search.samplers.warm_start import trials_of
from jaxtune.setup.cohorts import Cohort, checkpoints_of
from jaxtune.setup.function.plan import FunctionPlan
from jaxtune.setup.plan import Plan
from jaxtune.setup.spec import Spec, ValidationPlan

_ROWS = 64


def describe(plan: Plan, sizing: Sequence[str] = ()) -> str:
    """`sizing` has any lines on how the run's sizes were chosen."""
    spec, why_not = plan.spec, plan.hardware.why_no_kernels
    env = as_data(spec.experiment.env.id) if spec.experiment.env else envs_text(spec.written)
    validation = spec.validation(spec.sizes, plan.costs.cheap_steps)
    lines = [
        f"{spec.experiment.name}: {spec.written['algo']} on {env}",
        *_search(plan, validation, sizing),
        f"Kernels:  {plan.hardware.strategy.kernels}" + (f", as {why_not}" if why_not else ""),
        f"Programs: {len(plan.cohorts)} to compile",
        *(f"          {layout_of(cohort, spec)}" for cohort in plan.cohorts[:_ROWS]),
        *_memory(plan, validation),
    ]
    return "\n".join(lines)


def describe_function(plan: FunctionPlan, sizing: Sequence[str] = ()) -> str:
    spec = plan.spec
    search = _search(plan, spec.validation(spec.sizes, plan.costs.cheap_steps), sizing)
    return "\n".join([f"{spec.experiment.name}: {spec.written['train']}", *search, *plan.lines()])


def _search(
    plan: Plan | FunctionPlan, validation: ValidationPlan, sizing: Sequence[str]
) -> list[str]:
    """The lines that do not depend on what trains."""
    spec = plan.spec
    experiment, varied, trials = spec.experiment, spec.space.varied, spec.sizes.trials
    shown = spec.draws.configs[:_ROWS]
    rows = ([nth, *(as_data(config[name]) for name in varied)] for nth, config in enumerate(shown))
    more, steps = trials - len(shown), spec.job.planned_steps(spec.sizes)
    if len(spec.scheduler.rungs) == 1:  # all train to the end, so their overshoot is known
        steps = experiment.seeds * sum(spec.final_steps.ravel().tolist())
    tasks = spec.job.tasks
    factors = {
        "trial": trials,
        **dict.fromkeys(tasks.columns, len(tasks)),
        "seed": experiment.seeds,
    }
    return [
        *spec.lines,
        "",
        plain(table(["trial", *varied], rows)),
        *([f"... and {more:,} more"] if more > 0 else []),
        "",
        f"Trials:   {' × '.join(counted(n, noun) for noun, n in factors.items())} = "
        f"{counted(math.prod(factors.values()), 'member')}, {steps:,} steps in all",
        *sizing,
        *_metrics(spec),
        *_choosing(spec),
        f"Validate: {_validation(spec, validation, steps)}",
        f"Plan:     {plan.hardware.strategy.name}, on {backend.describe(plan.devices)}",
    ]


def _memory(plan: Plan, validation: ValidationPlan) -> Iterator[str]:
    room, shifts, cohorts = plan.hardware.room, plan.shifts, plan.cohorts
    in_shifts = f"in {counted(len(shifts), 'shift')}"
    yield f"Memory:   about {size_text(plan.memory)} of the {room.told}, {in_shifts}"
    if any(cohort.footprint.replay for cohort in cohorts):
        sizes = [
            sum(len(its) * (c.footprint.state + c.footprint.replay) for c, its in shift.items())
            for shift in shifts
        ]
        # Besides the newest checkpoint of each member, the one before it and one being written.
        disk = sum(sizes) + 2 * max(sizes) + sum(sizes) // 2 * (len(plan.spec.scheduler.rungs) > 1)
        # A round of validation is saved likewise, and then keeps its members but no buffers.
        rounds = [each.top * each.seeds for each in validation.rounds]
        state, replay = np.max([(c.footprint.state, c.footprint.replay) for c in cohorts], 0)
        disk += int(3 * max(rounds, default=0) * (state + replay) + 2 * sum(rounds) * state)
        yield f"Disk:     up to about {size_text(disk)}, for checkpoints with their replay buffers"
    processes = any(cohort.footprint.processes for cohort in cohorts)
    if room.are_separate or processes:
        saving = max(checkpoints_of(shift) for shift in shifts)
        purpose = "the environments' processes and checkpoints" if processes else "checkpoints"
        yield f"          and up to {size_text(saving)} on the host, for {purpose}"


def _metrics(spec: Spec) -> Iterator[str]:
    if bounds := spec.objective.bounds:
        yield f"Bounds:   {', '.join(bound_text(*bound) for bound in bounds)}"
    if record := spec.objective.record:
        yield f"Recorded: {', '.join(map(brief, record))}"


def _choosing(spec: Spec) -> Iterator[str]:
    sampler, waves = spec.sampler, spec.sizes.waves
    if sampler.uses_history or spec.waves:
        listed = spec.waves or spec.experiment.search.wave_sizes
        sizes = " then ".join(f"{size:,}" for size in listed[:_ROWS])
        yield f"Search:   {sampler.name}, in {counted(len(waves), 'wave')} of {sizes} trials"
    for run in sampler.earlier:
        by = "scores" if run["is_comparable"] else "ranks"
        trials = counted(len(trials_of(run, spec.space.drawn)), "trial")
        yield f"Earlier:  the {by} of {trials} of {run['path']}"
    if origin := spec.experiment.init_from:
        yield f"Start:    trial {origin.trial}, seed {origin.seed} of {origin.run}"
    yield from spec.scheduler.describe(len(waves[0]))


def _validation(spec: Spec, validation: ValidationPlan, tuning_steps: int) -> str:
    if not (rounds := validation.rounds):
        is_wanted = spec.experiment.validation
        return "no, as the run is too small to spare the steps" if is_wanted else "no"
    first, *later = (each for each in rounds if not each.is_tie_break)
    steps = sum(x.top * x.seeds for x in (first, *later)) * spec.job.steps_of_a_training
    who = f"the top {first.top:,} on {counted(first.seeds, 'new seed')} each"
    who += "".join(f", then {each.top:,} on {each.seeds:,} more" for each in later)
    who += ", counting the baseline" if validation.baseline is not None else ""
    told = f"{who}, {steps:,} more steps ({steps / tuning_steps:.0%})"
    if more := sum(each.top * each.seeds for each in rounds if each.is_tie_break):
        told += f"\n          and up to {more:,} more retrainings if the winner is in doubt"
    return told


def layout_of(cohort: Cohort, spec: Spec) -> str:
    varied, names = spec.space.varied, spec.job.tasks.names
    tasks = [" and ".join(brief(names[task]) for task in cohort.tasks[:_ROWS])] if names else []
    structure = [f"{k} {brief(as_data(v))}" for k, v in cohort.structure.items() if k in varied]
    widths = f"acting {cohort.layout.act_width} and learning {cohort.layout.learn_width} at a time"
    if shown := cohort.workload.global_state:
        structure.append(f"a critic that sees {shown.source} ({counted(shown.size, 'number')})")
    return ", ".join([*tasks, *structure, counted(cohort.size, "member"), widths])
