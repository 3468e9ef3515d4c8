"""A shop that orders one product each day. Stock costs money, and so does running out."""

import gymnasium as gym
import numpy as np

DAYS, MEAN_DEMAND, CAPACITY = 30, 10.0, 60.0
PRICE, COST, HOLDING = 2.0, 1.0, 0.4


class Inventory(gym.Env):
    """The reward is the day's profit, less a `penalty` for each unit of demand that is not met.

    The info has `stockouts`: the share of the episode's demand that was not met.
    """

    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Discrete(11)  # fill the shelf to 0, 2, ... or 20 units

    def __init__(self, penalty: float = 0.0):
        self.penalty = penalty

    def observe(self):
        return np.array([self.stock / CAPACITY, self.day / DAYS], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.demand, self.unmet = 0, 0.0, 0.0, 0.0
        return self.observe(), {}

    def step(self, action):
        ordered = max(2.0 * action - self.stock, 0.0)
        demand = float(self.np_random.poisson(MEAN_DEMAND))
        sold = min(self.stock + ordered, demand)
        self.stock += ordered - sold
        self.day += 1
        self.demand += demand
        self.unmet += demand - sold
        profit = PRICE * sold - COST * ordered - HOLDING * self.stock
        info = {"stockouts": self.unmet / max(self.demand, 1.0), "stock": self.stock}
        return (
            self.observe(),
            profit - self.penalty * (demand - sold),
            self.day == DAYS,
            False,
            info,
        )
