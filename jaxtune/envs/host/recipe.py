"""What the main process knows of a Gymnasium environment, and how a worker makes copies of it."""

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import cloudpickle

from jaxtune.envs.spaces import Spaces
from jaxtune.errors import ConfigError, users_code


def is_maker(source: Any) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def is_gymnasium(env: Any) -> bool:
    """Also of a class that follows Gymnasium's interface without inheriting it."""
    gymnasium, reset = sys.modules.get("gymnasium"), getattr(env, "reset", None)
    if gymnasium and isinstance(env, gymnasium.Env):
        return True
    if not callable(reset) or hasattr(env, "reset_env"):
        return False
    names = list(inspect.signature(reset).parameters)
    return "seed" in names or not names


@dataclass(frozen=True)
class Recipe:
    """`load` gives an environment, or what makes one from `kwargs`."""

    load: Callable[[], Any]
    kwargs: Mapping[str, Any]

    @cached_property
    def _source(self) -> Any:
        return self.load()

    def make(self) -> Any:
        """All copies in a process are given the same `kwargs`, so large ones are held once."""
        if is_maker(self._source):
            return self._source(**self.kwargs)
        return copy.deepcopy(self._source, _shared_tables(self._source))


def _shared_tables(env: Any) -> dict[int, Any]:
    """From version 3 on, pandas lets copies of a table share its data until one writes to it."""
    pandas = sys.modules.get("pandas")
    if pandas is None or int(pandas.__version__.partition(".")[0]) < 3:
        return {}
    held = getattr(getattr(env, "unwrapped", env), "__dict__", {}).values()
    return {
        id(x): x.copy(deep=False) for x in held if isinstance(x, pandas.DataFrame | pandas.Series)
    }


class HostEnv:
    """Has the attributes of a CheckedEnv, but no functions to trace."""

    on_host, params = True, None
    teams: ClassVar[Mapping[str, int]] = {}

    def __init__(self, example: Any, recipe: Recipe, owns: bool) -> None:
        """`example` is closed if this `owns` it."""
        if hasattr(example, "single_action_space") or hasattr(example, "possible_agents"):
            raise ConfigError(
                f"{type(example).__name__} holds many environments or agents. Name a single "
                "Gymnasium environment, and set n_envs."
            )
        spaces = (getattr(example, f"{name}_space", None) for name in ("observation", "action"))
        self.spaces = Spaces.of(*spaces)
        self.max_steps = _time_limit(example)
        self.recipe = recipe
        with users_code("sending the environment to a worker process"):
            self.pickled = cloudpickle.dumps(recipe)
        if owns and hasattr(example, "close"):
            with users_code("the environment's close"):
                example.close()


def _time_limit(env: Any) -> int | None:
    """Gymnasium's TimeLimit wrapper applies it."""
    attributes = getattr(env, "__dict__", {})
    if "_max_episode_steps" in attributes:
        return attributes["_max_episode_steps"]
    return _time_limit(attributes["env"]) if "env" in attributes else None
