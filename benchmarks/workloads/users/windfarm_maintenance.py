"""Condition-based maintenance of offshore wind turbine gearboxes.

Degradation is a stationary gamma process, observed through a noisy
condition-monitoring alarm level. The vessel can only sail in calm weeks and
its mobilisation cost is shared, so grouping interventions pays off.
"""

import numpy as np
from gymnasium import Env as GymEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from scipy.stats import gamma, weibull_min

NOTHING, REPAIR, REPLACE = 0, 1, 2


class WindFarmMaintenance(GymEnv):
    n_turbines = 6
    failure_level = 1.0
    alarm_edges = (0.3, 0.55, 0.8)
    weeks = 260
    max_jobs = 3

    # k EUR
    c_vessel = 60.0
    c_repair = 15.0
    c_preventive = 90.0
    c_corrective = 260.0
    full_week_revenue = 45.0

    def __init__(self):
        n = self.n_turbines
        self.increment = gamma(a=0.35, scale=0.025)
        self.action_space = MultiDiscrete([3] * n)
        self.observation_space = Dict(
            {
                "alarm": MultiDiscrete([4] * n),
                "failed": MultiBinary(n),
                "age": Box(0.0, 2.0, (n,), np.float32),
                "accessible": Discrete(2),
                "quarter": Discrete(4),
            }
        )

    @property
    def failed(self):
        return self.wear >= self.failure_level

    def _draw_weather(self):
        scale = 9.5 + 2.0 * np.cos(2 * np.pi * self.week / 52)
        self.wind = weibull_min.rvs(3.5, scale=scale, random_state=self.np_random)
        self.accessible = self.wind < 10.0

    def _observation(self):
        signal = self.wear + self.np_random.normal(0, 0.07, self.n_turbines)
        return {
            "alarm": np.digitize(signal, self.alarm_edges),
            "failed": self.failed.astype(np.int8),
            "age": (self.age / self.weeks).astype(np.float32),
            "accessible": int(self.accessible),
            "quarter": (self.week % 52) // 13,
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.week = 0
        self.age = self.np_random.integers(0, 60, self.n_turbines)
        self.wear = np.minimum(self.np_random.gamma(0.35 * (self.age + 1), 0.025), 0.9)
        self._draw_weather()
        return self._observation(), {}

    def step(self, action):
        action = np.array(action)
        if not self.accessible:
            action[:] = NOTHING
        action[(action == REPAIR) & self.failed] = NOTHING  # beyond repair
        action[np.flatnonzero(action)[self.max_jobs :]] = NOTHING

        repair, replace = action == REPAIR, action == REPLACE
        cost = self.c_vessel * action.any() + self.c_repair * repair.sum()
        cost += np.where(self.failed, self.c_corrective, self.c_preventive)[replace].sum()

        self.wear[repair] *= self.np_random.beta(5, 4, repair.sum())
        self.wear[replace] = 0.0
        self.age[replace] = 0

        running = ~self.failed & ~replace
        capacity_factor = np.clip((self.wind**3 - 27) / (12.5**3 - 27), 0, 1)
        cost += (~running).sum() * capacity_factor * self.full_week_revenue

        self.wear += running * self.increment.rvs(self.n_turbines, random_state=self.np_random)
        self.age += running
        self.week += 1
        self._draw_weather()

        info = {"cost": float(cost), "availability": float(running.mean())}
        return self._observation(), -float(cost) / 100, False, self.week >= self.weeks, info


Env = WindFarmMaintenance
