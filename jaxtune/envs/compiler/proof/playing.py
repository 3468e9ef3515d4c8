"""Playing a compiled environment and its original side by side, with the same actions and draws."""

from collections.abc import Sequence
from dataclasses import dataclass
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


def play(
    pairs: Sequence[tuple[Port, Original]], choose: Choose, extent: Extent, seed: int = 0
) -> Played:
    """Each pair plays two episodes in its turn, so that what one leaves to the next shows."""
    played, agreement, rng = Played(), Agreement(), np.random.default_rng(seed)
    excused = extent.excused
    while (
        played.steps < extent.steps or played.episodes < extent.episodes
    ) and played.steps < extent.most_steps:
        port, original = pairs[played.episodes // 2 % len(pairs)]
        played.episodes += 1
        steps, found = _episode(
            port, original, choose, agreement, rng, extent.most_steps - played.steps
        )
        played.steps += steps
        if found and found.may_be_rounding and excused:
            excused -= 1
        elif found:
            played.difference = found._replace(episode=played.episodes)
            break
    return played


def _episode(
    port: Port,
    original: Original,
    choose: Choose,
    agreement: Agreement,
    rng: np.random.Generator,
    most_steps: int,
) -> tuple[int, Difference | None]:
    agreement.start_episode()
    action = None
    for nth in range(most_steps + 1):
        words = rng.integers(2**32, size=2, dtype=np.uint32)
        move = port.reset(words) if action is None else port.step(words, action)
        if move.fault:  # the original is spared, as it might never return
            return max(nth - 1, 0), Difference(0, nth, str(move.fault), move.fault)
        try:
            theirs = (
                original.reset(move.uniforms)
                if action is None
                else original.step(action, move.uniforms)
            )
        except Exception as error:
            return max(nth - 1, 0), Difference(0, nth, f"the original raises {error!r}")
        if text := agreement.difference(move.shown, theirs):
            found = Difference(0, nth, text, may_be_rounding=agreement.has_been_rounded)
            return max(nth - 1, 0), None if agreement.is_chaos else found
        if theirs.terminated or theirs.truncated:
            break
        action = choose(nth, move.shown.obs, move.shown.mask)
    return nth, None
