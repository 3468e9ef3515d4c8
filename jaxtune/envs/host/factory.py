"""What the main process knows of a Python environment, and how a worker makes copies of it."""

import copy
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from jaxtune.core.errors import ConfigError, users_code, warn
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import size_text
from jaxtune.envs.arguments import arguments_of
from jaxtune.envs.base import Environment
from jaxtune.envs.host.copies import EnvSetup
from jaxtune.envs.host.layers import dicts_of, innermost, layers_of, mask_method_of
from jaxtune.envs.host.pettingzoo_copy import Seating, as_parallel, is_pettingzoo
from jaxtune.envs.masks import names_like_a_mask
from jaxtune.envs.places import Places
from jaxtune.envs.roster import Roster, agents_of, seating
from jaxtune.envs.spaces import Spaces

_LARGE_BYTES = 10**7
_MOST_SETTINGS = 1000  # in a dict; a larger one is data, which copies share


def is_maker(source: object) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "step"))


def is_gymnasium(env: object) -> bool:
    """Whether it follows Gymnasium's interface, with or without inheriting it."""
    gymnasium, reset = sys.modules.get("gymnasium"), getattr(env, "reset", None)
    if gymnasium and isinstance(env, gymnasium.Env):
        return True
    if not callable(reset) or hasattr(env, "step_env"):
        return False
    names = list(inspect.signature(reset).parameters)
    step = getattr(env, "step", None)
    taken = list(inspect.signature(step).parameters.values()) if callable(step) else []
    takes_only_an_action = [each.kind for each in taken] == [
        inspect.Parameter.POSITIONAL_OR_KEYWORD
    ]
    return "seed" in names or not names or takes_only_an_action


def _is_vector(env: object) -> bool:
    """Of Gymnasium, Stable-Baselines3, EnvPool, RLlib, Tianshou, or made by hand."""
    signs = ("single_action_space", "step_async", "async_reset", "vector_step", "env_num")
    count = getattr(env, "num_envs", 1)
    has_many = isinstance(count, int) and count > 1
    return has_many or any(hasattr(env, sign) for sign in signs)


def _wrappers_with(env: object, *attributes: str) -> list[str]:
    wrappers = list(layers_of(env))[:-1]
    return [type(each).__name__ for each in wrappers if {*attributes} & {*vars(each)}]


class Wrapping(NamedTuple):
    """One wrapper to put round each copy. `load` gives its class."""

    load: Callable[[], Any]
    kwargs: Mapping[str, object]


@dataclass
class EnvFactory:
    """Makes copies in a worker. `load` gives an environment, or what makes one from `kwargs`."""

    load: Callable[[], Any]
    kwargs: Mapping[str, object]
    wrappers: Sequence[Wrapping] = ()
    teams: Mapping[str, Sequence[object]] | None = None  # where the agents' names do not give them
    places: Places = field(default_factory=Places)  # of the names that `make` takes

    @cached_property
    def _source(self) -> Any:
        return self.load()

    def make(self, changes: Mapping[str, object] | None = None) -> Any:
        changes = copy.deepcopy(dict(changes or {}))
        return self.wrapped(self._bare(self.places.changes("kwargs", changes)), changes)

    def makers(self) -> list[object]:
        """The code behind the environment and its wrappers."""
        return [self._source, self._entry_point, *(load() for load, _ in self.wrappers)]

    @property
    def _entry_point(self) -> Any:
        """What really makes it, where that is behind ``gymnasium.make`` and a spec."""
        maker = self._source
        if isinstance(maker, partial) and maker.args:
            maker = getattr(maker.args[0], "entry_point", maker)
        return pkgutil.resolve_name(maker) if isinstance(maker, str) else maker

    def make_to_draw(self) -> Any:
        """A copy whose `render` gives images."""
        mode = {"render_mode": "rgb_array"}
        maker = self._entry_point
        if is_maker(maker) and "render_mode" in arguments_of(maker):
            return self.make(mode)
        with suppress(TypeError):  # PettingZoo's makers pass on whatever they are given
            if is_maker(maker) and getattr(env := self.make(mode), "render_mode", None):
                return env
        env = self._bare({})
        vars(innermost(env)).update(mode)
        return self.wrapped(env)

    def wrapped(self, env: object, changes: Mapping[str, object] | None = None) -> Any:
        for nth, (load, kwargs) in enumerate(self.wrappers):
            own = self.places.changes(nth, changes or {})
            env = load()(env, **with_own_tables({**kwargs, **own}))
        return as_parallel(env)

    def _bare(self, changes: Mapping[str, object]) -> Any:
        """Copies share the arrays among `kwargs`, so large ones are held once in a process."""
        if is_maker(self._source):
            return self._source(**with_own_tables({**self.kwargs, **changes}))
        shared = {id(x): x for x in _held_by(self._source) if _is_frozen(x)}
        shared |= {id(x): _own_table(x) for x in _held_by(self._source) if _is_table(x)}
        return copy.deepcopy(self._source, shared)


