"""``budget``: sizing a run so that it ends when its time is up.

The first sizes come from a few seconds of training that are thrown away. Each wave is timed too,
and corrects the sizes of what is still to be drawn, and of validation. A further budget sizes
the waves that it adds in the same way. Waves here are only those that the budget pays for.
"""

import bisect
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from jaxtune.config.schema import MOST_MEMBERS, Race
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_seconds
from jaxtune.core.text import counted, duration
from jaxtune.engine.devices import distributed
from jaxtune.run.sizer import Sizer, TrainerFor
from jaxtune.run.speed import ShiftSpeed, Speed, time_training
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Trainer
from jaxtune.selection.estimates import SURE_OF_AN_INTERVAL
from jaxtune.selection.race_sizes import FEWEST_RETRAININGS, usual_retrainings
from jaxtune.setup.draws import Draws
from jaxtune.setup.job import Sizes
from jaxtune.setup.resolve import with_another_search_size
from jaxtune.setup.spec import Spec

_FEWEST_TRIALS, _FEWEST_IN_A_WAVE, _MOST_WAVES, _MOST_RETRAININGS = 4, 8, 3, 1000
_TIMED_SHARE, _LEAST_TIMED, _MOST_TIMED = 0.015, 0.3, 10.0  # of the budget, and in seconds
_MOST_WIDTHS = 3  # that are compiled and timed
_TO_FINISH = 2.0  # seconds, for the last checkpoint and the report

_Seconds = Callable[[int], float]
"""What so many members take."""


def sizer_for(spec: Spec, started: float, announce: Callable[[str], None], can_time: bool) -> Sizer:
    """A run keeps the sizes that its `budget` has chosen. That counts from `started`."""
    if not spec.budget or not spec.has_unspent_budget:
        return Sizer()
    notes = spec.budget["time"], spec.budget["sizes_validation"]
    return Budget(*notes, started, announce) if can_time else Untimed(notes[0])


class Untimed(Sizer):
    """For the dry run of a card that is not here. It has the sizes that would be timed first."""

    def __init__(self, time: str) -> None:
        self._time = time

    def first_sizes(self, spec: Spec, trainer_for: TrainerFor) -> tuple[Spec, Trainer]:
        return _to_be_timed(spec, trainer_for)

    def describe(self) -> list[str]:
        return [
            f"Budget:   not sized for {self._time}, as only the card can be timed;",
            "          a run times these sizes first, and then chooses its own",
        ]


