"""A scheduler as a run uses it: with its rounds and each of its decisions checked.

There are three kinds: none, one that stops trials, and one that clones members. `scheduler_for`
picks the kind, and the run then asks the same things of all three.
"""

import bisect
import math
import operator
from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.config.references import resolve
from jaxtune.config.schema import Algorithm, Experiment
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, suggest, users_code
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.search.plugins import as_saved, built_in_name, calling, for_run, make, value_in
from jaxtune.search.protocols import Decision, Forms, Round, SchedulerContext
from jaxtune.search.registry import SCHEDULERS
from jaxtune.search.schedulers.checks import mutable_forms
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import Config, SearchSpace

_MOST_RUNGS, _RUNGS_SHOWN = 10_000, 64


class Copy(NamedTuple):
    """A member takes a donor's weights, or keeps its own, and goes on with these values."""

    member: int
    donor: int
    hparams: Config


class Outcome(NamedTuple):
    """A checked decision, by places in the round. It is JSON data, so processes can share it."""

    stop: list[bool]
    copies: list[Copy]
    state: JsonObject


class CheckedScheduler:
    """What a run asks of its scheduler. The answers here are those for a run without one.

    Attributes:
        spec: the experiment's `scheduler`, with its defaults filled in.
        rounds: the steps at which it decides.
        rungs: those at which trials may be stopped, and then the end.
        space: the ranges and choices that it may move members in.
        largest_rollout: the most steps that one update can take a member.
        most_waves: in how many waves the trials may be drawn.
    """

    spec: Algorithm | None = None
    name = "no scheduler"
    clones = survivors_first = False
    fewest_trials = 1
    most_waves = math.inf
    default_rank_by = "curve"

    def __init__(self, total_steps: int, largest_rollout: int) -> None:
        self._total_steps, self.largest_rollout = total_steps, largest_rollout
        self.rounds: Sequence[int] = []
        self.rungs = np.array([total_steps], np.int64)
        self.space: Forms = {}

    def goals(self, rounds_passed: np.ndarray) -> np.ndarray:
        """The step of each member's next round, or else the end."""
        # Only those that are needed are looked up, as there may be billions of rounds.
        passed, places = np.unique(rounds_passed, return_inverse=True)
        steps = [self.rounds[n] if n < len(self.rounds) else self._total_steps for n in passed]
        return np.array(steps, np.int64)[places]

    def survivors(self, trials: int, rounds: int) -> int:
        """About how many of `trials` are left after that many `rounds`."""
        return trials

    def compile(self, members: int) -> None:
        """Get ready for a population of `members`, so that this does not count as training."""

    def decide(self, round: Round, state: JsonObject) -> Outcome:
        return Outcome([False] * len(round.trials), [], state)

    def state_name(self, first_member: int) -> str:
        """What the `state` of a round that begins with this member is saved as."""
        return str(first_member)

    def describe(self, trials_in_first_wave: int) -> list[str]:
        """Its lines of the dry run."""
        return []

    def obstacles(self) -> dict[str, str]:
        """Why a resumed run may not raise `trials` or `total_steps`, for those that it may not."""
        return {}

    def check_first_wave(self, trials: int) -> None:
        """Refuse a wave that leaves it nothing to decide."""


class _WithRounds(CheckedScheduler):
    """What the two kinds that decide have in common."""

    def __init__(
        self, scheduler: Any, spec: Algorithm, name: str, context: SchedulerContext
    ) -> None:
        super().__init__(context.total_steps, context.largest_rollout)
        if not all(hasattr(scheduler, method) for method in ("rounds", "decide")):
            problem = f"{shown(scheduler)} needs the methods rounds and decide."
            raise ConfigError(f"{problem} See jaxtune.Scheduler.")
        self._scheduler, self.spec, self.name = scheduler, spec, name
        self.fewest_trials = getattr(scheduler, "fewest_trials", 2)
        with users_code("the scheduler's rounds"):
            self.rounds = _before(context.total_steps, scheduler.rounds(context.total_steps))
        if not self.rounds:
            raise ConfigError("no round comes before the run is over. Raise total_steps.")
        if (gap := np.diff([0, *self.rounds[:_MOST_RUNGS]]).min()) < self.largest_rollout:
            raise ConfigError(
                f"a round comes {gap:,} steps after the one before, which is below the largest "
                f"rollout, {self.largest_rollout:,} steps. Space them further apart, or lower "
                "n_steps or n_envs."
            )

    def _ask(self, round: Round, state: JsonObject) -> tuple[Decision, JsonObject]:
        # It gets copies, so that it may change the values in place and hand them back.
        hparams = {name: list(column) for name, column in round.hparams.items()}
        round, state = replace(round, hparams=hparams, scores=round.scores.copy()), as_saved(state)
        decision = self._scheduler.decide(round, state)
        if not isinstance(decision, Decision):
            raise ConfigError(f"decide must return a jaxtune.Decision, not {shown(decision)}.")
        return decision, as_saved(state)


