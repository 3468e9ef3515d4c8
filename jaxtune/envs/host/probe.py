"""Short plays of a Python environment, each in a process of its own, for the checks to compare.

Sharing NumPy's and Python's global generators does copies no harm. So each play here has them to
itself, and whatever still differs between two plays has another cause.
"""

import itertools
import pickle
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import psutil

from jaxtune.core.errors import ConfigError
from jaxtune.envs.agents import AgentSpaces
from jaxtune.envs.host.faults import error_text
from jaxtune.envs.host.generators import (
    generators_of,
    keeping_generators,
    repeatable_generators,
    seed_globals,
)
from jaxtune.envs.host.global_state import global_size
from jaxtune.envs.host.gymnasium_copy import checked_reset, single_agent_step
from jaxtune.envs.host.mask_reader import MaskReader, MasksSeen
from jaxtune.envs.host.pettingzoo_copy import AsOneAgent
from jaxtune.envs.host.unwrapping import discarding
from jaxtune.envs.masks import nearest_legal, random_action
from jaxtune.envs.outputs import check_observation, outline_of
from jaxtune.envs.spaces import Spaces, as_arrays

_MOST_BYTES = 50_000_000
_OTHER_SEEDS, _STEPS_OF_THE_OTHER, _COPIES_MEASURED = 3, 7, 9
_SPARE_SEEDS = (100, 200, 300)
_EPISODES_MEASURED = 5
_SEEDED = ("numpy", "python", "_np_random")


@dataclass
class Play:
    """Some steps of one copy. An exception ends them, and is kept as `error`."""

    observations: list[list[np.ndarray]] = field(default_factory=list)  # all that a policy sees
    steps: list[tuple[float, bool, bool]] = field(default_factory=list)  # reward, and the two ends
    digests: list[int] = field(default_factory=list)  # of each reset and step
    masks: MasksSeen = field(default_factory=MasksSeen)
    error: str | None = None
    breaks_the_interface: bool = False  # the error is a wrong form, and no exception of its own

    def agrees_with(self, other: "Play") -> bool:
        """As far as both got in their time."""
        is_cut_short = other.error is not None and len(other.digests) < len(self.digests)
        pairs = zip(self.digests, other.digests, strict=False)
        return not is_cut_short and all(ours == theirs for ours, theirs in pairs)

    def is_close_to(self, other: "Play") -> bool:
        """Whether rounding, as by another number of threads, could explain any difference."""
        pairs: list[tuple[Any, Any]] = [*zip(self.steps, other.steps, strict=False)]
        for ours, theirs in zip(self.observations, other.observations, strict=False):
            pairs += zip(ours, theirs, strict=True)
        return all(np.allclose(a, b, rtol=1e-5, atol=1e-7, equal_nan=True) for a, b in pairs)


@dataclass
class Solo:
    """What copies do when each has the process to itself."""

    first: Play
    seconds_a_step: float
    memory: int  # of the process
    repeats: bool = True  # the same copy, seed and actions give the same again
    ignores_seed: bool = False  # new copies give the same, whatever their seeds
    has_own_generator: bool = False  # it draws from one that our seed does not reach


class Ending(NamedTuple):
    """How an episode ended."""

    length: int
    is_truncated: bool


