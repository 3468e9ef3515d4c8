"""Hour-ahead commitment of a wind farm with co-located storage (after Kim & Powell, 2011).

S_t = (R_t, W_t, P_t, x_{t-1}): storage level, wind, price and the standing commitment.
Decision: next hour's commitment and the share of the store we may use to cover a shortfall.
"""

import gymnasium as gym
import numpy as np

DEFAULTS = {
    "T": 168,
    "R_max": 40.0,
    "W_max": 50.0,
    "rate": 15.0,
    "rho": 0.9,
    "mu_P": 55.0,
    "kappa_P": 0.25,
    "sigma_P": 7.0,
    "jump_prob": 0.02,
    "penalty": 1.6,
}


class WindCommitment(gym.Env):
    def __init__(self, env_config=None):
        self.par = {**DEFAULTS, **(env_config or {})}
        for key, value in self.par.items():
            setattr(self, key, value)
        self.action_space = gym.spaces.Box(
            low=np.zeros(2, np.float32), high=np.array([self.W_max + self.rate, 1.0], np.float32)
        )
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)

    def sample_path(self):
        """Draw the exogenous process omega = (W, P) for the whole horizon."""
        rng = self.np_random
        y, P = np.zeros(self.T + 1), np.full(self.T + 1, self.mu_P)
        y[0] = rng.normal()
        for t in range(self.T):
            y[t + 1] = 0.92 * y[t] + 0.45 * rng.normal()
            mean = self.mu_P + 18 * np.sin(2 * np.pi * (t - 11) / 24) - 6 * y[t + 1]
            jump = rng.exponential(90) * (rng.random() < self.jump_prob)
            P[t + 1] = P[t] + self.kappa_P * (mean - P[t]) + self.sigma_P * rng.normal() + jump
        return self.W_max / (1 + np.exp(0.4 - y)), P

    def state(self):
        t, angle = self.t, 2 * np.pi * self.t / 24
        s = [self.R / self.R_max, self.W[t] / self.W_max, self.P[t] / 100, self.x / self.W_max]
        return np.float32(s + [np.sin(angle), np.cos(angle)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.W, self.P = self.sample_path()
        self.t, self.R, self.x = 0, self.R_max / 2, 0.0
        return self.state(), {}

    def step(self, action):
        self.x, share = map(float, np.clip(action, self.action_space.low, self.action_space.high))
        self.t += 1
        W, P = self.W[self.t], self.P[self.t]
        surplus, deficit = max(W - self.x, 0), max(self.x - W, 0)
        charge = min(surplus, self.rate, (self.R_max - self.R) / self.rho)
        discharge = min(deficit, self.rate, share * self.R * self.rho)
        self.R += self.rho * charge - discharge / self.rho
        shortfall = deficit - discharge

        C = P * self.x - (self.penalty * abs(P) + 5) * shortfall
        done = self.t == self.T
        if done:
            C += self.mu_P * self.rho * self.R  # salvage value
        return (
            self.state(),
            C / 1000,
            done,
            False,
            {"spill": surplus - charge, "shortfall": shortfall},
        )


Env = WindCommitment
