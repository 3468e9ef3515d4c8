"""2-link torque controlled arm in the vertical plane. Goal env for SAC + HerReplayBuffer."""

from collections import OrderedDict

import gymnasium as gym
import numpy as np
from numpy import cos, pi, sin


def rk4(f, x, u, h):
    k1 = f(x, u)
    k2 = f(x + h / 2 * k1, u)
    k3 = f(x + h / 2 * k2, u)
    k4 = f(x + h * k3, u)
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


class ArmReach(gym.Env):
    l1, l2 = 0.35, 0.30
    m1, m2_nominal = 1.2, 0.7  # point masses at the link ends
    g = 9.81
    tau_max = np.array([6.0, 3.0])
    dq_max = 10.0
    h, n_substeps = 0.01, 4

    def __init__(self, reward_type="sparse", threshold=0.04, randomize=True):
        assert reward_type in ("sparse", "dense")
        self.reward_type = reward_type
        self.threshold = threshold
        self.randomize = randomize

        def box(n):
            return gym.spaces.Box(-1.0, 1.0, (n,), np.float32)

        self.action_space = box(2)
        self.observation_space = gym.spaces.Dict(
            dict(observation=box(6), achieved_goal=box(2), desired_goal=box(2))
        )

    def fk(self, q):
        return np.array(
            [
                self.l1 * cos(q[0]) + self.l2 * cos(q[0] + q[1]),
                self.l1 * sin(q[0]) + self.l2 * sin(q[0] + q[1]),
            ]
        )

    def gravity(self, q, m2):
        g2 = m2 * self.g * self.l2 * cos(q[0] + q[1])
        return np.array([(self.m1 + m2) * self.g * self.l1 * cos(q[0]) + g2, g2])

    def dynamics(self, x, tau):
        q, dq = x[:2], x[2:]
        a = (self.m1 + self.m2) * self.l1**2
        b = self.m2 * self.l2**2
        c = self.m2 * self.l1 * self.l2
        M = np.array([[a + b + 2 * c * cos(q[1]), b + c * cos(q[1])], [b + c * cos(q[1]), b]])
        C = c * sin(q[1]) * np.array([-2 * dq[0] * dq[1] - dq[1] ** 2, dq[0] ** 2])
        friction = self.damping * dq + 0.05 * np.tanh(20 * dq)
        ddq = np.linalg.solve(M, tau - C - self.gravity(q, self.m2) - friction)
        return np.r_[dq, ddq]

    def _get_obs(self):
        q, dq = self.x[:2], self.x[2:]
        return OrderedDict(
            [
                ("observation", np.r_[cos(q), sin(q), dq / self.dq_max].astype(np.float32)),
                ("achieved_goal", self.fk(q).astype(np.float32)),
                ("desired_goal", self.goal.astype(np.float32)),
            ]
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        # must be vectorised for HER
        d = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        if self.reward_type == "sparse":
            return -(d > self.threshold).astype(np.float32)
        return -d

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.m2 = self.m2_nominal + (rng.uniform(0, 0.25) if self.randomize else 0)  # payload
        self.damping = rng.uniform(0.2, 0.5, 2) if self.randomize else np.full(2, 0.35)
        self.x = np.r_[-pi / 2 + rng.normal(0, 0.2), rng.normal(0, 0.2), 0, 0]
        self.goal = self.fk(rng.uniform([-pi, -2.4], [pi / 2, 2.4]))
        return self._get_obs(), {}

    def step(self, action):
        u = np.clip(action, -1, 1) * self.tau_max
        for _ in range(self.n_substeps):
            # the real controller adds gravity comp. for the nominal mass
            tau = u + self.gravity(self.x[:2], self.m2_nominal)
            self.x = rk4(self.dynamics, self.x, tau, self.h)
            self.x[2:] = np.clip(self.x[2:], -self.dq_max, self.dq_max)
            if abs(self.x[1]) > 2.6:  # elbow hard stop
                self.x[1] = np.sign(self.x[1]) * 2.6
                self.x[3] = 0.0

        obs = self._get_obs()
        dist = np.linalg.norm(obs["achieved_goal"] - obs["desired_goal"])
        info = {"is_success": bool(dist <= self.threshold)}
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info))
        return obs, reward, False, False, info


def Env():
    return gym.wrappers.TimeLimit(ArmReach(), max_episode_steps=75)
