"""Any of Optuna's samplers, as a jaxtune sampler."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.search.protocols import Draw, Forms, Sampler, SamplerContext, SearchEnded, Trial
from jaxtune.search.samplers.optuna_study import OptunaStudy, samplers_in
from jaxtune.search.samplers.sobol import sobol_draws
from jaxtune.search.samplers.warm_start import in_order_of_rank
from jaxtune.space.forms import Choice
from jaxtune.space.optuna_distributions import import_optuna, quiet_optuna

if TYPE_CHECKING:
    import optuna
    from optuna.samplers import BaseSampler

_MADE_UP_TRIALS = 64  # more than a sampler usually draws at random before it starts to learn
_MOST_AT_RANDOM = 1000  # after which CMA-ES is taken never to start


def adapted(sampler: "BaseSampler") -> Sampler:
    known = import_optuna().samplers
    if _is_one_of(sampler, known.GridSampler, known.BruteForceSampler):
        return ExhaustiveSampler(sampler)
    return OptunaSampler(sampler)


def _is_one_of(sampler: "BaseSampler", *kinds: type) -> bool:
    is_fixing = isinstance(sampler, import_optuna().samplers.PartialFixedSampler)
    return isinstance(samplers_in(sampler)[is_fixing], kinds)


class ExhaustiveSampler(Sampler):
    """Optuna's GridSampler or BruteForceSampler, which tries each point once and then stops."""

    uses_warm_start = False

    def __init__(self, sampler: "BaseSampler", has_waves: bool = False) -> None:
        self._sampler, self.uses_history = sampler, has_waves

    def for_run(self, context: SamplerContext) -> "ExhaustiveSampler":
        return ExhaustiveSampler(self._sampler, has_waves=context.wave is not None)

    def most_draws(self, space: Forms, wanted: int) -> int:
        return len(self._points(space, wanted))

    def _points(self, space: Forms, most: int) -> list[Draw]:
        """Its first `most` configs, or all if it has fewer. They depend on no score."""
        points: dict[str, Draw] = {}
        with quiet_optuna():
            study = OptunaStudy(self._sampler, space)
            while len(points) < most and not study.has_stopped:
                trial = study.ask()
                study.tell(trial, 0.0)
                if repr(draw := study.space.draw(trial.params)) in points:
                    raise ConfigError(
                        f"{type(self._sampler).__name__} gives {shown(draw)} twice. List each "
                        "value once, and only for those that have a range or a choice: "
                        f"{', '.join(space)}."
                    )
                points[repr(draw)] = draw
        return list(points.values())

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        sizes = state.setdefault("waves", [])
        # Without a seed, the order is another each time.
        tried = Counter(repr(trial.hparams) for trial in history[len(history) - sum(sizes) :])
        sizes.append(n)
        points = sorted(self._points(space, sum(sizes)), key=lambda point: tried[repr(point)])
        return list(itertools.islice(itertools.cycle(points), n))


@dataclass(slots=True)
class _UnderWay:
    """A study and its trials by wave, of which all but the last have been told their scores.

    `propose` can rebuild it from `state` and `history`. Its slots keep it out of the check for
    attributes that a resume would lose.
    """

    study: OptunaStudy | None = None
    asked: "list[list[optuna.Trial]]" = field(default_factory=list)


