"""Planar quadrotor tracking a figure of eight in gusty wind.

x = [y, z, phi, y', z', phi'],  u = normalised rotor thrusts about hover.
"""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import register
from numpy import cos, sin


class Quad2D(gym.Env):
    metadata = {"render_modes": []}

    def __init__(self, dt=0.02, wind_std=0.8):
        self.p = SimpleNamespace(m=0.5, J=0.004, l=0.12, g=9.81, cd=0.12, tau=0.04)
        self.dt = dt
        self.wind_std = wind_std
        self.ref = lambda t: np.array([sin(0.8 * t), 1.5 + 0.4 * sin(1.6 * t)])
        self.dref = lambda t: np.array([0.8 * cos(0.8 * t), 0.64 * cos(1.6 * t)])
        self.x = np.zeros(6)
        self.F = np.zeros(2)
        self.wind = np.zeros(2)
        self.t = 0.0
        self.action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (9,), np.float64)

    @property
    def hover_thrust(self):
        return self.p.m * self.p.g / 2

    def _obs(self):
        x = self.x
        return np.r_[
            x[:2] - self.ref(self.t),
            x[3:5] - self.dref(self.t),
            sin(x[2]),
            cos(x[2]),
            x[5],
            self.dref(self.t),
        ]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.np_random.uniform(0, 2 * np.pi / 0.8)
        self.x[:] = np.r_[self.ref(self.t), 0, self.dref(self.t), 0] + self.np_random.normal(
            0, 0.08, 6
        )
        self.F[:] = self.hover_thrust
        self.wind[:] = 0
        return self._obs(), {}

    def step(self, u):
        p, x, h = self.p, self.x, self.dt / 2
        u = np.clip(u, -1, 1)
        self.wind += -self.wind * self.dt + self.wind_std * np.sqrt(
            2 * self.dt
        ) * self.np_random.normal(size=2)
        for _ in range(2):  # semi-implicit Euler
            self.F += h / p.tau * (self.hover_thrust * (1 + 0.4 * u) - self.F)
            force = self.F.sum() * np.array([-sin(x[2]), cos(x[2])]) - p.cd * (x[3:5] - self.wind)
            x[3:5] += h * (force / p.m - [0, p.g])
            x[5] += h * p.l * (self.F[1] - self.F[0]) / p.J
            x[:3] += h * x[3:]
        self.t += self.dt

        err = np.linalg.norm(x[:2] - self.ref(self.t))
        lost = bool(x[1] < 0 or err > 2 or abs(x[2]) > np.pi / 2)
        r = np.exp(-2 * err) - 0.02 * u @ u - 0.002 * x[5] ** 2 - 5 * lost
        return self._obs(), float(r), lost, False, {"tracking_error": err}


register(id="Quad2DTracking-v0", entry_point=Quad2D, max_episode_steps=500)


def Env():
    return gym.make("Quad2DTracking-v0")
