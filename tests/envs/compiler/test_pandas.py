"""pandas' look-ups, windows and writes, and computed dates, held to the real ones."""

from datetime import date, datetime, time, timedelta

import gymnasium as gym
import numpy as np
import pandas as pd

from tests.envs.compiler.expressions import differences, is_refused
from tests.envs.compiler.support import proven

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


NAMES = ["a", "b", "c"]
ITEMS = pd.DataFrame({"n": [3, 1, 2], "x": [0.5, 2.0, 1.5], "kind": list("pqp")}, NAMES)


def stock(t):
    return pd.DataFrame({"n": ITEMS.n + t, "x": ITEMS.x * t, "is_on": False, "state": "idle"})


def written_series(t):
    series = pd.Series({"a": 1.0 * t, "b": 2, "c": 3})
    alias, copy = series, series.copy()
    series[NAMES[t % 3]] += 5
    series *= ITEMS.x[::-1]
    series[series > 6] = 0
    series["d"] = t
    return [*alias, *copy]


def written_frame(t):
    table = stock(t)
    column, copy = table["x"], table.copy()
    table["x"] -= 1
    table.loc[table.n > 4, "x"] += table["n"]
    table.at[NAMES[t % 3], "is_on"] = True
    table.iloc[t % 2, 0] = 7.0
    table.loc["c", ["n", "x"]] = [1, 2.5]
    table.loc[table.is_on, "state"] = "busy"
    table.x = table.x.mask(table.state == "busy", -1)
    return [*table[["n", "x"]].values.ravel(), *column, *copy.x, table.loc["b"].is_on]


def fraction_among_integers(t):
    table = stock(t)
    table.loc["a", "n"] = t / 2
    return table.n


def grown(t):
    log = pd.DataFrame({"a": [t], "b": [0.5]})
    log.loc[len(log)] = {"a": 2, "b": t / 2}
    return pd.concat([log, pd.DataFrame([{"a": 1, "b": t}])], ignore_index=True).values


def queried(t):
    return PRICES.query("volume > @t & 1 < place <= 7").place


CHANGES = [
    written_series,
    written_frame,
    fraction_among_integers,
    grown,
    queried,
    lambda t: pd.concat([ITEMS.n * t, ITEMS.x]),
    lambda t: PANEL.loc[t].set_index("tic")[["place"]].assign(y=lambda x: x.place * t).T["b"],
    lambda t: ITEMS.kind.map({"p": t, "q": 2}).between(1, 2) | (ITEMS.n * t).isin([3, 6]),
    lambda t: (ITEMS.x * t + ITEMS.n).nlargest(2).reindex(NAMES),
    lambda t: stock(t).sort_values("n", ascending=False).x,
    lambda t: (CLOSE * t).rank(ascending=False, pct=True),
    lambda t: [row.n * row["x"] for _, row in stock(t).iterrows()],
    lambda t: [row.n + (row.Index == "b") for row in stock(t).itertuples()],
    lambda t: (PRICES * t).div(PRICES.place, axis=0).add(1, fill_value=0),
    lambda t: window(PRICES[["volume", "place"]], t).cov(),
    lambda t: window(CLOSE, t).cov(window(PRICES.place, t)),
    lambda t: MIXED[MIXED.date == DATED.index[t]].volume,
]


def test_tables_are_made_and_changed_as_in_pandas():
    assert not differences(CHANGES, CASES)


SALES = pd.DataFrame({"day": [0, 0, 1, 1, 1, 2], "sku": list("baabca"), "n": [1, 2, 3, 4, 5, 6]})
REPEATED = pd.concat([SALES] * 3, ignore_index=True)
SESSIONS = [day.reset_index(drop=True) for _, day in SALES.groupby("day")]


def numbers(t):
    return pd.DataFrame({"n": ITEMS.n + t, "x": ITEMS.x * t})


def filled_in_place(t):
    table = window(PRICES, t).copy()
    table.fillna(0, inplace=True)
    table["whole"] = PRICES.place
    return table.close + table.whole


def with_a_summary(t):
    log = pd.DataFrame({"a": [t, 2 * t], "b": [0.5, 1.5]})
    log.pivot_table(index="a").round(2).describe().to_dict()
    return log.a.sum()


