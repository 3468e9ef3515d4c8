"""Online two-resource cluster scheduling in the spirit of DeepRM.

The agent starts one of the first M waiting jobs, or picks M to let time advance.
The return is minus the total slowdown.
"""

from collections import namedtuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Job = namedtuple("Job", "release duration cpu mem")


class ClusterEnv(gym.Env):
    def __init__(self, M=5, n_jobs=60, capacity=(16, 16), lam=0.7, max_time=500):
        self.M, self.n_jobs, self.lam, self.max_time = M, n_jobs, lam, max_time
        self.capacity = np.array(capacity)
        self.action_space = spaces.Discrete(M + 1)
        self.observation_space = spaces.Dict(
            {
                "observation": spaces.Box(0, 1, (3 * M + 3,), np.float32),
                "action_mask": spaces.Box(0, 1, (M + 1,), np.int8),
            }
        )

    def _generate_jobs(self):
        rng = self.np_random
        jobs = []
        for r in np.cumsum(rng.exponential(1 / self.lam, self.n_jobs)).astype(int):
            d = rng.integers(1, 4) if rng.random() < 0.8 else rng.integers(10, 16)
            cpu, mem = rng.permutation([rng.integers(4, 10), rng.integers(1, 4)])
            jobs.append(Job(int(r), int(d), int(cpu), int(mem)))
        return jobs

    def free(self):
        return self.capacity - [
            sum(j.cpu for _, j in self.running),
            sum(j.mem for _, j in self.running),
        ]

    def action_masks(self):
        mask = np.zeros(self.M + 1, np.int8)
        cpu, mem = self.free()
        for i, job in enumerate(self.queue[: self.M]):
            mask[i] = job.cpu <= cpu and job.mem <= mem
        mask[self.M] = 1
        return mask

    def _release(self):
        while self.future and self.future[0].release <= self.t:
            self.queue.append(self.future.pop(0))

    def _obs(self):
        slots = np.zeros((self.M, 3))
        for i, job in enumerate(self.queue[: self.M]):
            slots[i] = job.duration / 15, job.cpu / self.capacity[0], job.mem / self.capacity[1]
        x = np.r_[slots.ravel(), self.free() / self.capacity, len(self.queue) / self.n_jobs]
        return {"observation": x.astype(np.float32), "action_mask": self.action_masks()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.future = self._generate_jobs()
        self.queue, self.running = [], []
        self.t = self.future[0].release
        self._release()
        return self._obs(), {}

    def step(self, action):
        reward = 0.0
        if action < self.M and self.action_masks()[action]:
            job = self.queue.pop(action)
            self.running.append((self.t + job.duration, job))
        else:
            reward = -sum(1 / j.duration for j in self.queue + [j for _, j in self.running])
            self.t += 1
            self.running = [(end, j) for end, j in self.running if end > self.t]
            self._release()
        terminated = not (self.future or self.queue or self.running)
        return self._obs(), float(reward), terminated, self.t >= self.max_time, {"time": self.t}


Env = ClusterEnv
