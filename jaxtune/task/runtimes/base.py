"""What setting up a run asks of an environment, and each kind answers in its own way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from jaxtune.config.schema import EnvSpec, Run
from jaxtune.envs.base import Environment
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.episodes import TwinEnv
from jaxtune.space.search_space import Config
from jaxtune.task.declarations import Written
from jaxtune.task.hparams import EnvHparams
from jaxtune.task.masking import Masking

SECONDS_THOROUGHLY = 2.0
"""Of one random play in ``jaxtune check-env``."""


class Runtime(ABC):
    """An environment that has been made, with the ways to check it and to vary it.

    The checks also settle what only playing shows, such as whether `env` applies a mask.

    Attributes:
        env: as the experiment names it, without ``hparams.env``.
        guesses_teams: whether only its agents' names say who is in which team.
        can_be_compiled: whether it is Python, and so may have a `twin`.
    """

    spec: EnvSpec
    env: Environment
    guesses_teams: bool
    can_be_compiled = False

    @abstractmethod
    def check_thoroughly(self) -> Iterator[Finding]:
        """For ``jaxtune check-env``."""

    @abstractmethod
    def check_quickly(self, run: Run, masking: Masking) -> Iterator[Finding]:
        """Before a run."""

    def check_again(self, run: Run, masking: Masking) -> Iterator[Finding]:
        """For one that has scored a run: at least the checks that settle something."""
        return self.check_quickly(run, masking)

    def idle_params(self) -> list[str]:
        """A fault for each number in ``env.params`` that makes no difference."""
        return []

    def twin(
        self, hparams: EnvHparams | None, metrics: Sequence[str], may_be_slow: bool
    ) -> TwinEnv:
        """It compiled, with these keys of its info, once the checks have run. Raises Refusal."""
        raise NotImplementedError

    def shared_with(
        self, others: Sequence["Runtime"], written: Written
    ) -> Callable[[Config], Environment] | None:
        """The environment of each structure that serves these `others` too, if there is one.

        A member picks its task by TASK_INDEX, which is 0 for this one.
        """
        return None

    @abstractmethod
    def vary(self, written: Written) -> EnvHparams:
        """Declare the names under ``hparams.env``, or refuse them."""
