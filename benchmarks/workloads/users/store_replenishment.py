import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces


def load_data(seed=42):
    """Stand-in for the sales extract (one row per date and sku)."""
    rng = np.random.default_rng(seed)
    products = pd.DataFrame(
        {
            "sku": ["cereal", "coffee", "pasta", "soap"],
            "base": [14, 8, 22, 5],
            "price": [4.2, 8.9, 1.8, 3.5],
            "cost": [2.9, 6.0, 1.1, 2.0],
            "case_pack": [12, 6, 20, 6],
            "shelf_cap": [90, 50, 140, 40],
        }
    ).set_index("sku")
    dates = pd.date_range("2022-01-01", "2023-12-31")
    sales = pd.MultiIndex.from_product([dates, products.index], names=["date", "sku"]).to_frame(
        index=False
    )
    sales["promo"] = (rng.random(len(sales)) < 0.08).astype(int)
    weekend = sales["date"].dt.dayofweek >= 5
    sales["units"] = rng.poisson(
        sales["sku"].map(products["base"]) * (1 + 0.4 * weekend) * (1 + sales["promo"])
    )
    return products, sales


class StoreReplenishmentEnv(gym.Env):
    def __init__(self, episode_days=90, delivery_fee=12.0):
        super().__init__()
        self.products, sales = load_data()
        self.demand = sales.pivot(index="date", columns="sku", values="units")
        self.promo = sales.pivot(index="date", columns="sku", values="promo")
        self.avg7 = self.demand.shift(1).rolling(7).mean().bfill()
        self.episode_days = episode_days
        self.delivery_fee = delivery_fee
        n = len(self.products)
        self.action_space = spaces.MultiDiscrete([5] * n)  # cases per sku
        self.observation_space = spaces.Dict(
            {
                "stock": spaces.Box(0, 1, (n,), np.float32),
                "avg_sales": spaces.Box(0, np.inf, (n,), np.float32),
                "promo_tomorrow": spaces.MultiBinary(n),
                "dow": spaces.Discrete(7),
            }
        )

    def _get_obs(self):
        cap = self.products["shelf_cap"]
        return {
            "stock": (self.stock / cap).to_numpy(np.float32),
            "avg_sales": (self.avg7.loc[self.date] / cap).to_numpy(np.float32),
            "promo_tomorrow": self.promo.loc[self.date + pd.Timedelta(days=1)].to_numpy(np.int8),
            "dow": self.date.dayofweek,
        }

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        start = self.np_random.integers(7, len(self.demand) - self.episode_days - 2)
        self.date = self.demand.index[start]
        self.end_date = self.date + pd.Timedelta(days=self.episode_days)
        self.stock = self.products["shelf_cap"] // 2
        self.log = []
        return self._get_obs(), {}

    def step(self, action):
        p = self.products
        ordered = p["case_pack"] * np.asarray(action)
        demand = self.demand.loc[self.date]
        sold = np.minimum(self.stock, demand)
        self.stock = (self.stock - sold + ordered).clip(
            upper=p["shelf_cap"]
        )  # overflow is written off

        profit = (sold * p["price"] - ordered * p["cost"] - 0.01 * self.stock).sum()
        if ordered.any():
            profit -= self.delivery_fee
        row = {"date": self.date, "profit": profit, "lost_units": (demand - sold).sum()}
        self.log.append(row)
        self.date += pd.Timedelta(days=1)
        return self._get_obs(), profit / 100, False, self.date >= self.end_date, dict(row)

    def weekly_report(self):
        return pd.DataFrame(self.log).set_index("date").resample("W").sum()


Env = StoreReplenishmentEnv
