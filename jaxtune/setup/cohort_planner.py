"""From a structure to its cohort: the learner, the workload and the layout."""

import math
from dataclasses import replace

import jax
import numpy as np

from jaxtune.config.references import resolve
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import LARGEST_INT, by_name
from jaxtune.core.parsing import to_seconds
from jaxtune.engine.blueprint import Blueprint
from jaxtune.engine.evaluate import Scoring
from jaxtune.engine.global_state import GlobalState, global_state_in
from jaxtune.engine.layout import Layout
from jaxtune.engine.policies import Policies
from jaxtune.engine.workload import LoopSizes, Workload
from jaxtune.envs.base import Environment
from jaxtune.envs.varied import TASK_INDEX
from jaxtune.learners.in_experiment import blaming_users_code, constructor_values, shared_values
from jaxtune.learners.protocol import Learner
from jaxtune.setup.cohorts import Cohort
from jaxtune.setup.hardware import Hardware
from jaxtune.setup.learner_spec import LearnerSpec
from jaxtune.space.forms import Range, draw
from jaxtune.space.search_space import Config, SearchSpace
from jaxtune.task.task_groups import TaskGroup, on_task

_PROBES = 256


def _global_size(global_state: GlobalState | None) -> Config:
    """The argument that a learner's constructor gets only if it `takes_global_state`."""
    return {"global_size": global_state.size} if global_state else {}


class CohortPlanner:
    """Makes cohorts. Their bounds and constants come from the space, never from the draws."""

    def __init__(
        self, spec: LearnerSpec, space: SearchSpace, group: TaskGroup, hardware: Hardware
    ) -> None:
        """`space` is the spec's, or as much of it as these cohorts can reach."""
        self._spec, self._learner, self._space, self._hardware = spec, spec.learner, space, hardware
        self._group = group
        self._constants: Config = {}
        self._traced: dict[str, jax.ShapeDtypeStruct] = {}
        self._largest: Config = {}
        self._values = constructor_values(spec.learner, space)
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

    def in_shifts(self, structure: Config, size: int, fewest: int) -> Cohort:
        """A cohort of `size` members, of which `fewest` will be left at the end."""
        blueprint = self._blueprint(structure, size)
        with under("run", "max_memory"):
            layout = self._hardware.fitting(blueprint, fewest).in_shifts(size)
        return self._cohort(structure, size, blueprint, layout)

    def for_cloning(self, structure: Config, size: int) -> Cohort:
        """A cohort whose members copy each other, and so must all be on the devices together."""
        blueprint = self._blueprint(structure, size).with_cloning()
        with under("run", "max_memory"):
            layout = self._hardware.fitting(blueprint, size).together(size)
        return self._cohort(structure, size, blueprint, layout)

    def _cohort(self, structure: Config, size: int, blueprint: Blueprint, layout: Layout) -> Cohort:
        workload = blueprint.steps.workload
        sizes = shared_values(self._values) | self._largest
        sizes |= {"n_envs": workload.width, "tile": workload.loops.tile}
        sizes |= _global_size(workload.global_state)
        return Cohort(structure, self._group.tasks, size, sizes, blueprint, layout)

    def _blueprint(self, structure: Config, size: int) -> Blueprint:
        with on_task(self._spec.experiment, self._group.tasks[0]), under("hparams"):
            env = self._group.envs.for_structure(structure)
            own, settings = by_name(self._learner.hyperparameters), {}
            for name in (name for name in structure if name in own):
                with under(name):
                    settings[name] = resolve(structure[name])
            with blaming_users_code(self._learner, settings):
                workload = self._workload(env, settings | self._largest | self._values)
                devices = min(size, len(self._hardware.devices))
                strategy = self._hardware.strategy.on_devices(devices)
                return Blueprint.of(workload, strategy, self._group.total_steps)

    def _as_played(self, env: Environment) -> tuple[Environment, Scoring]:
        """Training and scoring, with actions scaled to each agent's bounds if the learner asks."""
        scoring, scales = self._group.envs.scoring, self._learner.scales_actions
        if scales and self._spec.conventions.rescales_actions:
            env = env.with_rescaled_actions()
        if env.spaces.rescaled:
            scoring = replace(scoring, env=scoring.env.with_rescaled_actions())
        return env, scoring

    def _workload(self, env: Environment, settings: Config) -> Workload:
        env, scoring = self._as_played(env)
        global_state = None
        if self._learner.takes_global_state(settings):
            env = env.with_global_state(to_seconds(self._spec.experiment.run.env_timeout))
            global_state = global_state_in(env)
        length = self._space.rollout_length
        n_envs, n_steps = settings["n_envs"], settings[length]
        width = n_envs * Policies.of(env.agent_axis).agents
        if width * n_steps > LARGEST_INT // 2:
            problem = f"a rollout of {width * n_steps:,} samples is too long."
            raise ConfigError(f"{problem} Reduce {length} or n_envs.", (length,))

        spaces = env.spaces
        if not self._spec.conventions.keeps_bytes:
            spaces = spaces.with_bytes(spaces.are_images)

        def make(tile: int) -> Learner:
            hparams = settings | {"n_envs": width} | _global_size(global_state)
            return self._learner(spaces.observed, spaces.chosen, tile=tile, **hparams)

        probes, strategy = self._probes(), self._hardware.strategy
        observed = math.prod(env.spaces.observed.shape)
        tile = strategy.choose_tile(make, probes, length, observed)
        learner = make(tile)
        if np.max(learner.n_pieces(probes | {length: n_steps})) > LARGEST_INT // 2:
            raise ConfigError("an update takes too many steps. Reduce n_epochs or n_steps.")
        fine_tunes = self._spec.pretrained_agent is not None
        learner.suit_run(fine_tunes=fine_tunes, pads_actions=env.used_actions is not None)
        loops = LoopSizes(
            largest={
                name: self._space.declared[name].encode(x) for name, x in self._largest.items()
            },
            lengths=probes[length],
            pieces=learner.n_pieces(probes),
            most_pieces=learner.most_pieces(self._corners()),
            tile=tile,
            shortest_span=strategy.shortest_span,
        )
        traced = dict(self._traced)
        if len(self._group.tasks) > 1:
            traced[TASK_INDEX] = jax.ShapeDtypeStruct((), np.int32)
        return Workload(env, learner, n_envs, self._constants, traced, loops, scoring, global_state)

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
