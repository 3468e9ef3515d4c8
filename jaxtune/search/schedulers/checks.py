"""Refusing a scheduler's settings where they do not suit the run."""

from collections.abc import Sequence

from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import declaration_of
from jaxtune.search.protocols import Forms, SchedulerContext


def check_interval(steps: int, context: SchedulerContext, key: str) -> None:
    if steps < context.largest_rollout:
        problem = f"is below the largest rollout, {context.largest_rollout:,} steps."
        raise ConfigError(f"{problem} Raise it, or lower n_steps or n_envs.", (key,))


def check_first_round(step: int, context: SchedulerContext, key: str) -> None:
    if step >= context.total_steps:
        problem = f"the first round would come at step {step:,}, when the run is over."
        raise ConfigError(f"{problem} Lower {key}, or raise total_steps.", (key,))


def mutable_forms(context: SchedulerContext, names: Sequence[str] | None) -> Forms:
    """The ranges and choices of `names`, or by default of all that can change in training."""
    declared = context.declared
    possible = {name: form for name, form in context.space.items() if declared[name].can_change}
    for name in names or []:
        with under("mutate"):
            if not declaration_of(name, declared).can_change:
                raise ConfigError(f"{name} cannot change during training. Remove it.")
            if name not in possible:
                raise ConfigError(
                    f"{name} has no range or choice to move in. Give it one in hparams."
                )
    return {name: form for name, form in possible.items() if names is None or name in names}
