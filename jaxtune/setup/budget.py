"""``budget`` as it is written: it stands for sizes that are still to be chosen, or have been."""

from jaxtune.config.schema import Experiment, Search, parse_experiment
from jaxtune.config.writing import as_data
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.parsing import to_seconds
from jaxtune.core.types import JsonObject
from jaxtune.search.checked_sampler import trials_on_offer
from jaxtune.search.resolve import FEWEST_DRAWS
from jaxtune.setup.draws import count_trials, within_the_samplers_grid
from jaxtune.setup.spec import size_keys
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.manifest import BudgetNotes, Manifest

_FIRST_TRIALS = 16  # of the first timing


def without_budget(
    experiment: Experiment, stored: Manifest | None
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
    if kept and (time or size_keys(as_data(experiment)) == kept["before"]):
        chosen = parse_experiment(stored["experiment"])
        search = experiment.search.model_copy(update={"wave": chosen.search.wave})
        changes: JsonObject = {"trials": chosen.trials, "search": search}
        if not time or experiment.validation == "auto":
            changes["validation"] = chosen.validation
        experiment = experiment.model_copy(update=changes)
    return experiment, kept


def first_trials(
    experiment: Experiment, space: SearchSpace, budget: BudgetNotes | None, stored: Manifest | None
) -> int:
    """The trials that are drawn from the space. For a new budget, two waves of its first timing."""
    trials = count_trials(experiment, space)
    if stored or not budget:
        return within_the_samplers_grid(experiment.search, space, trials, stored)
    if not space.drawn:
        problem = "has no trials to size, as no hyperparameter has a range or a choice."
        raise ConfigError(f"{problem} Give one a range, or use stop.time.", ("budget",))
    with under("search"):
        is_fixed = trials_on_offer(experiment.search, space, trials) is not None
    if is_fixed:
        problem = "has no trials to size, as the sampler's grid fixes them."
        raise ConfigError(f"{problem} Use stop.time.", ("budget",))
    return 2 * max(ceil_div(_FIRST_TRIALS, space.grid_size), FEWEST_DRAWS // 2) * space.grid_size
