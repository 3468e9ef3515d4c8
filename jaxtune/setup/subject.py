"""What an experiment trains, as it is made and checked before the search is settled."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from jaxtune.config.schema import Experiment
from jaxtune.setup.spec import Spec
from jaxtune.setup.task_digest import TaskDigest
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.manifest import Conventions


class Subject(NamedTuple):
    """A learner with its environments, or a training function.

    Attributes:
        experiment: with all filled in that follows from it.
        spec: makes its kind of spec, from the fields that all have.
        changed: the parts of its `task` that differ from those of a stored run.
        given, removed: as `setup.inherited` gives them.
        agents: the digests of other runs' agents, by their names in messages.
        cheap_interval: as `cheap_interval_for` gives.
        twins, lines, lasting: as in `Compiling`.
    """

    experiment: Experiment
    spec: Callable[..., Spec]
    space: SearchSpace
    conventions: Conventions
    task: TaskDigest
    changed: list[str]
    given: list[str]
    removed: list[str]
    warnings: Sequence[str]
    agents: Mapping[str, str] = {}
    cheap_interval: int = 0
    twins: Mapping[str, str] = {}
    lines: Sequence[str] = ()
    lasting: Sequence[str] = ()
