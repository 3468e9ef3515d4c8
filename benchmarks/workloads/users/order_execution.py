"""Sell a parent order over one session of 5-minute bars with transient square-root impact."""

import itertools

import gymnasium as gym
import numpy as np
import pandas as pd


def make_bars(n_days=40, seed=5):
    rng = np.random.default_rng(seed)
    u_shape = 1 + 2.5 * np.linspace(-1, 1, 78) ** 2
    out = []
    for day in pd.bdate_range("2024-03-01", periods=n_days):
        signal = pd.Series(rng.normal(size=78)).rolling(6, min_periods=1).mean()
        ret = 4e-4 * signal.shift(1, fill_value=0) + rng.normal(0, 6e-4, 78) * np.sqrt(u_shape)
        out.append(
            pd.DataFrame(
                {
                    "time": pd.date_range(day + pd.Timedelta("9h30min"), periods=78, freq="5min"),
                    "mid": 80 * np.exp(ret.cumsum()),
                    "volume": (20_000 * u_shape * rng.lognormal(0, 0.3, 78)).round(),
                    "spread": 0.01 * rng.integers(1, 4, 78),
                    "imbalance": np.tanh(signal),
                }
            )
        )
    return pd.concat(out).set_index("time")


class ExecutionEnv(gym.Env):
    PARTICIPATION = [0.0, 0.01, 0.025, 0.05, 0.1, 0.2]

    def __init__(self, parent_qty=120_000, impact=0.003, decay=0.6):
        bars = make_bars()
        self.sessions = [g for _, g in bars.groupby(bars.index.normalize())]
        self._next_session = itertools.cycle(range(len(self.sessions)))
        self.parent_qty = parent_qty
        self.impact = impact
        self.decay = decay
        self.action_space = gym.spaces.Discrete(len(self.PARTICIPATION))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)

    def _obs(self):
        bar = self.session.iloc[min(self.n, len(self.session) - 1)]
        return np.array(
            [
                self.remaining / self.parent_qty,
                1 - self.n / len(self.session),
                (bar.mid / self.arrival - 1) * 100,
                bar.spread * 100,
                bar.imbalance,
                self.pressure * 1e3,
            ],
            dtype=np.float32,
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.session = self.sessions[next(self._next_session)]  # walk through the days in order
        self.arrival = self.session.mid.iat[0]
        self.remaining = self.parent_qty
        self.n = 0
        self.pressure = 0.0
        self.fills = []
        return self._obs(), {"date": self.session.index[0].date().isoformat()}

    def step(self, action):
        bar = self.session.iloc[self.n]
        last_bar = self.n == len(self.session) - 1
        qty = (
            self.remaining
            if last_bar
            else min(self.remaining, int(self.PARTICIPATION[action] * bar.volume))
        )
        self.pressure = self.decay * self.pressure + self.impact * np.sqrt(qty / bar.volume)
        price = bar.mid * (1 - self.pressure) - bar.spread / 2
        if qty:
            self.fills.append((bar.name, qty, price))
        self.remaining -= qty
        self.n += 1

        reward = 1e4 * (price / self.arrival - 1) * qty / self.parent_qty  # bps vs arrival
        done = self.remaining == 0
        info = {}
        if done:
            fills = pd.DataFrame(self.fills, columns=["time", "qty", "price"])
            vwap = np.average(self.session.mid, weights=self.session.volume)
            info["vs_vwap_bps"] = 1e4 * (np.average(fills.price, weights=fills.qty) / vwap - 1)
        return self._obs(), reward, done, False, info


Env = ExecutionEnv
