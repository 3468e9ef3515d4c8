"""Leveraged BTC perpetual trading with stop losses and funding, on hourly candles."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum

import gymnasium as gym
import numpy as np
import pandas as pd


class Side(Enum):
    FLAT = 0
    LONG = 1
    SHORT = 2

    @property
    def sign(self) -> int:
        return {Side.FLAT: 0, Side.LONG: 1, Side.SHORT: -1}[self]


@dataclass
class Position:
    side: Side
    size: float
    entry: float
    stop: float
    opened_at: pd.Timestamp

    def pnl(self, price: float) -> float:
        return self.side.sign * self.size * (price - self.entry)


def synthetic_candles(hours: int = 3000, seed: int = 21) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    trend = np.repeat(rng.normal(0, 1e-4, hours // 50), 600)
    index = pd.date_range("2024-01-01", periods=hours * 12, freq="5min", tz="UTC")
    ticks = pd.Series(
        42_000 * np.exp(np.cumsum(trend + 0.0013 * rng.standard_t(4, hours * 12))), index
    )
    df = ticks.resample("1h").ohlc()
    delta = df.close.diff()
    df["feature_return"] = df.close.pct_change() * 100
    df["feature_rsi"] = (
        delta.clip(lower=0).rolling(14).mean() / delta.abs().rolling(14).mean() - 0.5
    )
    df["feature_range"] = (df.high - df.low) / df.close * 100
    return df.dropna()


class PerpetualEnv(gym.Env):
    LEVERAGE = (1, 2, 5)
    STOPS = (0.01, 0.02, 0.05)
    FEE = 0.0004
    FUNDING = 0.0001

    def __init__(self, window: int = 12, max_bars: int = 336) -> None:
        self.df = synthetic_candles()
        self.window, self.max_bars = window, max_bars
        self._features = self.df.filter(like="feature_").to_numpy(np.float32)
        self.action_space = gym.spaces.MultiDiscrete(
            [len(Side), len(self.LEVERAGE), len(self.STOPS)]
        )
        self.observation_space = gym.spaces.Dict(
            market=gym.spaces.Box(-np.inf, np.inf, (window, self._features.shape[1]), np.float32),
            account=gym.spaces.Box(-np.inf, np.inf, (3,), np.float32),
        )

    @property
    def candle(self) -> pd.Series:
        return self.df.iloc[self._idx]

    @property
    def equity(self) -> float:
        return self._cash + (self._position.pnl(self.candle.close) if self._position else 0.0)

    def _close(self, price: float) -> None:
        self._cash += self._position.pnl(price) - self.FEE * self._position.size * price
        self._position = None

    def _observe(self) -> dict:
        p, equity = self._position, self.equity
        exposure = p.side.sign * p.size * p.entry / equity if p else 0.0
        return {
            "market": self._features[self._idx - self.window + 1 : self._idx + 1],
            "account": np.array([exposure, equity / self._cash - 1, equity / 1000], np.float32),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._idx = int(self.np_random.integers(self.window, len(self.df) - self.max_bars - 1))
        self._end = self._idx + self.max_bars
        self._cash = 1000.0
        self._position: Position | None = None
        self.history = defaultdict(list)
        return self._observe(), {}

    def step(self, action):
        side, before, price = Side(int(action[0])), self.equity, self.candle.close
        if self._position and self._position.side is not side:
            self._close(price)
        if self._position is None and side is not Side.FLAT:
            notional = self._cash * self.LEVERAGE[action[1]]
            self._cash -= self.FEE * notional
            stop = price * (1 - side.sign * self.STOPS[action[2]])
            self._position = Position(side, notional / price, price, stop, self.candle.name)

        self._idx += 1
        candle = self.candle
        if p := self._position:
            if candle.name.hour % 8 == 0:
                self._cash -= p.side.sign * self.FUNDING * p.size * candle.close
            if (candle.low <= p.stop) if p.side is Side.LONG else (candle.high >= p.stop):
                self._close(p.stop)

        equity = self.equity
        info = {"equity": equity, "side": side.name}
        for key, value in info.items():
            self.history[key].append(value)
        return (
            self._observe(),
            float(np.log(equity / before)),
            bool(equity < 400),
            self._idx >= self._end,
            info,
        )


Env = PerpetualEnv
