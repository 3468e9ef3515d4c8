"""Weekly multi-asset allocation, differential Sharpe reward (Moody & Saffell)."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.special import softmax

ASSETS = ["EQ_US", "EQ_EM", "UST10", "HY", "GOLD"]

# annualised; row 0 = calm, row 1 = stress
MU = np.array([[0.12, 0.14, 0.02, 0.07, 0.03], [-0.20, -0.30, 0.08, -0.12, 0.12]])
VOL = np.array([[0.12, 0.17, 0.06, 0.06, 0.14], [0.30, 0.38, 0.09, 0.18, 0.20]])
CORR = np.array(
    [
        [1.00, 0.72, -0.25, 0.65, 0.05],
        [0.72, 1.00, -0.20, 0.60, 0.20],
        [-0.25, -0.20, 1.00, -0.05, 0.30],
        [0.65, 0.60, -0.05, 1.00, 0.10],
        [0.05, 0.20, 0.30, 0.10, 1.00],
    ]
)
TRANSITION = np.array([[0.985, 0.015], [0.07, 0.93]])


class AllocationEnv(gym.Env):
    """
    Parameters
    ----------
    lookback : int
        Weeks of returns shown to the agent.
    horizon : int
        Episode length in weeks.
    cost_bps : float
        Proportional cost on traded notional.
    eta : float
        Adaptation rate of the moment estimates.
    """

    def __init__(self, lookback=26, horizon=260, cost_bps=8.0, eta=1 / 52, rf=0.02):
        self.n = len(ASSETS)
        self.lookback, self.horizon = lookback, horizon
        self.cost, self.eta, self.rf = cost_bps * 1e-4, eta, rf / 52
        self.cov = np.einsum("ri,ij,rj->rij", VOL, CORR, VOL) / 52

        self.action_space = spaces.Box(-1, 1, (self.n + 1,), np.float32)  # last = cash
        self.observation_space = spaces.Dict(
            {
                "returns": spaces.Box(-np.inf, np.inf, (lookback, self.n), np.float32),
                "weights": spaces.Box(0, 1, (self.n + 1,), np.float32),
                "risk": spaces.Box(0, np.inf, (2,), np.float32),
            }
        )

    def _simulate(self, length):
        out = np.empty((length, self.n))
        regime = 0
        for t in range(length):
            regime = self.np_random.choice(2, p=TRANSITION[regime])
            out[t] = self.np_random.multivariate_normal(MU[regime] / 52, self.cov[regime])
        return np.expm1(out)

    def _obs(self):
        window = self.R[self.t - self.lookback : self.t]
        w = self.w[:-1]
        ex_ante = np.sqrt(52 * w @ np.cov(window, rowvar=False) @ w)
        return {
            "returns": (50 * window).astype(np.float32),
            "weights": self.w.astype(np.float32),
            "risk": np.array([ex_ante, 1 - self.nav / self.peak], dtype=np.float32),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.R = self._simulate(self.lookback + self.horizon)
        self.t = self.lookback
        self.w = np.full(self.n + 1, 1 / (self.n + 1))
        self.nav = self.peak = 1.0
        warm = self.R[: self.lookback] @ self.w[:-1]
        self.A, self.B = warm.mean(), np.mean(warm**2)
        return self._obs(), {}

    def step(self, action):
        target = softmax(3.0 * np.asarray(action, dtype=np.float64))
        turnover = np.abs(target - self.w)[:-1].sum()
        growth = 1 + np.append(self.R[self.t], self.rf)
        gross = target @ growth
        r = gross * (1 - self.cost * turnover) - 1

        self.w = target * growth / gross
        self.nav *= 1 + r
        self.peak = max(self.peak, self.nav)
        self.t += 1

        dA, dB = r - self.A, r**2 - self.B
        dsr = (self.B * dA - 0.5 * self.A * dB) / max(self.B - self.A**2, 1e-8) ** 1.5
        self.A += self.eta * dA
        self.B += self.eta * dB

        stopped_out = bool(self.nav < 0.65 * self.peak)
        info = {"nav": self.nav, "turnover": turnover}
        return self._obs(), float(np.clip(dsr, -10, 10)), stopped_out, self.t == len(self.R), info


Env = AllocationEnv
