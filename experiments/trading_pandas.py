"""A trading environment as people write them: a Gymnasium class on a DataFrame.

Rewards are log returns in percent, after fees. `excess_return` is their sum, less what buying and
holding would have made.
"""

import gymnasium as gym
import numpy as np
import pandas as pd
from trading_market import DAYS, POSITIONS, WINDOW, history, starts


class Trading(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (WINDOW + 2,))
    action_space = gym.spaces.Discrete(len(POSITIONS))

    def __init__(self, period: str = "train", fee: float = 0.05):
        close, indicator = history()
        self.frame = pd.DataFrame({"close": close, "indicator": indicator})
        self.frame["change"] = 100 * np.log(self.frame["close"]).diff().fillna(0)
        self.starts, self.fee = starts(period), fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = options["day"] if options else int(self.np_random.integers(*self.starts))
        self.last_day, self.position, self.excess = self.day + DAYS, 0, 0.0
        return self._observe(), {}

    def step(self, action):
        position, self.day = POSITIONS[action], self.day + 1
        change = self.frame.loc[self.day, "change"]
        reward = position * change - self.fee * abs(position - self.position)
        self.position, self.excess = position, self.excess + reward - change
        info = {"excess_return": self.excess}
        return self._observe(), reward, False, self.day == self.last_day, info

    def _observe(self):
        recent = self.frame.iloc[self.day - WINDOW + 1 : self.day + 1]
        return np.float32([*recent["change"], recent["indicator"].iloc[-1], self.position])
