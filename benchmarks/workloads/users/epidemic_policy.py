"""Weekly policy decisions in a stochastic SEIR model with hospital capacity and lockdown fatigue."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace
from enum import Enum

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Measure(Enum):
    NONE = (0.0, 0.0)
    MASKS = (0.2, 0.15)
    DISTANCING = (0.45, 0.8)
    LOCKDOWN = (0.75, 2.5)

    def __init__(self, contact_reduction: float, weekly_cost: float):
        self.contact_reduction = contact_reduction
        self.weekly_cost = weekly_cost


@dataclass(frozen=True)
class Compartments:
    susceptible: int
    exposed: int
    infectious: int = 0
    hospitalised: int = 0
    recovered: int = 0
    dead: int = 0

    @property
    def active(self) -> int:
        return self.exposed + self.infectious + self.hospitalised


class Outbreak:
    def __init__(self, population: int, beds: int, rng: np.random.Generator):
        self.population, self.beds, self._rng = population, beds, rng
        self.r0 = rng.uniform(2.0, 3.2)
        seeded = int(rng.integers(20, 100))
        self.state = Compartments(population - seeded, seeded)

    def advance_day(self, contact_factor: float) -> int:
        s, draw = self.state, self._rng.binomial
        force = self.r0 / 6 * contact_factor * s.infectious / self.population
        infected = draw(s.susceptible, 1 - np.exp(-force))
        onset = draw(s.exposed, 1 / 4)
        resolved = draw(s.infectious, 1 / 6)
        admitted = draw(resolved, 0.03)
        discharged = draw(s.hospitalised, 1 / 10)
        died = draw(discharged, 0.1 if s.hospitalised <= self.beds else 0.3)
        self.state = replace(
            s,
            susceptible=s.susceptible - infected,
            exposed=s.exposed + infected - onset,
            infectious=s.infectious + onset - resolved,
            hospitalised=s.hospitalised + admitted - discharged,
            recovered=s.recovered + resolved - admitted + discharged - died,
            dead=s.dead + died,
        )
        return onset


class EpidemicEnv(gym.Env):
    def __init__(self, population: int = 200_000, beds: int = 150, weeks: int = 52):
        self.population, self.beds, self.weeks = population, beds, weeks
        self.action_space = spaces.Discrete(len(Measure))
        self.observation_space = spaces.Tuple(
            (spaces.Box(0, np.inf, (4,), np.float32), spaces.Discrete(len(Measure)))
        )
        self._sim: Outbreak | None = None

    def _observe(self, reported: int):
        occupancy = self._sim.state.hospitalised / self.beds
        signals = np.array(
            [np.log1p(reported) / 10, occupancy, self._fatigue, self._week / self.weeks], np.float32
        )
        return signals, list(Measure).index(self._measure)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._sim = Outbreak(self.population, self.beds, self.np_random)
        self._measure = Measure.NONE
        self._week, self._fatigue = 0, 0.0
        self.timeline = [astuple(self._sim.state)]
        return self._observe(0), {}

    def step(self, action):
        if self._sim is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        measure = list(Measure)[action]
        switched, self._measure = measure is not self._measure, measure
        self._fatigue = 0.9 * self._fatigue + 0.1 * measure.contact_reduction
        contact = 1 - measure.contact_reduction * (1 - 0.4 * self._fatigue)
        dead_before = self._sim.state.dead
        cases = sum(self._sim.advance_day(contact) for _ in range(7))
        state = self._sim.state
        self.timeline.append(astuple(state))
        self._week += 1

        reward = -measure.weekly_cost - 0.1 * (state.dead - dead_before) - 0.2 * switched
        obs = self._observe(self.np_random.binomial(cases, 0.4))
        return (
            obs,
            reward,
            state.active == 0,
            self._week >= self.weeks,
            {"deaths": state.dead, "measure": measure.name},
        )


Env = EpidemicEnv