def with_own_tables(kwargs: Mapping[str, object]) -> dict[str, object]:
    """Environments often write to the table or the dict of settings that they are given."""

    def own(value: object) -> object:
        if type(value) is dict and len(value) <= _MOST_SETTINGS:
            return with_own_tables(value)
        return _own_table(value) if _is_table(value) else value

    return {name: own(value) for name, value in kwargs.items()}


def _is_table(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _own_table(table: Any) -> Any:
    """From version 3 on, pandas lets copies of a table share its data until one writes to it."""
    return table.copy(deep=int(sys.modules["pandas"].__version__.partition(".")[0]) < 3)


def _is_frozen(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable


def _held_by(env: object) -> Iterator[object]:
    """Its attributes, and the items of those that are dicts or lists."""
    for value in getattr(innermost(env), "__dict__", {}).values():
        items = value.values() if isinstance(value, dict) else value
        yield from items if isinstance(value, dict | list | tuple) else [value]


class HostEnv(Environment):
    """A Gymnasium or PettingZoo environment. It is like a CheckedEnv, but has nothing to trace.

    Attributes:
        roster: its agents, if it has many.
        seats: once those are `seated`, the agent in each seat [P, S].
        copy_bytes: about the memory that one more copy takes.
        process_bytes: if each copy has a process of its own, the memory that one takes.
        can_be_remade: whether a process can make it a second time.
        dicts: its attributes that are dicts.
        rival_arguments: some that a member may have, which must not disturb other copies.
    """

    on_host, params = True, None

    def __init__(self, example: object, factory: EnvFactory, source: Any) -> None:
        """`example` is the `source` that `factory` loads, or was made by it."""
        is_given = example is source
        with users_code("wrapping the environment", *["wrappers"] * bool(factory.wrappers)):
            example = factory.wrapped(example)
        if not is_pettingzoo(example) and _is_vector(example):
            raise ConfigError(
                f"{type(example).__name__} holds many environments. Name a single "
                "Gymnasium environment, and set n_envs."
            )
        if factory.teams and not is_pettingzoo(example):
            raise ConfigError("only a PettingZoo environment takes them. Remove it.", ("teams",))
        with users_code("reading the environment's agents and spaces"):
            self.roster = Roster.of_env(example, factory.teams) if is_pettingzoo(example) else None
        self.spaces = self.roster.common if self.roster else Spaces.of_env(example)
        self.teams = self.roster.teams if self.roster else {}
        self.agent_axis: tuple[int, ...] = (len(self.roster.names),) if self.roster else ()
        self.seats: np.ndarray | None = None
        self._seating: Seating | None = None
        self.copy_bytes = 0
        self.max_steps = _time_limit(example)
        self.dicts = dicts_of(example)
        self.is_gymnasiums_own = type(innermost(example)).__module__.startswith("gymnasium.envs.")
        self.has_mask_method = mask_method_of(example) is not None
        self.mask_like_names = names_like_a_mask(self.spaces, *layers_of(example))
        self.reward_normalisers = _wrappers_with(example, "return_rms", "ret_rms")
        self.observation_normalisers = _wrappers_with(example, "obs_rms", "ob_rms")
        self.process_bytes: int | None = None
        self.can_be_remade = True
        self.rival_arguments: Mapping[str, object] = {}
        self._fixed: Mapping[str, object] = {}
        self._varied: Mapping[str, Hyperparameter] = {}
        self.make_with(factory)
        if is_given:
            _warn_of_copied_arrays(example)
            return
        _close(example)  # first, as a simulator may allow only one connection
        try:
            second = source(**with_own_tables(factory.kwargs))
        except Exception:  # the checks find that it can be made only once in a process
            self.can_be_remade = False
            return
        if innermost(second) is innermost(example):
            raise ConfigError(
                "the function gives the same environment each time, which all members would then "
                "step. Make a new one in the function, or pass the environment itself."
            )
        _close(second)

    def make_with(self, factory: EnvFactory) -> None:
        self.factory = factory
        with users_code("sending the environment to a worker process"):
            self.pickled = cloudpickle.dumps(factory)

    def apply_masks(self) -> None:
        self.roster = self.roster and self.roster.with_masks()
        self.spaces = self.roster.common if self.roster else replace(self.spaces, masked=True)

    def with_roster(self, roster: Roster) -> "HostEnv":
        """With the same agents in the same seats, and other conversions of their spaces."""
        env = copy.copy(self)
        env.roster, env.spaces = roster, roster.common
        env._seating = self._seating and self._seating._replace(roster=roster)
        return env

    def with_rescaled_actions(self) -> "HostEnv":
        return self.with_roster(self.roster.rescaled()) if self.roster else self

    @property
    def shares_workers(self) -> bool:
        return self.process_bytes is None

    def seated(self, playing: Sequence[str], policies: str) -> "HostEnv":
        """As the policies of the teams `playing` see it. The first of those is scored."""
        assert self.roster is not None
        env = copy.copy(self)
        env.policy_agents = env.seats = seating(self.teams, playing, policies)
        env._seating = Seating(self.roster, env.seats, agents_of(self.teams)[playing[0]])
        env.agent_axis = env.seats.shape
        return env

    def setup(self, copies: int, resets: bool, info_key: str | None) -> EnvSetup:
        return EnvSetup(self.pickled, self.spaces, self._seating, copies, resets, info_key)

    def give_each_copy_a_process(self, memory: int) -> None:
        self.process_bytes = memory

    def spaces_with(self, changes: Mapping[str, object]) -> tuple[Spaces, Mapping[str, int]]:
        """Those of a copy that is made with other arguments, and its teams."""
        with users_code("making the environment"):
            env = copy.copy(self.factory).make(changes)
        roster = self.roster and Roster.of_env(env, self.factory.teams)
        found = (roster.common, roster.teams) if roster else (Spaces.of_env(env), {})
        _close(env)
        return found

    def dicts_with(self, changes: Mapping[str, object]) -> dict[str, dict[Any, Any]]:
        """The `dicts` of a copy that is made with other arguments."""
        with users_code("making the environment"):
            env = copy.copy(self.factory).make(changes)
        found = dicts_of(env)
        _close(env)
        return found

    def with_arguments(
        self, fixed: Mapping[str, object], varied: Mapping[str, Hyperparameter]
    ) -> "HostEnv":
        """As a cohort trains on it: all with the `fixed` arguments, each with its own others."""
        env = copy.copy(self)
        env._fixed, env._varied = fixed, varied
        return env

    def arguments_for(self, values: Mapping[str, np.ndarray]) -> list[dict[str, object]]:
        """Each member's changes to the arguments, from the encoded hyperparameters [members]."""
        members = [dict(self._fixed) for _ in next(iter(values.values()))]
        for name, declared in self._varied.items():
            kind = declared.type
            for own, number in zip(members, values[declared.name].tolist(), strict=True):
                own[name] = kind[number] if isinstance(kind, tuple) else kind(number)
        return members


def _close(env: object) -> None:
    with users_code("the environment's close"):
        getattr(env, "close", lambda: None)()


def _warn_of_copied_arrays(env: object) -> None:
    size = sum(x.nbytes for x in _held_by(env) if isinstance(x, np.ndarray) and not _is_frozen(x))
    if size > _LARGE_BYTES:
        warn(
            f"each copy of the environment will hold its own {size_text(size)} of arrays. To share "
            "them, call setflags(write=False) on them, or name its class and pass them in kwargs."
        )


def _time_limit(env: object) -> int | None:
    """The limit that Gymnasium's TimeLimit wrapper applies."""
    limits = (getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in layers_of(env))
    return next(filter(None, limits), None)