class _Stopping(_WithRounds):
    """One that stops trials, as halving does."""

    def __init__(
        self, scheduler: Any, spec: Algorithm, name: str, context: SchedulerContext
    ) -> None:
        super().__init__(scheduler, spec, name, context)
        if len(self.rounds) > _MOST_RUNGS:
            raise ConfigError(f"it has over {_MOST_RUNGS:,} rounds. Space them further apart.")
        self.rungs = np.array([*self.rounds, context.total_steps], np.int64)
        self.survivors_first = getattr(scheduler, "survivors_first", False)

    def survivors(self, trials: int, rounds: int) -> int:
        if not rounds or not hasattr(self._scheduler, "survivors"):
            return trials
        with users_code("the scheduler's survivors", "scheduler"):
            return min(max(int(self._scheduler.survivors(trials, rounds)), 1), trials)

    def state_name(self, first_member: int) -> str:
        return "trials"

    def describe(self, trials_in_first_wave: int) -> list[str]:
        rungs = (
            f"{self.survivors(trials_in_first_wave, nth):,} to {step:,}"
            for nth, step in enumerate(self.rungs[:_RUNGS_SHOWN])
        )
        return [f"Rungs:    {', then '.join(rungs)} steps"]

    def obstacles(self) -> dict[str, str]:
        return {"total_steps": f"{self.name} has stopped trials by the old rungs"}

    def check_first_wave(self, trials: int) -> None:
        if trials < 2:
            raise ConfigError("needs at least 2 trials at a time, to choose between. Raise trials.")

    def decide(self, round: Round, state: JsonObject) -> Outcome:
        with calling(self._scheduler, "scheduler", "scheduler"):
            decision, state = self._ask(round, state)
            if decision.donors is not None or decision.hparams is not None:
                raise ConfigError("it gave donors or hparams, so it must set clones = True.")
            stop = _column("stop", decision.stop, np.zeros(len(round.trials), bool))
        return Outcome(stop.tolist(), [], state)


