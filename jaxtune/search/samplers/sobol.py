"""Sobol search: scrambled points that cover the space more evenly than random ones do."""

from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms, Sampler, Trial
from jaxtune.space.forms import draw_at


def sobol_draws(space: Forms, n: int, rng: np.random.Generator) -> list[Draw]:
    """Asking for more never changes the earlier ones."""
    if not space or not n:
        return [{}] * n
    from scipy.stats.qmc import Sobol  # slow to import

    points = Sobol(len(space), rng=rng).random_base2((n - 1).bit_length())[:n]
    return [draw_at(space, point) for point in points.tolist()]


class SobolSampler(Sampler):
    uses_history = False

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        return sobol_draws(space, n, rng)
