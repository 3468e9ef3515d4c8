"""Job shop scheduling for my master's thesis. Use with MaskablePPO (sb3-contrib).

Plain PPO works as well, picking a finished job is then only penalised.
"""

from collections import namedtuple
from typing import List

import gymnasium as gym
import numpy as np

Operation = namedtuple("Operation", ["machine", "duration"])


class Job:
    def __init__(self, job_id: int, operations: List[Operation], due: int):
        self.id = job_id
        self.operations = operations
        self.due = due
        self.next_index = 0
        self.ready_at = 0

    def is_finished(self) -> bool:
        return self.next_index >= len(self.operations)

    def remaining_work(self) -> int:
        return sum(op.duration for op in self.operations[self.next_index :])


class Machine:
    def __init__(self):
        self.bookings = []  # (start, end, job id), sorted

    def earliest_slot(self, ready: int, duration: int) -> int:
        """Left shift: first gap into which the operation fits."""
        start = ready
        for begin, end, _ in self.bookings:
            if start + duration <= begin:
                break
            start = max(start, end)
        return start

    def book(self, start: int, duration: int, job_id: int):
        self.bookings.append((start, start + duration, job_id))
        self.bookings.sort()


class JobShopEnv(gym.Env):
    def __init__(self, n_jobs: int = 8, n_machines: int = 5, max_duration: int = 20):
        super().__init__()
        self.n_jobs = n_jobs
        self.n_machines = n_machines
        self.max_duration = max_duration
        self.upper_bound = n_jobs * n_machines * max_duration
        self.action_space = gym.spaces.Discrete(n_jobs)
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (n_jobs, 6), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.machines = [Machine() for _ in range(self.n_machines)]
        self.jobs = []
        for j in range(self.n_jobs):
            route = self.np_random.permutation(self.n_machines)
            times = self.np_random.integers(1, self.max_duration + 1, self.n_machines)
            operations = [Operation(int(m), int(d)) for m, d in zip(route, times)]
            self.jobs.append(
                Job(j, operations, int(times.sum() * self.np_random.uniform(1.4, 2.4)))
            )
        self.makespan = 0
        self.n_steps = 0
        return self._build_observation(), {}

    def action_masks(self):
        return np.array([not job.is_finished() for job in self.jobs])

    def _build_observation(self):
        obs = np.zeros(self.observation_space.shape, dtype=np.float32)
        for job in self.jobs:
            if job.is_finished():
                continue
            op = job.operations[job.next_index]
            start = self.machines[op.machine].earliest_slot(job.ready_at, op.duration)
            obs[job.id] = [
                1.0,
                op.duration / self.max_duration,
                op.machine / (self.n_machines - 1),
                job.remaining_work() / (self.n_machines * self.max_duration),
                start / self.upper_bound,
                (job.due - start - job.remaining_work()) / self.upper_bound,
            ]
        return obs

    def step(self, action):
        self.n_steps += 1
        job = self.jobs[action]
        if job.is_finished():
            reward = -0.5
        else:
            op = job.operations[job.next_index]
            machine = self.machines[op.machine]
            start = machine.earliest_slot(job.ready_at, op.duration)
            machine.book(start, op.duration, job.id)
            job.ready_at = start + op.duration
            job.next_index += 1

            new_makespan = max(self.makespan, job.ready_at)
            reward = (self.makespan - new_makespan) / self.max_duration
            self.makespan = new_makespan
            if job.is_finished():
                reward -= 0.2 * max(0, job.ready_at - job.due) / self.max_duration

        terminated = all(j.is_finished() for j in self.jobs)
        truncated = not terminated and self.n_steps >= 4 * self.n_jobs * self.n_machines
        info = {"makespan": self.makespan} if terminated else {}
        return self._build_observation(), reward, terminated, truncated, info


Env = JobShopEnv
