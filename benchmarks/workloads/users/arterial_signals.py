"""
Signal control on a three-intersection arterial (point-queue model).
SUMO was too slow for the hyper-parameter search, so this is used for pre-training.
"""

from collections import defaultdict, deque

import gymnasium as gym
import numpy as np

PHASES = {0: ("EB", "WB"), 1: ("NB", "SB")}
APPROACHES = ("EB", "WB", "NB", "SB")


class Intersection:
    def __init__(self, name):
        self.name = name
        self.queue = {a: 0 for a in APPROACHES}
        self.credit = defaultdict(float)
        self.phase = 0
        self.green_time = 0
        self.yellow_left = 0

    def request(self, phase, min_green=10, max_green=90):
        if self.green_time >= max_green:
            phase = 1 - self.phase
        if phase != self.phase and self.green_time >= min_green:
            self.phase, self.green_time, self.yellow_left = phase, 0, 4
            self.credit.clear()


class ArterialEnv(gym.Env):
    SAT_FLOW = {"EB": 1.0, "WB": 1.0, "NB": 0.5, "SB": 0.5}  # veh/s
    STORAGE = 60
    TRAVEL_TIME = 18

    def __init__(self, n=3, delta_time=5, num_seconds=1800):
        self.n = n
        self.delta_time = delta_time
        self.num_seconds = num_seconds
        self.action_space = gym.spaces.MultiDiscrete([2] * n)
        self.observation_space = gym.spaces.Box(0, 1, shape=(n * 6,), dtype=np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sim_time = 0
        self.nodes = [Intersection(f"J{i}") for i in range(self.n)]
        self.links = {}
        for i in range(self.n - 1):
            self.links[(i + 1, "EB")] = deque([0] * self.TRAVEL_TIME)
            self.links[(i, "WB")] = deque([0] * self.TRAVEL_TIME)
        scale = self.np_random.uniform(0.7, 1.2)
        self.vph = {"EB": 1300 * scale, "WB": 900 * scale, "NB": 380 * scale, "SB": 300 * scale}
        self.throughput = 0
        return self._compute_observation(), {}

    def _tick(self):
        peak = 0.7 + 0.5 * np.sin(np.pi * self.sim_time / self.num_seconds)
        for i, node in enumerate(self.nodes):
            for a in APPROACHES:
                if (i, a) in self.links:
                    node.queue[a] += self.links[(i, a)].popleft()
                    self.links[(i, a)].append(0)
                else:
                    node.queue[a] += self.np_random.poisson(self.vph[a] * peak / 3600)

        for i, node in enumerate(self.nodes):
            if node.yellow_left > 0:
                node.yellow_left -= 1
                continue
            node.green_time += 1
            for a in PHASES[node.phase]:
                node.credit[a] = min(node.credit[a] + self.SAT_FLOW[a], 1.0)
                if node.credit[a] < 1 or node.queue[a] == 0:
                    continue
                j = i + 1 if a == "EB" else i - 1
                link = self.links.get((j, a))
                if link is not None and self.nodes[j].queue[a] + sum(link) >= self.STORAGE:
                    continue  # spillback
                node.queue[a] -= 1
                node.credit[a] -= 1
                if link is not None and self.np_random.random() < 0.88:
                    link[-1] += 1
                else:
                    self.throughput += 1
        self.sim_time += 1

    def _compute_observation(self):
        obs = []
        for node in self.nodes:
            obs.extend(min(node.queue[a] / self.STORAGE, 1) for a in APPROACHES)
            obs.extend([node.phase, min(node.green_time / 90, 1)])
        return np.array(obs, dtype=np.float32)

    def step(self, action):
        for node, phase in zip(self.nodes, action):
            node.request(int(phase))
        delay = 0
        for _ in range(self.delta_time):
            self._tick()
            delay += sum(sum(node.queue.values()) for node in self.nodes)
        info = {"delay_veh_s": delay, "throughput": self.throughput}
        return (
            self._compute_observation(),
            -delay / 500,
            False,
            self.sim_time >= self.num_seconds,
            info,
        )


def Env():
    return gym.wrappers.RecordEpisodeStatistics(ArterialEnv())
