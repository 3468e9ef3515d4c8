"""What any scheduler's settings must satisfy, given the experiment."""

from collections.abc import Sequence

from jaxtune.config.schema import Experiment
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import declaration_of
from jaxtune.search.protocols import Forms
from jaxtune.space.search_space import SearchSpace


def largest_rollout(experiment: Experiment, space: SearchSpace, clones: bool) -> int:
    """The most steps that one update can take a member. Rounds must be at least that far apart."""
    if experiment.trials == 0 and not clones:  # no member can leave the included configs
        space = space.narrowed(range(len(space.included)))
    return max(space.reach(space.rollout_length)) * max(space.reach("n_envs"))


def learning_starts(space: SearchSpace) -> int:
    """The steps after which every member learns."""
    return (
        max(space.reach("learning_starts"))
        if space.rollout_length == "train_freq" and "learning_starts" in space.declared
        else 0
    )


def check_interval(steps: int, rollout: int) -> None:
    if steps < rollout:
        problem = f"is below the largest rollout, {rollout:,} steps."
        raise ConfigError(f"{problem} Raise it, or lower n_steps or n_envs.")


def check_first_round(step: int, total_steps: int, key: str) -> None:
    if step >= total_steps:
        problem = f"the first round would come at step {step:,}, when the run is over."
        raise ConfigError(f"{problem} Lower {key}, or raise total_steps.", (key,))


def mutable_forms(space: SearchSpace, names: Sequence[str] | None) -> Forms:
    """The ranges and choices of `names`, or by default of all that can change in training."""
    possible = {name: form for name, form in space.drawn.items() if space.declared[name].can_change}
    for name in names or []:
        with under("mutate"):
            if not declaration_of(name, space.declared).can_change:
                raise ConfigError(f"{name} cannot change during training. Remove it.")
            if name not in possible:
                raise ConfigError(
                    f"{name} has no range or choice to move in. Give it one in hparams."
                )
    return {name: form for name, form in possible.items() if names is None or name in names}
