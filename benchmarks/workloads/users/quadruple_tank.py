"""Johansson's quadruple-tank process, minimum-phase setting, with transport delay on the pumps."""

from collections import deque

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TimeLimit


def rk4(f, x, u, h):
    k1 = f(x, u)
    k2 = f(x + h / 2 * k1, u)
    k3 = f(x + h / 2 * k2, u)
    k4 = f(x + h * k3, u)
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


class QuadTank(gym.Env):
    A = np.array([28.0, 32.0, 28.0, 32.0])  # cm^2
    a_nom = np.array([0.071, 0.057, 0.071, 0.057])  # cm^2
    kp = np.array([3.33, 3.35])  # cm^3/(V s)
    g = 981.0
    h_max = 20.0

    def __init__(self, gamma=(0.7, 0.6), Ts=3.0, delay=2):
        self.gamma, self.Ts, self.delay = gamma, Ts, delay
        self.Q = np.eye(2)
        self.R = 0.05 * np.eye(2)
        self.action_space = gym.spaces.Box(0.0, 6.0, (2,), np.float32)  # pump voltages
        self.observation_space = gym.spaces.Box(-2.0, 2.0, (6,), np.float32)

    def f(self, h, v):
        out = self.a * np.sqrt(2 * self.g * np.maximum(h, 0))
        q1, q2 = self.kp * v
        g1, g2 = self.gamma
        inflow = np.array([out[2] + g1 * q1, out[3] + g2 * q2, (1 - g2) * q2, (1 - g1) * q1])
        return (inflow - out) / self.A

    def output(self):
        y = self.h[:2] + 0.05 * self.np_random.standard_normal(2)
        return np.hstack([y / self.h_max, (self.ref - y) / self.h_max, self.u_prev / 6]).astype(
            np.float32
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.a = self.a_nom * self.np_random.uniform(0.95, 1.05, 4)
        self.h = np.array([12.4, 12.7, 1.8, 1.4]) * self.np_random.uniform(0.8, 1.2, 4)
        self.ref = self.np_random.uniform(9, 15, 2)
        self.u_prev = np.array([3.0, 3.0])
        self.u_buf = deque([self.u_prev] * self.delay)
        self.t = 0.0
        return self.output(), {}

    def step(self, u):
        u = np.clip(np.array(u, dtype=float), 0.0, 6.0)
        self.u_buf.append(u)
        self.h = np.clip(rk4(self.f, self.h, self.u_buf.popleft(), self.Ts), 0, self.h_max)
        self.t += self.Ts
        e, du = self.ref - self.h[:2], u - self.u_prev
        self.u_prev = u
        J = e @ self.Q @ e + du @ self.R @ du + 20 * np.any(self.h >= self.h_max)
        if self.t % 300 == 0:
            self.ref = self.np_random.uniform(9, 15, 2)
        return self.output(), -0.1 * float(J), False, False, {"levels": self.h.copy()}


def Env():
    return FrameStackObservation(TimeLimit(QuadTank(), 300), stack_size=3)
