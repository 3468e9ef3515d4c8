"""Checking a scheduler's settings against the experiment, and building it."""

from typing import Any

from jaxtune.config.schema import Experiment, HalvingSpec, PbtSpec, SchedulerSpec
from jaxtune.config.space import SearchSpace
from jaxtune.config.values import Choice, Range
from jaxtune.core.arrays import ceil_div
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.hyperparameters import declaration_of
from jaxtune.search.axes import axis_for
from jaxtune.search.pb2 import Pb2Scheduler
from jaxtune.search.pbt import PbtScheduler
from jaxtune.search.protocol import Scheduler

_DEFAULT_ROUNDS = 10


def filled_scheduler(experiment: Experiment, space: SearchSpace, trials: int) -> Any:
    """The settings with their defaults."""
    spec = experiment.scheduler
    if spec is None:
        return None
    if experiment.halving and trials == 0:
        space = space.narrowed(range(len(space.included)))
    largest_rollout = max(space.reach("n_steps")) * max(space.reach("n_envs"))
    if experiment.halving:
        with under("scheduler", "min_steps"):
            return _filled_halving(spec, experiment.total_steps, largest_rollout)
    default = max(ceil_div(experiment.total_steps, _DEFAULT_ROUNDS), largest_rollout)
    with under("scheduler"):
        spec = spec.model_copy(
            update={"interval": spec.interval or default, "mutate": _mutated(spec, space)}
        )
        if spec.interval < largest_rollout:
            problem = f"is below the largest rollout, {largest_rollout:,} steps."
            raise ConfigError(f"{problem} Raise it, or lower n_steps or n_envs.", ("interval",))
        if round_step(spec, 1) >= experiment.total_steps:
            key = "interval" if spec.interval >= spec.burn_in else "burn_in"
            raise ConfigError(
                f"the first round would come at step {round_step(spec, 1):,}, when the run is "
                f"over. Lower {key}, or raise total_steps.",
                (key,),
            )
    return spec


def _filled_halving(spec: HalvingSpec, total_steps: int, largest_rollout: int) -> HalvingSpec:
    first = spec.min_steps or max(ceil_div(total_steps, spec.factor**2), largest_rollout)
    if first < largest_rollout:
        problem = f"is below the largest rollout, {largest_rollout:,} steps."
        raise ConfigError(f"{problem} Raise it, or lower n_steps or n_envs.")
    if first >= total_steps:
        raise ConfigError(
            f"the first rung would come at step {first:,}, when the run is over. Lower it, or "
            "raise total_steps."
        )
    return spec.model_copy(update={"min_steps": first})


def check_populations(structures: list[list[int]]) -> None:
    """`structures` has the trials of each structure."""
    if max(map(len, structures)) < 2:
        each = " of one structure" if len(structures) > 1 else ""
        raise ConfigError(
            f"needs at least 2 trials{each}, as members copy each other and each seed is a "
            "population of its own. Raise trials.",
            ("scheduler",),
        )
    if alone := [trials[0] for trials in structures if len(trials) == 1]:
        warn(
            f"members copy only members of their own structure, and {len(alone)} have none to "
            f"copy, such as trial {alone[0]}. Raise trials, or list fewer structures."
        )


def round_step(spec: SchedulerSpec, nth: int) -> int:
    """Rounds count from 1, and fall on the multiples of the interval from the burn-in on."""
    assert spec.interval is not None
    return (max(ceil_div(spec.burn_in, spec.interval), 1) + nth - 1) * spec.interval


def _mutated(spec: SchedulerSpec, space: SearchSpace) -> list[str]:
    possible = [name for name in space.drawn if space.declared[name].can_change]
    for name in spec.mutate or []:
        with under("mutate"):
            if not declaration_of(name, space.declared).can_change:
                raise ConfigError(f"{name} cannot change during training. Remove it.")
            if name not in possible:
                raise ConfigError(
                    f"{name} has no range or choice to move in. Give it one in hparams."
                )
    mutated = [name for name in possible if spec.mutate is None or name in spec.mutate]
    if not mutated:
        raise ConfigError(
            "there is nothing to mutate. Give a hyperparameter such as learning_rate a range or a "
            "choice; a grid only sets where members start."
        )
    return mutated


def build_scheduler(spec: Any, space: SearchSpace) -> Scheduler:
    axes = {}
    for name in spec.mutate:
        form, declared = space.forms[name], space.declared[name]
        encoded = form if isinstance(form, Range) else Choice([*map(declared.encode, form.values)])
        axes[name] = axis_for(encoded, declared.dtype)
    return PbtScheduler(axes, spec) if isinstance(spec, PbtSpec) else Pb2Scheduler(axes, spec)
