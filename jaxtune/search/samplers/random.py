"""Random search: independent draws."""

from collections.abc import Sequence

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms, Sampler, Trial
from jaxtune.space.forms import draw_at


class RandomSampler(Sampler):
    uses_history = False

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        return [draw_at(space, point) for point in rng.random((n, len(space))).tolist()]
