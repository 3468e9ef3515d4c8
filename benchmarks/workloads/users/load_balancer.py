"""Discrete-event simulation of a load balancer in front of heterogeneous backends."""

import heapq
import itertools
import logging
import random
from collections import deque
from dataclasses import dataclass, field
from enum import Enum
from typing import Optional

import gymnasium as gym
import numpy as np

logger = logging.getLogger(__name__)


class EventType(Enum):
    ARRIVAL = "arrival"
    COMPLETION = "completion"


@dataclass(order=True)
class Event:
    time: float
    seq: int
    kind: EventType = field(compare=False)
    backend: Optional["Backend"] = field(default=None, compare=False)


@dataclass
class Request:
    arrived_at: float
    size: float


@dataclass
class Backend:
    speed: float
    queue: deque = field(default_factory=deque)


class LoadBalancerEnv(gym.Env):
    QUEUE_LIMIT = 15
    DROP_PENALTY = 20.0

    def __init__(self, speeds=(0.5, 0.8, 1.0, 1.7), arrival_rate=3.0, requests_per_episode=400):
        self._speeds = speeds
        self._arrival_rate = arrival_rate
        self._requests_per_episode = requests_per_episode
        self._random = random.Random()
        self.action_space = gym.spaces.Discrete(len(speeds))
        self.observation_space = gym.spaces.Box(0.0, 30.0, (len(speeds) + 1,), np.float32)

    @property
    def in_flight(self) -> int:
        return sum(len(b.queue) for b in self._backends)

    def _schedule(self, delay: float, kind: EventType, backend: Optional[Backend] = None) -> None:
        heapq.heappush(self._events, Event(self._now + delay, next(self._seq), kind, backend))

    def _run_until_arrival(self) -> float:
        self._schedule(self._random.expovariate(self._arrival_rate), EventType.ARRIVAL)
        waited = 0.0
        while True:
            event = heapq.heappop(self._events)
            waited += self.in_flight * (event.time - self._now)
            self._now = event.time
            if event.kind is EventType.ARRIVAL:
                self._pending = Request(self._now, min(0.6 * self._random.paretovariate(2.5), 30.0))
                return waited
            backend = event.backend
            self._latencies.append(self._now - backend.queue.popleft().arrived_at)
            if backend.queue:
                self._schedule(backend.queue[0].size / backend.speed, EventType.COMPLETION, backend)

    def _observe(self) -> np.ndarray:
        return np.array(
            [len(b.queue) for b in self._backends] + [self._pending.size], dtype=np.float32
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self._random.seed(seed)
        self._backends = [Backend(s) for s in self._speeds]
        self._events, self._latencies = [], []
        self._seq = itertools.count()
        self._now, self._routed = 0.0, 0
        self._run_until_arrival()
        return self._observe(), {}

    def step(self, action):
        backend = self._backends[action]
        dropped = len(backend.queue) >= self.QUEUE_LIMIT
        if dropped:
            logger.debug("backend %d is full at t=%.2f", action, self._now)
        else:
            backend.queue.append(self._pending)
            if len(backend.queue) == 1:
                self._schedule(self._pending.size / backend.speed, EventType.COMPLETION, backend)
        reward = -self._run_until_arrival() - self.DROP_PENALTY * dropped
        self._routed += 1
        truncated = self._routed >= self._requests_per_episode
        info = {"dropped": dropped}
        if truncated and self._latencies:
            info["p95_latency"] = float(np.percentile(self._latencies, 95))
        return self._observe(), reward, False, truncated, info


Env = LoadBalancerEnv
