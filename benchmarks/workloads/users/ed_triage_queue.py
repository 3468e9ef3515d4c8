"""Discrete-event model of an emergency department shift.

The agent is asked for a decision whenever a doctor is free and somebody is
waiting: which triage class should be seen next?
"""

import heapq
import itertools
import math
from collections import deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

ARRIVAL, DEPARTURE, ABANDON = range(3)


@dataclass
class Patient:
    level: int
    arrived: float
    waiting: bool = True


class EmergencyDept(gym.Env):
    MIX = [0.15, 0.45, 0.40]
    MEAN_TREATMENT = [45.0, 28.0, 14.0]  # minutes
    TARGET_WAIT = [10.0, 60.0, 120.0]
    WEIGHT = [6.0, 2.0, 1.0]

    def __init__(self, doctors=4, peak_rate=0.19, shift=720.0):
        self.doctors = doctors
        self.peak_rate = peak_rate
        self.shift = shift
        self.action_space = gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(0.0, 1.0, shape=(8,), dtype=np.float32)

    def _push(self, time, kind, patient=None):
        heapq.heappush(self.events, (time, next(self.counter), kind, patient))

    def _schedule_arrival(self):
        t = self.now
        while True:  # thinning
            t += self.np_random.exponential(1 / self.peak_rate)
            if self.np_random.random() < 0.65 + 0.35 * math.sin(math.pi * t / self.shift):
                break
        self._push(t, ARRIVAL)

    def _run_until_decision(self):
        cost = 0.0
        while self.now < self.shift and not (self.free > 0 and any(self.queues)):
            time, _, kind, patient = heapq.heappop(self.events)
            cost += (time - self.now) * sum(w * len(q) for w, q in zip(self.WEIGHT, self.queues))
            self.now = time
            if kind == ARRIVAL:
                patient = Patient(int(self.np_random.choice(3, p=self.MIX)), time)
                self.queues[patient.level].append(patient)
                if patient.level == 2:
                    self._push(time + 150 * self.np_random.weibull(1.8), ABANDON, patient)
                self._schedule_arrival()
            elif kind == DEPARTURE:
                self.free += 1
            elif patient.waiting:
                self.queues[patient.level].remove(patient)
                self.left_unseen += 1
                cost += 200.0
        return cost

    def _obs(self):
        lengths = [len(q) / 20 for q in self.queues]
        waits = [
            (self.now - q[0].arrived) / (3 * target) if q else 0.0
            for q, target in zip(self.queues, self.TARGET_WAIT)
        ]
        obs = lengths + waits + [self.free / self.doctors, self.now / self.shift]
        return np.clip(obs, 0, 1).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0.0
        self.events = []
        self.counter = itertools.count()
        self.queues = [deque() for _ in range(3)]
        self.free = self.doctors
        self.left_unseen = 0
        self._schedule_arrival()
        self._run_until_decision()
        return self._obs(), {}

    def step(self, action):
        level = int(action)
        cost = 0.0
        if not self.queues[level]:
            # empty class: fall back on the most urgent patient
            level = next(i for i, q in enumerate(self.queues) if q)
            cost += 5.0

        patient = self.queues[level].popleft()
        patient.waiting = False
        wait = self.now - patient.arrived
        if wait > self.TARGET_WAIT[level]:
            cost += 30.0 * self.WEIGHT[level]

        sigma = 0.5
        mu = math.log(self.MEAN_TREATMENT[level]) - sigma**2 / 2
        self.free -= 1
        self._push(self.now + self.np_random.lognormal(mu, sigma), DEPARTURE)

        cost += self._run_until_decision()
        info = {"wait": wait, "level": level, "lwbs": self.left_unseen}
        return self._obs(), -cost / 100.0, bool(self.now >= self.shift), False, info


Env = EmergencyDept
