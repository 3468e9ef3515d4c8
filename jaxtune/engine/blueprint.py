"""Where the engine's three choices are made, each as an object, and a program is put together.

The hardware has a `Strategy`, an environment has a `Driver`, and a learner has an `Experience`.
A new kind of any of them is a subclass, and a line here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import jax

from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError
from jaxtune.engine import cloning, copying
from jaxtune.engine.accelerator.strategy import Accelerator
from jaxtune.engine.compiled.driver import CompiledDriver
from jaxtune.engine.cpu.native import NativeCpu
from jaxtune.engine.cpu.strategy import Cpu
from jaxtune.engine.devices import backend, distributed, machine
from jaxtune.engine.driver import Driver
from jaxtune.engine.experience import Experience, RolloutBuffers
from jaxtune.engine.hosted.driver import HostDriver
from jaxtune.engine.layout import Layout
from jaxtune.engine.memory import Footprint
from jaxtune.engine.phase import Phase
from jaxtune.engine.program import Program
from jaxtune.engine.replay.experience import ReplayBuffers
from jaxtune.engine.shapes import bytes_of
from jaxtune.engine.steps import Steps
from jaxtune.engine.strategy import Strategy
from jaxtune.engine.workload import Workload
from jaxtune.envs.base import Environment
from jaxtune.envs.episodes import CompiledEnv
from jaxtune.envs.host.env import HostEnv
from jaxtune.learners.protocol import Learner
from jaxtune.native import library


def strategy_for(device: jax.Device, plan: str, kernels: str) -> Strategy:
    """The one that `run.plan` and `run.kernels` name. Each plan runs on any device.

    Raises Unavailable, if it would have native kernels and they cannot be built.
    """
    is_cpus = device.platform == "cpu" if plan == "auto" else plan == Cpu.name
    if is_cpus and device.platform == "cpu" and kernels != "xla":
        cores = machine.usable_cores() * distributed.size()
        return NativeCpu(library.widest(), cores if kernels == "auto" else 1)
    if kernels == "native":
        problem = "native kernels serve only the plan blocks, on a CPU. Use auto."
        raise ConfigError(problem, ("run", "kernels"))
    return Cpu() if is_cpus else Accelerator(backend.multiprocessors(device))


def driver_for(env: Environment) -> Driver:
    if isinstance(env, HostEnv):
        return HostDriver(env)
    assert isinstance(env, CompiledEnv)
    return CompiledDriver(env)


def experience_for(learner: Learner) -> type[Experience]:
    return ReplayBuffers if learner.uses_replay else RolloutBuffers


@dataclass(frozen=True, eq=False)
class Blueprint:
    """All that a program is made from, but for its layout and its devices."""

    steps: Steps
    strategy: Strategy
    driver: Driver
    scoring_driver: Driver
    footprint: Footprint
    extras: tuple[Callable[[Steps, Layout], Phase], ...] = ()

    @classmethod
    def of(cls, workload: Workload, strategy: Strategy, total_steps: int) -> "Blueprint":
        """This traces each step once, so errors in a user's code show here."""
        kind = experience_for(workload.learner)
        workload = replace(workload, traced={**workload.traced, **kind.traced})
        strategy.adapt(workload.learner)
        driver, scoring_driver = driver_for(workload.env), driver_for(workload.scoring.env)
        steps = driver.steps(kind(workload, total_steps))
        footprint = strategy.footprint(steps, _footprint(steps, driver, scoring_driver))
        return cls(steps, strategy, driver, scoring_driver, footprint)

    def with_cloning(self) -> "Blueprint":
        """For populations that can `clone`. All their members must be on the devices together."""
        footprint = replace(self.footprint, cloning=cloning.COPIES * self.footprint.state)
        return replace(self, footprint=footprint, extras=(cloning.phase,))

    @property
    def cheap_steps(self) -> int:
        """So many training steps usually take seconds."""
        return min(self.driver.cheap_steps, self.steps.experience.cheap_steps)

    def layout(self, devices: int, members: int, widest: int) -> Layout:
        """In groups of at most about `widest`, as far as the driver allows."""
        devices = min(devices, members)
        per_device = ceil_div(members, devices)
        return self.driver.layout(self.steps, self.strategy, devices, per_device, widest)

    def program(
        self, layout: Layout, devices: Sequence[jax.Device], deterministic: bool = False
    ) -> Program:
        steps, strategy = self.steps, self.strategy
        phases = [
            *steps.experience.phases(steps.shapes.replay, layout.slots),
            self.scoring_driver.evaluation_phase(steps, strategy, layout),
            copying.phase(steps, layout),
            *(extra(steps, layout) for extra in self.extras),
            *self.driver.training_phases(steps, strategy, layout),
        ]
        return Program(steps, strategy, layout, phases, devices, deterministic)


def _footprint(steps: Steps, driver: Driver, scoring_driver: Driver) -> Footprint:
    workload, shapes = steps.workload, steps.shapes
    evaluating, host_bytes = scoring_driver.evaluation_bytes(steps)
    all_params = {id(env.params): env.params for env in (workload.env, workload.scoring.env)}
    buffers = workload.policies.count * bytes_of(shapes.buffers)
    return Footprint(
        state=bytes_of(shapes.member),
        buffers=buffers,
        acting=shapes.acting_bytes,
        reviewing=shapes.reviewing_bytes,
        learning=shapes.learning_bytes,
        evaluating=evaluating,
        shared=bytes_of(jax.eval_shape(lambda x: x, all_params)),
        policies=workload.policies.count,
        kept=driver.kept_bytes(buffers),
        processes=driver.host_bytes(workload.n_envs) + host_bytes,
        replay=bytes_of(shapes.replay),
    )
