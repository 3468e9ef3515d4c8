"""What a study would do, as text, for ``--dry-run``."""

from jaxtune.config.schema import Experiment
from jaxtune.config.writing import as_data
from jaxtune.engine import backend
from jaxtune.parsing import size_text
from jaxtune.report.text import brief, counted, plain, table
from jaxtune.tuning.cohorts import Cohort
from jaxtune.tuning.study import Study

_ROWS = 64


def preview(study: Study) -> str:
    experiment, varied = study.experiment, study.space.varied
    rows = (
        [trial, *(as_data(config[name]) for name in varied)]
        for trial, config in enumerate(study.configs[:_ROWS])
    )
    more = len(study.configs) - _ROWS
    lines = [
        f"{experiment.name}: {as_data(experiment.algo)} on {as_data(experiment.env.id)}",
        "",
        plain(table(["trial", *varied], rows)),
        *([f"... and {more:,} more"] if more > 0 else []),
        "",
        f"Trials:   {counted(len(study.configs), 'trial')} × {counted(experiment.seeds, 'seed')} = "
        f"{counted(study.n_members, 'member')}, {sum(study.final_steps().tolist()):,} steps in all",
        *_scheduler(experiment),
        f"Plan:     {study.hardware.plan_name}, on {backend.describe(study.devices)}",
        f"Programs: {len(study.cohorts)} to compile",
        *(f"          {_describe(cohort, varied)}" for cohort in study.cohorts[:_ROWS]),
        f"Memory:   about {size_text(study.memory)} of the {size_text(study.hardware.memory)} "
        f"allowed, in {counted(len(study.waves), 'wave')}",
    ]
    return "\n".join(lines)


def _scheduler(experiment: Experiment) -> list[str]:
    spec = experiment.scheduler
    if spec is None:
        return []
    return [
        f"Rounds:   {spec.type} every {spec.interval:,} steps, mutating {', '.join(spec.mutate)}"
    ]


def _describe(cohort: Cohort, varied: list[str]) -> str:
    structure = [f"{k} {brief(as_data(v))}" for k, v in cohort.structure.items() if k in varied]
    widths = f"acting {cohort.plan.act_width} and learning {cohort.plan.learn_width} at a time"
    return ", ".join([*structure, counted(len(cohort.members), "member"), widths])
