"""Cohorts: the members that share a structure, and so one compiled program."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxtune.config.references import resolve
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import LARGEST_INT, by_name
from jaxtune.engine.layout import (
    VMAP,
    Plan,
    choose_pieces_per_loop,
    choose_tile,
    few_pieces_of,
    share_learning,
)
from jaxtune.engine.member import PlayedEnv, Scoring, Workload
from jaxtune.engine.memory import Footprint, MemoryLimit, footprint_of
from jaxtune.engine.policies import Policies
from jaxtune.learners.in_experiment import blaming_users_code, constructor_values, shared_values
from jaxtune.learners.protocol import Learner
from jaxtune.learners.registry import learner_of
from jaxtune.setup.conventions import Conventions
from jaxtune.setup.hardware import Hardware
from jaxtune.space.forms import Range, draw
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.task.environments import Environments

_PROBES = 256
_OF_A_NEW_RUN = Conventions()


@dataclass(frozen=True, eq=False)
class Cohort:
    """The members of one structure.

    Attributes:
        size: the most that train in one wave. Fewer slots than that mean shifts.
        learner_sizes: the arguments of its constructor, where they are not the structure's.
    """

    structure: Config
    size: int
    learner_sizes: Config
    workload: Workload
    footprint: Footprint
    plan: Plan
    first_device: int = 0
    conventions: Conventions = _OF_A_NEW_RUN

    @property
    def devices(self) -> range:
        return range(self.first_device, self.first_device + self.plan.devices)


def resident_bytes(cohorts: Collection[Cohort]) -> Counter[int]:
    """What the members of a shift hold on each device."""
    resident: Counter[int] = Counter()
    for cohort in cohorts:
        each = cohort.footprint.resident(cohort.plan) // cohort.plan.devices
        resident.update(dict.fromkeys(cohort.devices, each))
    return resident


def memory_of(cohorts: Collection[Cohort], room: MemoryLimit) -> int:
    """The bytes of a shift that count against the limit.

    All of its members are held at once, but on each device its cohorts take turns.
    """
    working: Counter[int] = Counter()
    for cohort in cohorts:
        each = cohort.footprint.working(cohort.plan) // cohort.plan.devices
        working |= Counter(dict.fromkeys(cohort.devices, each))
    by_device = (resident_bytes(cohorts) + working).values()
    return max(by_device) if room.are_separate else sum(by_device)


def checkpoints_of(cohorts: Collection[Cohort]) -> int:
    """The bytes that saving or loading a shift takes on the host."""
    return sum(cohort.footprint.checkpoints(cohort.plan) for cohort in cohorts)


class CohortPlanner:
    """Makes cohorts. Their bounds and constants come from the space, never from the draws."""

    def __init__(
        self,
        learner: type[Learner],
        envs: Environments,
        hardware: Hardware,
        fine_tunes: bool,
        total_steps: int,
        space: SearchSpace,
        conventions: Conventions = _OF_A_NEW_RUN,
    ) -> None:
        self._conventions, learner = conventions, learner_of(learner)
        self._learner, self._envs, self._space = learner, envs, space
        self._hardware, self._fine_tunes = hardware, fine_tunes
        self._total_steps, self._uses_replay = total_steps, learner.uses_replay
        self._constants: Config = {}
        self._traced: dict[str, jax.ShapeDtypeStruct] = {}
        self._largest: Config = {}
        self._values = constructor_values(learner, space)
        for name, declared in space.declared.items():
            if declared.kind == "structure":
                continue
            reach = space.reach(name)
            # A shared float is traced too, so that another value finds the same program cached.
            if len(reach) == 1 and (declared.type is not float or reach == [None]):
                self._constants[name] = declared.encode(reach[0])
            else:
                self._traced[name] = jax.ShapeDtypeStruct((), declared.dtype)
            if declared.kind == "loop":
                self._largest[name] = max(reach, key=declared.encode)

    def plan(self, structure: Config, size: int, fewest: int, clones: bool) -> Cohort:
        """A cohort of `size` members, of which `fewest` will be left at the end."""
        with under("hparams"):
            env, own = self._envs.for_structure(structure), by_name(self._learner.hyperparameters)
            settings = {
                name: self._resolved(name, x) for name, x in structure.items() if name in own
            }
            with blaming_users_code(self._learner, settings):
                workload = self._workload(env, settings | self._largest | self._values)
                footprint = footprint_of(workload, clones)
        plan = self._hardware.plan_for(workload, footprint, size, fewest)
        sizes = shared_values(self._values) | self._largest
        sizes |= {"n_envs": workload.width, "tile": workload.tile}
        return Cohort(structure, size, sizes, workload, footprint, plan, 0, self._conventions)

    @staticmethod
    def _resolved(name: str, value: object) -> object:
        with under(name):
            return resolve(value)

    def _as_played(self, env: PlayedEnv) -> tuple[PlayedEnv, Scoring]:
        """Training and scoring, with actions scaled to each agent's bounds if the learner asks."""
        scoring, scales = self._envs.scoring, self._learner.scales_actions
        if scales and self._conventions.rescales_actions:
            env = env.with_rescaled_actions()
        if env.spaces.rescaled:
            scoring = replace(scoring, env=scoring.env.with_rescaled_actions())
        return env, scoring

    def _workload(self, env: PlayedEnv, settings: Config) -> Workload:
        env, scoring = self._as_played(env)
        length = self._space.rollout_length
        n_envs, n_steps = settings["n_envs"], settings[length]
        width = n_envs * Policies.of(env.agent_axis).seats
        if width * n_steps > LARGEST_INT // 2:
            problem = f"a rollout of {width * n_steps:,} samples is too long."
            raise ConfigError(f"{problem} Reduce {length} or n_envs.", (length,))

        spaces = env.spaces
        if not self._conventions.keeps_bytes:
            spaces = spaces.with_bytes(spaces.are_images)

        def make(tile: int) -> Learner:
            hparams = settings | {"n_envs": width}
            return self._learner(spaces.observed, spaces.chosen, tile=tile, **hparams)

        probes = self._probes()
        observed = math.prod(env.spaces.observed.shape)
        tile = choose_tile(self._hardware.plan_name, make, probes, length, observed)
        learner = make(tile)
        if np.max(learner.n_pieces(probes | {length: n_steps})) > LARGEST_INT // 2:
            raise ConfigError("an update takes too many steps. Reduce n_epochs or n_steps.")
        learner.suit_run(fine_tunes=self._fine_tunes, pads_actions=env.used_actions is not None)
        on_accelerator = self._hardware.plan_name == VMAP
        if on_accelerator:
            learner.suit_accelerator()
        traced, capacity, few_pieces = self._traced, 0, None
        if self._uses_replay:
            traced = traced | {"total_steps": jax.ShapeDtypeStruct((), np.float32)}
            buffer_size = self._space.declared["buffer_size"].encode(settings["buffer_size"])
            most_steps = ceil_div(self._total_steps, n_envs) + n_steps
            capacity = int(min(max(buffer_size // width, 1), most_steps))
            few_pieces = few_pieces_of(learner, self._corners())
        workload = Workload(
            env,
            learner,
            n_envs,
            n_steps,
            self._constants,
            traced,
            tile,
            on_accelerator,
            choose_pieces_per_loop(learner, probes) if on_accelerator else 1,
            share_learning(learner, probes, length),
            scoring,
            capacity,
            few_pieces,
        )
        if not capacity:
            return workload
        # An episode's first frame may take a row too, and every step may start an episode.
        most_rows = most_steps * workload.rows_per_step
        if most_rows == most_steps:
            return workload
        return replace(workload, capacity=int(min(max(buffer_size // width, 1), most_rows)))

    def _corners(self) -> Config:
        """Every combination of the loop hyperparameters' bounds and listed values."""
        loops = {n: d for n, d in self._space.declared.items() if d.kind == "loop"}
        reaches = [[*map(d.encode, self._space.reach(name))] for name, d in loops.items()]
        return self._constants | dict(zip(loops, np.meshgrid(*reaches, sparse=True), strict=True))

    def _probes(self) -> Config:
        """Hyperparameters spread over the space, the same whatever the experiment's seed."""
        rng, probes = np.random.default_rng(0), dict(self._constants)
        for name in self._traced:
            form, pool = self._space.forms[name], self._space.reach(name)
            if isinstance(form, Range):
                pool = [draw(form, unit) for unit in np.arange(_PROBES) / _PROBES]
            probes[name] = rng.choice([self._space.declared[name].encode(v) for v in pool], _PROBES)
        return probes
