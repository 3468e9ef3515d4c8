"""What jaxtune asks of a sampler, which draws configs, and of a scheduler, which steers training.

Both are plain Python that runs on the host. Each call gets a dict, `state`, to keep what it wants
to remember. It starts empty, may hold what JSON can, and survives a resume. NumPy arrays in it
come back as lists. The object's own attributes are not saved, so they are only for settings.

Scores are always such that higher is better: under ``eval.mode: min`` they are negated.

Only `propose`, or `rounds` and `decide`, are required. The built-in algorithms have no hooks but
those on this page. Any method may raise ConfigError to refuse the experiment.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.types import JsonObject
from jaxtune.space.forms import Choice, Range

Forms = Mapping[str, Range | Choice]
"""The range or the choice of each hyperparameter that is searched."""

Draw = Mapping[str, Any]
"""A value for each of them."""


class Trial(NamedTuple):
    """A config that has been trained. Read it by name, as it may gain fields.

    Attributes:
        score: the mean over its seeds of what `eval.rank_by` names, or NaN if it has none.
        rank: lower is better, and ties are equal. It also counts diverged seeds and early stops.
        excess: above 0 if it breaks `eval.constraints`, and below by the room that they leave it.
            Its score and rank are then below those of the feasible. It is -inf without any.
    """

    hparams: Draw
    score: float
    rank: int
    excess: float = -math.inf


@dataclass(frozen=True, kw_only=True)
class SamplerContext:
    """What a sampler is told of its run. Each draw makes one trial for every point of the grid.

    Attributes:
        algo: the experiment's `algo`, such as "ppo".
        space: what is searched. It may be empty.
        draws: how many the run will ask for in all.
        wave: `search.wave` in draws, if the experiment gives it.
        warm_start: whether `history` begins with earlier runs' trials, and if so whether all of
            them have scores that can be compared, or only ranks.
    """

    algo: object
    space: Forms
    draws: int
    wave: int | list[int] | None
    warm_start: Literal["scores", "ranks"] | None


class SearchEnded(ConfigError):
    """Raised by `propose` to end the search with the waves that it has drawn."""


class Sampler(Protocol):
    """Chooses the configs to try, a wave at a time.

    Attributes:
        uses_history: set it to False to be asked for all trials at once.
        uses_warm_start: whether it learns from other runs' trials; by default, if it uses
            history. If not, `search.warm_start` is refused.
        default_wave: the draws in a wave, if the experiment does not say. By default, an eighth
            of all, and at least 8.
    """

    uses_history: bool = True
    uses_warm_start: bool | None = None
    default_wave: int | None = None

    def for_run(self, context: SamplerContext) -> "Sampler":
        """The sampler to use in this run. Return a new one, as `self` may serve other runs."""
        return self

    def most_draws(self, space: Forms, wanted: int) -> int | None:
        """How many of the `wanted` draws it has, if it tries a fixed set of points.

        It is asked before `for_run`, and `trials` is lowered to match.
        """
        return None

    def propose(
        self,
        space: Forms,
        history: Sequence[Trial],
        n: int,
        rng: np.random.Generator,
        state: JsonObject,
    ) -> Sequence[Draw]:
        """Return `n` configs, each a dict with a value for every name in `space`.

        A number is rounded to the nearest value of its range, and must not lie outside it.
        `history` has the trials so far, oldest first. For the first wave it is empty, but for
        those of `search.warm_start`. If they were scored differently, they have only ranks.
        """


@dataclass(frozen=True, kw_only=True)
class SchedulerContext:
    """What a scheduler is told of its run.

    Attributes:
        trials: all of them, with the included ones.
        space: what is searched. `declared` has the declaration of every hyperparameter.
        largest_rollout: the most steps that one update can take a member. Rounds must be at least
            that far apart.
        warm_up_steps: those after which every member learns.
        deterministic: `run.deterministic`, for a scheduler that computes on a GPU.
        cheap_interval: the steps of training that pay for a round's evaluation on a Python
            environment. It is 0 on a compiled one, and if `eval.every` is set.
    """

    total_steps: int
    trials: int
    space: Forms
    declared: Mapping[str, Hyperparameter]
    largest_rollout: int
    warm_up_steps: int
    deterministic: bool
    cheap_interval: int = 0


@dataclass(frozen=True)
class Round:
    """What a scheduler is shown of n trials, or of one population of n members if it clones.

    Attributes:
        number: counts from 1.
        step: the step that all have reached, unless they diverged.
        trials: [n], their numbers.
        scores: [n], of an evaluation at this step. NaN is no score.
        ranks: [n], by `eval.rank_by`. Lower is better, ties are equal, and a lost seed ranks down.
        hparams: the n current values of each hyperparameter that varies.
        space: the range or the choice of those that the scheduler may change.
        entropy: numbers that belong to this round alone, for ``np.random.default_rng``.
    """

    number: int
    step: int
    trials: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    hparams: Mapping[str, Sequence[Any]]
    space: Forms
    entropy: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What becomes of the n in a round. By default, all go on as they are.

    Attributes:
        stop: bool [n], who stops for good. Only for a scheduler that does not clone.
        donors: int [n], the place in the round of the member whose weights and hyperparameters
            each one takes. Its own place keeps its own. A donor may not be replaced itself.
        hparams: for names in the round's `space`, the n values to go on with.
    """

    stop: ArrayLike | None = None
    donors: ArrayLike | None = None
    hparams: Mapping[str, Sequence[Any]] | None = None


class Scheduler(Protocol):
    """Looks at the scores at fixed steps, and stops trials or clones members.

    One that stops is shown the trials of a wave that it has not stopped, and has one `state` for
    the whole run. One that clones is shown each population in turn, with a `state` for each: the
    members of one seed and one structure.

    Attributes:
        clones: whether it decides `donors` and `hparams`, as PBT does, in place of `stop`.
        mutate: the names in the rounds' `space`. By default, all that can change in training.
        survivors_first: whether a trial that was stopped ranks below those that went on, whatever
            its score. That suits a rule that stops the worst, but not one that stops plateaus.
        fewest_trials: that it can work with. A `budget` plans no smaller wave.
    """

    clones: bool = False
    mutate: Sequence[str] | None = None
    survivors_first: bool = False
    fewest_trials: int = 2

    def for_run(self, context: SchedulerContext) -> "Scheduler":
        """The scheduler to use in this run. Return a new one, as `self` may serve other runs.

        If that has a dataclass as its `settings`, the fields are written to config.yaml as this
        class's arguments. So a default that follows from the run is on record.
        """
        return self

    def rounds(self, total_steps: int) -> Sequence[int]:
        """The steps at which to decide, in order. Those from `total_steps` on are left out."""

    def decide(self, round: Round, state: JsonObject) -> Decision:
        """Choose who goes on, from whose weights, and with what values."""

    def survivors(self, trials: int, rounds: int) -> int:
        """About how many of `trials` are left after that many `rounds`.

        It sets the cost that a dry run shows, and how narrow the groups are that train together.
        Stopping saves time only where it empties a group.
        """
        return trials

    def compile(self, members: int) -> None:
        """Prepare to clone in a population of this size, so that this is not timed as training."""
        return  # which makes it optional
