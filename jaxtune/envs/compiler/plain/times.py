"""Dates and durations that are computed, as whole microseconds. They have no time zone."""

import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from jaxtune.envs.compiler.plain.hooks import expect, native, unsupported

_SECOND, _DAY = 10**6, 86_400 * 10**6
_EPOCH = datetime(1970, 1, 1)  # a Thursday
_AS_TEXT: tuple[str, ...] = ("strftime", "isoformat", "date", "time", "replace", "day_name")
_AS_TEXT += ("to_pydatetime", "normalize")


@native
def _is_an_attribute(name: str) -> bool:
    import pandas as pd

    return name.startswith("tm_") or hasattr(pd.Timestamp, name) or hasattr(pd.Timedelta, name)


def other_attribute(name: str) -> Any:
    """Of a date or a duration, which is not compiled."""
    if not _is_an_attribute(name):
        raise AttributeError(name)
    if name in _AS_TEXT:
        return lambda *args, **kwargs: unsupported(f"uses a computed date's {name}")
    return unsupported(f"uses the {name} of a computed date or duration")


class Duration(NamedTuple):
    micros: int

    @property
    def days(self) -> int:
        return self.micros // _DAY

    @property
    def seconds(self) -> int:
        return self.micros % _DAY // _SECOND

    def total_seconds(self) -> float:
        return self.micros / _SECOND

    def __bool__(self) -> bool:
        return self.micros != 0

    def __getattr__(self, name: str) -> Any:
        return other_attribute(name)


class Instant(NamedTuple):
    micros: int

    @property
    def hour(self) -> int:
        return self.micros // (3600 * _SECOND) % 24

    @property
    def minute(self) -> int:
        return self.micros // (60 * _SECOND) % 60

    @property
    def second(self) -> int:
        return self.micros // _SECOND % 60

    def weekday(self) -> int:
        return (self.micros // _DAY + 3) % 7

    def isoweekday(self) -> int:
        return self.weekday() + 1

    def timetuple(self) -> "Instant":
        return self

    def __getattr__(self, name: str) -> Any:
        if name in ("dayofweek", "day_of_week", "tm_wday"):
            return self.weekday()
        if name in ("dayofyear", "day_of_year", "tm_yday"):
            return _year_and_day(self.micros // _DAY)[1] + 1
        if name in ("year", "month", "day"):
            return _calendar(self.micros // _DAY)[name]
        return other_attribute(name)


def _new_year(year: int) -> int:
    """In days since the epoch."""
    before = year - 1
    return 365 * before + before // 4 - before // 100 + before // 400 - 719_162


def _year_and_day(days: int) -> tuple[int, int]:
    year = 1971 + days * 400 // 146_097  # at most two too high
    year -= int(days < _new_year(year))
    year -= int(days < _new_year(year))
    return year, days - _new_year(year)


def _month_lengths(year: int) -> tuple[int, ...]:
    february = _new_year(year + 1) - _new_year(year) - 337
    return 31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31


def _calendar(days: int) -> dict[str, int]:
    year, day = _year_and_day(days)
    month, start, first = 1, 0, 0
    for length in _month_lengths(year)[:-1]:
        start += length
        month, first = (month + 1, start) if day >= start else (month, first)
    return {"year": year, "month": month, "day": day - first + 1}


def is_time(value: object) -> bool:
    if isinstance(value, datetime):
        return value.tzinfo is None and value == value and not getattr(value, "nanosecond", 0)
    return isinstance(value, timedelta | Instant | Duration)


@native
def _in_micros(real: datetime | timedelta) -> Instant | Duration:
    if isinstance(real, datetime):
        return Instant(int((real - _EPOCH) // timedelta(microseconds=1)))
    return Duration(int(real // timedelta(microseconds=1)))


def as_ours(value: Any) -> Any:
    return _in_micros(value) if isinstance(value, datetime | timedelta) else value


def instant(
    year: int, month: int, day: int, hour: int = 0, minute: int = 0, second: int = 0
) -> Instant:
    """As ``datetime``."""
    if not (1 <= year <= 9999 and 1 <= month <= 12):
        raise ValueError("the year or the month is out of range")
    lengths = _month_lengths(year)
    if not (1 <= day <= lengths[month - 1] and 0 <= hour < 24):
        raise ValueError("the day or the hour is out of range")
    if not (0 <= minute < 60 and 0 <= second < 60):
        raise ValueError("the minute or the second is out of range")
    before = sum(length * (nth < month - 1) for nth, length in enumerate(lengths))
    days = _new_year(year) + before + day - 1
    return Instant(int(days * _DAY + ((hour * 60 + minute) * 60 + second) * _SECOND))


def duration(
    days: float = 0,
    seconds: float = 0,
    microseconds: float = 0,
    milliseconds: float = 0,
    minutes: float = 0,
    hours: float = 0,
    weeks: float = 0,
) -> Duration:
    """As ``timedelta``."""
    in_minutes = ((weeks * 7 + days) * 24 + hours) * 60 + minutes
    return Duration(
        round((in_minutes * 60 + seconds) * _SECOND + milliseconds * 1000 + microseconds)
    )


@native
def _micros_in(unit: Any) -> float:
    import pandas as pd

    return pd.Timedelta(1, unit) / pd.Timedelta(microseconds=1)


def pandas_duration(value: Any = None, unit: str = "ns", **parts: float) -> Duration:
    """As ``pd.Timedelta``, which also counts nanoseconds."""
    if isinstance(value, Duration):
        return value
    if value is None:
        micros = sum(count * _micros_in(name) for name, count in parts.items() if name != "weeks")
        micros += parts.get("weeks", 0) * 7 * _DAY
    else:
        micros = value * _micros_in(unit)
    expect(abs(micros - round(micros)) < 1e-3, "computes a Timedelta with nanoseconds")
    return Duration(round(micros))


def operate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    a, b = as_ours(a), as_ours(b)
    if isinstance(a, Instant | Duration) and isinstance(b, Instant | Duration):
        return _of_two(function, a, b)
    if function is operator.mul and isinstance(b, Duration):
        a, b = b, a
    if isinstance(a, Duration) and function in (operator.mul, operator.truediv, operator.floordiv):
        return Duration(round(function(a.micros, b)))
    return unsupported("combines a computed date with what is no date")


def _of_two(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if type(a) is not type(b):
        if function is operator.add or (function is operator.sub and isinstance(a, Instant)):
            return Instant(function(a.micros, b.micros))
        return unsupported("combines a computed date and a duration in that way")
    if isinstance(a, Instant) and function is operator.add:
        raise TypeError("two dates are added")
    result = function(a.micros, b.micros)
    return Duration(result) if function in (operator.add, operator.sub, operator.mod) else result
