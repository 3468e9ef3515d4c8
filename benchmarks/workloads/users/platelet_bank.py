"""Hospital platelet ordering: fixed shelf life m, FIFO issuing, weekday-dependent demand.

State  (d, x_1..x_m): weekday and the stock by remaining life.
Action q: units ordered in the evening, delivered fresh the next morning.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy import stats

# negative binomial fit per weekday, Mon..Sun
NB_SIZE = [3.5, 11.0, 7.2, 11.1, 5.9, 5.5, 2.2]
NB_MEAN = [5.7, 6.9, 6.5, 6.2, 5.8, 3.3, 3.4]


class PlateletBank(gym.Env):
    def __init__(self, m=3, q_max=20, horizon=182):
        self.m, self.q_max, self.horizon = m, q_max, horizon
        self.cost = dict(fixed=10.0, holding=1.0, shortage=20.0, wastage=5.0)
        self.demand_dist = [stats.nbinom(n, n / (n + mu)) for n, mu in zip(NB_SIZE, NB_MEAN)]
        self.action_space = spaces.Discrete(q_max + 1)
        self.observation_space = spaces.Tuple(
            (spaces.Discrete(7), spaces.Box(0, q_max, shape=(m,), dtype=np.int64))
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.weekday = int(self.np_random.integers(7))
        self.stock = np.zeros(self.m, dtype=np.int64)
        return (self.weekday, self.stock.copy()), {}

    def _issue_fifo(self, demand):
        for age in range(self.m):
            used = min(self.stock[age], demand)
            self.stock[age] -= used
            demand -= used
        return demand

    def step(self, q):
        self.stock[-1] = q
        demand = int(self.demand_dist[self.weekday].rvs(random_state=self.np_random))
        short = self._issue_fifo(demand)
        outdated = self.stock[0]
        self.stock = np.roll(self.stock, -1)
        self.stock[-1] = 0

        quantities = dict(
            fixed=int(q > 0), holding=self.stock.sum(), shortage=short, wastage=outdated
        )
        costs = {k: self.cost[k] * v for k, v in quantities.items()}
        self.weekday = (self.weekday + 1) % 7
        self.t += 1
        obs = (self.weekday, self.stock.copy())
        return (
            obs,
            -sum(costs.values()),
            False,
            self.t >= self.horizon,
            {"demand": demand, "costs": costs},
        )


Env = PlateletBank
