"""What a kind of environment supplies to the engine, and to whoever plans a run."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from jaxtune.engine.evaluate import EpisodeStats, EvalAgent, EvalPolicy, Frame
from jaxtune.engine.experience import Experience
from jaxtune.engine.layout import Layout
from jaxtune.engine.phase import Phase
from jaxtune.engine.population import Evaluator, Rollout
from jaxtune.engine.program import Program
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Strategy
from jaxtune.envs.host.workers import Workers
from jaxtune.gpu.counting import Block, Count


class Driver(ABC):
    """Runs one environment. A run that is scored on another has a second driver for that."""

    on_host: bool
    """For the run's summary: whether its steps are timed on the host, and not estimated."""
    cheap_steps: int
    """So many training steps usually take seconds. It is no timing, so that runs repeat."""
    free_steps: int
    """So many steps of an evaluation take no time to speak of."""
    play_off_share: float
    """Of a budget, what the play-off usually takes."""
    most_threads = sys.maxsize
    """So many populations may train at one time."""
    free_members = sys.maxsize
    """Its environments take little longer for so many members than for one."""

    def check_processes(self, processes: int) -> None:
        """Raise ConfigError if a run on it cannot have so many."""
        return

    # Training

    @abstractmethod
    def steps(self, experience: Experience) -> Steps: ...

    def layout(
        self, steps: Steps, strategy: Strategy, devices: int, per_device: int, widest: int
    ) -> Layout:
        return strategy.layout(steps, devices, per_device, widest)

    @abstractmethod
    def training_phases(self, steps: Steps, strategy: Strategy, layout: Layout) -> list[Phase]: ...

    @abstractmethod
    def rollout(self, program: Program, workers: Workers) -> Rollout:
        """For one population."""

    def kept_bytes(self, buffers: int) -> int:
        """Of a member's rollout `buffers`, those that stay on the device between calls."""
        return 0

    def host_bytes(self, copies: int) -> int:
        """What so many copies of the environment take on the host."""
        return 0

    @abstractmethod
    def kernels(self, program: Program) -> tuple[Block, int, Count | None]:
        """On a GPU: a group's turn of updates, the updates in it, and any call at each step."""

    # Evaluation

    @abstractmethod
    def evaluation_phase(self, steps: Steps, strategy: Strategy, layout: Layout) -> Phase: ...

    @abstractmethod
    def evaluator(
        self, program: Program, workers: Workers, between_calls: Callable[[], None]
    ) -> Evaluator:
        """For one population. `between_calls` may raise to give up."""

    @abstractmethod
    def evaluation_bytes(self, steps: Steps) -> tuple[int, int]:
        """What evaluating one member takes: on its device at each step, and on the host."""

    @abstractmethod
    def play(
        self, policy: EvalPolicy, agent: EvalAgent, strategy: Strategy, seed: int, workers: Workers
    ) -> EpisodeStats:
        """The episodes [1, episodes] of one stored agent. A failure raises RunError."""

    @abstractmethod
    def frames(self, policy: EvalPolicy, agent: EvalAgent, seed: int) -> Iterator[Frame]:
        """One more episode of that agent, as the environment draws it."""
