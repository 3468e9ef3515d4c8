"""What a study would do, as text, for ``--dry-run``."""

from collections.abc import Iterator

from jaxtune.config.writing import as_data
from jaxtune.core.parsing import size_text
from jaxtune.core.text import brief, counted, plain, table
from jaxtune.engine import backend
from jaxtune.run.prepare.cohorts import Cohort, checkpoints_of
from jaxtune.run.prepare.study import Study

_ROWS = 64


def describe_study(study: Study) -> str:
    experiment, varied = study.experiment, study.space.varied
    shown = study.configs[: min(_ROWS, len(study.draws.configs))]
    rows = ([nth, *(as_data(config[name]) for name in varied)] for nth, config in enumerate(shown))
    more, seeds = len(study.configs) - len(shown), counted(experiment.seeds, "seed")
    steps = study.budget() if study.scheduler.stops else sum(study.final_steps.tolist())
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
        *(f"          {layout_of(cohort, varied)}" for cohort in study.cohorts[:_ROWS]),
        *_memory(study),
    ]
    return "\n".join(lines)


def _memory(study: Study) -> Iterator[str]:
    room, shifts = study.hardware.room, study.shifts
    allowed = f"{size_text(room.limit)} allowed{' on each device' if room.are_separate else ''}"
    in_shifts = f"in {counted(len(shifts), 'shift')}"
    yield f"Memory:   about {size_text(study.memory)} of the {allowed}, {in_shifts}"
    if room.are_separate:
        saving = max(checkpoints_of(shift) for shift in shifts)
        yield f"          and up to {size_text(saving)} on the host, for checkpoints"


def _choosing(study: Study) -> Iterator[str]:
    sampler, scheduler, first = study.sampler, study.scheduler, len(study.waves[0])
    if sampler.uses_history:
        waves = counted(len(study.waves), "wave")
        yield f"Search:   {sampler.name}, in {waves} of {sampler.spec.wave:,} trials"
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
    settings = study.validation
    if settings is None:
        return (
            "no, as the run is too small to spare the steps"
            if study.experiment.validation
            else "no"
        )
    steps = settings.top * settings.seeds * study.experiment.total_steps
    who = f"the top {settings.top:,} on {settings.seeds:,} new seeds each"
    return f"{who}, {steps:,} more steps ({steps / tuning_steps:.0%})"


def layout_of(cohort: Cohort, varied: list[str]) -> str:
    structure = [f"{k} {brief(as_data(v))}" for k, v in cohort.structure.items() if k in varied]
    widths = f"acting {cohort.plan.act_width} and learning {cohort.plan.learn_width} at a time"
    return ", ".join([*structure, counted(cohort.size, "member"), widths])
