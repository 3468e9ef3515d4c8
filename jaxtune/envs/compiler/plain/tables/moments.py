"""The dates that a table holds, at computed places."""

from datetime import datetime
from typing import Any

import numpy as np

from jaxtune.envs.compiler.plain.hooks import expect, native, unsupported
from jaxtune.envs.compiler.plain.times import Instant, other_attribute

_FIELDS = "year month day hour minute second dayofweek day_of_week dayofyear day_of_year quarter"
DATE_FIELDS = (*_FIELDS.split(), "days_in_month", "is_month_start", "is_month_end")


@native
def values_of(column: Any) -> Any:
    """Dates stay with pandas, which knows their fields."""
    import pandas as pd

    is_blank = column.dtype == object and all(isinstance(x, float) and x != x for x in column)
    if is_blank:  # as in a table that is made without values
        return np.full(len(column), np.nan) if len(column) else np.zeros(0, bool)
    return pd.DatetimeIndex(column) if column.dtype.kind == "M" else column.to_numpy()


@native
def field_of(dates: Any, name: str) -> Any:
    return dates.as_unit("ns").asi8 if name == "value" else np.asarray(getattr(dates, name))


@native
def _nanoseconds_of(date: Any) -> tuple[int, bool]:
    import pandas as pd

    stamp = pd.Timestamp(date)
    return stamp.value, stamp.tz is not None


def nanoseconds_of(date: Any, dates: Any) -> int:
    """Since the epoch, for comparing it with some `dates`."""
    if isinstance(date, Moment):
        value, has_zone = date.value, date.dates.tz is not None
    elif isinstance(date, Instant):
        value, has_zone = date.micros * 1000, False
    elif isinstance(date, datetime | np.datetime64):
        value, has_zone = _nanoseconds_of(date)
    else:
        return unsupported("compares a table's date with what is no date")
    expect(has_zone == (dates.tz is not None), "compares dates with and without a time zone")
    expect(not dates.hasnans, "compares dates of which some are missing")
    return value


class Moment:
    """The Timestamp at that `place` in some `dates`."""

    def __init__(self, dates: Any, place: int) -> None:
        self.dates, self.place = dates, place

    def __getattr__(self, name: str) -> Any:
        if name in DATE_FIELDS or name == "value":
            return field_of(self.dates, name)[self.place].item()
        return other_attribute(name)

    def weekday(self) -> int:
        return self.dayofweek

    def __eq__(self, other: Any) -> bool:
        return other is not None and self.value == nanoseconds_of(other, self.dates)

    def __lt__(self, other: Any) -> bool:
        return self.value < nanoseconds_of(other, self.dates)

    def __le__(self, other: Any) -> bool:
        return self.value <= nanoseconds_of(other, self.dates)

    def __gt__(self, other: Any) -> bool:
        return self.value > nanoseconds_of(other, self.dates)

    def __ge__(self, other: Any) -> bool:
        return self.value >= nanoseconds_of(other, self.dates)
