"""What setup asks of a learner's class, given an experiment's search space."""

from collections.abc import Iterator
from contextlib import contextmanager

from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.hyperparameters import by_name
from jaxtune.envs.spaces import Spaces
from jaxtune.learners.protocol import VARIED, Learner, Reach, takes_alive
from jaxtune.learners.registry import word_for
from jaxtune.space.search_space import Config, SearchSpace


def reach_of(space: SearchSpace) -> Reach:
    return {name: space.reach(name) for name in space.declared}


def check_learner(
    learner: type[Learner],
    space: SearchSpace,
    spaces: Spaces,
    total_steps: int,
    agents: int,
    has_teams: bool,
) -> None:
    """Refuse what the learner cannot do. `agents` in one environment share each policy."""
    learner.check_experiment(
        reach_of(space), spaces.observed, spaces.chosen, total_steps=total_steps, agents=agents
    )
    if has_teams and not takes_alive(learner):
        problem = "this learner's init takes no `alive`, so it would learn from dead agents."
        raise ConfigError(f"{problem} See jaxtune.Learner, or use ppo or a2c.", ("algo",))


def may_take_global_state(learner: type[Learner], space: SearchSpace) -> bool:
    """Whether it does with any of the structures' values, each beside the others' first."""
    reach = {name: space.reach(name) for name, d in space.declared.items() if d.kind == "structure"}
    first = {name: values[0] for name, values in reach.items()}
    structures = (first | {name: value} for name in reach for value in reach[name])
    return any(map(learner.takes_global_state, structures))


def constructor_values(learner: type[Learner], space: SearchSpace) -> Config:
    """What its constructor gets besides the structure and the loops. See `Learner.takes_values`."""
    if not learner.takes_values:
        return {}
    names = [name for name, d in by_name(learner.hyperparameters).items() if d.kind == "value"]
    reach = reach_of(space)
    return {name: reach[name][0] if len(reach[name]) == 1 else VARIED for name in names}


def shared_values(values: Config) -> Config:
    """Those of `constructor_values` that all members have."""
    return {name: value for name, value in values.items() if value is not VARIED}


@contextmanager
def blaming_users_code(learner: type[Learner], structure: Config) -> Iterator[None]:
    """Report errors in building or tracing a learner as bad input, unless all of it is built in."""
    if not word_for(learner):
        with users_code("the learner or its network"):
            yield
    elif isinstance(structure.get("network", ""), str):
        yield
    else:
        try:
            with users_code("the network"):
                yield
        except ConfigError as error:
            error.key = error.key or ("network",)
            raise
