"""The configs that a run has drawn: how many, the first wave, and storing them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxtune.config.references import wherever_it_is
from jaxtune.config.schema import MOST_MEMBERS, Experiment, Search
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.types import JsonObject
from jaxtune.search.checked_sampler import CheckedSampler, trials_on_offer
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.space.forms import Choice
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.store.manifest import Manifest

_DEFAULT_DRAWS = 32


class Draws(NamedTuple):
    """The config of each trial so far, and the sampler's state before and after the last wave.

    Those states are named by the number of trials that had been drawn.
    """

    configs: Sequence[Config]
    sampler_states: JsonObject


def count_trials(experiment: Experiment, space: SearchSpace) -> int:
    """How many configs come from the space, besides the included ones."""
    grid, trials = space.grid_size, experiment.trials
    if trials is None:
        only_included = space.included and not space.drawn and not space.grids
        draws = _DEFAULT_DRAWS if space.drawn else 1
        trials = 0 if only_included else grid * draws
    from_the_space = max(trials, grid) if trials else 0
    members = (
        (from_the_space + len(space.included)) * experiment.seeds * len(experiment.steps_by_task)
    )
    if members > MOST_MEMBERS:
        raise ConfigError(
            f"this makes {members:,} members, and the limit is {MOST_MEMBERS:,}. Use fewer trials "
            "or seeds, or ranges in place of grids.",
            ("hparams" if grid > trials or experiment.trials is None else "trials",),
        )
    if trials % grid:
        below = trials // grid * grid
        mend = f"{below} or {below + grid}" if below else f"{grid}"
        problem = f"each draw is crossed with all {grid} grid points, so {trials} does not fit."
        raise ConfigError(f"{problem} Use {mend}.", ("trials",))
    if not trials and not space.included:
        raise ConfigError("there is nothing to train. Use 1 or more.", ("trials",))
    return trials


def within_the_samplers_grid(
    search: Search, space: SearchSpace, wanted: int, stored: Manifest | None
) -> int:
    """Fewer trials than are `wanted`, if the sampler ends before those."""
    begun = stored["experiment"]["trials"] if stored else 0
    if wanted <= begun:
        return wanted
    with under("search"):
        offered = trials_on_offer(search, space, wanted)
    return wanted if offered is None else max(offered, begun)


def first_draws(
    sampler: CheckedSampler, space: SearchSpace, trials: int, stored: Manifest | None
) -> Draws:
    """The included trials and the first wave, or all that a `stored` manifest has drawn."""
    included, first = space.included_configs(), min([*sampler.spec.wave_sizes[:1], trials])
    kept = draws_from_data(space, stored["draws"], trials) if stored else []
    if stored and len(kept) >= first:
        return Draws(included + kept, stored["sampler_states"])
    drawn, state = sampler.draw([], np.empty(0), np.empty(0), first, {})
    return Draws(included + kept + drawn[len(kept) :], {str(len(included) + first): state})


def with_stand_ins(draws: Draws, space: SearchSpace, trials: int, seed: int) -> list[Config]:
    """A config for every trial, to plan with. Sobol's stand in for those still to be drawn."""
    drawn = len(draws.configs) - len(space.included)
    if drawn == trials:
        return list(draws.configs)
    points = sobol_draws(space.drawn, trials // space.grid_size, np.random.default_rng(seed))
    stand_ins = [config for point in points for config in space.crossed(dict(point))]
    return [*draws.configs, *stand_ins[drawn:]]


def draws_as_data(space: SearchSpace, configs: Sequence[Config]) -> JsonObject:
    """The drawn values of `configs`, as a column for each range and choice."""
    return {name: [as_data(config[name]) for config in configs] for name in space.drawn}


def draws_from_data(space: SearchSpace, data: JsonObject, trials: int) -> list[Config]:
    """Undoes `draws_as_data`. A space with nothing to draw has all its `trials` in any data."""
    columns = {}
    for name, form in space.drawn.items():
        columns[name] = data[name][:: space.grid_size]
        if isinstance(form, Choice):
            columns[name] = [_option_written_as(form, value) for value in columns[name]]
    n = min(map(len, columns.values()), default=trials // space.grid_size)
    draws = ({name: column[nth] for name, column in columns.items()} for nth in range(n))
    return [config for draw in draws for config in space.crossed(draw)]


def _option_written_as(form: Choice, value: object) -> object:
    written = as_data(form.values)
    if value not in written:  # its file has moved
        written, value = [*map(wherever_it_is, written)], wherever_it_is(value)
    return form.values[written.index(value)]
