"""``budget``: timing this machine, and sizing a run so that it ends when its time is up.

The first sizes come from a few seconds of training that are thrown away. Each wave is timed too,
and corrects the sizes of what is still to be drawn, and of validation.
"""

import bisect
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxtune.config.schema import MOST_MEMBERS, Race
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_seconds
from jaxtune.core.text import counted, duration
from jaxtune.engine.devices import distributed
from jaxtune.engine.program import Program
from jaxtune.run.session import Session
from jaxtune.run.shift import Shift, on_different_devices
from jaxtune.run.state import RunState
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.search.schedulers.timing import learning_starts
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.retrainings import FEWEST_RETRAININGS, race_within, usual_retrainings
from jaxtune.setup.sizes import resized, warn_of_odd_sizes
from jaxtune.setup.study import ShiftMembers, Sizes, Study

_FEWEST_TRIALS, _FEWEST_IN_A_WAVE, _MOST_WAVES, _MOST_RETRAININGS = 4, 8, 3, 1000
_TIMED_SHARE, _LEAST_TIMED, _MOST_TIMED = 0.015, 0.3, 10.0  # of the budget, and in seconds
_MOST_WIDTHS = 3  # that are compiled and timed
_TO_FINISH = 2.0  # seconds, for the last checkpoint and the report
_PLAY_OFF, _PLAY_OFF_IN_PYTHON = 0.02, 0.06  # of the budget
_MOST_GROWTH = 10  # of episodes, that the first sizes allow for

_Seconds = Callable[[int], float]
"""What so many members take."""


class Timing(NamedTuple):
    """The seconds that some members take to reach the end."""

    training: float
    evaluating: float  # for each step that an evaluation episode lasts
    length: float  # of those episodes, as it was timed

    def seconds(self, length: float) -> float:
        return self.training + length * self.evaluating


class Speed(NamedTuple):
    """How long one shift takes, with `few` members and with `many`.

    Episodes often grow as agents learn. They are expected to have this `length` in tuning, and
    `leaders_length` when the leaders are retrained.
    """

    few: int
    many: int
    for_few: Timing
    for_many: Timing
    length: float
    leaders_length: float
    slowness: float = 1  # beside the first timing

    def tuning(self, members: int) -> float:
        return self._seconds(members, self.length)

    def validating(self, members: int) -> float:
        return self._seconds(members, self.leaders_length)

    def _seconds(self, members: int, length: float) -> float:
        shifts, for_many = ceil_div(members, self.many), self.for_many.seconds(length)
        ends = min(self.for_few.seconds(length), for_many), for_many
        seconds = np.interp(members / max(shifts, 1), (self.few, self.many), ends)
        return self.slowness * shifts * float(seconds)


