"""Dates and durations that are computed, as whole microseconds. They have no time zone."""

import operator
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from jaxtune.envs.compiler.plain.hooks import native, unsupported

_SECOND, _DAY = 10**6, 86_400 * 10**6
_EPOCH = datetime(1970, 1, 1)  # a Thursday
_AS_TEXT = ("strftime", "isoformat", "date", "time", "replace", "day_name")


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
        return unsupported(f"uses the {name} of a computed timedelta")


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
        if name in _AS_TEXT:
            return lambda *args, **kwargs: unsupported(f"uses a computed date's {name}")
        return unsupported(f"uses a computed date's {name}")


def _new_year(year: int) -> int:
    """In days since the epoch."""
    before = year - 1
    return 365 * before + before // 4 - before // 100 + before // 400 - 719_162


def _year_and_day(days: int) -> tuple[int, int]:
    year = 1971 + days * 400 // 146_097  # at most two too high
    year -= int(days < _new_year(year))
    year -= int(days < _new_year(year))
    return year, days - _new_year(year)


def _calendar(days: int) -> dict[str, int]:
    year, day = _year_and_day(days)
    february = _new_year(year + 1) - _new_year(year) - 337
    month, start, first = 1, 0, 0
    for length in (31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30):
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


def duration(
    days: float = 0, seconds: float = 0, *, minutes: float = 0, hours: float = 0, weeks: float = 0
) -> Duration:
    """As ``timedelta``."""
    return Duration(
        round((((weeks * 7 + days) * 24 + hours) * 60 + minutes) * 60 * _SECOND + seconds * _SECOND)
    )


def operate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    a, b = as_ours(a), as_ours(b)
    kinds = [type(x) if isinstance(x, Instant | Duration) else None for x in (a, b)]
    if None in kinds:
        if function is operator.mul or (function is operator.truediv and kinds[0] is Duration):
            return Duration(
                round(function(*[x.micros if isinstance(x, Duration) else x for x in (a, b)]))
            )
        return unsupported("combines a computed date with what is no date")
    result = function(a.micros, b.micros)
    if function in (operator.add, operator.sub, operator.mod):
        return Duration(result) if kinds[0] is kinds[1] else Instant(result)
    return result
