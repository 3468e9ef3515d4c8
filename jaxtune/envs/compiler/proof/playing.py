"""Playing a compiled environment and its original side by side, with the same actions and draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from jaxtune.envs.compiler.plain.sampling import Uniforms
from jaxtune.envs.compiler.proof.agreement import Agreement
from jaxtune.envs.compiler.proof.original import Original, Shown
from jaxtune.envs.compiler.refusal import Fault
from jaxtune.envs.episodes import Choose


class Move(NamedTuple):
    """What a compiled environment has shown, and the random numbers that it has drawn."""

    shown: Shown
    uniforms: Uniforms
    fault: Fault | None = None


class Port(Protocol):
    """One copy of a compiled environment. Each call gets the two uint32 `words` of a key."""

    def reset(self, words: np.ndarray) -> Move: ...

    def step(self, words: np.ndarray, action: np.ndarray) -> Move: ...


class Difference(NamedTuple):
    """Step 0 is an episode's reset. A `fault` is one at which the compiled version has stopped."""

    episode: int
    step: int
    text: str
    fault: Fault | None = None
    may_be_rounding: bool = False

    def __str__(self) -> str:
        when = f"step {self.step:,}" if self.step else "the reset"
        return f"at {when} of episode {self.episode:,}, {self.text}"


@dataclass
class Played:
    steps: int = 0  # that have agreed
    episodes: int = 0
    difference: Difference | None = None


class Extent(NamedTuple):
    """Play so many `steps` and `episodes`, and the last one to its end, but at most `most_steps`.

    Rounding may flip a comparison, so an episode that has shown some may then jump apart. So many
    of those are `excused`.
    """

    steps: int
    episodes: int
    most_steps: int
    excused: int = 0

    def is_reached(self, played: Played) -> bool:
        is_enough = played.steps >= self.steps and played.episodes >= self.episodes
        return is_enough or played.steps >= self.most_steps


def play(
    pairs: Sequence[tuple[Port, Original]], choose: Choose, extent: Extent, seed: int = 0
) -> Played:
    """Each pair plays two episodes in its turn, so that what one leaves to the next shows."""
    match, excused = _Match(choose, extent.most_steps, seed), extent.excused
    played = match.played
    while not played.difference and not extent.is_reached(played):
        found = match.episode(*pairs[played.episodes // 2 % len(pairs)])
        if found and found.may_be_rounding and excused:
            excused -= 1
        else:
            played.difference = found
    return played


class _Match:
    def __init__(self, choose: Choose, most_steps: int, seed: int) -> None:
        self._choose, self._most_steps = choose, most_steps
        self._rng, self._agreement, self.played = np.random.default_rng(seed), Agreement(), Played()

    def episode(self, port: Port, original: Original) -> Difference | None:
        played, agreement, action = self.played, self._agreement, np.zeros(0)
        played.episodes += 1
        agreement.start_episode()
        for nth in range(self._most_steps - played.steps + 1):
            words = self._rng.integers(2**32, size=2, dtype=np.uint32)
            move = port.step(words, action) if nth else port.reset(words)
            differs = partial(Difference, played.episodes, nth)
            if move.fault:  # the original is spared, as it might never return
                return differs(str(move.fault), move.fault)
            try:
                theirs = (
                    original.step(action, move.uniforms) if nth else original.reset(move.uniforms)
                )
            except Exception as error:
                return differs(f"the original raises {error!r}")
            if text := agreement.difference(move.shown, theirs):
                return (
                    None if agreement.is_chaos else differs(text, None, agreement.has_been_rounded)
                )
            played.steps += bool(nth)
            if theirs.terminated or theirs.truncated:
                break
            action = self._choose(nth, move.shown.obs, move.shown.mask)
        return None
