"""What any scheduler's settings must satisfy, given the experiment."""

from jaxtune.config.schema import Experiment
from jaxtune.space.search_space import SearchSpace


def largest_rollout(experiment: Experiment, space: SearchSpace, clones: bool) -> int:
    """The most steps that one update can take a member. Rounds must be at least that far apart."""
    if experiment.trials == 0 and not clones:  # no member can leave the included configs
        space = space.narrowed(range(len(space.included)))
    return max(space.reach(space.rollout_length)) * max(space.reach("n_envs"))


def learning_starts(space: SearchSpace) -> int:
    return space.warm_up_steps
