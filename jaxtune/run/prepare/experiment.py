"""From an experiment to a study: checked, drawn and planned, with nothing compiled or written."""

import importlib.util
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxtune.config.references import anchored, is_reference, resolve
from jaxtune.config.schema import Experiment, default_name, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.space import Config, SearchSpace
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.parsing import shown
from jaxtune.engine import distributed
from jaxtune.engine.environments import set_up
from jaxtune.engine.memory import MemoryLimit, cannot_stay_together, too_large_to_save
from jaxtune.envs.spaces import Box
from jaxtune.gpu.cards import Card
from jaxtune.learners.protocol import Learner
from jaxtune.learners.registry import LEARNERS
from jaxtune.run.prepare.cohorts import (
    Cohort,
    CohortPlanner,
    every_structure,
    fitted,
    group_by_structure,
    side_by_side,
)
from jaxtune.run.prepare.hardware import Hardware, hardware_for
from jaxtune.run.prepare.manifest import (
    Manifest,
    check_all_agree,
    check_resumes,
    manifest_of,
    use_draws,
    with_stored_defaults,
)
from jaxtune.run.prepare.study import Study, checkpoints_of, memory_of
from jaxtune.search.halving import rungs_of, survivors
from jaxtune.search.sampling import count_trials, draw_configs
from jaxtune.search.schedulers import check_populations, filled_scheduler
from jaxtune.search.waves import filled_search, waves_of_trials
from jaxtune.store.csv_files import FIXED_COLUMNS

_EVALUATIONS = 10
_MANY_STRUCTURES = 16
_LARGE_OVERSHOOT = 0.1


def prepare(
    source: Source,
    stored: Manifest | None = None,
    room: MemoryLimit | None = None,
    card: Card | None = None,
) -> Study:
    """Raises ConfigError for anything that would make the run fail or mislead.

    `stored` is the manifest of the run that this one carries on. `room` replaces the machine's
    own. With a `card`, the study is planned for that, and can only be compiled.
    """
    with source.locating_errors():
        experiment = _with_anchored_paths(parse_experiment(source.data), source.folder)
        if stored:
            experiment = with_stored_defaults(experiment, stored)
        with under("algo"):
            algo, learner = _learner_of(experiment.algo)
        space = SearchSpace(
            learner.hyperparameters, _searched(experiment, learner), experiment.include
        )
        trials = count_trials(experiment, space)

        hardware = hardware_for(experiment.run, card)
        hardware = replace(hardware, room=room or hardware.room)
        experiment, env, scoring = set_up(experiment, source.folder)
        space.refuse_settings_without_effect(isinstance(env.spaces.action, Box))
        if hardware.hosts > 1 and (env.on_host or scoring.env.on_host):
            problem = "a Gymnasium environment cannot span hosts. Use one, or port it to JAX."
            raise ConfigError(problem, ("env",) if env.on_host else ("eval", "env"))
        if experiment.run.tensorboard and not importlib.util.find_spec("tensorboardX"):
            problem = (
                'tensorboardX is not installed. In the clone, run: pip install ".[tensorboard]"'
            )
            raise ConfigError(problem, ("run", "tensorboard"))
        if env.teams and "alive" not in inspect.signature(learner.init).parameters:
            problem = "this learner's init takes no `alive`, so it would learn from dead agents."
            raise ConfigError(f"{problem} See jaxtune.Learner, or use ppo or a2c.", ("algo",))

        evaluation = experiment.eval
        every = evaluation.every or ceil_div(experiment.total_steps, _EVALUATIONS)
        with under("search"):
            search = filled_search(experiment, space, trials)
        filled = {
            "name": experiment.name or default_name(source.path.stem if source.path else ""),
            "algo": algo,
            "trials": trials,
            "hparams": space.forms,
            "include": space.included,
            "search": search,
            "scheduler": filled_scheduler(experiment, space, trials),
            "eval": evaluation.model_copy(update={"every": every}),
        }
        experiment = experiment.model_copy(update=filled)
        configs = draw_configs(space, search.type, trials, experiment.seed)
        first = waves_of_trials(search, len(space.included), trials)[0]
        n_drawn = len(first)
        if stored:
            check_resumes(experiment, space, stored)
            included = len(space.included)
            n_drawn = max(n_drawn, included + use_draws(configs[included:], space, stored["draws"]))

        planner_for = partial(CohortPlanner, learner, env, scoring=scoring, hardware=hardware)
        cohorts = _cohorts(experiment, space, configs[: len(first)], planner_for)
        cohorts = side_by_side(cohorts, len(hardware.devices))
        if experiment.pbt:
            cohorts = _in_one_shift(cohorts, hardware)
        study = Study(experiment, space, configs, n_drawn, hardware, cohorts, stored)
        _check_waves(study)
        _check_columns(study)
    _warn_of_overshoot(study)
    _warn_of_late_changes(experiment.total_steps, space)
    return study


def prepare_alike(source: Source, stored: Manifest | None) -> Study:
    """`prepare`, such that all processes of the run have the same study, or none has."""
    with distributed.together():
        study = prepare(source, stored)
    if distributed.size() == 1:
        return study
    manifest = manifest_of(study.experiment, study.space, study.configs)
    versions = {name: version(name) for name in ("jaxtune", "jax")}
    check_all_agree(distributed.all_gather({**manifest.pop("experiment"), **manifest, **versions}))
    room = study.hardware.room
    limits, on_hosts = zip(*distributed.all_gather([room.limit, room.on_host]), strict=True)
    least = replace(room, limit=min(limits), on_host=min(on_hosts))
    with distributed.together():
        return study if room == least else prepare(source, stored, least)


