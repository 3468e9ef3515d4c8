import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces
from scipy.special import softmax

TICKERS = ["BOND", "ENERGY", "GOLD", "HEALTH", "TECH"]


def get_panel(n_days=420, seed=2020):
    """Long-format frame in the FinRL layout: the index is the day number."""
    rng = np.random.default_rng(seed)
    market = rng.standard_t(5, n_days) * 0.007
    frames = []
    for tic, beta in zip(TICKERS, [-0.15, 1.1, 0.1, 0.7, 1.4]):
        drift = (
            pd.Series(rng.normal(0, 0.008, n_days))
            .ewm(span=60, adjust=False)
            .mean()
            .clip(-0.002, 0.002)
        )
        close = 50 * np.exp((drift + beta * market + rng.normal(0, 0.006, n_days)).cumsum())
        frames.append(
            pd.DataFrame(
                {"date": pd.bdate_range("2020-01-01", periods=n_days), "tic": tic, "close": close}
            )
        )
    df = pd.concat(frames, ignore_index=True)
    by_tic = df.groupby("tic")["close"]
    df["mom_20"] = by_tic.pct_change(20)
    df["vol_20"] = by_tic.transform(lambda s: s.pct_change().rolling(20).std() * np.sqrt(252))
    df["macd"] = by_tic.transform(lambda s: (s.ewm(span=12).mean() - s.ewm(span=26).mean()) / s)
    df = df.dropna().sort_values(["date", "tic"])
    df.index = df["date"].factorize()[0]
    return df


class StockPortfolioEnv(gym.Env):
    def __init__(
        self,
        df,
        tech_indicator_list,
        initial_amount=1_000_000,
        transaction_cost_pct=0.001,
        reward_scaling=1e-4,
    ):
        self.df = df
        self.tech_indicator_list = tech_indicator_list
        self.initial_amount = initial_amount
        self.transaction_cost_pct = transaction_cost_pct
        self.reward_scaling = reward_scaling
        self.stock_dim = df.tic.nunique()
        self.last_day = df.index.max()
        self.action_space = spaces.Box(-1, 1, (self.stock_dim,))
        self.observation_space = spaces.Box(
            -np.inf, np.inf, (len(tech_indicator_list) + 1, self.stock_dim)
        )

    def _update_state(self):
        self.data = self.df.loc[self.day, :]
        self.state = np.vstack([self.data[self.tech_indicator_list].T.values, self.weights]).astype(
            np.float32
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.weights = np.ones(self.stock_dim) / self.stock_dim
        self._update_state()
        self.asset_memory = [self.initial_amount]
        self.actions_memory = [self.weights]
        self.date_memory = [self.data.date.iloc[0]]
        return self.state, {}

    def step(self, actions):
        target = softmax(3 * np.asarray(actions, dtype=float))
        turnover = np.abs(target - self.weights).sum()
        last_day_memory = self.data
        self.day += 1
        growth = self.df.loc[self.day, "close"].values / last_day_memory.close.values
        value = (
            self.asset_memory[-1] * (1 - self.transaction_cost_pct * turnover) * (target @ growth)
        )
        self.weights = target * growth / (target @ growth)
        self._update_state()

        self.reward = (value - self.asset_memory[-1]) * self.reward_scaling
        self.asset_memory.append(value)
        self.actions_memory.append(target)
        self.date_memory.append(self.data.date.iloc[0])
        self.terminal = bool(self.day >= self.last_day)
        info = {"portfolio_value": value}
        if self.terminal:
            daily = self.save_asset_memory()["value"].pct_change()
            info["sharpe"] = np.sqrt(252) * daily.mean() / daily.std()
        return self.state, self.reward, self.terminal, False, info

    def save_asset_memory(self):
        return pd.DataFrame({"date": self.date_memory, "value": self.asset_memory})


def Env():
    return StockPortfolioEnv(get_panel(), ["mom_20", "vol_20", "macd"])
