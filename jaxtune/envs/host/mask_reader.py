"""Finding the action mask of a Gymnasium or PettingZoo environment, wherever it offers one."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.signatures import signature
from jaxtune.envs.host.unwrapping import innermost, layers_of
from jaxtune.envs.masks import (
    Form,
    MaskSource,
    Meaning,
    has_legal_action,
    is_single,
    mask_names,
    needed_arguments,
    no_legal_action,
    read_mask,
)
from jaxtune.envs.spaces import MASK_ENTRY, Spaces

_PLACES = ("observation", "method", "info", "attribute")  # among equal names, the first is read
_Getter = Callable[[object, Hashable], object]  # of an observation, and an agent or None


@dataclass
class MasksSeen:
    """What has shown of an environment's masks so far.

    Attributes:
        source: where the first was found.
        form: flags or actions, once one could only be read so. Until then, unclear.
        lacks_first: whether an episode began without one.
        lacks_later: whether a step that did not end an episode gave none.
        forbids: whether any has ruled out an action.
    """

    source: MaskSource | None = None
    form: Form = "unclear"
    lacks_first: bool = False
    lacks_later: bool = False
    forbids: bool = False


class _Offer(NamedTuple):
    meaning: Meaning
    source: MaskSource
    get: Callable[[], object]
    may_list: bool = True


class MaskReader:
    """Reads one copy's masks. A PettingZoo environment has `agents`."""

    def __init__(self, env: Any, agents: Sequence[Hashable] = ()) -> None:
        self._env, self._agents, self.seen = env, list(agents), MasksSeen()
        self._members: list[tuple[Meaning, MaskSource, _Getter, bool]] = []
        self._shared_infos: list[tuple[Meaning, str]] = []  # entries with all agents' masks
        # Reset, or even the first step, may make the attribute.
        self._searches_left = 2 * max(len(agents), 1)

    def read(
        self,
        spaces: Spaces,
        obs: object,
        info: Any,
        agent: Hashable = None,
        *,
        is_first: bool = False,
        has_ended: bool = False,
    ) -> np.ndarray | None:
        """bool [spaces.mask_size], if there is a mask now. After the end it may be empty."""
        if self._searches_left:
            self._members, self._searches_left = [*self._find_members()], self._searches_left - 1
            self._shared_infos = mask_names(info) if self._agents else []
        seen = self.seen
        for offer in self._offers(obs, info, agent):
            if (mask := self._mask_in(spaces, offer, agent)) is None:
                continue
            if has_legal_action(spaces, mask):
                seen.forbids = seen.forbids or not mask.all()
                return mask
            if has_ended:
                return None
            raise ConfigError(no_legal_action(self._owner(agent), offer.source))
        seen.lacks_first |= is_first
        seen.lacks_later |= not is_first and not has_ended
        return None

    def _mask_in(self, spaces: Spaces, offer: _Offer, agent: Hashable) -> np.ndarray | None:
        given, seen, source = offer.get(), self.seen, offer.source
        is_attribute = source.place == "attribute"
        # A count or a switch may have such a name.
        if given is None or (
            (offer.meaning != Meaning.STANDARD or is_attribute) and is_single(given)
        ):
            return None
        may_list = offer.meaning == Meaning.ACTIONS and offer.may_list
        is_a_table = may_list and is_attribute and _names_every_action(spaces, given)
        if is_a_table and source != seen.source:
            return None
        try:
            mask, form = read_mask(spaces, given, may_list)
        except ConfigError as error:
            if source != seen.source and (seen.source or offer.meaning == Meaning.MAYBE):
                return None
            raise ConfigError(
                f"in its {source}, {error.problem}", place=self._owner(agent)
            ) from None
        seen.source = seen.source or source
        seen.form = form if seen.form == "unclear" else seen.form
        return mask

    def _owner(self, agent: Hashable) -> str:
        name = type(innermost(self._env)).__name__
        return f"{agent} in {name}" if self._agents else name

    def _offers(self, obs: object, info: Any, agent: Hashable) -> list[_Offer]:
        offers = [
            _Offer(meaning, source, partial(get, obs, agent), may_list)
            for meaning, source, get, may_list in self._members
        ]
        tables = [("observation", obs), ("info", info.get(agent) if self._agents else info)]
        for place, table in tables:
            if isinstance(table, Mapping):
                offers += [
                    _Offer(meaning, MaskSource(place, name), partial(table.get, name))
                    for meaning, name in mask_names(table)
                ]
        for meaning, name in self._shared_infos:
            own = partial(self._own, info.get(name), agent)
            offers.append(_Offer(meaning, MaskSource("info", name), own))
        return sorted(offers, key=_precedence) if len(offers) > 1 else offers

    def _find_members(self) -> Iterator[tuple[Meaning, MaskSource, _Getter, bool]]:
        """The methods and attributes of each layer that may give a mask."""
        layers, bare = [*layers_of(self._env)], innermost(self._env)
        for layer in layers if layers[-1] is bare else [*layers, bare]:
            # Behind a wrapper that changes the actions, its numbers are not the policy's.
            may_list = bool(self._agents) or (
                getattr(layer, "action_space", None) == self._env.action_space
            )
            # A wrapper may pass on a method that `dir` does not show.
            for meaning, name in mask_names({*dir(layer), "action_masks"}):
                if meaning == Meaning.MAYBE and callable(getattr(layer, "observation", None)):
                    continue  # an ObservationWrapper's mask hides observations
                member = getattr(layer, name, None)
                if not callable(member):
                    if hasattr(layer, name):
                        get = partial(self._attribute, layer, name)
                        yield meaning, MaskSource("attribute", name), get, may_list
                elif call := self._caller(member):
                    yield meaning, MaskSource("method", name), call, may_list

    def _attribute(self, layer: object, name: str, obs: object, agent: Hashable) -> object:
        return self._own(getattr(layer, name, None), agent)

    def _caller(self, method: Callable[..., object]) -> _Getter | None:
        """None if it takes what jaxtune cannot give."""
        needed = needed_arguments(method)
        takes_obs = needed in (["obs"], ["observation"])
        with suppress(ValueError):  # which a method that is written in C raises
            if self._agents and not needed:
                needed = [x for x in signature(method).parameters if x.startswith("agent")][:1]
        if needed and not takes_obs and not (self._agents and len(needed) == 1):
            return None

        def call(obs: object, agent: Hashable) -> object:
            try:
                given = method(obs if takes_obs else agent) if needed else method()
            except NotImplementedError:  # a base class's
                return None
            given = [*given] if isinstance(given, Iterator) else given
            return given if needed else self._own(given, agent)

        return call

    def _own(self, given: Any, agent: Hashable) -> object:
        """An agent's part of what may be a dict, or a row for each agent."""
        if not self._agents:
            return given
        if isinstance(given, Mapping):
            return given.get(agent)
        agents = self._env.possible_agents
        is_listed = isinstance(given, list | tuple | np.ndarray) and not is_single(given)
        if is_listed and len(given) == len(agents) and not is_single(given[0]):
            return given[list(agents).index(agent)]
        return given


def _precedence(offer: _Offer) -> tuple[Meaning, bool, int]:
    place, name = offer.source
    is_documented = name == ("action_masks" if place == "method" else MASK_ENTRY)
    return offer.meaning, not is_documented, _PLACES.index(place)


def _names_every_action(spaces: Spaces, given: Any) -> bool:
    """Whether it is like ``["hold", "buy", "sell"]`` or ``[-1, 0, 1]``, for three actions."""
    entries = given.values() if isinstance(given, Mapping) else given
    if not isinstance(entries, Collection):
        return False
    texts, n = {*map(str, entries)}, spaces.mask_size
    numbers = {str(getattr(spaces.action, "start", 0) + nth) for nth in range(n)}
    is_mask = texts == numbers or texts <= {"0", "1", "0.0", "1.0", "False", "True"}
    return len(texts) == len(given) == n and not is_mask
