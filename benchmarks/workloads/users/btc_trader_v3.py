from enum import Enum

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces


class Actions(Enum):
    HOLD = 0
    LONG = 1
    SHORT = 2
    CLOSE = 3


def get_candles(n=6000):
    rs = np.random.RandomState(42)
    vol = 0.006 * np.exp(pd.Series(rs.randn(n)).rolling(50, min_periods=1).mean() * 2)
    close = 30000 * np.exp((rs.standard_t(4, n) * vol * 0.7).cumsum())
    df = pd.DataFrame({"Close": close})
    df["Open"] = df["Close"].shift(1).bfill()
    df["High"] = df[["Open", "Close"]].max(axis=1) * (1 + np.abs(rs.randn(n)) * 0.002)
    df["Low"] = df[["Open", "Close"]].min(axis=1) * (1 - np.abs(rs.randn(n)) * 0.002)
    df["Volume"] = rs.lognormal(6, 0.5, n)
    return df


def add_indicators(df):
    delta = df["Close"].diff()
    gain = delta.clip(lower=0).rolling(14).mean()
    loss = (-delta.clip(upper=0)).rolling(14).mean()
    df["rsi"] = (100 - 100 / (1 + gain / loss)) / 100
    df["macd"] = (
        (df["Close"].ewm(span=12).mean() - df["Close"].ewm(span=26).mean()) / df["Close"] * 100
    )
    df["ret"] = df["Close"].pct_change() * 100
    df["bb"] = (df["Close"] - df["Close"].rolling(20).mean()) / (2 * df["Close"].rolling(20).std())
    df["vol_ratio"] = df["Volume"] / df["Volume"].rolling(24).mean()
    return df.dropna().reset_index(drop=True)


FEATURES = ["ret", "rsi", "macd", "bb", "vol_ratio"]


class CryptoTradingEnv(gym.Env):
    metadata = {"render_modes": ["human"]}

    def __init__(self, df, window_size=16, initial_balance=10000, fee=0.0006, stop_loss=0.03):
        super().__init__()
        self.df = df
        self.window_size = window_size
        self.initial_balance = initial_balance
        self.fee = fee
        self.stop_loss = stop_loss
        self.action_space = spaces.Discrete(len(Actions))
        self.observation_space = spaces.Box(
            low=-np.inf, high=np.inf, shape=(window_size * len(FEATURES) + 2,), dtype=np.float32
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.current_step = np.random.randint(self.window_size, len(self.df) - 502)
        self.end_step = self.current_step + 500
        self.balance = self.initial_balance
        self.net_worth = self.initial_balance
        self.position = None
        self.trades = []
        return self._next_observation(), {}

    def _unrealized(self, price):
        if self.position is None:
            return 0
        return self.position["side"] * self.position["qty"] * (price - self.position["entry"])

    def _next_observation(self):
        frame = self.df.loc[self.current_step - self.window_size + 1 : self.current_step, FEATURES]
        price = self.df.loc[self.current_step, "Close"]
        side = self.position["side"] if self.position else 0
        return np.append(
            frame.values.flatten(), [side, self._unrealized(price) / self.balance * 10]
        ).astype(np.float32)

    def _close(self, price, reason):
        pnl = self._unrealized(price) - self.position["qty"] * price * self.fee
        self.balance += pnl
        self.trades.append({"step": self.current_step, "pnl": pnl, "reason": reason})
        self.position = None

    def step(self, action):
        price = self.df.loc[self.current_step, "Close"]

        if action == Actions.CLOSE.value and self.position:
            self._close(price, "signal")
        elif action in (Actions.LONG.value, Actions.SHORT.value):
            side = 1 if action == Actions.LONG.value else -1
            if self.position and self.position["side"] != side:
                self._close(price, "flip")
            if self.position is None:
                self.balance *= 1 - self.fee
                self.position = {"side": side, "entry": price, "qty": self.balance / price}

        self.current_step += 1
        candle = self.df.iloc[self.current_step]
        if self.position:
            stop = self.position["entry"] * (1 - self.position["side"] * self.stop_loss)
            if candle["Low"] <= stop <= candle["High"]:
                self._close(stop, "stop")

        prev = self.net_worth
        self.net_worth = self.balance + self._unrealized(candle["Close"])
        reward = (self.net_worth - prev) / prev * 100

        terminated = bool(self.net_worth < self.initial_balance * 0.6)
        truncated = self.current_step >= self.end_step
        info = {"net_worth": self.net_worth, "n_trades": len(self.trades)}
        if (terminated or truncated) and self.trades:
            info["win_rate"] = (pd.DataFrame(self.trades)["pnl"] > 0).mean()
        return self._next_observation(), reward, terminated, truncated, info

    def render(self):
        print(f"Step {self.current_step} | net worth ${self.net_worth:,.2f}")


def Env():
    return CryptoTradingEnv(add_indicators(get_candles()))
