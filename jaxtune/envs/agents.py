"""Named agents: their teams, and one pair of spaces in which all of theirs fit.

Worker processes import this, but not JAX.
"""

import json
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.types import Array, JsonObject, PyTree
from jaxtune.envs.spaces import (
    Box,
    Discrete,
    Space,
    Spaces,
    bounds_of,
    describe,
    flattened,
    leaves_of,
    parts_of,
    width_of,
)

EMPTY = -1
"""In place of an agent, where a policy plays fewer than the others do."""


def agents_of(teams: Mapping[str, int]) -> dict[str, np.ndarray]:
    ends = np.cumsum(list(teams.values()))
    return {name: np.arange(end - teams[name], end) for name, end in zip(teams, ends, strict=True)}


def assign_policies(teams: Mapping[str, int], playing: Sequence[str], policies: str) -> np.ndarray:
    """int [P, S]: the agents that each policy plays. A smaller team is padded with EMPTY."""
    agents = [agents_of(teams)[name] for name in playing]
    if policies == "team":
        size = max(map(len, agents))
        return np.stack([np.pad(a, (0, size - len(a)), constant_values=EMPTY) for a in agents])
    everyone = np.concatenate(agents)
    return everyone[:, None] if policies == "independent" else everyone[None]


@dataclass(frozen=True, eq=False)
class Padded(Spaces):
    """An agent's own spaces, where its learner has the larger ones that are `common` to all."""

    common: Spaces = field(kw_only=True)
    pads_observations: bool = field(kw_only=True)

    @cached_property
    def observed(self) -> Box | Discrete:
        return self.common.observed

    @cached_property
    def chosen(self) -> Space:
        return self.common.chosen

    def observe(self, obs: PyTree, xp: ModuleType = np, batch: tuple[int, ...] = ()) -> Any:
        if not self.pads_observations:
            return super().observe(obs, xp, batch)
        columns = [flattened(*part, xp, batch) for part in parts_of(self.observation, obs)]
        missing = self.observed.shape[0] - sum(column.shape[-1] for column in columns)
        return xp.concatenate([*columns, xp.zeros((*batch, missing), "f4")], axis=-1)

    def act(self, chosen: Array) -> Any:
        own = self.action
        if isinstance(own, Box) and own is not self.common.action:
            batch = chosen.shape[: chosen.ndim - len(self.common.action.shape)]
            flat = chosen.reshape(*batch, math.prod(self.common.action.shape))
            chosen = flat[..., : math.prod(own.shape)].reshape((*batch, *own.shape))
            if self.rescaled:
                common_low, scale = self._scale
                chosen = (chosen - common_low) * scale + own.low
            chosen = chosen.clip(own.low, own.high)
        return super().act(chosen)

    @cached_property
    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        """In its own action's shape: the common lower bound, and its range over the common one."""
        own, common = self.action, self.common.action
        assert isinstance(own, Box)
        low, high = (
            np.broadcast_to(x, common.shape).ravel()[: math.prod(own.shape)].reshape(own.shape)
            for x in bounds_of(common)
        )
        return low, np.asarray((own.high - own.low) / np.where(high > low, high - low, 1), "f4")

    def mask_for_learner(self, mask: Any, xp: ModuleType, batch: tuple[int, ...]) -> Any:
        if not self.common.masked and mask is None:
            return None
        own = xp.ones((*batch, self.mask_size), bool) if mask is None else mask
        missing = self.common.mask_size - self.mask_size
        return xp.concatenate([own, xp.zeros((*batch, missing), bool)], axis=-1)


def _common_action(names: Sequence[Hashable], own: Sequence[Spaces]) -> Space:
    actions = [each.action for each in own]
    if all(isinstance(each, Discrete) for each in actions):
        return Discrete(max(each.mask_size for each in own))
    boxes = [each for each in actions if isinstance(each, Box)]
    if len(boxes) < len(actions):
        other = next(nth for nth, each in enumerate(own) if not _same_actions(each, own[0]))
        raise ConfigError(
            f"{names[0]} takes {describe(actions[0])} and {names[other]} takes "
            f"{describe(actions[other])}. Actions may differ only among Discretes, or among Boxes."
        )
    size = max(math.prod(box.shape) for box in boxes)
    low, high = np.full(size, np.inf, np.float32), np.full(size, -np.inf, np.float32)
    for box in boxes:
        n = math.prod(box.shape)
        low[:n] = np.minimum(low[:n], np.broadcast_to(box.low, box.shape).ravel())
        high[:n] = np.maximum(high[:n], np.broadcast_to(box.high, box.shape).ravel())
    return Box(low, high, (size,))


def _same_actions(one: Spaces, other: Spaces) -> bool:
    return replace(one, observation=other.observation).suits(other) and one.rounds == other.rounds