class _Cloning(_WithRounds):
    """One that clones members, as PBT does."""

    clones = True
    most_waves = 1
    default_rank_by = "last"

    def __init__(
        self, scheduler: Any, spec: Algorithm, name: str, context: SchedulerContext
    ) -> None:
        super().__init__(scheduler, spec, name, context)
        self.space = mutable_forms(context, getattr(scheduler, "mutate", None))

    def compile(self, members: int) -> None:
        if hasattr(self._scheduler, "compile"):
            with users_code("the scheduler's compile", "scheduler"):
                self._scheduler.compile(members)

    def describe(self, trials_in_first_wave: int) -> list[str]:
        when = f"{len(self.rounds)} times"
        if isinstance(self.rounds, range):
            when = f"every {self.rounds.step:,} steps from step {self.rounds.start:,}"
        return [f"Rounds:   {self.name} {when}, mutating {', '.join(self.space) or 'nothing'}"]

    def obstacles(self) -> dict[str, str]:
        return {"trials": "a scheduler's population is fixed"}

    def decide(self, round: Round, state: JsonObject) -> Outcome:
        with calling(self._scheduler, "scheduler", "scheduler"):
            decision, state = self._ask(round, state)
            if decision.stop is not None:
                raise ConfigError("one that clones cannot stop members. Replace them instead.")
            places = np.arange(len(round.trials))
            donors = _column("donors", decision.donors, places)
            if not np.isin(donors, places).all() or (donors[donors] != donors).any():
                raise ConfigError("donors must be places in the round, of members that are kept.")
            if np.isnan(round.scores[donors[donors != places]]).any():
                raise ConfigError("a member without a score cannot be a donor.")
            copies = self._copies(round, donors.tolist(), decision)
        return Outcome([False] * len(places), copies, state)

    def _copies(self, round: Round, donors: list[int], decision: Decision) -> list[Copy]:
        given = {name: as_written(column) for name, column in (decision.hparams or {}).items()}
        for name, column in given.items():
            if name not in self.space:
                raise ConfigError(f"it may not change {name}. {suggest(name, self.space)}")
            if len(column) != len(donors):
                raise ConfigError(f"it must give {len(donors)} values of {name}, one a member.")
        copies = []
        for member, donor in enumerate(donors):
            inherited = {name: round.hparams[name][donor] for name in self.space}
            changed = {
                name: value_in(name, self.space[name], column[member])
                for name, column in given.items()
                if column[member] != inherited[name]
            }
            is_changed = inherited | changed != inherited and not np.isnan(round.scores[member])
            if donor != member or is_changed:
                copies.append(Copy(member, donor, inherited | changed))
        # Clones take what their donors had before those change their own values.
        return sorted(copies, key=lambda copy: copy.donor == copy.member)


def no_scheduler(total_steps: int, largest_rollout: int = 1) -> CheckedScheduler:
    """Lets all members train to the end."""
    return CheckedScheduler(total_steps, largest_rollout)


def scheduler_for(
    experiment: Experiment, space: SearchSpace, cheap_interval: int = 0
) -> CheckedScheduler:
    """The scheduler that the experiment names, or none."""
    total_steps, trials = experiment.total_steps, experiment.trials or 0
    # With no draws and no clones, no member can leave the included configs.
    reached = space.narrowed(range(len(space.included))) if experiment.trials == 0 else space

    def on_the_shortest_task(steps: int) -> int:
        """As a share of `total_steps`, by which rounds are placed."""
        return ceil_div(steps * total_steps, min(experiment.steps_by_task))

    if (spec := experiment.scheduler) is None:
        return no_scheduler(total_steps, on_the_shortest_task(reached.largest_rollout))
    name = built_in_name(spec, SCHEDULERS)
    source = SCHEDULERS[name] if name else resolve(spec.type)
    given = make(source, spec.settings, "scheduler")
    clones = getattr(given, "clones", False)
    if clones and experiment.tasks:
        raise ConfigError(
            "cannot be used with tasks. Its members copy each other's weights, which suit one "
            "task, and it finds a schedule for those weights and no config for all. Use halving, "
            "or run it on each task."
        )
    context = SchedulerContext(
        total_steps=total_steps,
        trials=trials + len(space.included),
        space=space.drawn,
        declared=space.declared,
        largest_rollout=on_the_shortest_task((space if clones else reached).largest_rollout),
        warm_up_steps=on_the_shortest_task(space.warm_up_steps),
        deterministic=experiment.run.deterministic,
        cheap_interval=cheap_interval,
    )
    ready = for_run(given, context, "scheduler")
    settings = getattr(ready, "settings", None)
    if callable(source) and ready is not given and is_dataclass(settings):
        spec = Algorithm(type=name or spec.type, **as_written(vars(settings)))
    kind = _Cloning if clones else _Stopping
    return kind(ready, spec, name or type(given).__name__, context)


def _before(total_steps: int, rounds: Sequence[int]) -> Sequence[int]:
    # A range stays one, as a run that only time will end may have billions of rounds.
    if isinstance(rounds, range) and rounds.step > 0:
        return rounds[: bisect.bisect_left(rounds, total_steps)]
    return [operator.index(step) for step in rounds if step < total_steps]


def _column(name: str, given: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    column = default if given is None else np.asarray(given)
    if (column.shape, column.dtype.kind) != (default.shape, default.dtype.kind):
        wanted = "bools" if default.dtype == bool else "integers"
        raise ConfigError(f"{name} must be {len(default)} {wanted}, one for each in the round.")
    return column
