"""Bid-multiplier pacing for one campaign over one day of second-price auctions."""

import logging

import gymnasium as gym
import numpy as np
from scipy.special import expit

logger = logging.getLogger(__name__)

DEFAULT_CONFIG = {
    "slots": 96,
    "daily_requests": 40_000,
    "budget_range": (40.0, 120.0),
    "value_per_click": 0.9,
    "adjustments": [-0.25, -0.1, -0.03, 0.0, 0.03, 0.1, 0.25],
    "floor_cpm": 0.5,
    "underspend_penalty": 10.0,
}

# share of requests by hour, rounded from the March dashboard
HOURLY_SHARE = [2, 1, 1, 1, 1, 2, 3, 4, 5, 5, 5, 5, 6, 5, 5, 5, 5, 6, 6, 7, 7, 6, 4, 3]


class PacingEnv(gym.Env):
    def __init__(self, env_config=None):
        self.config = {**DEFAULT_CONFIG, **(env_config or {})}
        slots = self.config["slots"]
        curve = np.interp(np.linspace(0, 23, slots), np.arange(24), HOURLY_SHARE)
        self.traffic = curve / curve.sum()
        self.planned = np.concatenate([[0.0], np.cumsum(self.traffic)])

        self.action_space = gym.spaces.Discrete(len(self.config["adjustments"]))
        self.observation_space = gym.spaces.Box(-10, 10, shape=(7,), dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        self.budget = options.get("budget", self.np_random.uniform(*self.config["budget_range"]))
        self.competition = self.np_random.normal(0, 0.2)
        self.slot = 0
        self.multiplier = 0.6
        self.totals = {"spend": 0.0, "impressions": 0, "clicks": 0}
        self.last = {"win_rate": 0.0, "cpm": 0.0}
        return self._features(), {}

    def _features(self):
        spent = self.totals["spend"] / self.budget
        features = {
            "time": self.slot / self.config["slots"],
            "remaining": 1 - spent,
            "pacing_error": spent - self.planned[self.slot],
            "log_multiplier": np.log(self.multiplier),
            "win_rate": self.last["win_rate"],
            "cpm": self.last["cpm"] / 10,
            "budget": self.budget / 100,
        }
        return np.fromiter(features.values(), dtype=np.float32)

    def _run_auctions(self):
        rng = self.np_random
        n = rng.poisson(self.config["daily_requests"] * self.traffic[self.slot])
        quality = rng.standard_normal(n)
        pctr = expit(-5.2 + 0.7 * quality)
        market = rng.lognormal(1.4 + self.competition + 0.3 * quality, 0.5) / 1000
        market = np.maximum(market, self.config["floor_cpm"] / 1000)

        won = self.multiplier * pctr * self.config["value_per_click"] > market
        affordable = np.cumsum(market[won]) <= self.budget - self.totals["spend"]
        return n, market[won][affordable], pctr[won][affordable]

    def step(self, action):
        self.multiplier = float(
            np.clip(self.multiplier * (1 + self.config["adjustments"][action]), 0.05, 3.0)
        )
        n, paid, pctr = self._run_auctions()

        self.totals["spend"] += paid.sum()
        self.totals["impressions"] += len(paid)
        self.totals["clicks"] += int((self.np_random.random(len(pctr)) < pctr).sum())
        self.last = {
            "win_rate": len(paid) / max(n, 1),
            "cpm": 1000 * paid.mean() if len(paid) else 0.0,
        }
        self.competition = 0.98 * self.competition + self.np_random.normal(0, 0.03)
        self.slot += 1

        reward = pctr.sum()  # expected clicks: much lower variance than realised
        left = 1 - self.totals["spend"] / self.budget
        done = bool(self.slot == self.config["slots"] or left < 1e-3)
        if done:
            reward -= self.config["underspend_penalty"] * left
            logger.debug("campaign ended at slot %d: %s", self.slot, self.totals)
        return self._features(), float(reward), done, False, dict(self.totals)


Env = PacingEnv
