"""Mapless navigation with a 2D lidar. Lightweight stand-in for Gazebo."""

from __future__ import annotations

import math
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit


@dataclass(frozen=True)
class NavConfig:
    arena: float = 5.0
    n_obstacles: int = 7
    n_beams: int = 24
    max_range: float = 3.5
    robot_radius: float = 0.105
    v_max: float = 0.22
    w_max: float = 2.0
    dt: float = 0.2
    goal_tolerance: float = 0.2


def wrap_to_pi(a: float) -> float:
    return math.atan2(math.sin(a), math.cos(a))


class TurtleNavEnv(gym.Env):
    def __init__(self, cfg: NavConfig | None = None) -> None:
        self.cfg = cfg or NavConfig()
        self._beams = np.linspace(-np.pi, np.pi, self.cfg.n_beams, endpoint=False)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.observation_space = spaces.Dict(
            scan=spaces.Box(0.0, 1.0, (self.cfg.n_beams,), np.float32),
            goal=spaces.Box(-1.0, 1.0, (3,), np.float32),
            twist=spaces.Box(-1.0, 1.0, (2,), np.float32),
        )

    def _clearance(self, p: np.ndarray) -> float:
        to_obstacles = np.linalg.norm(self._centers - p, axis=1) - self._radii
        return float(min(to_obstacles.min(), p.min(), (self.cfg.arena - p).min()))

    def _sample_free(self) -> np.ndarray:
        while True:
            p = self.np_random.uniform(0, self.cfg.arena, 2)
            if self._clearance(p) > 0.35:
                return p

    def _scan(self) -> np.ndarray:
        ang = self._yaw + self._beams
        d = np.stack([np.cos(ang), np.sin(ang)], axis=1)
        oc = self._centers - self._pos
        proj = d @ oc.T
        disc = proj**2 - (oc**2).sum(axis=1) + self._radii**2
        hits = np.where((disc > 0) & (proj > 0), proj - np.sqrt(np.maximum(disc, 0)), np.inf)
        walls = np.where(d > 0, self.cfg.arena - self._pos, self._pos) / (np.abs(d) + 1e-9)
        ranges = np.minimum(hits.min(axis=1), walls.min(axis=1))
        ranges += self.np_random.normal(0, 0.01, ranges.shape)
        return np.clip(ranges / self.cfg.max_range, 0, 1)

    def _observe(self) -> dict[str, np.ndarray]:
        dx, dy = self._goal - self._pos
        bearing = wrap_to_pi(math.atan2(dy, dx) - self._yaw)
        dist = math.hypot(dx, dy) / (self.cfg.arena * math.sqrt(2))
        return {
            "scan": self._scan().astype(np.float32),
            "goal": np.array([dist, math.cos(bearing), math.sin(bearing)], np.float32),
            "twist": (self._twist / [self.cfg.v_max, self.cfg.w_max]).astype(np.float32),
        }

    def reset(self, *, seed: int | None = None, options: dict | None = None):
        super().reset(seed=seed)
        n = self.cfg.n_obstacles
        self._centers = self.np_random.uniform(0.5, self.cfg.arena - 0.5, (n, 2))
        self._radii = self.np_random.uniform(0.15, 0.4, n)
        self._pos = self._sample_free()
        self._goal = self._sample_free()
        while np.linalg.norm(self._goal - self._pos) < 1.5:
            self._goal = self._sample_free()
        self._yaw = self.np_random.uniform(-np.pi, np.pi)
        self._twist = np.zeros(2)
        return self._observe(), {}

    def step(self, action: np.ndarray):
        cfg = self.cfg
        a = np.clip(action, -1, 1)
        cmd = np.array([(a[0] + 1) / 2 * cfg.v_max, a[1] * cfg.w_max])
        self._twist += 0.6 * (cmd - self._twist)  # motor lag, from the rosbag
        v, w = self._twist

        before = np.linalg.norm(self._goal - self._pos)
        self._yaw = wrap_to_pi(self._yaw + w * cfg.dt)
        self._pos += v * cfg.dt * np.array([math.cos(self._yaw), math.sin(self._yaw)])
        after = np.linalg.norm(self._goal - self._pos)

        gap = self._clearance(self._pos) - cfg.robot_radius
        collided, arrived = gap <= 0, bool(after < cfg.goal_tolerance)
        terms = {
            "progress": 10.0 * (before - after),
            "proximity": -2.0 * max(0.0, 0.2 - gap),
            "spin": -0.01 * abs(w),
            "terminal": 20.0 * arrived - 20.0 * collided,
        }
        info = {"is_success": arrived, "reward_terms": terms}
        return self._observe(), float(sum(terms.values())), collided or arrived, False, info


def Env() -> gym.Env:
    return TimeLimit(TurtleNavEnv(), max_episode_steps=400)
