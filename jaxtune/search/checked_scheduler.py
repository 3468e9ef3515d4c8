"""A scheduler as a run uses it: with its rounds and each of its decisions checked."""

import bisect
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.config.schema import Experiment
from jaxtune.core.errors import ConfigError, suggest, users_code
from jaxtune.core.parsing import shown
from jaxtune.core.sections import Settings, parse_settings
from jaxtune.core.types import JsonObject
from jaxtune.search.own import as_saved, built_in_name, calling, make_own, value_in
from jaxtune.search.protocols import Decision, Forms, Round, Scheduler
from jaxtune.search.schedulers.halving import Halving, HalvingScheduler
from jaxtune.search.schedulers.mfpbt import MFPBT, MfpbtScheduler
from jaxtune.search.schedulers.pb2 import PB2, Pb2Scheduler
from jaxtune.search.schedulers.pbt import PBT, PbtScheduler
from jaxtune.search.schedulers.timing import largest_rollout, mutable_forms
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import Config, SearchSpace

SCHEDULERS: dict[str, tuple[type[Settings], Callable[..., Scheduler]]] = {
    "pbt": (PBT, PbtScheduler),
    "pb2": (PB2, Pb2Scheduler),
    "mfpbt": (MFPBT, MfpbtScheduler),
    "halving": (Halving, HalvingScheduler),
}
"""By `type`: a dataclass of settings, and a class that takes (settings, experiment, space).

The class keeps them as its attribute `settings`, with their defaults filled in.
"""

_MOST_RUNGS = 10_000


class Copy(NamedTuple):
    """A member takes a donor's weights, or keeps its own, and goes on with these values."""

    member: int
    donor: int
    hparams: Config


class CheckedScheduler:
    """The experiment's scheduler. Without one, it has no rounds, and all train to the end.

    Attributes:
        spec: the experiment's `scheduler`, with its defaults filled in.
        rounds: the steps at which it decides.
        rungs: those at which trials may be stopped, and then the end.
        space: the ranges and choices that it may move members in.
    """

    def __init__(self, experiment: Experiment, space: SearchSpace) -> None:
        self.spec = spec = experiment.scheduler
        self.clones = self.stops = self.survivors_first = False
        self.rounds: Sequence[int] = []
        self.rungs = np.array([experiment.total_steps], np.int64)
        self.space: Forms = {}
        self.fewest_trials = 1
        if spec is None:
            return
        if name := built_in_name(spec, SCHEDULERS):
            settings, build = SCHEDULERS[name]
            self._scheduler = build(parse_settings(settings, spec.settings), experiment, space)
            self.spec = type(spec)(**as_written(self._scheduler.settings))  # type: ignore[attr-defined]
        else:
            self._scheduler = make_own(spec, "scheduler")
            if not all(hasattr(self._scheduler, method) for method in ("rounds", "decide")):
                problem = f"{shown(self._scheduler)} needs the methods rounds and decide."
                raise ConfigError(f"{problem} See jaxtune.Scheduler.")
        self.name = name or type(self._scheduler).__name__
        self.clones = bool(getattr(self._scheduler, "clones", False))
        self.stops = not self.clones
        self.fewest_trials = getattr(self._scheduler, "_fewest_trials", 2)
        self.survivors_first = self.stops and getattr(self._scheduler, "survivors_first", False)
        self.rounds = self._rounds_before(experiment.total_steps)
        self._check_rounds(largest_rollout(experiment, space, self.clones))
        if self.clones:
            self.space = mutable_forms(space, getattr(self._scheduler, "mutate", None))
        else:
            self.rungs = np.array([*self.rounds, experiment.total_steps], np.int64)

    def _rounds_before(self, total_steps: int) -> Sequence[int]:
        with users_code("the scheduler's rounds"):
            rounds = self._scheduler.rounds(total_steps)
            # A range stays one, as a run that only time will end may have billions of rounds.
            if isinstance(rounds, range) and rounds.step > 0:
                return rounds[: bisect.bisect_left(rounds, total_steps)]
            return [operator.index(step) for step in rounds if step < total_steps]

    def _check_rounds(self, rollout: int) -> None:
        if not self.rounds:
            raise ConfigError("no round comes before the run is over. Raise total_steps.")
        if not self.clones and len(self.rounds) > _MOST_RUNGS:
            raise ConfigError(f"it has over {_MOST_RUNGS:,} rounds. Space them further apart.")
        if (gap := np.diff([0, *self.rounds[:_MOST_RUNGS]]).min()) < rollout:
            raise ConfigError(
                f"a round comes {gap:,} steps after the one before, which is below the largest "
                f"rollout, {rollout:,} steps. Space them further apart, or lower n_steps or n_envs."
            )

    def survivors(self, trials: int, rounds: int) -> int:
        if not rounds or not hasattr(self._scheduler, "survivors"):
            return trials
        with users_code("the scheduler's survivors", "scheduler"):
            return min(max(int(self._scheduler.survivors(trials, rounds)), 1), trials)

    def compile(self, members: int) -> None:
        """Let a jitted scheduler compile now, so that it does not count as training."""
        if self.clones and hasattr(self._scheduler, "_compiled_for"):
            self._scheduler._compiled_for(members)

    def decide_stops(self, round: Round, state: JsonObject) -> tuple[list[bool], JsonObject]:
        """Whether each trial of the round stops, and the scheduler's next state."""
        with calling(self._scheduler, "scheduler", "scheduler"):
            decision, state = self._decide(round, state)
            if decision.donors is not None or decision.hparams is not None:
                raise ConfigError("it gave donors or hparams, so it must set clones = True.")
            stop = _column("stop", decision.stop, np.zeros(len(round.trials), bool))
        return stop.tolist(), state

    def decide_copies(self, round: Round, state: JsonObject) -> tuple[list[Copy], JsonObject]:
        """The changes, by places in the round, and the scheduler's next state."""
        with calling(self._scheduler, "scheduler", "scheduler"):
            decision, state = self._decide(round, state)
            if decision.stop is not None:
                raise ConfigError("one that clones cannot stop members. Replace them instead.")
            places = np.arange(len(round.trials))
            donors = _column("donors", decision.donors, places)
            if not np.isin(donors, places).all() or (donors[donors] != donors).any():
                raise ConfigError("donors must be places in the round, of members that are kept.")
            if np.isnan(round.scores[donors[donors != places]]).any():
                raise ConfigError("a member without a score cannot be a donor.")
            return self._copies(round, donors.tolist(), decision), state

    def _decide(self, round: Round, state: JsonObject) -> tuple[Decision, JsonObject]:
        state = as_saved(state)
        decision = self._scheduler.decide(_own_copy(round), state)
        if not isinstance(decision, Decision):
            raise ConfigError(f"decide must return a jaxtune.Decision, not {shown(decision)}.")
        return decision, as_saved(state)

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


def _column(name: str, given: ArrayLike | None, default: np.ndarray) -> np.ndarray:
    column = default if given is None else np.asarray(given)
    if (column.shape, column.dtype.kind) != (default.shape, default.dtype.kind):
        wanted = "bools" if default.dtype == bool else "integers"
        raise ConfigError(f"{name} must be {len(default)} {wanted}, one for each in the round.")
    return column


def _own_copy(round: Round) -> Round:
    """So that a scheduler may change the values in place, and hand them back."""
    hparams = {name: list(column) for name, column in round.hparams.items()}
    return replace(round, hparams=hparams, scores=round.scores.copy())