class Budget(Sizer):
    def __init__(
        self, time: str, sizes_validation: bool, started: float, announce: Callable[[str], None]
    ) -> None:
        self._time, self._seconds, self._sizes_validation = time, to_seconds(time), sizes_validation
        self._started, self._announce = started, announce
        self._timed_waves: list[tuple[float, float]] = []  # seconds taken, and as first timed
        self._compiling = self._sized_at = 0.0

    def describe(self) -> list[str]:
        return [f"Budget:   sized for {self._time}; a run corrects that after each wave"]

    @property
    def _spent(self) -> float:
        return distributed.agree(time.monotonic() - self._started)

    @property
    def _to_finish(self) -> float:
        return _TO_FINISH + self._trainer.costs.play_off_share * self._seconds

    @property
    def _left(self) -> float:
        return self._seconds - self._spent - self._to_finish

    def first_sizes(self, spec: Spec, trainer_for: TrainerFor) -> tuple[Spec, Trainer]:
        """Raises ConfigError if the time is too short for even a few trials."""
        self._earlier = spec.earlier_waves
        self._included = 0 if self._earlier else spec.sizes.included
        self._spec, self._trainer = _to_be_timed(spec, trainer_for)
        # The winner is validated anew, and should not end up less sure than it was.
        rounds = spec.validation(spec.sizes, self._trainer.costs.cheap_steps).rounds
        had = sum(x.top * x.seeds for x in rounds if self._earlier and not x.is_tie_break)
        self._fewest_retrainings = max(min(had, SURE_OF_AN_INTERVAL), FEWEST_RETRAININGS)
        self._announce("Compiling, and timing this machine to size the run.")
        started = self._spent
        for widths in range(1, _MOST_WIDTHS + 1):
            speed, timed = self._timed(widths == 1), self._spec.sizes.drawn[len(self._earlier) :]
            limit = self._trainer.costs.episode_limit
            self._speed = Speed([each.with_longer_episodes(limit) for each in speed.groups])
            # Another width would take another compile.
            wanted = self._best_waves(self._left - self._compiling)
            tolerance = 1.6 if len(wanted) > 1 else 1.15  # later waves make up for a miss
            is_near = 1 / tolerance < wanted[0] / timed[0] < tolerance
            is_alike = (len(wanted) > 1) == (len(timed) > 1)
            if (is_near and is_alike) or widths == _MOST_WIDTHS:
                break
            self._spec, self._trainer = _with_waves(self._spec, wanted, trainer_for)
        self.seconds_before_training = self._spent - started
        n_waves = max(len(wanted), 2) if len(timed) > 1 else 1
        return self._spec.resized(self._with_the_rest(timed[:1], n_waves, 0)), self._trainer

    def after_wave(self, state: RunState, done: int) -> Sizes:
        waves, last = state.sizes.drawn[len(self._earlier) :], state.sizes.waves[done - 1]
        if (done := done - len(self._earlier)) <= 0:
            return state.sizes
        groups = [each.with_measured_episodes(state, last) for each in self._speed.groups]
        speed = self._speed._replace(groups=groups)
        foreseen = self._tuning_seconds(speed.tuning, waves[done - 1 : done], done == 1)
        self._timed_waves.append((self._spent - self._sized_at, foreseen / speed.slowness))
        # One quick wave may have been priced badly, and a run that ends late cannot be mended.
        took, planned = np.transpose(self._timed_waves)
        slowness = float(max(took[-1] / planned[-1], took.sum() / planned.sum()))
        self._speed = speed._replace(slowness=slowness)
        return self._with_the_rest(waves[:done], len(waves), done)

    def _with_the_rest(self, fixed: list[int], n_waves: int, done: int) -> Sizes:
        """After the `fixed` waves, of which some are `done`, the others fill the time."""
        left, grid, speed = self._left, self._spec.space.grid_size, self._speed

        def waves_with(draws: int) -> list[int]:
            return fixed + [draws * grid] * (n_waves - len(fixed))

        def tuning(waves: list[int]) -> float:
            return self._tuning_seconds(speed.tuning, waves[done:], done == 0)

        def needs(draws: int) -> float:
            waves = waves_with(draws)
            return tuning(waves) + self._kept_for_validation(speed.tuning, speed.validating, waves)

        draws = _most_within(left, needs, 1, self._most_draws // n_waves)
        is_pointless = needs(draws) > left or draws * grid < 2  # halving needs two to choose from
        waves = fixed if is_pointless else waves_with(draws)
        sizes = replace(self._spec.sizes, drawn=self._earlier + waves)
        if self._sizes_validation:
            retrainings = _most_within(
                left - tuning(waves),
                lambda n: self._validating_seconds(speed.validating, n),
                self._fewest_retrainings,
                _MOST_RETRAININGS,
            )
            sizes = replace(sizes, validation=Race(retrainings=retrainings))
        self._sized_at = self._spent
        return sizes

    def _best_waves(self, left: float) -> list[int]:
        """As many waves as the search can use and as leave each enough trials, and their sizes."""
        speed, grid = self._speed._replace(can_widen=True), self._spec.space.grid_size
        seconds, for_leaders = speed.tuning, speed.validating

        def waves_of(n_waves: int) -> list[int]:
            def needs(draws: int) -> float:
                waves = [draws * grid] * n_waves
                validating = self._kept_for_validation(seconds, for_leaders, waves)
                return self._tuning_seconds(seconds, waves, True) + validating

            draws = _most_within(left, needs, 1, self._most_draws // n_waves)
            return [_rounded(draws) * grid] * n_waves

        for n_waves in range(_MOST_WAVES if self._spec.sampler.uses_history else 1, 1, -1):
            if (waves := waves_of(n_waves))[0] >= _FEWEST_IN_A_WAVE * grid:
                return waves
        return [max(waves_of(1)[0], self._fewest)]

    @property
    def _fewest(self) -> int:
        grid = self._spec.space.grid_size
        return grid * ceil_div(max(_FEWEST_TRIALS, self._spec.scheduler.fewest_trials), grid)

    @property
    def _most_draws(self) -> int:
        spec = self._spec
        trials = MOST_MEMBERS // (spec.job.seeds * len(spec.job.tasks))
        return (trials - spec.sizes.included - sum(self._earlier)) // spec.space.grid_size

    def _refuse_if_too_short(self, speed: Speed) -> None:
        spec, trials = self._spec, self._fewest
        needed = speed.tuning((trials + self._included) * spec.job.seeds)
        needed += self._validating_seconds(speed.tuning, self._fewest_retrainings)
        if needed > self._left + 0.1 * self._seconds:
            who = counted(trials, "trial") + (" and validation" * bool(spec.sizes.validation))
            whole = duration(self._spent + needed + self._to_finish)
            problem = f"{who} take about {whole} on this machine, with starting and compiling."
            raise ConfigError(f"{problem} Raise budget, or lower total_steps.", ("budget",))

    def _timed(self, is_first: bool) -> Speed:
        """On each group of tasks, a few members of one structure, and then a whole shift."""
        spec, trainer = self._spec, self._trainer
        job = replace(spec.job, draws=Draws(spec.configs, {}))
        state, speed, self._compiling = RunState(job), Speed([]), 0.0
        shifts = trainer.shifts(state, job.sizes.waves[len(self._earlier)])
        in_all = min(max(_TIMED_SHARE * self._seconds, _LEAST_TIMED), _MOST_TIMED)
        seconds = in_all / len(spec.tasks_by_program)
        with trainer.running(lambda: None):
            for tasks in spec.tasks_by_program:
                on_them = (rows[np.isin(state.members.task[rows], tasks)] for rows in shifts)
                many = next(rows for rows in on_them if len(rows))
                alike = job.by_structure(state.members.trials_of(many), job.draws.configs)[0]
                few = alike[np.isin(alike, many)][: max(FEWEST_RETRAININGS, job.seeds) * len(tasks)]
                started = self._spent
                trainer.compile(state, many)
                self._compiling += self._spent - started
                for_few = time_training(job, trainer, few, seconds / 2)
                timed = partial(ShiftSpeed.of, tasks, len(few), len(many), for_few)
                if is_first:  # at once, if it would not fit even where width is free
                    self._refuse_if_too_short(Speed([*speed.groups, timed(for_few)]))
                speed.groups.append(timed(time_training(job, trainer, many, seconds)))
        if is_first:
            self._refuse_if_too_short(speed)
        return speed

    def _tuning_seconds(self, seconds: _Seconds, waves: list[int], from_the_first: bool) -> float:
        job = self._spec.job
        if from_the_first:
            waves = [waves[0] + self._included, *waves[1:]]
        shares = np.diff(job.scheduler.rungs, prepend=0) / job.total_steps
        return sum(
            share * seconds(job.scheduler.survivors(trials, rounds) * job.seeds)
            for trials in waves
            for rounds, share in enumerate(shares.tolist())
        )

    def _kept_for_validation(
        self, seconds: _Seconds, for_leaders: _Seconds, waves: list[int]
    ) -> float:
        """As long as ``validate: auto`` would take after these waves, unless rounds are dear."""
        trainings = self._tuning_seconds(float, waves, True)  # if a training took a second
        least, usual = (
            self._validating_seconds(for_leaders, retrainings)
            for retrainings in (self._fewest_retrainings, usual_retrainings(trainings))
        )
        return max(least, min(usual, self._tuning_seconds(seconds, waves, True) / 3))

    def _validating_seconds(self, seconds: _Seconds, retrainings: int) -> float:
        sizes = self._spec.sizes
        if self._sizes_validation:  # among more trials than any race has leaders
            sizes = Sizes(sizes.included, [MOST_MEMBERS], Race(retrainings=retrainings))
        rounds = self._spec.validation(sizes, self._trainer.costs.cheap_steps).rounds
        return sum(seconds(each.top * each.seeds) for each in rounds)


def _to_be_timed(spec: Spec, trainer_for: TrainerFor) -> tuple[Spec, Trainer]:
    """In waves of half of its trials, or as wide as the hardware takes at no further cost."""
    grid, n_waves = spec.space.grid_size, 2 if spec.sampler.uses_history else 1
    # A further budget starts with the width that has been compiled before.
    half = max(spec.earlier_waves, default=sum(spec.sizes.drawn) // 2)
    half = max(half, grid * ceil_div(spec.scheduler.fewest_trials, grid))
    spec, trainer = _with_waves(spec, [half] * n_waves, trainer_for)
    free = grid * ceil_div(trainer.costs.free_members // spec.job.seeds, grid)
    return _with_waves(spec, [free] * n_waves, trainer_for) if free > half else (spec, trainer)


def _with_waves(spec: Spec, waves: list[int], trainer_for: TrainerFor) -> tuple[Spec, Trainer]:
    """Or with fewer trials, if its members must all be in memory at once, and do not fit."""
    grid = spec.space.grid_size
    while True:
        sized = with_another_search_size(
            spec, replace(spec.sizes, drawn=spec.earlier_waves + waves)
        )
        try:
            return sized, trainer_for(sized)
        except ConfigError as error:
            waves = [2 * waves[0] // (3 * grid) * grid]
            if error.key != ("run", "max_memory") or waves[0] < max(
                spec.scheduler.fewest_trials, 2
            ):
                raise


def _most_within(seconds: float, needs: Callable[[int], float], low: int, high: int) -> int:
    """The largest number from `low` to `high` that `needs` no more than `seconds`, or `low`."""
    return low + max(bisect.bisect_right(range(low, high + 1), seconds, key=needs) - 1, 0)


def _rounded(draws: int) -> int:
    """Down to four binary digits, so that a later run may find its program in the cache."""
    unit = 2 ** max(int(math.log2(draws)) - 3, 0)
    return draws // unit * unit
