"""A sampler as a run uses it: in waves, with each draw checked and crossed with the grid."""

import copy
import sys
from collections.abc import Mapping, Sequence

import numpy as np

from jaxtune.config.schema import Search
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.parsing import shown
from jaxtune.core.sections import refuse_unknown_keys
from jaxtune.core.types import JsonObject
from jaxtune.search.own import as_saved, built_in_name, calling, make_own, value_in
from jaxtune.search.protocols import Draw, Sampler, Trial
from jaxtune.search.samplers.auto import AutoSampler
from jaxtune.search.samplers.gp import GpSampler
from jaxtune.search.samplers.optuna_sampler import ExhaustiveSampler, OptunaSampler, adapted
from jaxtune.search.samplers.random import RandomSampler
from jaxtune.search.samplers.sobol import SobolSampler
from jaxtune.search.samplers.tpe import TpeSampler
from jaxtune.search.samplers.warm_start import EarlierRun, merged, trials_of
from jaxtune.space.forms import holds
from jaxtune.space.search_space import Config, SearchSpace

SAMPLERS: dict[str, type[Sampler]] = {
    "auto": AutoSampler,
    "sobol": SobolSampler,
    "random": RandomSampler,
    "tpe": TpeSampler,
    "gp": GpSampler,
}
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
        if name := built_in_name(spec, SAMPLERS):
            refuse_unknown_keys(spec.settings, list(Search.model_fields))
            self._sampler = SAMPLERS[name]()
            if hasattr(self._sampler, "_set_up"):
                self._sampler._set_up(algo, has_waves=bool(spec.wave), is_warm=bool(earlier))
        else:
            self._sampler = _own_sampler(spec)
        self.name = name or type(self._sampler).__name__
        if isinstance(self._sampler, OptunaSampler | ExhaustiveSampler):
            self.name = self._sampler.name
        if isinstance(self._sampler, ExhaustiveSampler):
            self._sampler.uses_history = bool(spec.wave)
        self._trials = trials
        self.uses_history = getattr(self._sampler, "uses_history", True)
        wave = self._wave_size(spec, trials)
        self.spec = spec.model_copy(update={"type": name or spec.type, "wave": wave})
        self.earlier = list(earlier)
        self._comparable = [trials_of(x, space.drawn) for x in earlier if x["is_comparable"]]
        self._others = [trials_of(x, space.drawn) for x in earlier if not x["is_comparable"]]
        if spec.warm_start:
            self._check_warm_start()

    def _check_warm_start(self) -> None:
        # `auto` learns from earlier runs also where it has only one wave.
        sampler = self._sampler
        learns = self.uses_history or isinstance(sampler, AutoSampler)
        if isinstance(sampler, OptunaSampler):
            learns = sampler.takes_others_trials
        if not learns or isinstance(sampler, ExhaustiveSampler):
            problem = f"has no effect, as {self.name} does not learn from other runs' results."
            raise ConfigError(f"{problem} Set search.type to auto, tpe or gp.", ("warm_start",))
        if self._others and isinstance(self._sampler, OptunaSampler):
            problem = "Optuna's samplers learn from scores, and these runs' cannot be compared."
            raise ConfigError(f"{problem} Use auto, tpe or gp, which take ranks.", ("warm_start",))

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
        if isinstance(self._sampler, OptunaSampler):
            with users_code("the sampler"):
                if population := self._sampler.population(self._space.drawn):
                    return grid * population
        return grid * max(_FEWEST_DRAWS, ceil_div(trials // grid, _DEFAULT_WAVES))

    def check_before_training(self) -> None:
        """Refuse a new search whose sampler would fail later, or would not learn from its waves."""
        grid, wave = self._space.grid_size, self.spec.wave
        if isinstance(self._sampler, OptunaSampler) and wave:
            with users_code("the sampler", "search"):
                draws = wave // grid if isinstance(wave, int) else wave
                self._sampler.check(self._space.drawn, draws, self._trials // grid)

    def draw(
        self,
        tried: Sequence[Config],
        scores: np.ndarray,
        ranks: np.ndarray,
        trials: int,
        state: JsonObject,
    ) -> tuple[list[Config], JsonObject]:
        """The configs of `trials` more trials after those `tried`, and the sampler's next state."""
        space, n, state = self._space, trials // self._space.grid_size, copy.deepcopy(state)
        history = self._history(tried, scores, ranks)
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
        self, tried: Sequence[Config], scores: np.ndarray, ranks: np.ndarray
    ) -> list[Trial]:
        """A draw is as good as its best grid point. An included trial counts if it could be one."""
        forms, included = self._space.drawn, min(len(self._space.included), len(tried))
        firsts = [*range(included), *range(included, len(tried), self._space.grid_size)]
        history = []
        for first, end in zip(firsts, [*firsts[1:], len(tried)], strict=False):
            best = first + int(ranks[first:end].argmin())
            draw = {name: tried[best][name] for name in forms}
            if all(holds(form, draw[name]) for name, form in forms.items()):
                history.append(Trial(draw, float(scores[best]), int(ranks[best])))
        return history

    def _checked(self, draw: Draw) -> Config:
        forms = self._space.drawn
        if not isinstance(draw, Mapping) or set(draw) != set(forms):
            problem = f"propose gave {shown(draw)}, where each config is a dict of exactly"
            raise ConfigError(f"{problem} {', '.join(forms)}.")
        return {name: value_in(name, form, draw[name]) for name, form in forms.items()}


def trials_on_offer(spec: Search, space: SearchSpace, trials: int) -> int | None:
    """How many of `trials` there are, if the sampler is one that ends with its grid."""
    if built_in_name(spec, SAMPLERS) or not space.drawn:
        return None
    if not isinstance(sampler := _own_sampler(spec), ExhaustiveSampler):
        return None
    with users_code("the sampler"):
        return space.grid_size * len(sampler.points(space.drawn, trials // space.grid_size))


def _own_sampler(spec: Search) -> Sampler:
    sampler, optuna = make_own(spec, "sampler"), sys.modules.get("optuna")
    if optuna and isinstance(sampler, optuna.samplers.BaseSampler):
        return adapted(sampler)
    if not hasattr(sampler, "propose"):
        raise ConfigError(f"{shown(sampler)} has no propose method. See jaxtune.Sampler.")
    return sampler
