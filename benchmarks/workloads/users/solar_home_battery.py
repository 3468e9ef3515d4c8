# Battery control for our house (6.4 kWp, 10 kWh LFP, dynamic tariff).
# Until the Home Assistant export works I use a fake year of data.
import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.wrappers import RescaleAction

CAPACITY_KWH = 10.0
INVERTER_KW = 4.6
EFFICIENCY = 0.95  # one way
RESERVE = 0.1
GRID_FEES = 0.17
FEED_IN = 0.082
WEAR_PER_KWH = 0.015
DT = 0.5


def fake_year():
    rng = np.random.default_rng(2023)
    idx = pd.date_range("2023-01-01", "2023-12-31 23:30", freq="30min")
    df = pd.DataFrame(index=idx)
    hour = (idx.hour + idx.minute / 60).to_numpy()
    summer = -np.cos(2 * np.pi * (idx.dayofyear.to_numpy() + 10) / 365)
    daylength = 12 + 4 * summer
    sun = np.sin(np.pi * np.clip((hour - 12.5) / daylength + 0.5, 0, 1))
    clouds = np.repeat(rng.beta(2, 1.4, 365), 48)
    df["pv"] = 6.4 * sun**1.5 * (0.6 + 0.3 * summer) * clouds

    morning = np.exp(-((hour - 7.5) ** 2) / 2)
    evening = np.exp(-((hour - 19) ** 2) / 5)
    df["load"] = 0.2 + 0.5 * morning + 1.1 * evening + rng.exponential(0.15, len(df))
    df.loc[df.index.dayofweek >= 5, "load"] *= 1.2

    noise = pd.Series(rng.normal(0, 0.1, len(df)), index=idx).ewm(span=24).mean()
    df["price"] = 0.09 + 0.05 * morning + 0.08 * evening - 0.018 * df["pv"] + noise + GRID_FEES
    df["pv_yesterday"] = df["pv"].shift(48).fillna(0)
    return df


class HomeBattery(gym.Env):
    def __init__(self, df, days=3):
        super().__init__()
        self.df = df
        self.length = days * 48
        # kW, positive = charge
        self.action_space = gym.spaces.Box(-INVERTER_KW, INVERTER_KW, (1,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (18,), np.float32)

    def observe(self):
        row = self.df.iloc[self.i]
        ts = self.df.index[self.i]
        angle = 2 * np.pi * (ts.hour + ts.minute / 60) / 24
        prices = self.df["price"].iloc[self.i : self.i + 24 : 2].values
        pv_guess = self.df["pv_yesterday"].iloc[self.i : self.i + 12].mean()
        now = [
            self.soc,
            row["pv"] / 6.4,
            row["load"] / 3,
            pv_guess / 6.4,
            np.sin(angle),
            np.cos(angle),
        ]
        return np.array(now + list((prices - 0.27) * 10), dtype=np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.start = 48 * int(self.np_random.integers(1, 360))
        self.i = self.start
        self.soc = self.np_random.uniform(0.2, 0.8)
        self.bill = 0.0
        return self.observe(), {}

    def euros(self, grid_kw, price):
        return grid_kw * DT * (price if grid_kw > 0 else FEED_IN)

    def step(self, action):
        row = self.df.iloc[self.i]
        kw = float(action[0])
        if kw >= 0:
            kw = min(kw, (1 - self.soc) * CAPACITY_KWH / EFFICIENCY / DT)
            self.soc += kw * DT * EFFICIENCY / CAPACITY_KWH
        else:
            kw = max(kw, -(self.soc - RESERVE) * CAPACITY_KWH * EFFICIENCY / DT)
            self.soc += kw * DT / EFFICIENCY / CAPACITY_KWH

        net = row["load"] - row["pv"]
        cost = self.euros(net + kw, row["price"])
        self.bill += cost
        # reward = savings compared to having no battery
        reward = self.euros(net, row["price"]) - cost - WEAR_PER_KWH * abs(kw) * DT

        self.i += 1
        truncated = self.i - self.start >= self.length
        return (
            self.observe(),
            float(reward),
            False,
            truncated,
            {"bill": self.bill, "battery_kw": kw},
        )


def Env():
    return RescaleAction(HomeBattery(fake_year()), np.float32(-1), np.float32(1))