class Budget:
    """Sizes a study that has a `budget`, whose time has run since `started`.

    Attributes:
        programs: those that were compiled for the timing, which the run can use.
        timed: the study that is being timed, or was last.
        before_training: the seconds that went into compiling and timing.
    """

    def __init__(self, study: Study, started: float) -> None:
        assert study.budget is not None
        self._seconds, self._started = to_seconds(study.budget["time"]), started
        share = _PLAY_OFF_IN_PYTHON if study.scoring.env.on_host else _PLAY_OFF
        self._to_finish = _TO_FINISH + share * self._seconds
        self.programs: dict[Cohort, Program] = {}
        self.timed = study
        self._timed_waves: list[tuple[float, float]] = []  # seconds taken, and as first timed
        self._compiling = self._sized_at = self.before_training = 0.0

    @property
    def _spent(self) -> float:
        return distributed.agree(time.monotonic() - self._started)

    @property
    def _left(self) -> float:
        return self._seconds - self._spent - self._to_finish

    def first_sizes(self, study: Study) -> Study:
        """Raises ConfigError if the time is too short for even a few trials."""
        started = self._spent
        for widths in range(1, _MOST_WIDTHS + 1):
            self._speed, width = self._timed(study, widths == 1), study.sizes.waves[0]
            if widths == 1:
                self._refuse_if_too_short(study, self._speed)
            self._speed = _with_longer_episodes(self._speed, study.scoring.max_steps)
            # Another width would take another compile.
            wanted = self._best_waves(study, self._left - self._compiling)
            tolerance = 1.6 if len(wanted) > 1 else 1.15  # later waves make up for a miss
            is_near = 1 / tolerance < wanted[0] / width < tolerance
            is_alike = (len(wanted) > 1) == (len(study.waves) > 1)
            if (is_near and is_alike) or widths == _MOST_WIDTHS:
                break
            assert study.plan_anew is not None
            study = study.plan_anew(study.sizes._replace(waves=wanted))
        self.before_training = self._spent - started
        n_waves = max(len(wanted), 2) if len(study.waves) > 1 else 1
        study = self._with_the_rest(study, [width], n_waves, done=0)
        warn_of_odd_sizes(study)
        return study

    def after_wave(self, study: Study, state: RunState, done: int) -> Study:
        """The study again, with sizes that follow from how long its first `done` waves took."""
        waves = study.sizes.waves
        speed = _with_measured_episodes(self._speed, study, state)
        foreseen = _tuning_seconds(study, speed.tuning, waves[done - 1 : done], done == 1)
        self._timed_waves.append((self._spent - self._sized_at, foreseen / speed.slowness))
        # One quick wave may have been priced badly, and a run that ends late cannot be mended.
        took, planned = np.transpose(self._timed_waves)
        slowness = float(max(took[-1] / planned[-1], took.sum() / planned.sum()))
        self._speed = speed._replace(slowness=slowness)
        return self._with_the_rest(
            replace(study, draws=state.draws), waves[:done], len(waves), done
        )

    def _with_the_rest(self, study: Study, fixed: list[int], n_waves: int, done: int) -> Study:
        """After the `fixed` waves, of which some are `done`, the others fill the time."""
        left, grid, speed = self._left, study.space.grid_size, self._speed

        def waves_with(draws: int) -> list[int]:
            return fixed + [draws * grid] * (n_waves - len(fixed))

        def tuning(waves: list[int]) -> float:
            return _tuning_seconds(study, speed.tuning, waves[done:], done == 0)

        def needs(draws: int) -> float:
            waves = waves_with(draws)
            return tuning(waves) + _kept_for_validation(
                study, speed.tuning, speed.validating, waves
            )

        draws = _most_within(left, needs, 1, _most_draws(study) // n_waves)
        is_pointless = needs(draws) > left or draws * grid < 2  # halving needs two to choose from
        waves = fixed if is_pointless else waves_with(draws)
        sizes = Sizes(waves, study.experiment.validation)
        if _sizes_validation(study):
            retrainings = _most_within(
                left - tuning(waves),
                lambda n: _validating_seconds(study, speed.validating, n),
                FEWEST_RETRAININGS,
                _MOST_RETRAININGS,
            )
            sizes = Sizes(waves, Race(retrainings=retrainings))
        self._sized_at = self._spent
        return resized(study, sizes)

    def _best_waves(self, study: Study, left: float) -> list[int]:
        """As many waves as the search can use and as leave each enough trials, and their sizes."""
        speed, grid = self._speed, study.space.grid_size

        def in_one_shift(seconds: _Seconds) -> _Seconds:
            return lambda members: seconds(min(members, speed.many)) * max(members / speed.many, 1)

        seconds, for_leaders = in_one_shift(speed.tuning), in_one_shift(speed.validating)

        def waves_of(n_waves: int) -> list[int]:
            def needs(draws: int) -> float:
                waves = [draws * grid] * n_waves
                validating = _kept_for_validation(study, seconds, for_leaders, waves)
                return _tuning_seconds(study, seconds, waves, True) + validating

            draws = _most_within(left, needs, 1, _most_draws(study) // n_waves)
            return [_rounded(draws) * grid] * n_waves

        for n_waves in range(_MOST_WAVES if study.sampler.uses_history else 1, 1, -1):
            if (waves := waves_of(n_waves))[0] >= _FEWEST_IN_A_WAVE * grid:
                return waves
        return [max(waves_of(1)[0], self._fewest(study))]

    @staticmethod
    def _fewest(study: Study) -> int:
        grid = study.space.grid_size
        return grid * ceil_div(max(_FEWEST_TRIALS, study.scheduler.fewest_trials), grid)

    def _refuse_if_too_short(self, study: Study, speed: Speed) -> None:
        trials, seconds = self._fewest(study), speed.tuning
        needed = seconds((trials + len(study.space.included)) * study.experiment.seeds)
        needed += _validating_seconds(study, seconds, FEWEST_RETRAININGS)
        if needed > self._left + 0.1 * self._seconds:
            who = counted(trials, "trial") + (" and validation" * bool(study.experiment.validation))
            whole = duration(self._spent + needed + self._to_finish)
            problem = f"{who} take about {whole} on this machine, with starting and compiling."
            raise ConfigError(f"{problem} Raise budget, or lower total_steps.", ("budget",))

    def _timed(self, study: Study, is_first: bool) -> Speed:
        self.timed = study
        shift, seeds = study.shifts[0], study.experiment.seeds
        first = next(iter(shift))
        few = {first: shift[first][: max(FEWEST_RETRAININGS, seeds)]}
        many = sum(map(len, shift.values()))
        seconds = min(max(_TIMED_SHARE * self._seconds, _LEAST_TIMED), _MOST_TIMED)
        with closing(Session(study, lambda: None)) as session:
            started = self._spent
            for cohort in shift:
                session.compile(cohort)
            self.programs, self._compiling = session.programs, self._spent - started
            for_few = _seconds_to_train(study, session, few, seconds / 2)
            speed = Speed(len(few[first]), many, for_few, for_few, for_few.length, for_few.length)
            if is_first:  # at once, if it would not fit even where width is free
                self._refuse_if_too_short(study, speed)
            for_many = _seconds_to_train(study, session, shift, seconds)
        return Speed(speed.few, many, for_few, for_many, for_many.length, for_many.length)


def _with_longer_episodes(speed: Speed, limit: int) -> Speed:
    """A first wave that is too small can be made up for, and one that is too large cannot."""
    longest = min(_MOST_GROWTH * speed.length, limit)
    return speed._replace(length=(speed.length + longest) / 2, leaders_length=longest)


def _with_measured_episodes(speed: Speed, study: Study, state: RunState) -> Speed:
    """With the lengths of the wave that has just ended: of all its members, and of its best two."""
    scored, experiment = np.flatnonzero(state.evaluations > 0), study.experiment
    if not len(scored):
        return speed
    scores = np.nan_to_num(experiment.eval.sign * state.score[scored], nan=-np.inf)
    order = np.lexsort((scores, state.steps[scored] >= experiment.total_steps))
    length, of_leaders = (
        state.length_sum[x].sum() / state.evaluations[x].sum() for x in (scored, scored[order[-2:]])
    )
    return speed._replace(length=length, leaders_length=of_leaders)


def _seconds_to_train(
    study: Study, session: Session, members: ShiftMembers, limit: float
) -> Timing:
    """How long `members` would take to reach the end, going by their first `limit` seconds."""
    total, scheduler = study.experiment.total_steps, study.scheduler
    unsteered = study.experiment.model_copy(update={"scheduler": None})  # so that no round is due
    study = replace(study, scheduler=CheckedScheduler(unsteered, study.space))
    state = RunState(study)
    clock = state.timers.seconds
    with state.timers.timing("init"):
        shift = Shift(study, state, session, members)

    def go_on() -> None:
        for cohorts in on_different_devices(shift.training()):
            shift.train(cohorts)
        if not shift.training():
            shift.evaluate()
            evaluations.append(clock["eval"])

    evaluations, idle, before, warm_up = list[float](), learning_starts(study.space), 0, 0.0
    with closing(shift):
        shift.train(list(members))
        # Off policy, the first steps are cheap, and say nothing of the rest.
        while idle < total and shift.has_work and state.steps.max() <= idle:
            go_on()
            warm_up = clock["train"]
        if state.steps.max() < total:  # a first call is slow, so it counts only if it must
            clock["train"], before = 0.0, state.env_steps
        deadline = limit + clock["eval"]
        while shift.has_work and distributed.agree(clock["train"] + clock["eval"] - deadline) < 0:
            go_on()
        if not evaluations:
            shift.evaluate()
    steps = total * sum(map(len, members.values())) - (before if warm_up else 0)
    training = warm_up * bool(before) + clock["train"] * steps / max(state.env_steps - before, 1)
    due = ceil_div(total, study.experiment.eval.every or total)
    due = max(due, len(scheduler.rounds)) if scheduler.clones else due
    length = max(state.length_sum.sum() / max(state.evaluations.sum(), 1), 1)
    evaluating = due * clock["eval"] / max(len(evaluations), 1) / length
    return Timing(*map(distributed.agree, (clock["init"] + training, evaluating, length)))


def _tuning_seconds(
    study: Study, seconds: _Seconds, waves: list[int], from_the_first: bool
) -> float:
    experiment, scheduler = study.experiment, study.scheduler
    if from_the_first:
        waves = [waves[0] + len(study.space.included), *waves[1:]]
    shares = np.diff(scheduler.rungs, prepend=0) / experiment.total_steps
    return sum(
        share * seconds(scheduler.survivors(trials, rounds) * experiment.seeds)
        for trials in waves
        for rounds, share in enumerate(shares.tolist())
    )


def _sizes_validation(study: Study) -> bool:
    assert study.budget is not None
    return study.budget["sizes_validation"]


def _kept_for_validation(
    study: Study, seconds: _Seconds, for_leaders: _Seconds, waves: list[int]
) -> float:
    """As long as ``validate: auto`` would take after these waves, unless its rounds are dear."""
    trainings = _tuning_seconds(study, float, waves, True)  # if a training took a second
    least, usual = (
        _validating_seconds(study, for_leaders, retrainings)
        for retrainings in (FEWEST_RETRAININGS, usual_retrainings(trainings))
    )
    return max(least, min(usual, _tuning_seconds(study, seconds, waves, True) / 3))


def _validating_seconds(study: Study, seconds: _Seconds, retrainings: int) -> float:
    sized = race_within(retrainings, MOST_MEMBERS, study.baseline is not None)
    rounds = sized if _sizes_validation(study) else study.retrainings
    return sum(seconds(each.top * each.seeds) for each in rounds)


def _most_draws(study: Study) -> int:
    trials = MOST_MEMBERS // study.experiment.seeds - len(study.space.included)
    return trials // study.space.grid_size


def _most_within(seconds: float, needs: Callable[[int], float], low: int, high: int) -> int:
    """The largest number from `low` to `high` that `needs` no more than `seconds`, or `low`."""
    return low + max(bisect.bisect_right(range(low, high + 1), seconds, key=needs) - 1, 0)


def _rounded(draws: int) -> int:
    """Down to four binary digits, so that a later run may find its program in the cache."""
    unit = 2 ** max(int(math.log2(draws)) - 3, 0)
    return draws // unit * unit