TYPES_AND_LABELS = [
    lambda t: (-numbers(t) * 2).clip(-9, 0).shift(1, fill_value=0).n,
    lambda t: (ITEMS.n * t).where(ITEMS.n > 1, 1.0),
    lambda t: (ITEMS.n * t)[["c", "a"]].add(ITEMS.n, fill_value=0),
    lambda t: np.minimum(ITEMS.n, np.array([t, t, 1])).std(),
    lambda t: (ITEMS.n * t)[(ITEMS.x > 1)[::-1]],
    lambda t: [hasattr(PRICES.iloc[t], "close"), isinstance(numbers(t), pd.DataFrame)],
    lambda t: SALES[SALES.n > t].groupby("sku").n.sum().reindex(NAMES, fill_value=0),
    lambda t: SALES[SALES.n > t].sku.value_counts(),
    lambda t: REPEATED[REPEATED.day == t].n,
    lambda t: SESSIONS[t % 3].head(t).n,
    lambda t: window(CLOSE, t).interpolate().expanding().mean(),
    lambda t: DATED.index.get_indexer([START + timedelta(hours=19) * t], method="nearest"),
    lambda t: (MIXED.date - DATED.index[t] - pd.Timedelta(hours=1)).dt.days,
    filled_in_place,
    with_a_summary,
]


def test_types_labels_and_groups_are_those_of_pandas():
    assert not differences(TYPES_AND_LABELS, CASES)


def reads_values_after_a_write(t):
    series = ITEMS.x * t
    values = series.values
    series["a"] = 9.0
    return values


def test_values_that_a_write_might_have_changed_are_refused():
    assert is_refused(reads_values_after_a_write, CASES[0])


class Shop(gym.Env):
    """It changes a table from `__init__`, and two equal ones that `reset` makes of constants."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self):
        self.sold = pd.Series(0, NAMES)

    def reset(self, *, seed=None, options=None):
        self.front, self.back = ITEMS.copy(), ITEMS.copy()
        self.sold[:] = 0
        self.front["x"] = ITEMS.x.sample(frac=1, random_state=self.np_random).to_numpy()
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.front.loc[NAMES[action], "n"] -= 1
        self.back["x"] *= 0.5
        self.sold.iloc[action] += 1
        obs = (self.front.n + self.back.x * self.back.n + self.front.x).to_numpy(np.float32)
        return obs, float(self.sold.max()), bool(self.front.n.min() < -1), False, {}


def test_real_tables_become_the_state():
    proven(Shop, steps=20)


class Desk(gym.Env):
    """It reads one table that grows, and keeps another as a log that is not compiled."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.orders, self.log = pd.DataFrame({"order": [0]}), pd.DataFrame(columns=["n"])
        self.now = pd.Timestamp("2020-02-27", tz="UTC")
        return 0, {}

    def step(self, action):
        self.now += pd.Timedelta(hours=7)
        self.orders.loc[len(self.orders)] = [self.now.hour + action]
        self.log.loc[self.now] = [action]
        reward = self.orders.order.sum()
        return 0, float(reward), len(self.orders) > 4, False, {"n": self.log.n.kurt()}


def test_tables_grow_from_step_to_step():
    proven(Desk, steps=10)


QUEUES = {"a": [], "b": []}


def changes_what_is_not_compiled(t):
    QUEUES[(ITEMS.kind + str(t)).iloc[0]].append(t)
    return len(QUEUES["a"])


def test_a_change_is_not_taken_for_a_summary():
    assert is_refused(changes_what_is_not_compiled, CASES[0])


def calendar_of(t):
    now = START + timedelta(hours=7.5) * t
    fields = [now.year, now.month, now.day, now.hour, now.minute, now.weekday()]
    return [*fields, now.timetuple().tm_yday, (now - START).days, (now - START).seconds]


def test_computed_dates_follow_the_calendar():
    functions = [
        calendar_of,
        lambda t: (datetime(1896 + t % 300, 1 + t % 12, 29 + t % 2) - START).days,
        lambda t: timedelta(minutes=t) // 7 / timedelta(seconds=1),
        lambda t: (date(2020, 2, 27) + timedelta(hours=t)).isocalendar()[1],
        lambda t: (START + timedelta(hours=t)).replace(minute=5).time() < time(12),
        lambda t: (START + timedelta(hours=t) + pd.offsets.BDay(-3)).day,
        lambda t: (pd.Timestamp("2020-01-31") + pd.DateOffset(months=t % 50)).day,
        lambda t: pd.Timedelta(t, "h").total_seconds(),
        lambda t: pd.Timedelta(days=t % 9, minutes=5).seconds,
    ]
    steps = [*range(-200, 1000, 7), *range(-400_000, 400_000, 4999)]
    assert not differences(functions, [{"t": t} for t in steps])