@dataclass(frozen=True, eq=False)
class AgentSpaces:
    """An environment's agents, team by team. `own` has the spaces of each."""

    names: Sequence[Hashable]
    teams: Mapping[str, int]
    own: Sequence[Spaces]

    @classmethod
    def of_env(cls, env: Any, teams: Mapping[str, Sequence[object]] | None = None) -> "AgentSpaces":
        """Of a PettingZoo environment. Without `teams`, the agents' names give them."""
        agents = list(env.possible_agents)
        if not agents:
            raise ConfigError("possible_agents is empty. List every agent that may ever act.")
        with under("teams"):
            members = _as_given(agents, teams) if teams else _by_their_names(agents)
        names = [name for team in members.values() for name in team]
        own = []
        for name in names:
            try:
                own.append(Spaces.of(env.observation_space(name), env.action_space(name)))
            except ConfigError as error:
                raise ConfigError(f"for {name}, {error.problem}") from None
        agent_spaces = cls(names, {team: len(its) for team, its in members.items()}, own)
        if all(each.are_bytes == own[0].are_bytes for each in own):
            return agent_spaces
        # The same array may be uint8 for one agent and not for another.
        return agent_spaces.changed(lambda each: each.with_bytes(each.are_images))

    @cached_property
    def _have_same_observations(self) -> bool:
        first = self.own[0]
        return all(
            replace(each, action=first.action).suits(first) and each.are_bytes == first.are_bytes
            for each in self.own
        )

    @cached_property
    def _have_same_actions(self) -> bool:
        return all(_same_actions(each, self.own[0]) for each in self.own)

    @property
    def needs_masks(self) -> bool:
        """Whether some agents have fewer discrete actions than others."""
        return len({each.mask_size for each in self.own}) > 1

    @cached_property
    def used_actions(self) -> np.ndarray:
        """bool [agents, n]: the entries of the common action, laid flat, that each agent takes."""
        sizes = np.array([math.prod(each.action.shape) for each in self.own])
        return np.arange(sizes.max()) < sizes[:, None]

    @cached_property
    def common(self) -> Spaces:
        """What the learners see. Shorter observations are laid flat and padded with zeros."""
        spaces = self.own[0]
        if not self._have_same_observations:
            widths = [sum(map(width_of, leaves_of(each.observation))) for each in self.own]
            padded = Box(-np.inf, np.inf, (max(widths),))
            spaces = replace(spaces, observation=padded, observation_dtypes=[None])
        if not self._have_same_actions:
            spaces = replace(spaces, action=_common_action(self.names, self.own), rounds=False)
        return replace(spaces, masked=spaces.masked or self.needs_masks)

    @cached_property
    def spaces(self) -> list[Spaces]:
        """Each agent's conversions to and from what its learner sees."""
        if self._have_same_observations and self._have_same_actions:
            return [self.common] * len(self.own)
        settings = {"common": self.common, "pads_observations": not self._have_same_observations}
        return [
            Padded(**{x.name: getattr(each, x.name) for x in fields(each)}, **settings)  # type: ignore[arg-type]
            for each in self.own
        ]

    def with_masks(self) -> "AgentSpaces":
        return self.changed(lambda each: replace(each, masked=True))

    def changed(self, change: Callable[[Spaces], Spaces]) -> "AgentSpaces":
        """With that change to every agent's spaces."""
        return replace(self, own=[*map(change, self.own)])

    def number_of(self, agent: int | str) -> int:
        """A name comes first, as some environments name their agents by numbers."""
        names = [*map(str, self.names)]
        if str(agent) in names:
            return names.index(str(agent))
        if isinstance(agent, str) or any(name.isdecimal() for name in names):
            raise ConfigError(f"there is no agent {agent}. {suggest(agent, names[:200])}")
        return agent

    def as_data(self) -> JsonObject:
        texts = [json.dumps(each.as_data()) for each in self.own]
        kinds = list(dict.fromkeys(texts))
        return {
            "names": [*map(str, self.names)],
            "kinds": [*map(json.loads, kinds)],
            "kind_of": [*map(kinds.index, texts)],
        }

    @classmethod
    def from_data(cls, data: JsonObject, teams: Mapping[str, int]) -> "AgentSpaces":
        kinds = [*map(Spaces.from_data, data["kinds"])]
        return cls(data["names"], teams, [kinds[nth] for nth in data["kind_of"]])


def _by_their_names(agents: list[Hashable]) -> dict[str, list[Hashable]]:
    """``adversary_0`` is in ``adversary``."""
    members: dict[str, list[Hashable]] = {}
    for agent in agents:
        team = str(agent).rstrip("0123456789").rstrip("_") or "agent"
        members.setdefault(team, []).append(agent)
    return members


def _as_given(
    agents: list[Hashable], teams: Mapping[str, Sequence[object]]
) -> dict[str, list[Hashable]]:
    left, members = {str(agent): agent for agent in agents}, dict[str, list[Hashable]]()
    for team, names in teams.items():
        if not isinstance(names, list | tuple) or not names:
            raise ConfigError(f"expected a list of agents, such as [{agents[0]}].", (team,))
        for name in map(str, names):
            if name not in left:
                problem = f"{name} is listed twice, or is no agent."
                raise ConfigError(f"{problem} {suggest(name, [*map(str, agents[:200])])}", (team,))
            members[str(team)] = [*members.get(str(team), ()), left.pop(name)]
    if left:
        raise ConfigError(f"{next(iter(left))} is in no team. List every agent.")
    return members