def _searched(experiment: Experiment, learner: type[Learner]) -> dict[Any, Any]:
    built_in = getattr(learner, "search_space", {}) if experiment.space else {}
    if experiment.space and not built_in:
        raise ConfigError("this learner has no search_space. Remove this key.", ("space",))
    return {**built_in, **experiment.hparams}


def _cohorts(
    experiment: Experiment,
    space: SearchSpace,
    first: list[Config],
    planner_for: Callable[[SearchSpace], CohortPlanner],
) -> list[Cohort]:
    """Planned for the `first` trials to be drawn, and for whatever may be drawn after them."""
    learns, clones = experiment.search.learns, experiment.pbt is not None
    structures = group_by_structure(space, first + (every_structure(space) if learns else []))
    if len(structures) > _MANY_STRUCTURES:
        warn(
            f"the trials have {len(structures)} distinct structures, and each compiles a program "
            "of its own. List fewer values of n_envs and the network's settings."
        )
    if clones:
        check_populations([trials for _, trials in structures])
    draws_structures = learns and any(space.declared[n].kind == "structure" for n in space.drawn)
    cuts = len(rungs_of(experiment.halving, experiment.total_steps)) - 1
    cohorts, seeds = [], experiment.seeds
    for structure, trials in structures:
        # Mutation, or a later draw, can lead from an included trial to anywhere in the space.
        planner = planner_for(space if clones or learns else space.narrowed(trials))
        size = len(first) if draws_structures else sum(trial < len(first) for trial in trials)
        fewest = survivors(experiment.halving, size, cuts)
        cohorts.append(planner.plan(structure, size * seeds, fewest * seeds, clones))
    return cohorts


def _check_waves(study: Study) -> None:
    experiment, first = study.experiment, len(study.waves[0])
    if experiment.halving and first < 2:
        problem = "needs at least 2 trials at a time, to choose between. Raise trials."
        raise ConfigError(problem, ("scheduler",))
    if experiment.search.learns and len(study.waves) == 1:
        warn(
            f"all trials fall in the first wave, so {experiment.search.type} has nothing to learn "
            "from. Raise trials, or lower search.wave."
        )


def _check_columns(study: Study) -> None:
    losses = {name for cohort in study.cohorts for name in cohort.workload.learner.loss_names}
    varied = set(study.space.varied)
    if taken := ((losses | varied) & FIXED_COLUMNS) | (losses & varied):
        problem = f"the results already have a column called {min(taken)}."
        raise ConfigError(f"{problem} Rename the learner's hyperparameter or loss.", ("algo",))


def _in_one_shift(cohorts: list[Cohort], hardware: Hardware) -> list[Cohort]:
    """Each with room for the others' members, as a scheduler needs."""
    room = hardware.room
    resident = [room.share(c.footprint.resident(c.plan), c.plan) for c in cohorts]
    pairs = zip(cohorts, resident, strict=True)
    with suppress(ConfigError):  # the refusals below speak of the whole population
        cohorts = [fitted(cohort, hardware, sum(resident) - own) for cohort, own in pairs]
    with under("run", "max_memory"):
        if (needed := memory_of(cohorts, room)) > room.limit:
            raise cannot_stay_together(needed, room)
        if (needed := checkpoints_of(cohorts)) > room.on_host:
            raise too_large_to_save(needed, room)
    return cohorts


def _with_anchored_paths(experiment: Experiment, folder: Path) -> Experiment:
    def anchor(value: Any, *key: str | int) -> Any:
        with under(*key):
            if isinstance(value, dict):
                return {name: anchor(item, name) for name, item in value.items()}
            if isinstance(value, list):
                return [anchor(item, nth) for nth, item in enumerate(value)]
            return anchored(value, folder)

    update = {key: anchor(getattr(experiment, key), key) for key in ("algo", "hparams", "include")}
    return experiment.model_copy(update=update)


def _learner_of(algo: Any) -> tuple[Any, type[Learner]]:
    """The name to write for `algo`, and its class."""
    if isinstance(algo, str) and not is_reference(algo):
        if algo.strip().lower() not in LEARNERS:
            raise ConfigError(
                f"{shown(algo)} is not an option. Choose from {', '.join(LEARNERS)}, or name an "
                "on-policy learner of your own as file.py:object."
            )
        algo = LEARNERS[algo.strip().lower()]
    learner = resolve(algo)
    kinds = {declared.name: declared.kind for declared in getattr(learner, "hyperparameters", ())}
    if not callable(learner) or not kinds:
        raise ConfigError(f"expected ppo, a2c or a jaxtune.Learner class, got {shown(learner)}.")
    if (kinds.get("n_envs"), kinds.get("n_steps")) != ("structure", "loop"):
        raise ConfigError("a learner must declare n_envs as a structure and n_steps as a loop.")
    return next((name for name, known in LEARNERS.items() if known is learner), algo), learner


def _warn_of_overshoot(study: Study) -> None:
    total, steps = study.experiment.total_steps, study.final_steps()
    if over := int((steps > total * (1 + _LARGE_OVERSHOOT)).sum()):
        warn(
            f"a member ends at a whole rollout, so {over:,} of {len(steps):,} will pass "
            f"total_steps ({total:,}) by more than 10%, taking up to {steps.max():,} steps. Raise "
            "total_steps, or lower n_steps or n_envs, for a fair comparison."
        )


def _warn_of_late_changes(total_steps: int, space: SearchSpace) -> None:
    late = {name for name, schedule in space.schedules if max(schedule.points) >= total_steps}
    if late:
        warn(
            f"the schedule of {', '.join(sorted(late))} changes at or after total_steps "
            f"({total_steps:,}), which no rollout will see. Move that change, or raise total_steps."
        )
