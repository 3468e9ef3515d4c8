"""How a learner declares a hyperparameter. Its checks, encoding and docs follow from that."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.other_tools import LIKE_A_SLIP, advice_for
from jaxtune.core.parsing import shown, to_bool, to_float, to_int, to_option

LARGEST_INT = 2**31 - 1
LINEAR_SCHEDULES = {"learning_rate": "lr_schedule", "clip_range": "clip_schedule"}
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Hyperparameter:
    """One setting of a learner.

    Attributes:
        kind: how members may differ in it. A ``value`` is a traced array, a ``loop`` is a traced
            loop length, and each distinct ``structure`` is a program of its own.
        type: ``float``, ``int``, ``bool``, a tuple of the words allowed, or (for a structure) a
            function that checks a written value and returns it as plain data.
        low, high: the valid range, bounds included.
        nullable: whether ``null`` is allowed. A learner sees it as infinity, or as the largest
            int32, so it suits limits that can be lifted.
        only_with: ``(name, value)`` of the setting without which this one has no effect.
        not_with: ``(name, values)`` of a setting under which this one has no effect.
        continuous_only: whether it has no effect with discrete actions.
        start_only: whether it is read only when a member starts.
        of_optimiser: whether it is a structure that shapes nothing but the `optimiser_state`.
    """

    name: str
    kind: Literal["value", "loop", "structure"]
    type: Callable[[Any], object] | tuple[str, ...]
    default: object
    help: str
    _: KW_ONLY
    low: float = -math.inf
    high: float = math.inf
    nullable: bool = False
    only_with: tuple[str, object] | None = None
    not_with: tuple[str, tuple[object, ...]] | None = None
    continuous_only: bool = False
    start_only: bool = False
    of_optimiser: bool = False

    @property
    def is_number(self) -> bool:
        return self.type in (float, int)

    @property
    def can_change(self) -> bool:
        """Whether a schedule or a scheduler may change it while a member trains."""
        return self.kind != "structure" and not self.start_only

    @property
    def dtype(self) -> np.dtype:
        if self.type is bool:
            return np.dtype(bool)
        return np.dtype(np.float32 if self.type is float else np.int32)

    def parse(self, written: object) -> Any:
        """Check one written value and give it the declared type."""
        if self.nullable and (written is None or str(written).lower() in ("none", "null")):
            return None
        if isinstance(self.type, tuple):
            return to_option(written, self.type)
        if self.type is bool:
            return to_bool(written)
        if not self.is_number:
            return self.type(written)
        if str(written).startswith("lin_"):  # rl-zoo's linear schedule
            mend = "Linear decay of this one is not supported. Give a number, or a {schedule: ...}."
            if schedule := LINEAR_SCHEDULES.get(self.name):
                mend = f"Write {self.name}: {str(written)[4:]} and {schedule}: linear."
            raise ConfigError(f"expected a number. {mend}")
        number = to_int(written) if self.type is int else to_float(written)
        largest = LARGEST_INT if self.type is int else _LARGEST_FLOAT
        low, high = max(self.low, -largest), min(self.high, largest)
        if not low <= number <= high:
            bound = f"at least {low:,.10g}" if number < low else f"at most {high:,.10g}"
            raise ConfigError(f"must be {bound}, got {number:.10g}.")
        return number

    def encode(self, value: Any) -> float:
        """The number that stands for a parsed value inside a compiled program."""
        if value is None:
            return LARGEST_INT if self.type is int else math.inf
        return self.type.index(value) if isinstance(self.type, tuple) else value

    def decode(self, number: float) -> Any:
        """Undoes `encode`, as far as a float32 can."""
        if self.nullable and number == self.encode(None):
            return None
        if isinstance(self.type, tuple):
            return self.type[int(number)]
        return float(str(np.float32(number))) if self.type is float else self.type(number)


@dataclass(frozen=True)
class NumberOrAuto(Hyperparameter):
    """A float, or ``auto``, which a learner sees as infinity.

    If it `takes_a_start`, as ``auto_0.1``, a learner sees minus that start, and -1 for ``auto``.
    """

    _: KW_ONLY
    takes_a_start: bool = False

    def parse(self, written: object) -> Any:
        word, _, start = str(written).strip().lower().partition("_")
        if word != "auto" or (start and not self.takes_a_start):
            return super().parse(written)
        if start and not to_float(start) > 0:
            raise ConfigError(f"must start above 0, as in auto_0.1, got {written}.")
        return f"auto_{start}" if start else "auto"

    def encode(self, value: Any) -> float:
        if not isinstance(value, str):
            return value
        return -float(value.partition("_")[2] or 1) if self.takes_a_start else math.inf

    def decode(self, number: float) -> Any:
        if number == self.encode("auto"):
            return "auto"
        is_a_start = self.takes_a_start and number < 0
        return f"auto_{super().decode(-number)}" if is_a_start else super().decode(number)


def rollout_length(declared: Mapping[str, Hyperparameter]) -> str:
    """The name of the steps between a learner's updates. Off policy, `n_steps` means otherwise."""
    is_loop = "n_steps" in declared and declared["n_steps"].kind == "loop"
    return "n_steps" if is_loop else "train_freq"


def why_idle(
    name: str, declared: Mapping[str, Hyperparameter], values_of: Callable[[str], Iterable[object]]
) -> str | None:
    """The condition under which it has no effect, if that holds for all of the others' values."""
    if only_with := declared[name].only_with:
        other, needed = only_with
        if needed not in values_of(other):
            return f"unless {other} is {shown(needed)}"
        if reason := why_idle(other, declared, values_of):
            return reason
    if not_with := declared[name].not_with:
        other, excluded = not_with
        if all(value in excluded for value in values_of(other)):
            return f"while {other} is {' or '.join(map(str, excluded))}"
    return None


def idle_in(config: Mapping[str, object], declared: Mapping[str, Hyperparameter]) -> list[str]:
    """The names in `config` that its other values, or their defaults, leave without effect."""

    def values_of(name: str) -> list[object]:
        return [config.get(name, declared[name].default)]

    return [name for name in config if name in declared and why_idle(name, declared, values_of)]


def declaration_of(name: str, declared: Mapping[str, Hyperparameter]) -> Hyperparameter:
    """Look up a hyperparameter by name, or raise a ConfigError that says which one was meant."""
    if name in declared:
        return declared[name]
    advice = advice_for(str(name).lower().replace("-", "_"), declared)
    advice = advice or suggest(name, declared, LIKE_A_SLIP)
    raise ConfigError(f"unknown hyperparameter. {advice}", (name,))


def by_name(declarations: Iterable[Hyperparameter]) -> dict[str, Hyperparameter]:
    return {declaration.name: declaration for declaration in declarations}


def with_defaults(
    declarations: Iterable[Hyperparameter], written: Mapping[str, object]
) -> dict[str, Any]:
    """A complete config: the written values, checked, and the defaults for the rest."""
    declared = by_name(declarations)
    config = {name: declaration.default for name, declaration in declared.items()}
    for name, value in written.items():
        declaration = declaration_of(name, declared)
        with under(name):
            config[name] = declaration.parse(value)
    return config
