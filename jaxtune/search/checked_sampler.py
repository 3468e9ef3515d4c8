"""A sampler as a run uses it: in waves, with each draw checked and crossed with the grid."""

import copy
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtune.config.references import resolve
from jaxtune.config.schema import Search
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.parsing import shown
from jaxtune.core.sections import refuse_unknown_keys
from jaxtune.core.types import JsonObject
from jaxtune.search.plugins import as_saved, built_in_name, calling, for_run, make, value_in
from jaxtune.search.protocols import Draw, Sampler, SamplerContext, Trial
from jaxtune.search.registry import SAMPLERS
from jaxtune.search.samplers.optuna_sampler import adapted
from jaxtune.search.samplers.warm_start import EarlierRun, merged, trials_of
from jaxtune.space.forms import holds
from jaxtune.space.search_space import Config, SearchSpace

_FEWEST_DRAWS, _DEFAULT_WAVES = 8, 8


class CheckedSampler:
    """The experiment's sampler, for a search of `trials` besides the included ones.

    Attributes:
        spec: the experiment's `search`, with its defaults filled in.
        earlier: the runs of its warm start.
    """

    def __init__(
        self,
        spec: Search,
        space: SearchSpace,
        trials: int,
        seed: int,
        algo: object = None,
        earlier: Sequence[EarlierRun] = (),
    ) -> None:
        self._space, self._seed = space, seed
        self.earlier = list(earlier)
        self._comparable = [trials_of(x, space.drawn) for x in earlier if x["is_comparable"]]
        self._others = [trials_of(x, space.drawn) for x in earlier if not x["is_comparable"]]
        self.name, given = _named_by(spec)
        self._sampler = for_run(given, self._context(spec, trials, algo), "sampler")
        if not hasattr(self._sampler, "propose"):
            raise ConfigError(f"{shown(self._sampler)} has no propose method. See jaxtune.Sampler.")
        self.uses_history = getattr(self._sampler, "uses_history", True)
        kind = built_in_name(spec, SAMPLERS) or spec.type
        self.spec = spec.model_copy(update={"type": kind, "wave": self._wave_size(spec, trials)})
        learns = getattr(self._sampler, "uses_warm_start", None)
        if spec.warm_start and not (self.uses_history if learns is None else learns):
            problem = f"has no effect, as {self.name} does not learn from other runs' results."
            raise ConfigError(f"{problem} Set search.type to auto, tpe or gp.", ("warm_start",))

    def learn_from_now_on(self) -> None:
        """For `auto`, where waves are added to a search that drew all of its trials at once."""
        self.uses_history = True

    def _context(self, spec: Search, trials: int, algo: object) -> SamplerContext:
        grid = self._space.grid_size
        waves = [ceil_div(size, grid) for size in spec.wave_sizes]
        return SamplerContext(
            algo=algo,
            space=self._space.drawn,
            draws=trials // grid,
            wave=waves[0] if isinstance(spec.wave, int) else waves or None,
            warm_start="ranks" if self._others else "scores" if self._comparable else None,
        )

    def _wave_size(self, spec: Search, trials: int) -> int | list[int] | None:
        if not self.uses_history:
            if spec.wave:
                problem = f"has no effect, as {self.name} draws all trials at once. Remove it."
                raise ConfigError(problem, ("wave",))
            return None
        if not self._space.drawn:
            raise ConfigError(
                "there is nothing to search. Give a hyperparameter a range or a choice."
            )
        grid = self._space.grid_size
        for wave in spec.wave_sizes:
            if wave % grid:
                problem = (
                    f"each draw is crossed with all {grid} grid points, so {wave} does not fit."
                )
                raise ConfigError(f"{problem} Use a multiple of {grid}.", ("wave",))
        if spec.wave:
            return spec.wave
        usual = max(_FEWEST_DRAWS, ceil_div(trials // grid, _DEFAULT_WAVES))
        return grid * (getattr(self._sampler, "default_wave", None) or usual)

    def draw(
        self,
        tried: Sequence[Config],
        scores: np.ndarray,
        ranks: np.ndarray,
        trials: int,
        state: JsonObject,
        excess: np.ndarray | None = None,
    ) -> tuple[list[Config], JsonObject]:
        """The configs of `trials` more trials after those `tried`, and the sampler's next state."""
        space, n, state = self._space, trials // self._space.grid_size, copy.deepcopy(state)
        excess = np.full(len(tried), -np.inf) if excess is None else excess
        history = self._history(tried, scores, ranks, excess)
        if self.earlier:
            history = merged(self._comparable, self._others, history)
        rng = np.random.default_rng([self._seed, len(tried)])
        with calling(self._sampler, "sampler", "search"):
            draws = list(self._sampler.propose(space.drawn, history, n, rng, state)) if n else []
            if len(draws) != n:
                raise ConfigError(
                    f"propose must return the {n} configs asked for, not {len(draws)}."
                )
            configs = [config for draw in draws for config in space.crossed(self._checked(draw))]
            return configs, as_saved(state)

    def _history(
        self, tried: Sequence[Config], scores: np.ndarray, ranks: np.ndarray, excess: np.ndarray
    ) -> list[Trial]:
        """A draw is as good as its best grid point. An included trial counts if it could be one."""
        forms, included = self._space.drawn, min(len(self._space.included), len(tried))
        firsts = [*range(included), *range(included, len(tried), self._space.grid_size)]
        history = []
        for first, end in zip(firsts, [*firsts[1:], len(tried)], strict=False):
            best = first + int(ranks[first:end].argmin())
            draw = {name: tried[best][name] for name in forms}
            if all(holds(form, draw[name]) for name, form in forms.items()):
                history.append(
                    Trial(draw, float(scores[best]), int(ranks[best]), float(excess[best]))
                )
        return history

    def _checked(self, draw: Draw) -> Config:
        forms = self._space.drawn
        if not isinstance(draw, Mapping) or set(draw) != set(forms):
            problem = f"propose gave {shown(draw)}, where each config is a dict of exactly"
            raise ConfigError(f"{problem} {', '.join(forms)}.")
        return {name: value_in(name, form, draw[name]) for name, form in forms.items()}


def trials_on_offer(spec: Search, space: SearchSpace, trials: int) -> int | None:
    """How many of `trials` there are, if the sampler is one that ends with its grid."""
    _, sampler = _named_by(spec)
    if not space.drawn or not hasattr(sampler, "most_draws"):
        return None
    with users_code("the sampler"):
        draws = sampler.most_draws(space.drawn, trials // space.grid_size)
    return None if draws is None else draws * space.grid_size


def _named_by(spec: Search) -> tuple[str, Sampler]:
    """The sampler, and what messages call it."""
    if name := built_in_name(spec, SAMPLERS):
        refuse_unknown_keys(spec.settings, list(Search.model_fields))
        return name, SAMPLERS[name]()
    made, optuna = make(resolve(spec.type), spec.settings, "sampler"), sys.modules.get("optuna")
    is_optunas = optuna and isinstance(made, optuna.samplers.BaseSampler)
    return type(made).__name__, adapted(made) if is_optunas else made
