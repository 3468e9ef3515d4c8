"""What the loop asks of whatever trains its members. `run.training` has the real ones."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.run.checkpointer import Checkpointer, SavedShift
from jaxtune.run.snapshots import CopyAgents, Snapshot
from jaxtune.run.state import RunState
from jaxtune.selection.objective import Episodes
from jaxtune.setup.job import Costs


class Evaluated(NamedTuple):
    """The `episodes` that the members of these `rows` played, and their further `metrics`.

    `copy_agents` serves until they train on.
    """

    rows: np.ndarray
    episodes: Episodes
    metrics: Mapping[str, np.ndarray]
    copy_agents: CopyAgents = lambda rows: ()


class Shift(Protocol):
    """Members that train together. It tells the run state how far they have got."""

    rows: np.ndarray

    def train(self) -> None:
        """For some seconds, towards the run state's `targets`."""

    def evaluate(self) -> Iterable[Evaluated]:
        """Score every member that awaits that. Record each result before taking the next."""

    def clone(self, donor_of: np.ndarray) -> None:
        """Follow the copies that the run state has recorded. `donor_of` is for all its members."""

    def save(self, replay_folder: Path) -> SavedShift:
        """Copy the members' state for a checkpoint, and write what is too large to copy."""

    def close(self) -> None: ...


class Agent(NamedTuple):
    """A member that has trained, by its `row` in a run state, and where it has been saved.

    With a `snapshot`, it is the policy that the member had then.
    """

    state: RunState
    checkpointer: Checkpointer
    row: int
    snapshot: Snapshot | None = None

    @property
    def task(self) -> int:
        return int(self.state.members.task[self.row])


class Played(NamedTuple):
    """The `episodes` that each of some `agents` played in one of the `batches`.

    Both are places in the lists that were asked for. An agent that failed is not `is_sound`.
    """

    agents: np.ndarray
    batches: np.ndarray
    episodes: Episodes
    is_sound: np.ndarray


Play = Callable[[Sequence[int], range], Iterator[Played]]
"""Plays some agents on the batches of episodes that have these numbers, which all agents share."""


class Trainer(Protocol):
    """Trains the jobs of one run.

    Attributes:
        metrics: the names of what an evaluation gives besides episodes, as in metrics.csv.
        hardware: what it trains on, in words.
        notes: what every checkpoint says of the learner and the environment.
    """

    metrics: list[str]
    costs: Costs
    hardware: str
    notes: JsonObject

    def running(self, check_interrupts: Callable[[], None]) -> AbstractContextManager[None]:
        """Hold what training needs, such as worker processes.

        `check_interrupts` raises Interrupted, so call it only where the run can be saved. Every
        process must call it at the same points.
        """

    def shifts(self, state: RunState, trials: Sequence[int]) -> list[np.ndarray]:
        """The members of `trials`, in the groups that can train together."""

    def is_compiled(self, state: RunState, rows: np.ndarray) -> bool: ...

    def compile(self, state: RunState, rows: np.ndarray) -> None: ...

    def start(self, state: RunState, rows: np.ndarray, saved: Checkpointer | None) -> Shift:
        """One of the `shifts`, whose members go on from where they were `saved`."""

    def check_saved(self, state: RunState, saved: Checkpointer) -> None:
        """Raise ConfigError unless the members that have more to train can be loaded."""

    def has_new_episodes(self, agent: Agent) -> bool:
        """Whether its environment can give others than those that it has been scored on."""
        return True

    def playing(self, agents: Sequence[Agent]) -> AbstractContextManager[Play]:
        """For a play-off among the `agents`."""

    def confirm(self, agents: Sequence[Agent]) -> None:
        """Raise RunError unless each twin agrees with its original on these agents' episodes."""

    def play_original(self, agent: Agent, batches: int, episodes: int) -> Episodes | None:
        """New ones, [batches, episodes], in the original of any twin that gives the scores."""
        return None

    def summary(self, state: RunState) -> JsonObject:
        """What summary.json says of the machine and the programs."""
