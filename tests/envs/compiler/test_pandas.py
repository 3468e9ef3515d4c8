"""pandas' look-ups and windows at computed places, and computed dates, held to the real ones."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from tests.envs.compiler.expressions import differences

START = datetime(2020, 2, 27)
PRICES = pd.DataFrame(
    {
        "close": [3.0, 3.3, 3.3, 3.3, np.nan, 2.5, 4.0, 4.5],
        "volume": [5, 0, 7, 2, 9, 4, 1, 6],
        "place": [1.0, 2, 3, 4, 5, 6, 7, 8],
    }
)
CLOSE = PRICES["close"]
DATED = PRICES.set_index(pd.bdate_range(START, periods=8))
MIXED = PRICES.assign(date=DATED.index, tic=list("abababab"))
PANEL = MIXED.set_axis([0, 0, 1, 1, 2, 2, 3, 3])
UNEVEN = PRICES.set_axis([0, 0, 0, 2, 2, 3, 3, 7])
BY_DATE = PRICES.set_axis(DATED.index[:4].repeat(2))
DAYS = BY_DATE.index.unique()
CASES = [{"t": t} for t in (3, 0, 1, 2, 6, 7, 8)]


def window(table, t):
    return table.iloc[max(t - 3, 0) : t + 1]


LOOK_UPS = [
    lambda t: PRICES.loc[t, "volume"],
    lambda t: PRICES.iloc[t - 4]["volume"],
    lambda t: PRICES.iloc[t][["volume"]].values,
    lambda t: PRICES.iloc[t].place,
    lambda t: MIXED.iloc[t].volume,
    lambda t: MIXED.at[t, "date"].dayofweek,
    lambda t: MIXED["date"][t] == datetime(2020, 2, 28),
    lambda t: PRICES.loc[t - 2 : t, ["close", "volume"]].values,
    lambda t: window(PRICES, t).iloc[-1].name,
    lambda t: window(CLOSE, t).index[-1],
    lambda t: window(DATED, t).index.day,
    lambda t: window(CLOSE, t)[2],
    lambda t: PRICES.iloc[[t, 0]].close[0 if t else 9],
    lambda t: PRICES[PRICES.volume > t].place.values,
    lambda t: PANEL.loc[t, :].close.values,
    lambda t: PANEL.loc[t, :][["close", "volume"]].values.T,
    lambda t: PANEL.loc[t].date.iloc[0].day,
    lambda t: PANEL.loc[t - 1 : t, "volume"],
    lambda t: np.sum(UNEVEN.loc[t, "volume"]),
    lambda t: BY_DATE.loc[DAYS[t], "volume"],
    lambda t: DATED.loc[START + timedelta(days=t)].volume,
    lambda t: DATED.loc[START + timedelta(t) : START + timedelta(t + 2)].volume,
]
WINDOWS = [
    lambda t: [window(CLOSE, t).mean(), window(CLOSE, t).std(), np.std(window(CLOSE, t))],
    lambda t: window(PRICES, t).max() - window(PRICES, t),
    lambda t: np.sum(window(PRICES, t)),
    lambda t: window(CLOSE, t).diff().clip(lower=0).fillna(0),
    lambda t: window(CLOSE, t).pct_change().dropna(),
    lambda t: window(CLOSE, t).ffill().cummax(),
    lambda t: window(CLOSE, t).rolling(2).mean(),
    lambda t: window(CLOSE, t).rolling(3, min_periods=1).std() == 0,
    lambda t: window(CLOSE, t).ewm(span=3).mean(),
    lambda t: window(PRICES.place, t).ewm(alpha=0.3, adjust=False).mean(),
    lambda t: [np.argmax(window(CLOSE, t)), window(CLOSE, t).idxmin(), window(CLOSE, t).count()],
    lambda t: (window(CLOSE, t) * 0).any(),
    lambda t: np.log(window(PRICES.volume, t)).replace([np.inf, -np.inf], 0),
    lambda t: window(PRICES, t) @ np.arange(3),
]


def test_look_ups_and_windows_give_what_pandas_gives():
    assert not differences(LOOK_UPS + WINDOWS, CASES)


def calendar_of(t):
    now = START + timedelta(hours=7.5) * t
    fields = [now.year, now.month, now.day, now.hour, now.minute, now.weekday()]
    return [*fields, now.timetuple().tm_yday, (now - START).days, (now - START).seconds]


def test_computed_dates_follow_the_calendar():
    functions = [
        calendar_of,
        lambda t: (datetime(1896 + t % 300, 1 + t % 12, 29 + t % 2) - START).days,
        lambda t: timedelta(minutes=t) // 7 / timedelta(seconds=1),
        lambda t: pd.Timedelta(t, "h").total_seconds(),
        lambda t: pd.Timedelta(days=t % 9, minutes=5).seconds,
    ]
    steps = [*range(-200, 1000, 7), *range(-400_000, 400_000, 4999)]
    assert not differences(functions, [{"t": t} for t in steps])
