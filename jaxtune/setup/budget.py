"""``budget`` as it is written: it stands for sizes that are still to be chosen, or have been."""

from jaxtune.config.schema import Experiment, Validate, parse_experiment
from jaxtune.config.writing import as_data
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.parsing import to_seconds
from jaxtune.search.checked_sampler import trials_on_offer
from jaxtune.search.resolve import FEWEST_DRAWS
from jaxtune.setup.draws import count_trials, within_the_samplers_grid
from jaxtune.setup.spec import is_unspent, size_keys
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.manifest import BudgetNotes, Manifest

_FIRST_TRIALS = 16  # of the first timing


def without_budget(
    experiment: Experiment, stored: Manifest | None, is_finished: bool, is_its_own: bool
) -> tuple[Experiment, BudgetNotes | None]:
    """The experiment without its `budget`, and what the manifest keeps of that.

    A stored run takes the sizes that were chosen for it, and is not timed again. But one that
    `is_finished` takes a further budget: any that it has not had, and any at all if the experiment
    `is_its_own` config.yaml, which holds none. So running a file again adds nothing.
    """
    time, kept = experiment.budget, stored["budget"] if stored else None
    experiment = experiment.model_copy(update={"budget": None})
    if time and (experiment.trials is not None or experiment.search.wave):
        key = "search.wave" if experiment.trials is None else "trials"
        raise ConfigError(f"chooses {key} itself. Remove one of the two.", ("budget",))
    if not stored:
        return experiment, _notes(time, [], experiment.validation == "auto") if time else None
    chosen = parse_experiment(stored["experiment"])
    if not time:
        # A kill may have left config.yaml one change of sizes behind the manifest.
        if kept and not is_finished and size_keys(as_data(experiment)) == kept["before"]:
            experiment = _with_sizes_of(chosen, experiment, chosen.validation)
        return experiment, kept
    validation = chosen.validation if experiment.validation == "auto" else experiment.validation
    spent = [*kept["earlier"], kept["time"]] if kept else []
    if to_seconds(time) not in map(to_seconds, spent) or (is_finished and is_its_own):
        if not is_finished:
            had = f"its budget of {kept['time']}" if kept else "no budget"
            mend = "Resume it without this one first, or name another folder."
            raise ConfigError(f"the run has not finished, with {had}. {mend}", ("budget",))
        was_sized = kept["sizes_validation"] if kept else chosen.validation == "auto"
        kept = _notes(time, spent, was_sized and validation == chosen.validation)
    return _with_sizes_of(chosen, experiment, validation), kept


def _with_sizes_of(chosen: Experiment, experiment: Experiment, validation: Validate) -> Experiment:
    search = experiment.search.model_copy(update={"wave": chosen.search.wave})
    changes = {"trials": chosen.trials, "search": search, "validation": validation}
    return experiment.model_copy(update=changes)


def _notes(time: str, earlier: list[str], sizes_validation: bool) -> BudgetNotes:
    return BudgetNotes(time=time, earlier=earlier, sizes_validation=sizes_validation, before=None)


def first_trials(
    experiment: Experiment, space: SearchSpace, budget: BudgetNotes | None, stored: Manifest | None
) -> int:
    """The trials that are drawn from the space. For a new budget, two waves of its first timing."""
    trials = count_trials(experiment, space)
    if not is_unspent(budget, stored):
        return within_the_samplers_grid(experiment.search, space, trials, stored)
    if not space.drawn:
        problem = "has no trials to size, as no hyperparameter has a range or a choice."
        raise ConfigError(f"{problem} Give one a range, or use stop.time.", ("budget",))
    with under("search"):
        is_fixed = trials_on_offer(experiment.search, space, trials) is not None
    if is_fixed:
        problem = "has no trials to size, as the sampler's grid fixes them."
        raise ConfigError(f"{problem} Use stop.time.", ("budget",))
    if stored:
        return trials
    return 2 * max(ceil_div(_FIRST_TRIALS, space.grid_size), FEWEST_DRAWS // 2) * space.grid_size
