"""From `search` and `scheduler` as they are written to the two objects that a run asks.

``search: auto``, the default, is a preset, and is expanded here: two waves of its sampler, under
halving. That recipe does best in benchmarks/replay.py.
"""

import math
from collections.abc import Sequence

from jaxtune.config.schema import Algorithm, Experiment, Search
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler, scheduler_for
from jaxtune.search.samplers.warm_start import EarlierRun
from jaxtune.space.search_space import MOST_STRUCTURES, SearchSpace

FEWEST_DRAWS = 16
"""For `auto`'s waves and halving. A smaller search trains all at once, to the end."""
_DRAWS_PER_HYPERPARAMETER = 4  # from fewer, a second wave learns more noise than trend


def resolve_search(
    experiment: Experiment,
    space: SearchSpace,
    earlier: Sequence[EarlierRun] = (),
    cheap_interval: int = 0,
) -> tuple[Experiment, CheckedSampler, CheckedScheduler]:
    """The sampler and the scheduler, and the experiment with their defaults filled in.

    `experiment.trials` must have been counted. `earlier` has the runs of a warm start.
    `cheap_interval` is for the scheduler's context.
    """
    trials, search = experiment.trials or 0, experiment.search
    with under("scheduler"):
        scheduler = scheduler_for(experiment, space, cheap_interval)
        if is_auto(search) and _suits_halving(experiment, space, scheduler.largest_rollout):
            halving = experiment.model_copy(update={"scheduler": Algorithm(type="halving")})
            scheduler = scheduler_for(halving, space, cheap_interval)
    if is_auto(search) and scheduler.most_waves >= 2:
        search = _in_two_waves(search, space, trials)
    with under("search"):
        sampler = CheckedSampler(search, space, trials, experiment.seed, experiment.algo, earlier)
    if sampler.uses_history and scheduler.most_waves < 2:
        raise ConfigError(
            f"under {scheduler.name} all trials start together, so {sampler.name} has no results "
            "to learn from. Use sobol, or halving.",
            ("search",),
        )
    with under("scheduler"):
        first_wave = min([*sampler.spec.wave_sizes[:1], trials])
        scheduler.check_first_wave(len(space.included) + first_wave)
    rank_by = experiment.eval.rank_by or scheduler.default_rank_by
    scoring = experiment.eval.model_copy(update={"rank_by": rank_by})
    filled = {"search": sampler.spec, "scheduler": scheduler.spec, "eval": scoring}
    return experiment.model_copy(update=filled), sampler, scheduler


def is_auto(search: Search) -> bool:
    return isinstance(search.type, str) and search.type.strip().lower() == "auto"


def _suits_halving(experiment: Experiment, space: SearchSpace, largest_rollout: int) -> bool:
    """Whether the experiment leaves the scheduler open, and is large enough for a rung.

    Whoever lists every config, as a grid does, wants to compare them at the end.
    """
    if "scheduler" in experiment.model_fields_set or not space.drawn:
        return False
    has_room = 2 * largest_rollout <= experiment.total_steps
    return has_room and (experiment.trials or 0) >= FEWEST_DRAWS


def _in_two_waves(search: Search, space: SearchSpace, trials: int) -> Search:
    """The search in two waves, unless it gives its own, or a second could not learn."""
    if "wave" in search.model_fields_set or not (wave := wave_of_auto(space, trials)):
        return search
    return search.model_copy(update={"wave": wave})


def wave_of_auto(space: SearchSpace, trials: int) -> int | None:
    """Half of the `trials`, or None if `auto` draws them all at once."""
    draws = trials // space.grid_size
    fewest = max(FEWEST_DRAWS, _DRAWS_PER_HYPERPARAMETER * len(space.drawn))
    if draws < fewest or not can_learn_in(space):
        return None
    return space.grid_size * ceil_div(draws, 2)


def can_learn_in(space: SearchSpace) -> bool:
    """Whether `auto` can draw a wave from the results of those before it."""
    structures = math.prod(map(len, space.drawn_structures.values()))
    return bool(space.drawn) and structures <= MOST_STRUCTURES
