"""manifest.json: what a run was started with, which a resume is held to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from jaxtune.core.types import JsonObject
from jaxtune.selection.race_sizes import RaceSizes

# Names among a manifest's `files`.
FIRST_AGENTS_DIGEST, OPPONENTS_DIGEST = "the agent of init_from", "the agent of eval.opponent"


class BudgetNotes(TypedDict):
    time: str
    earlier: list[str]  # the budgets that the run had spent before this one
    sizes_validation: bool  # whether the budget chooses `validate`, and not the user
    before: JsonObject | None  # the sizes before their latest correction


class Origin(TypedDict):
    """What a run began with, besides its experiment."""

    began_in: int  # the format of the release that started it
    files: dict[str, str]  # digests of the user's files
    task: JsonObject | None  # digests of the task's code and data
    given: list[str]  # the keys that were set, of those that a resume may keep
    old_defaults: list[str]  # the keys that are left out, and keep a value that is no default now
    accepted: list[str]  # the changes that a resume has accepted
    twins: dict[str, str]  # digests of the states of its compiled Gymnasium environments, by key


class Manifest(Origin):
    experiment: JsonObject  # with every default filled in
    draws: JsonObject  # kept, since another version of SciPy or NumPy might not repeat them
    sampler_states: JsonObject
    waves: list[int] | None  # the trials drawn in each, once some have been added to the search
    rounds: list[int]  # the scheduler's first ones
    budget: BudgetNotes | None
    earlier: list[Any]  # the runs of a warm start


@dataclass(frozen=True)
class Conventions:
    """What a run's numbers depend on, besides its experiment. A run keeps those it began with.

    Attributes:
        rescales_actions: a learner that spreads its actions over their range has them scaled to
            each agent's own bounds. Otherwise they are clipped.
        keeps_bytes: all arrays of uint8 are bytes in buffers. Otherwise only images are.
        mask_sources: the only places where an action mask is looked for, or None for all.
        exact_env_hparams: a name under ``hparams.env`` sets only the argument that it names.
        shares_episodes: members that may copy each other are evaluated on the same episodes, so
            that luck is not copied.
    """

    rescales_actions: bool = True
    keeps_bytes: bool = True
    mask_sources: Sequence[str] | None = None
    exact_env_hparams: bool = True
    shares_episodes: bool = True
    race_sizes: RaceSizes = field(default_factory=RaceSizes)
