"""Grid, random and Sobol search. Asking for more trials never changes the earlier ones."""

import numpy as np

from jaxtune.config.schema import MOST_MEMBERS, Experiment
from jaxtune.config.space import Config, SearchSpace
from jaxtune.core.errors import ConfigError

_DEFAULT_DRAWS = 32


def count_trials(experiment: Experiment, space: SearchSpace) -> int:
    """How many configs come from the space, besides the included ones."""
    grid, trials = space.grid_size, experiment.trials
    if trials is None:
        only_included = space.included and not space.drawn and not space.grids
        trials = 0 if only_included else grid * (_DEFAULT_DRAWS if space.drawn else 1)
    members = ((trials and max(trials, grid)) + len(space.included)) * experiment.seeds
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


def draw_configs(space: SearchSpace, search: str, trials: int, seed: int) -> list[Config]:
    """A search that learns starts as Sobol does, and replaces the later draws as it goes."""
    units = _unit_points(search, trials // space.grid_size, len(space.drawn), seed)
    drawn = (config for point in units.tolist() for config in space.crossed(space.draw_at(point)))
    return [*space.included_configs(), *drawn]


def _unit_points(search: str, n: int, dimensions: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if search == "random" or not n or not dimensions:
        return rng.random((n, dimensions))
    from scipy.stats import qmc  # slow to import

    return qmc.Sobol(dimensions, rng=rng).random_base2((n - 1).bit_length())[:n]
