"""The forms that a hyperparameter's value can take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from jaxtune.core.sections import Settings


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included: evenly, evenly in the log, or on a `step`."""

    low: float
    high: float
    log: bool = False
    step: float | None = None


@dataclass(frozen=True)
class Choice:
    """One of `values`, drawn for each trial."""

    values: Sequence[Any]


@dataclass(frozen=True)
class Grid:
    """Every one of `values`, crossed with the other grids and with each draw."""

    values: Sequence[Any]


@dataclass(frozen=True)
class Schedule:
    """``{step: value}``: each value holds for the rollouts that start at or after its step."""

    points: Mapping[int, Any]


def as_written(value: object) -> Any:
    """`value` as the plain data that an experiment file would hold. Other objects pass through."""
    match value:
        case Range(low, high, log, step):
            written = {"low": low, "high": high}
            if log:
                written["log"] = log
            if step is not None:
                written["step"] = step
            return as_written(written)
        case Choice(values):
            return {"choice": as_written(values)}
        case Grid(values):
            return {"grid": as_written(values)}
        case Schedule(points):
            return {"schedule": as_written(points)}
        case Settings():
            kind = type(value)
            name = kind.__name__.lower() if kind.__module__.startswith("jaxtune.") else kind
            # Defaults are left out, so that a stored run keeps those that it began with.
            given, defaults = as_written(vars(value)), as_written(vars(kind()))
            return {"type": name} | {key: x for key, x in given.items() if x != defaults[key]}
        case Mapping():
            return {as_written(key): as_written(item) for key, item in value.items()}
        case list() | tuple() | range():
            return [as_written(item) for item in value]
        case np.ndarray() | np.generic():
            return value.tolist()
    return value


def is_form(written: object) -> bool:
    """Whether plain data has the keys and types of a range, a choice, a grid or a schedule."""
    match written:
        case {"choice": list() | tuple(), **rest} | {"grid": list() | tuple(), **rest}:
            return not rest
        case {"schedule": Mapping(), **rest}:
            return not rest
        case {"low": int() | float() | str(), "high": int() | float() | str(), **rest}:
            return rest.keys() <= {"log", "step"}
    return False


def is_shaped_like(written: object, usual: object) -> bool:
    """Whether both are dicts, and `usual` has all of its keys. It is then no form, but data."""
    are_dicts = isinstance(written, Mapping) and isinstance(usual, Mapping)
    return are_dicts and written.keys() <= usual.keys()  # type: ignore[attr-defined]


def value_at(value: object, step: int) -> Any:
    """What a fixed or scheduled value is for a rollout that starts at `step`."""
    if not isinstance(value, Schedule):
        return value
    return value.points[max(start for start in value.points if start <= step)]


def n_points(stepped: Range) -> int:
    return round((stepped.high - stepped.low) / (stepped.step or 1)) + 1


def draw(form: Range | Choice, unit: float) -> Any:
    """The value that lies `unit`, from 0 up to 1, of the way through a checked form."""
    if isinstance(form, Choice):
        return form.values[int(unit * len(form.values))]
    low, high, is_whole = form.low, form.high, isinstance(form.low, int)
    if form.step or (is_whole and not form.log):
        return _nth_point(form, int(unit * n_points(form)))
    if is_whole:
        # Half a unit of room at each end gives the bounds their fair share.
        value: float = round(_between_logs(low - 0.5, high + 0.5, unit))
    else:
        value = as_trained(
            _between_logs(low, high, unit) if form.log else low + unit * (high - low)
        )
    return min(max(value, low), high)


def draw_at(forms: Mapping[str, Range | Choice], units: Sequence[float]) -> dict[str, Any]:
    """The values of ranges and choices at a point of the unit cube."""
    pairs = zip(forms.items(), units, strict=True)
    return {name: draw(form, unit) for (name, form), unit in pairs}


def position(form: Range, value: float) -> float:
    """Where `value` lies, from 0 to 1, if it is inside the range."""
    scale = math.log if form.log else float
    return (scale(value) - scale(form.low)) / (scale(form.high) - scale(form.low))


def units_of(forms: Mapping[str, Range | Choice], drawn: Mapping[str, Any]) -> list[float]:
    """The point of the unit cube that `draw_at` turns into about these values."""
    return [
        position(form, drawn[name])
        if isinstance(form, Range)
        else (form.values.index(drawn[name]) + 0.5) / len(form.values)
        for name, form in forms.items()
    ]


def holds(form: Range | Choice, value: object) -> bool:
    """Whether `value` could be drawn from `form`."""
    if isinstance(form, Choice):
        return value in form.values
    if not isinstance(value, int | float) or not form.low <= value <= form.high:
        return False
    return not form.step or nearest_in(form, value) == value


def nearest_in(form: Range, number: float) -> float:
    """The value of a checked range that a float32 or an integer stands for."""
    number = min(max(number, form.low), form.high)
    if form.step or isinstance(form.low, int):
        return _nth_point(form, round((number - form.low) / (form.step or 1)))
    return min(max(as_trained(number), form.low), form.high)


def _nth_point(stepped: Range, nth: int) -> float:
    """In decimal, so that three steps of 0.1 are 0.3."""
    return type(stepped.low)(Decimal(str(stepped.low)) + nth * Decimal(str(stepped.step or 1)))


def _between_logs(low: float, high: float, unit: float) -> float:
    return math.exp(math.log(low) + unit * (math.log(high) - math.log(low)))


def as_trained(value: float) -> float:
    """The shortest decimal that means the float32 with which a member trains."""
    return float(str(np.float32(value)))
