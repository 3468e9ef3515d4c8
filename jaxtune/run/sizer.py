"""What chooses how many trials a run has."""

from collections.abc import Callable

from jaxtune.run.state import RunState
from jaxtune.run.trainer import Trainer
from jaxtune.setup.job import Sizes
from jaxtune.setup.spec import Spec

TrainerFor = Callable[[Spec], Trainer]


class Sizer:
    """Keeps the sizes that the experiment gives. `run.budget` has one that chooses them.

    Attributes:
        seconds_before_training: what choosing the first sizes took.
    """

    seconds_before_training = 0.0

    def first_sizes(self, spec: Spec, trainer_for: TrainerFor) -> tuple[Spec, Trainer]:
        """The spec that the run starts with, and what will train it."""
        return spec, trainer_for(spec)

    def after_wave(self, state: RunState, done: int) -> Sizes:
        """The sizes to go on with, when so many waves are `done`."""
        return state.sizes

    def describe(self) -> list[str]:
        """Its lines in a dry run."""
        return []