class OptunaSampler(Sampler):
    """Asks a study for each wave, and tells it the scores before the next.

    Optuna's samplers can be saved only by pickling. So a resumed run takes a fresh copy through
    the earlier waves again, which brings a seeded one to the same state.
    """

    _context: SamplerContext
    _under_way: _UnderWay

    def __init__(self, sampler: "BaseSampler") -> None:
        self._sampler, self._name = sampler, type(sampler).__name__
        known = import_optuna().samplers
        self._is_cma = _is_one_of(sampler, known.CmaEsSampler)
        self._is_genetic = _is_one_of(sampler, known.NSGAIISampler, known.NSGAIIISampler)
        is_blind = _is_one_of(sampler, known.RandomSampler, known.QMCSampler)
        # Evolution goes on only from its own generations.
        self.uses_warm_start = not (self._is_cma or self._is_genetic or is_blind)

    def for_run(self, context: SamplerContext) -> "OptunaSampler":
        if context.warm_start == "ranks" and self.uses_warm_start:
            problem = "Optuna's samplers learn from scores, and these runs' cannot be compared."
            raise ConfigError(f"{problem} Use auto, tpe or gp, which take ranks.", ("warm_start",))
        ready = copy.copy(self)
        ready._context, ready._under_way = context, _UnderWay()
        ready.default_wave = self._population(context.space) if context.space else None
        return ready

    def _population(self, space: Forms) -> int | None:
        """The trials in a generation of CMA-ES, which ignores any more that are drawn with them."""
        if not self._is_cma:
            return None
        if all(isinstance(form, Choice) for form in space.values()):
            raise ConfigError("CMA-ES searches only ranges, and there is none. Use tpe.")
        counts = Counter[int]()
        with self._rehearsal(space, 1) as study:
            while not counts[1]:
                notes = study.tell(study.ask(), float(counts.total())).system_attrs
                counts[next((x for k, x in notes.items() if k.endswith("generation")), -1)] += 1
                if counts[-1] > _MOST_AT_RANDOM:
                    return None
        return counts[0]

    def _check(self, space: Forms) -> None:
        """Before any training, say why it could not learn from this run's waves."""
        draws, wave, population = self._context.draws, self._context.wave, self.default_wave
        with self._rehearsal(space, min(draws, _MADE_UP_TRIALS)) as study:
            try:
                study.ask()
            except ImportError:
                raise
            except Exception:  # a sampler of the user's need not take trials that are made up
                pass
        if population and isinstance(wave, list):
            raise ConfigError(
                f"CMA-ES learns from generations of {population} trials, so its waves cannot be "
                "listed, or sized by a budget. Give trials, and stop.time to limit the time."
            )
        if population and isinstance(wave, int) and population % wave:
            raise ConfigError(
                f"CMA-ES learns from generations of {population} trials, and would ignore some of "
                f"each wave of {wave}. Give it popsize={wave}, or remove search.wave."
            )
        self._warn_of_random_draws(space, draws)

    def _warn_of_random_draws(self, space: Forms, draws: int) -> None:
        *outer, innermost = samplers_in(self._sampler)
        choices = [name for name, form in space.items() if isinstance(form, Choice)]
        if self._is_cma and choices and type(innermost) is import_optuna().samplers.RandomSampler:
            warn(
                f"CMA-ES searches only ranges, so it draws {', '.join(choices)} at random. To "
                "learn those too, give it independent_sampler=TPESampler()."
            )
        sizes = [getattr(each, "population_size", 0) or 0 for each in [*outer, innermost]]
        if self._is_genetic and draws <= max(sizes):
            warn(
                f"{self._name} draws its first generation of {max(sizes)} at random, so it learns "
                f"nothing from {draws} trials. Raise trials, or lower its population_size."
            )

    @contextmanager
    def _rehearsal(self, space: Forms, trials: int) -> Iterator[OptunaStudy]:
        """A study with made-up results. Optuna imports what a sampler needs only as it learns."""
        try:
            with quiet_optuna():
                study = OptunaStudy(self._sampler, space)
                for nth, draw in enumerate(sobol_draws(space, trials, np.random.default_rng(0))):
                    study.add(draw, nth)
                yield study
        except ImportError as error:
            missing = error.name or getattr(error.__cause__, "name", None)
            what = f"the package {missing}" if missing else "a package"
            problem = f"{self._name} needs {what}, which cannot be imported: {error}"
            raise ConfigError(f"{problem.rstrip('.')}. Install it.") from None

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> list[Draw]:
        sizes, live = state.setdefault("waves", []), self._under_way
        if not sizes:
            self._check(space)
            if history:
                state["earlier"] = len(history)  # the trials of a warm start
            if self.default_wave:
                state["is_primed"] = True
        earlier, history = history[: state.get("earlier", 0)], history[state.get("earlier", 0) :]
        first = len(history) - sum(sizes)  # those before it were included by hand
        with quiet_optuna():
            if live.study is None or len(live.asked) > len(sizes):
                live.study = self._new_study(space, earlier, state.get("is_primed", False))
                live.asked = [[live.study.ask() for _ in range([*sizes, n][0])]]
            for wave in range(len(live.asked) - 1, len(sizes)):
                end = first + sum(sizes[: wave + 1])
                trials = history[end - sizes[wave] if wave else 0 : end]
                _tell(live.study, live.asked[-1], trials)
                live.asked.append([live.study.ask() for _ in range([*sizes, n][wave + 1])])
        if live.study.has_stopped:
            raise SearchEnded(f"{self._name} has ended its search after {len(history)} trials.")
        sizes.append(n)
        return [live.study.space.draw(trial.params) for trial in live.asked[-1]]

    def _new_study(self, space: Forms, earlier: Sequence[Trial], is_primed: bool) -> OptunaStudy:
        study = OptunaStudy(self._sampler, space)
        if is_primed:
            # Until a trial has ended, CMA-ES draws at random, and learns nothing of those.
            (point,) = sobol_draws(space, 1, np.random.default_rng(0))
            study.add(point, -np.inf)
        for trial, value in zip(earlier, in_order_of_rank(earlier).tolist(), strict=True):
            study.add(trial.hparams, value)
        return study


def _tell(study: OptunaStudy, wave: "list[optuna.Trial]", trials: Sequence[Trial]) -> None:
    """Report how the `wave` did. `trials` has its results, after those of any included trials."""
    import optuna

    values = in_order_of_rank(trials)  # as Optuna would ignore failures
    padded = [None] * (len(trials) - len(wave)) + wave
    for asked, trial, value in zip(padded, trials, values.tolist(), strict=True):
        notes = None
        if asked is not None:
            # A sampler without a seed asks for other values after a resume.
            if study.space.draw(asked.params) == trial.hparams and not np.isnan(value):
                study.tell(asked, value)
                continue
            notes = study.tell(asked, state=optuna.trial.TrialState.FAIL).system_attrs
        study.add(trial.hparams, value, notes)
