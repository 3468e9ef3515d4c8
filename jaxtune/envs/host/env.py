"""What the main process knows of a Python environment, which workers step."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.signatures import signature
from jaxtune.envs.agents import agents_of, assign_policies
from jaxtune.envs.base import Environment
from jaxtune.envs.host import pickling
from jaxtune.envs.host.factory import EnvFactory, warn_of_copied_arrays, with_own_tables
from jaxtune.envs.host.messages import EnvSetup
from jaxtune.envs.host.pettingzoo_copy import PolicyMap, is_pettingzoo, spaces_of
from jaxtune.envs.host.random_episodes import played_global_size, played_info, played_length
from jaxtune.envs.host.unwrapping import close, dicts_of, innermost, layers_of
from jaxtune.envs.masks import MaskSource, names_like_a_mask
from jaxtune.envs.opponents import Opponent
from jaxtune.envs.spaces import Spaces


def is_gymnasium(env: object) -> bool:
    """Whether it follows Gymnasium's interface, with or without inheriting it."""
    gymnasium, reset = sys.modules.get("gymnasium"), getattr(env, "reset", None)
    if gymnasium and isinstance(env, gymnasium.Env):
        return True
    if not callable(reset) or hasattr(env, "step_env"):
        return False
    names = list(signature(reset).parameters)
    step = getattr(env, "step", None)
    taken = list(signature(step).parameters.values()) if callable(step) else []
    takes_only_an_action = len(taken) == 1 and taken[0].kind == taken[0].POSITIONAL_OR_KEYWORD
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


class HostEnv(Environment):
    """A Gymnasium or PettingZoo environment. Its `factory` makes copies, and is sent `pickled`.

    Attributes:
        copy_bytes: about the memory that one more copy takes.
        process_bytes: if each copy has a process of its own, the memory that one takes.
        can_be_remade: whether a process can make it a second time.
        mask_source: where the checks have found its action mask.
        dicts: its attributes that are dicts.
    """

    is_costly_to_score = True
    _scored: np.ndarray  # the agents whose mean reward is the return, once it has policies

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
            self.spaces, self.agent_spaces = spaces_of(example, factory.teams)
        self.teams = self.agent_spaces.teams if self.agent_spaces else {}
        self.agent_axis = (len(self.agent_spaces.names),) if self.agent_spaces else ()
        self.name, self.copy_bytes = type(innermost(example)).__name__, 0
        self.mask_source: MaskSource | None = None
        self.max_steps = _time_limit(example)
        self.dicts = dicts_of(example)
        layers = [*layers_of(example)]
        self.has_mask_method = any(callable(getattr(x, "action_masks", None)) for x in layers)
        self.mask_like_names = names_like_a_mask(self.spaces, *layers)
        self.reward_normalisers = _wrappers_with(example, "return_rms", "ret_rms")
        self.observation_normalisers = _wrappers_with(example, "obs_rms", "ob_rms")
        self.process_bytes: int | None = None
        self.can_be_remade = True
        self._fixed: Mapping[str, object] = {}
        self._varied: Mapping[str, Hyperparameter] = {}
        self.factory = factory
        self.pickle_factory()
        if is_given:
            warn_of_copied_arrays(example)
            return
        close(example)  # first, as a simulator may allow only one connection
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
        close(second)

    def pickle_factory(self) -> None:
        with users_code("sending the environment to a worker process"):
            self.pickled = pickling.dumps(self.factory)

    def change_spaces(self, change: Callable[[Spaces], Spaces]) -> None:
        """Change its own, or else each agent's, from which the common ones follow."""
        self.agent_spaces = self.agent_spaces and self.agent_spaces.changed(change)
        self.spaces = self.agent_spaces.common if self.agent_spaces else change(self.spaces)

    def apply_masks(self) -> None:
        self.change_spaces(lambda spaces: replace(spaces, masked=True))

    def has_like_teams(self, one: str, other: str) -> bool:
        assert self.agent_spaces is not None
        own, agents = self.agent_spaces.own, agents_of(self.teams)
        return all(own[a].suits(own[b]) for a, b in zip(agents[one], agents[other], strict=False))

    @property
    def shares_workers(self) -> bool:
        return self.process_bytes is None

    def expected_length(self, longest: int, timeout: float) -> int | None:
        parts = self.pickled, self.spaces, self.agent_spaces
        return self.max_steps or played_length(*parts, longest, timeout)

    def last_info(self, longest: int, timeout: float) -> Mapping[str, object] | None:
        return played_info(self.pickled, self.spaces, self.agent_spaces, longest, timeout)

    def with_rescaled_actions(self) -> "HostEnv":
        if not self.agent_spaces:
            return self
        env = copy.copy(self)
        env.change_spaces(lambda spaces: replace(spaces, rescaled=True))
        return env

    def with_global_state(self, timeout: float) -> "HostEnv":
        size = played_global_size(self.pickled, self.spaces, self.agent_spaces, timeout)
        env = copy.copy(self)
        env.change_spaces(lambda spaces: replace(spaces, global_size=size))
        return env

    def with_policies(self, playing: Sequence[str], policies: str, opponent: Opponent) -> "HostEnv":
        env, agents = copy.copy(self), assign_policies(self.teams, playing, policies)
        env.opponents = None if isinstance(opponent, str) else opponent.players(self, playing)
        env.policy_agents, env.agent_axis = agents, agents.shape
        env._scored = agents_of(self.teams)[playing[0]]
        return env

    def check_scripted_opponent(self) -> None:
        raise ConfigError("a PettingZoo environment has no script. Use random.")

    def setup(self, copies: int, resets: bool, info_keys: Sequence[str] = ()) -> EnvSetup:
        policy_map = None
        if self.agent_spaces and self.policy_agents is not None:
            agents, own = self.policy_agents.ravel(), list(self.agent_spaces.own)
            if self.opponents:
                agents = np.concatenate([agents, self.opponents.agents])
                for agent in self.opponents.agents:  # whose actions must mean what they did
                    own[agent] = replace(own[agent], rescaled=self.opponents.rescaled)
            policy_map = PolicyMap(replace(self.agent_spaces, own=own), agents, self._scored)
        parts = self.pickled, self.spaces, policy_map
        return EnvSetup(*parts, copies, resets, info_keys, self.can_be_remade)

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


def _time_limit(env: object) -> int | None:
    """The limit that Gymnasium's TimeLimit wrapper applies."""
    limits = (getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in layers_of(env))
    return next(filter(None, limits), None)
