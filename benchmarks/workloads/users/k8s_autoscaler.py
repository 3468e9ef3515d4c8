"""Offline simulator for the checkout-api autoscaler experiment (can we beat HPA?)."""

import math
from collections import deque
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any, Optional

import gymnasium as gym
import numpy as np

MIN_REPLICAS = 2
MAX_REPLICAS = 40
POD_RPS = 25.0
SLO_MS = 250.0
TIMEOUT_MS = 2000.0
TICK_MINUTES = 2
SCALE_STEPS = (-2, -1, 0, 1, 2, 5)


@dataclass
class Metrics:
    rps: float = 0.0
    cpu: float = 0.0
    p95_ms: float = 0.0
    error_rate: float = 0.0


@lru_cache(maxsize=4096)
def erlang_c(servers: int, load: float) -> float:
    """Probability that a request has to queue in an M/M/c system."""
    blocking = 1.0
    for k in range(1, servers + 1):
        blocking = load * blocking / (k + load * blocking)
    return blocking / (1 - load / servers * (1 - blocking))


class AutoscalerEnv(gym.Env):
    def __init__(self, episode_minutes: int = 720) -> None:
        self._max_ticks = episode_minutes // TICK_MINUTES
        self.action_space = gym.spaces.Discrete(len(SCALE_STEPS))
        self.observation_space = gym.spaces.Box(0.0, np.inf, shape=(11,), dtype=np.float32)

    def reset(self, *, seed: Optional[int] = None, options: Optional[dict[str, Any]] = None):
        super().reset(seed=seed)
        self._tick = 0
        self._minute = int(self.np_random.integers(1440))
        self._spike = 0.0
        rps = self._traffic()
        self._ready = math.ceil(rps / POD_RPS / 0.6)
        self._pending: list[int] = []  # ticks until each starting pod is ready
        self._recent = deque([rps] * 5, maxlen=5)
        self._metrics = self._serve(rps)
        return self._observe(), asdict(self._metrics)

    def _traffic(self) -> float:
        self._spike *= 0.85
        if self.np_random.random() < 0.006:  # marketing push
            self._spike += self.np_random.uniform(100, 350)
        base = 300 - 200 * math.cos(2 * math.pi * (self._minute - 240) / 1440)
        return (base + self._spike) * self.np_random.lognormal(0, 0.05)

    def _serve(self, rps: float) -> Metrics:
        capacity = self._ready * POD_RPS
        if rps >= 0.98 * capacity:
            return Metrics(rps, 1.0, TIMEOUT_MS, max(0.0, 1 - capacity / rps))
        p_wait = erlang_c(self._ready, round(rps / POD_RPS, 2))
        wait = max(0.0, math.log(max(p_wait, 1e-12) / 0.05) / (capacity - rps))
        return Metrics(rps, rps / capacity, min(TIMEOUT_MS, 1000 * (3 / POD_RPS + wait)))

    def _observe(self) -> np.ndarray:
        m = self._metrics
        return np.array(
            [
                *self._recent,
                m.cpu,
                m.p95_ms,
                m.error_rate,
                self._ready,
                len(self._pending),
                self._minute % 1440,
            ],
            dtype=np.float32,
        )

    def step(self, action):
        current = self._ready + len(self._pending)
        desired = max(MIN_REPLICAS, min(MAX_REPLICAS, current + SCALE_STEPS[action]))
        for _ in range(desired - current):
            self._pending.append(int(self.np_random.integers(1, 4)))
        for _ in range(current - desired):
            if self._pending:
                self._pending.pop()
            else:
                self._ready -= 1

        self._ready += self._pending.count(1)
        self._pending = [t - 1 for t in self._pending if t > 1]
        self._ready = max(
            1, self._ready - self.np_random.binomial(self._ready, 0.002)
        )  # spot evictions

        self._tick += 1
        self._minute += TICK_MINUTES
        self._recent.append(self._traffic())
        self._metrics = m = self._serve(self._recent[-1])

        reward = -desired / MAX_REPLICAS - 0.01 * abs(desired - current) - 5 * m.error_rate
        if m.p95_ms > SLO_MS:
            reward -= 1.0
        return self._observe(), reward, False, self._tick >= self._max_ticks, asdict(m)


class LogScale(gym.ObservationWrapper):
    """Raw metrics span four orders of magnitude."""

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.log1p(observation)


def make_env() -> gym.Env:
    env = LogScale(AutoscalerEnv())
    return gym.wrappers.NormalizeReward(env, gamma=0.98)


Env = make_env
