"""A study's sizes: putting in those that ``budget`` chooses, and warning of odd ones."""

from dataclasses import replace

from jaxtune.config.schema import Experiment, Search, parse_experiment
from jaxtune.config.writing import as_data
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import to_seconds
from jaxtune.core.types import JsonObject
from jaxtune.search.samplers.auto import FEWEST_DRAWS
from jaxtune.search.schedulers.timing import learning_starts
from jaxtune.setup.draws import with_stand_ins
from jaxtune.setup.study import BudgetNotes, Sizes, Study
from jaxtune.space.search_space import SearchSpace

# Of the first timing. An accelerator takes about as long over fewer.
_FIRST_TRIALS, _FIRST_MEMBERS_ON_AN_ACCELERATOR = 16, 1024
_LARGE_OVERSHOOT = 0.1


def _as_keys(experiment: JsonObject) -> JsonObject:
    sizes = experiment["trials"], experiment["search"]["wave"], experiment["validate"]
    return dict(zip(("trials", "wave", "validate"), sizes, strict=True))


def with_sizes(experiment: Experiment, sizes: Sizes, has_waves: bool) -> Experiment:
    search = experiment.search.model_copy(update={"wave": sizes.waves if has_waves else None})
    changes = {"trials": sum(sizes.waves), "search": search, "validation": sizes.validation}
    return experiment.model_copy(update=changes)


def resized(study: Study, sizes: Sizes) -> Study:
    """The study with other sizes for what it has not drawn, on the same programs."""
    assert study.budget is not None
    experiment = with_sizes(study.experiment, sizes, study.sampler.uses_history)
    configs = with_stand_ins(study.draws, study.space, sum(sizes.waves), experiment.seed)
    budget: BudgetNotes = {**study.budget, "before": _as_keys(study.written)}
    study = replace(study, experiment=experiment, written=as_data(experiment), configs=configs)
    return replace(study, budget=budget, plan_anew=None)


def ready_for_timing(experiment: Experiment, space: SearchSpace, can_be_wide: bool) -> Experiment:
    """An experiment with a budget, with the trials that it is first timed on."""
    if not space.drawn:
        problem = "has no trials to size, as no hyperparameter has a range or a choice."
        raise ConfigError(f"{problem} Give one a range, or use stop.time.", ("budget",))
    trials = _FIRST_TRIALS
    if can_be_wide:
        trials = max(_FIRST_MEMBERS_ON_AN_ACCELERATOR // experiment.seeds, trials)
    draws = max(ceil_div(trials, space.grid_size), FEWEST_DRAWS // 2)
    # Two waves of that size, for a search that has waves.
    return experiment.model_copy(update={"trials": 2 * draws * space.grid_size})


def without_budget(
    experiment: Experiment, stored: JsonObject | None
) -> tuple[Experiment, BudgetNotes | None]:
    """The experiment without its `budget`, and what the manifest keeps of that.

    A stored run takes the sizes that were chosen for it, and is not timed again.
    """
    time, kept = experiment.budget, stored["budget"] if stored else None
    experiment = experiment.model_copy(update={"budget": None})
    if time and (experiment.trials is not None or experiment.search.wave):
        key = "search.wave" if experiment.trials is None else "trials"
        raise ConfigError(f"chooses {key} itself. Remove one of the two.", ("budget",))
    if time and "search" not in experiment.model_fields_set:
        experiment = experiment.model_copy(update={"search": Search(type="auto")})
    if not stored:
        is_auto = experiment.validation == "auto"
        notes = BudgetNotes(time=time, sizes_validation=is_auto, before=None) if time else None
        return experiment, notes
    if time and (not kept or to_seconds(kept["time"]) != to_seconds(time)):
        had = f"a budget of {kept['time']}" if kept else "no budget"
        raise ConfigError(f"the run folder began with {had}. Name another folder.", ("budget",))
    # A kill may have left config.yaml one change of sizes behind the manifest.
    if kept and (time or _as_keys(as_data(experiment)) == kept["before"]):
        chosen = parse_experiment(stored["experiment"])
        search = experiment.search.model_copy(update={"wave": chosen.search.wave})
        changes: JsonObject = {"trials": chosen.trials, "search": search}
        if not time or experiment.validation == "auto":
            changes["validation"] = chosen.validation
        experiment = experiment.model_copy(update=changes)
    return experiment, kept


def warn_of_odd_sizes(study: Study) -> None:
    _warn_of_overshoot(study)
    idle, first = (
        learning_starts(study.space),
        [*study.scheduler.rounds[:1], study.experiment.total_steps][0],
    )
    if first <= idle:
        warn(
            f"members are first compared at step {first:,}, but some learn nothing before step "
            f"{idle:,}. Lower learning_starts, or compare them later."
        )
    _warn_of_late_changes(study.experiment.total_steps, study.space)
    if study.sampler.uses_history and len(study.waves) == 1 and not study.sampler.earlier:
        warn(
            f"all trials fall in the first wave, so {study.sampler.name} has nothing to learn "
            "from. Raise trials, or lower search.wave."
        )


def _warn_of_overshoot(study: Study) -> None:
    total, steps = study.experiment.total_steps, study.final_steps
    if over := int((steps > total * (1 + _LARGE_OVERSHOOT)).sum()):
        warn(
            f"a member ends at a whole rollout, so {over:,} of {len(steps):,} will pass "
            f"total_steps ({total:,}) by more than 10%, taking up to {steps.max():,} steps. Raise "
            "total_steps, or lower n_steps or n_envs, for a fair comparison."
        )


def _warn_of_late_changes(total_steps: int, space: SearchSpace) -> None:
    late = {name for name, schedule in space.schedules if max(schedule.points) >= total_steps}
    if late:
        warn(
            f"the schedule of {', '.join(sorted(late))} changes at or after total_steps "
            f"({total_steps:,}), which no rollout will see. Move that change, or raise total_steps."
        )
