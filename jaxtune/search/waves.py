"""Searches that learn: each wave of trials is drawn from the results of those before it.

They keep no state. A wave follows from the experiment's seed and the ranks so far, so a run that
carries on draws what an unbroken one would.
"""

from collections.abc import Sequence

import numpy as np

from jaxtune.config.schema import Experiment, Search
from jaxtune.config.space import Config, SearchSpace
from jaxtune.config.values import holds
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.search import gp, tpe

_PROPOSERS = {"tpe": tpe.propose, "gp": gp.propose}
_FEWEST_DRAWS, _DEFAULT_WAVES = 8, 8


def filled_search(experiment: Experiment, space: SearchSpace, trials: int) -> Search:
    search, grid = experiment.search, space.grid_size
    if not search.learns:
        if search.wave:
            problem = f"has no effect, as {search.type} draws all trials at once. Remove it."
            raise ConfigError(problem, ("wave",))
        return search
    if not space.drawn:
        raise ConfigError("there is nothing to search. Give a hyperparameter a range or a choice.")
    if experiment.pbt:
        problem = f"under {experiment.pbt.type} all trials start together, so {search.type} has no"
        raise ConfigError(f"{problem} results to learn from. Use sobol, or halving.")
    wave = search.wave or grid * max(_FEWEST_DRAWS, ceil_div(trials // grid, _DEFAULT_WAVES))
    if wave % grid:
        problem = f"each draw is crossed with all {grid} grid points, so {wave} does not fit."
        raise ConfigError(f"{problem} Use a multiple of {grid}.", ("wave",))
    return search.model_copy(update={"wave": wave})


def waves_of_trials(search: Search, included: int, trials: int) -> list[range]:
    """The included trials join the first wave."""
    wave = search.wave or max(trials, 1)
    ends = [included + end for end in [*range(wave, trials, wave), trials]]
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def next_wave(
    search: Search,
    space: SearchSpace,
    seed: int,
    tried: Sequence[Config],
    rank: np.ndarray,
    trials: int,
) -> list[Config]:
    """`trials` more configs. A lower `rank` [tried] is better; what diverged has the highest."""
    included, grid = len(space.included), space.grid_size
    # A draw is as good as the best of its grid points.
    firsts = [*range(included), *range(included, len(tried), grid)]
    best = np.minimum.reduceat(rank, firsts)
    draws = [{name: tried[first][name] for name in space.drawn} for first in firsts]
    inside = [all(map(holds, space.drawn.values(), drawn.values())) for drawn in draws]
    history = [drawn for drawn, is_inside in zip(draws, inside, strict=True) if is_inside]
    rng = np.random.default_rng([seed, len(tried)])
    proposals = _PROPOSERS[search.type](space, history, best[inside], trials // grid, rng)
    return [config for drawn in proposals for config in space.crossed(drawn)]
