"""From an experiment to a study: checked, drawn and planned, with nothing compiled or written."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxtune.config.references import anchored, is_in_memory, is_reference, references_in, resolve
from jaxtune.config.schema import EnvSpec, Experiment, default_name, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.space import Config, Space
from jaxtune.engine import backend
from jaxtune.engine.member import Scoring
from jaxtune.engine.memory import cannot_stay_together
from jaxtune.engine.plan import BLOCKS, VMAP
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.protocol import Box
from jaxtune.envs.registry import gymnax_id, make_env
from jaxtune.errors import ConfigError, under, warn
from jaxtune.learners.protocol import Learner
from jaxtune.learners.registry import LEARNERS
from jaxtune.learners.static import ceil_div
from jaxtune.parsing import shown, to_bytes, to_option
from jaxtune.search.sampling import count_trials, draw_configs
from jaxtune.tuning.cohorts import Cohort, CohortPlanner, Hardware, group_by_structure
from jaxtune.tuning.manifest import (
    Manifest,
    check_carries_on,
    use_stored_draws,
    with_stored_defaults,
)
from jaxtune.tuning.scheduling import check_populations, filled_scheduler
from jaxtune.tuning.timetable import Timetable

_EVALUATIONS = 10
_EPISODE_LIMIT = 10_000
_MANY_STRUCTURES = 16
_LARGE_OVERSHOOT = 0.1


class Part(NamedTuple):
    """Members of one cohort that train together."""

    cohort: Cohort
    members: np.ndarray


@dataclass(frozen=True)
class Study:
    """Member m is seed ``m % seeds`` of trial ``m // seeds``.

    Attributes:
        experiment: with every default filled in.
        waves: what is on the devices together, one wave after another.
    """

    experiment: Experiment
    space: Space
    configs: list[Config]
    hardware: Hardware
    cohorts: list[Cohort]
    waves: list[list[Part]]

    @property
    def n_members(self) -> int:
        return len(self.configs) * self.experiment.seeds

    @property
    def devices(self) -> list[jax.Device]:
        """Those in use, which are fewer than the machine has if members are."""
        return list(self.hardware.devices[: max(cohort.plan.devices for cohort in self.cohorts)])

    @property
    def memory(self) -> int:
        return max(_memory_of(wave) for wave in self.waves)

    def timetable(self, members: np.ndarray) -> Timetable:
        trials = members // self.experiment.seeds
        return Timetable(self.space.declared, [self.configs[trial] for trial in trials])

    def final_steps(self) -> np.ndarray:
        """The steps that each member takes if it trains to the end."""
        steps = np.zeros(self.n_members, np.int64)
        for cohort in self.cohorts:
            timetable = self.timetable(cohort.members)
            total = np.full(len(cohort.members), self.experiment.total_steps)
            steps[cohort.members], _ = timetable.forecast(np.zeros_like(total), total)
        return steps


def prepare(source: Source, stored: Manifest | None = None) -> Study:
    """Raises ConfigError for anything that would make the run fail or mislead.

    `stored` is the manifest of the run that this one carries on.
    """
    with source.locating_errors():
        experiment = _with_anchored_paths(parse_experiment(source.data), source.folder)
        if stored:
            experiment = with_stored_defaults(experiment, stored)
        with under("algo"):
            algo, learner = _learner_of(experiment.algo)
        space = Space(learner.hyperparameters, experiment.hparams, experiment.include)
        trials = count_trials(experiment, space)

        # Before the environment, whose import may start the backend with one CPU device.
        hardware = _hardware_for(experiment)
        with under("env"):
            env_id, env = _env_of(experiment)
        space.refuse_settings_without_effect(isinstance(env.action_space, Box))

        configs = draw_configs(space, experiment.search, trials, experiment.seed)
        evaluation = experiment.eval
        max_steps = evaluation.max_steps or env.max_steps or _EPISODE_LIMIT
        every = evaluation.every or ceil_div(experiment.total_steps, _EVALUATIONS)
        filled = {
            "name": experiment.name or default_name(source.path.stem if source.path else ""),
            "env": experiment.env.model_copy(update={"id": env_id}),
            "algo": algo,
            "trials": trials,
            "hparams": space.forms,
            "include": space.included,
            "scheduler": filled_scheduler(experiment, space),
            "eval": evaluation.model_copy(update={"every": every, "max_steps": max_steps}),
        }
        experiment = experiment.model_copy(update=filled)
        if stored:
            check_carries_on(experiment, space, stored)
            use_stored_draws(configs, space, stored)

        scoring = Scoring(evaluation.episodes, evaluation.deterministic, max_steps)
        planner = CohortPlanner(learner, env, space, scoring, hardware)
        cohorts = _cohorts(experiment, group_by_structure(space, configs), planner)
        waves = _waves(cohorts, hardware.memory)
        if experiment.scheduler and len(waves) > 1:
            with under("run", "max_memory"):
                together = [part for wave in waves for part in wave]
                raise cannot_stay_together(_memory_of(together), hardware.memory)
    study = Study(experiment, space, configs, hardware, cohorts, waves)
    _warn_of_overshoot(study)
    return study


def _cohorts(
    experiment: Experiment, structures: list[tuple[Config, list[int]]], planner: CohortPlanner
) -> list[Cohort]:
    if len(structures) > _MANY_STRUCTURES:
        warn(
            f"the trials have {len(structures)} distinct structures, and each compiles a program "
            "of its own. List fewer values of n_envs and the network's settings."
        )
    if clones := experiment.scheduler is not None:
        check_populations([trials for _, trials in structures])
    seeds = np.arange(experiment.seeds)
    return [
        planner.plan(structure, np.add.outer(np.array(trials) * len(seeds), seeds).ravel(), clones)
        for structure, trials in structures
    ]


def _with_anchored_paths(experiment: Experiment, folder: Path) -> Experiment:
    def anchor(value: Any, *key: str | int) -> Any:
        with under(*key):
            if isinstance(value, dict):
                return {name: anchor(item, name) for name, item in value.items()}
            if isinstance(value, list):
                return [anchor(item, nth) for nth, item in enumerate(value)]
            return anchored(value, folder)

    update = {key: anchor(getattr(experiment, key), key) for key in ("algo", "hparams", "include")}
    update["env"] = experiment.env.model_copy(update={"id": anchor(experiment.env.id, "env")})
    return experiment.model_copy(update=update)


def _learner_of(algo: Any) -> tuple[Any, type[Learner]]:
    """The name to write for `algo`, and its class."""
    if isinstance(algo, str) and not is_reference(algo):
        algo = LEARNERS[to_option(algo, list(LEARNERS))]
    learner = resolve(algo)
    kinds = {declared.name: declared.kind for declared in getattr(learner, "hyperparameters", ())}
    if not callable(learner) or not kinds:
        raise ConfigError(f"expected ppo, a2c or a jaxtune.Learner class, got {shown(learner)}.")
    if (kinds.get("n_envs"), kinds.get("n_steps")) != ("structure", "loop"):
        raise ConfigError("a learner must declare n_envs as a structure and n_steps as a loop.")
    return next((name for name, known in LEARNERS.items() if known is learner), algo), learner


def _env_of(experiment: Experiment) -> tuple[Any, CheckedEnv]:
    """The id to write for the environment, and the environment."""
    spec = experiment.env
    env_id = (
        gymnax_id(spec.id) if isinstance(spec.id, str) and not is_reference(spec.id) else spec.id
    )
    return env_id, env_from(spec.model_copy(update={"id": env_id}))


def env_from(spec: EnvSpec) -> CheckedEnv:
    for lost in filter(is_in_memory, references_in([spec.kwargs, spec.params])):
        resolve(lost)  # which says that the object is needed again
    return make_env(resolve(spec.id), spec.kwargs, spec.params)


def _hardware_for(experiment: Experiment) -> Hardware:
    run, devices = experiment.run, backend.start()
    if isinstance(run.devices, int):
        if run.devices > len(devices):
            problem = f"there are only {backend.describe(devices)}. Use fewer, or auto."
            raise ConfigError(problem, ("run", "devices"))
        devices = devices[: run.devices]
    suited = BLOCKS if devices[0].platform == "cpu" else VMAP
    memory = (
        backend.usable_memory(devices) if run.max_memory == "auto" else to_bytes(run.max_memory)
    )
    return Hardware(devices, suited if run.plan == "auto" else run.plan, memory)


def _memory_of(wave: list[Part]) -> int:
    """All of a wave's members are held at once, but its cohorts take turns to work."""
    cohorts = [part.cohort for part in wave]
    resident = sum(cohort.footprint.resident(cohort.plan) for cohort in cohorts)
    return resident + max(cohort.footprint.working(cohort.plan) for cohort in cohorts)


def _waves(cohorts: list[Cohort], limit: int) -> list[list[Part]]:
    waves: list[list[Part]] = []
    for cohort in cohorts:
        n_parts = ceil_div(len(cohort.members), cohort.plan.slots)
        for nth, members in enumerate(np.array_split(cohort.members, n_parts)):
            part = Part(cohort, members)
            if waves and nth == 0 and _memory_of([*waves[-1], part]) <= limit:
                waves[-1].append(part)
            else:
                waves.append([part])
    return waves


def _warn_of_overshoot(study: Study) -> None:
    total, steps = study.experiment.total_steps, study.final_steps()
    if over := int((steps > total * (1 + _LARGE_OVERSHOOT)).sum()):
        warn(
            f"a member ends at a whole rollout, so {over:,} of {len(steps):,} will pass "
            f"total_steps ({total:,}) by more than 10%, taking up to {steps.max():,} steps. Raise "
            "total_steps, or lower n_steps or n_envs, for a fair comparison."
        )