@dataclass
class Prober:
    """Plays the `actions`, for at most `seconds` a play. `beat` tells that it has not hung.

    They are as a learner chooses them. If it `obeys_masks`, it changes any that is illegal.
    """

    factory: bytes
    spaces: Spaces
    actions: np.ndarray
    seconds: float
    rival_arguments: Mapping[str, object] | None = None  # of the other copy, in company
    obeys_masks: bool = False
    agent_spaces: AgentSpaces | None = None  # of many agents, which are then played as one
    beat: Callable[[], object] = object

    @classmethod
    def at_random(
        cls,
        factory: bytes,
        spaces: Spaces,
        agent_spaces: AgentSpaces | None,
        steps: int,
        seconds: float,
        obeys_masks: bool,
        rival_arguments: Mapping[str, object] | None = None,
    ) -> Self:
        """With so many random actions, which are the same each time."""
        obeys_masks, rng = obeys_masks and bool(spaces.options), np.random.default_rng(0)
        if agent_spaces:  # whose copy then obeys them
            spaces = Spaces.of(AsOneAgent.space_for(agent_spaces), AsOneAgent.action_space)
            agent_spaces = agent_spaces.with_masks() if obeys_masks else agent_spaces
            obeys_masks = False
        actions = np.array([random_action(spaces, rng, as_chosen=True) for _ in range(steps)])
        return cls(factory, spaces, actions, seconds, rival_arguments, obeys_masks, agent_spaces)

    def _made(self, factory: Any, arguments: Mapping[str, object] | None = None) -> Any:
        env = factory.make(arguments)
        return AsOneAgent(env, self.agent_spaces) if self.agent_spaces else env

    @property
    def _factory(self) -> Any:
        return pickle.loads(self.factory)

    def copy_bytes(self) -> int:
        """What one more copy adds to a process that has some, once it has taken a step."""
        factory, process, sizes = self._factory, psutil.Process(), list[int]()
        deadline = time.monotonic() + self.seconds
        with ExitStack() as copies:
            while len(sizes) < 2 or (len(sizes) < _COPIES_MEASURED and time.monotonic() < deadline):
                self.beat()
                env = copies.enter_context(discarding(self._made(factory)))
                mask = self._mask(MaskReader(env), *checked_reset(env, 0), is_first=True)
                single_agent_step(env, self._legal(self.actions[0], mask))
                sizes.append(process.memory_info().rss)
        return max(sizes[-1] - sizes[0], 0) // (len(sizes) - 1)

    def alone(self) -> Play:
        with self._copy(seed=0) as env:
            return self._play(env, seed=0)

    def in_company(self) -> Play:
        """As `alone`, while another copy is made, reset and stepped between its steps."""
        factory = self._factory  # as in a worker, the copies share the arrays in its kwargs
        with self._copy(0, factory) as env:
            return self._play(env, seed=0, between=self._other_copy(factory).__next__)

    def global_size(self) -> int:
        with self._copy(seed=0) as env:
            checked_reset(env, 0)
            return global_size(env.env if self.agent_spaces else env, bool(self.agent_spaces))

    def only_reset(self) -> Play:
        self.actions = self.actions[:0]
        return self.alone()

    def endings(self) -> list[Ending] | None:
        """Of a few episodes, however long they take. None if one outlasts the actions."""
        found, rng = [], np.random.default_rng(0)
        with self._copy(seed=0) as env:
            reader = MaskReader(env)
            for seed in range(_EPISODES_MEASURED):
                mask = self._mask(reader, *checked_reset(env, seed), is_first=True)
                for length, chosen in enumerate(rng.permutation(self.actions), 1):
                    self.beat()
                    obs, _, ended, is_cut, info = single_agent_step(env, self._legal(chosen, mask))
                    if ended or is_cut:
                        found.append(Ending(length, is_cut))
                        break
                    mask = self._mask(reader, obs, info)
                else:
                    return None
        return found

    def last_info(self, longest: int) -> dict[str, object] | None:
        """The entries at the ends of a few episodes of up to `longest` steps, if one has ended."""
        found: dict[str, object] | None = None
        started = time.monotonic()
        with self._copy(seed=0) as env:
            reader = MaskReader(env)
            for seed in range(_EPISODES_MEASURED):
                mask = self._mask(reader, *checked_reset(env, seed), is_first=True)
                for chosen in itertools.islice(itertools.cycle(self.actions), longest):
                    if time.monotonic() - started > (self.seconds if found is None else 1):
                        return found
                    self.beat()
                    obs, _, *ends, info = single_agent_step(env, self._legal(chosen, mask))
                    if any(ends):
                        break
                    mask = self._mask(reader, obs, info)
                for each in env.last_infos if isinstance(env, AsOneAgent) else [info]:
                    found = (found or {}) | outline_of(each)
        return found

    def solo(self) -> Solo:
        with self._copy(seed=0) as env:
            at_birth, started = generators_of(env), time.perf_counter()
            first = self._play(env, seed=0)
            pace = (time.perf_counter() - started) / max(len(first.steps), 1)
            found = Solo(first, pace, psutil.Process().memory_info().rss)
            if first.error:
                return found
            used = generators_of(env).items() - at_birth.items()
            # The other plays are just as long, so that generators end in like states.
            self.actions, self.seconds = self.actions[: len(first.steps)], np.inf
            found.has_own_generator = any(name not in _SEEDED for name, _ in used)
            found.repeats = first.agrees_with(self._play(env, seed=0))
        # A simulator that cannot be started twice in a process shows that in company.
        with suppress(Exception):
            for seed in range(1, 1 + _OTHER_SEEDS):
                with self._copy(seed) as env:
                    is_same = first.agrees_with(self._play(env, seed))
                    found.has_own_generator |= bool(used & generators_of(env).items())
                if not is_same:
                    return found
            found.ignores_seed = True
        return found

    def _copy(self, seed: int, factory: object = None) -> AbstractContextManager[Any]:
        self.beat()
        seed_globals(seed)
        return discarding(self._made(factory or self._factory))

    def _other_copy(self, factory: object) -> Iterator[None]:
        with keeping_generators():
            env = self._made(factory, self.rival_arguments)
            reader, (obs, info) = MaskReader(env), checked_reset(env, 1)
        for nth, chosen in enumerate(itertools.cycle(self.actions[::-1])):
            yield
            # Its own faults, as at an invalid action, say nothing of the copy that is watched.
            with keeping_generators(), suppress(Exception):
                ends = [nth % _STEPS_OF_THE_OTHER == 0]
                if not ends[0]:
                    action = self._legal(chosen, self._mask(reader, obs, info))
                    obs, _, *ends, info = single_agent_step(env, action)
                if any(ends):
                    obs, info = checked_reset(env, 2 + nth)

    def _mask(
        self, reader: MaskReader, obs: object, info: object, **when: bool
    ) -> np.ndarray | None:
        return reader.read(self.spaces, obs, info, **when) if self.obeys_masks else None

    def _legal(self, action: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        """A learner's action as the environment takes it."""
        if mask is not None:
            action = nearest_legal(self.spaces, action, mask)
        return self.spaces.act_in_python(action)[()]

    def _play(self, env: Any, seed: int, between: Callable[[], None] = lambda: None) -> Play:
        """An exception before the first step may be bad luck, so other seeds are then tried."""
        first = self._try(env, seed, between)
        if first.error and not first.steps and not first.breaks_the_interface:
            again = (self._try(env, seed + nth, between) for nth in _SPARE_SEEDS)
            return next((play for play in again if play.steps or not play.error), first)
        return first

    def _try(self, env: Any, seed: int, between: Callable[[], None]) -> Play:
        reader = env.mask_reader if isinstance(env, AsOneAgent) else MaskReader(env)
        play, size, deadline = Play(masks=reader.seen), 0, np.inf

        def note(obs: object, reward: float = 0.0, is_seen: bool = True) -> int:
            self.beat()
            check_observation(self.spaces.observation, obs)
            with np.errstate(all="ignore"):
                self.spaces.observe(obs)  # which checks its shape
            parts = as_arrays(self.spaces.observation, obs)
            content = b"".join(np.asarray(x, float).tobytes() for x in (*parts, reward))
            play.digests.append(zlib.crc32(content))
            if is_seen:
                play.observations.append(parts)
            between()
            return len(content)

        def start(seed: int | None) -> np.ndarray | None:
            obs, info = checked_reset(env, seed)
            note(obs)
            return self._mask(reader, obs, info, is_first=True)

        try:
            seed_globals(seed)
            mask = start(seed)
            for chosen in self.actions:
                action = self._legal(chosen, mask)
                obs, reward, terminated, truncated, info = single_agent_step(env, action)
                size += note(obs, reward + 0.5 * terminated, is_seen=not terminated)
                play.steps.append((reward, terminated, truncated))
                mask = start(None) if terminated or truncated else self._mask(reader, obs, info)
                deadline = min(deadline, time.monotonic() + self.seconds)
                if size > _MOST_BYTES or (time.monotonic() > deadline and len(play.steps) > 2):
                    break
        except (Exception, SystemExit) as error:
            play.error = error_text(error)
            play.breaks_the_interface = isinstance(error, ConfigError)
        return play


def run_in_worker(
    prober: Prober, method: str, beat: Callable[[], None], arguments: Sequence[object] = ()
) -> object:
    """Returns what the prober's method does, or the traceback if no copy could be made."""
    prober.beat = beat
    try:
        with repeatable_generators():
            return getattr(prober, method)(*arguments)
    except (Exception, SystemExit) as error:
        return error_text(error)
