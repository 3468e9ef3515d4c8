"""Single-leg dynamic pricing with two cabins, MNL choice, cancellations and overbooking."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

FARES = np.array([[89, 129, 179, 249, 349], [399, 499, 649, 799, 999]], dtype=float)
CLOSED = FARES.shape[1]


class AirlinePricingEnv(gym.Env):
    """Action: a fare level per cabin, or CLOSED. Masks are concatenated as sb3-contrib expects."""

    def __init__(self, capacity=(120, 16), T=90, overbook=0.1):
        self.C = np.array(capacity)
        self.limit = np.floor(self.C * (1 + overbook)).astype(int)
        self.T = T
        self.p_cancel, self.p_show = 0.002, 0.93
        self.denied_cost = np.array([500.0, 1500.0])
        # segment -> (cabin utilities, price sensitivity)
        self.segments = {
            "leisure": (np.array([2.0, 2.6]), 0.013),
            "business": (np.array([1.4, 2.6]), 0.004),
        }
        self.action_space = spaces.MultiDiscrete([CLOSED + 1] * 2)
        self.observation_space = spaces.Box(0, 2, (4,), np.float32)

    def action_masks(self):
        mask = np.ones((2, CLOSED + 1), dtype=bool)
        mask[self.booked >= self.limit, :CLOSED] = False
        return mask.ravel()

    @property
    def booked(self):
        return np.array([len(t) for t in self.tickets])

    def _state(self):
        return np.array(
            [*(self.booked / self.C), 1 - self.t / self.T, min(self.pace / 5, 2)], np.float32
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.tickets = [[], []]  # fares paid, by cabin
        self.market = self.np_random.gamma(16, 1 / 16)  # latent demand strength
        self.pace = 0.0
        return self._state(), {}

    def step(self, action):
        rng, s = self.np_random, self.t / self.T
        price = np.array([FARES[c, a] if a < CLOSED else np.inf for c, a in enumerate(action)])
        rates = {"leisure": 4.5 * (1 - 0.6 * s), "business": 0.2 + 3.5 * s**4}
        revenue, sales = 0.0, 0
        for name, (v, beta) in self.segments.items():
            for _ in range(rng.poisson(self.market * rates[name])):
                w = np.append(np.exp(v - beta * price) * (self.booked < self.limit), 1.0)
                c = rng.choice(3, p=w / w.sum())
                if c < 2:
                    self.tickets[c].append(price[c])
                    revenue += price[c]
                    sales += 1
        for cabin in self.tickets:
            for _ in range(rng.binomial(len(cabin), self.p_cancel)):
                revenue -= 0.7 * cabin.pop(rng.integers(len(cabin)))

        self.pace = 0.8 * self.pace + 0.2 * sales
        self.t += 1
        info = {"sales": sales}
        if self.t == self.T:
            shows = rng.binomial(self.booked, self.p_show)
            revenue -= self.denied_cost @ np.maximum(shows - self.C, 0)
            info["load_factor"] = np.minimum(shows, self.C).sum() / self.C.sum()
        return self._state(), float(revenue), self.t == self.T, False, info


Env = AirlinePricingEnv
