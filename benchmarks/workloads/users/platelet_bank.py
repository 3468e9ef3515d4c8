"""Platelet ordering at a hospital blood bank.

Periodic review, lead time of one day, fixed shelf life, FIFO issuing.
Unmet demand is covered by (expensive) emergency deliveries.

Sequence of events in period t:
    1. order q_t is placed
    2. demand D_t is realised and served oldest-first
    3. units with one day of life left are discarded, the others age
    4. q_t arrives; remaining life on arrival is random
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# negative binomial fit by weekday (Mon..Sun)
DEMAND_MEAN = (6.1, 6.9, 6.5, 6.3, 5.8, 3.3, 3.4)
DEMAND_SIZE = (3.5, 11.0, 7.2, 11.1, 5.9, 5.5, 2.2)


class PlateletBankEnv(gym.Env):
    metadata = {"render_modes": []}

    def __init__(self, q_max=20, horizon=182, K=10.0, h=1.0, p=20.0, w=5.0):
        self.m = 5
        self.q_max = q_max
        self.horizon = horizon
        self.K, self.h, self.p, self.w = K, h, p, w
        self.life_on_arrival = np.array([0.0, 0.05, 0.2, 0.45, 0.3])

        self.action_space = spaces.Discrete(q_max + 1)
        high = np.concatenate([np.full(self.m, self.m * q_max), np.ones(7)])
        self.observation_space = spaces.Box(0.0, high.astype(np.float32), dtype=np.float32)

    def _get_obs(self):
        return np.concatenate([self.x, np.eye(7)[self.weekday]]).astype(np.float32)

    def _sample_demand(self):
        n, mu = DEMAND_SIZE[self.weekday], DEMAND_MEAN[self.weekday]
        return int(self.np_random.negative_binomial(n, n / (n + mu)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.weekday = int(self.np_random.integers(7))
        # x[i] = units with i+1 days of life left
        self.x = self.np_random.multinomial(12, self.life_on_arrival)
        return self._get_obs(), {}

    def step(self, action):
        q = int(action)
        if self.weekday == 5:  # the blood centre does not deliver on Sundays
            q = 0

        demand = self._sample_demand()
        unmet = demand
        for i in range(self.m):
            issued = min(self.x[i], unmet)
            self.x[i] -= issued
            unmet -= issued
            if unmet == 0:
                break

        outdated = int(self.x[0])
        self.x = np.roll(self.x, -1)
        self.x[-1] = 0

        cost = self.K * (q > 0) + self.h * self.x.sum() + self.p * unmet + self.w * outdated

        self.x += self.np_random.multinomial(q, self.life_on_arrival)
        self.weekday = (self.weekday + 1) % 7
        self.t += 1

        info = {"demand": demand, "shortage": int(unmet), "outdated": outdated}
        return self._get_obs(), -float(cost) / 100, False, self.t >= self.horizon, info


def base_stock_policy(obs, S=18):
    """Benchmark for Table 3."""
    return int(np.clip(S - obs[:5].sum(), 0, 20))


Env = PlateletBankEnv
