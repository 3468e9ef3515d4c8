"""Unit commitment on an islanded wind-diesel-battery microgrid."""

from dataclasses import dataclass
from enum import Enum, auto

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class GensetState(Enum):
    OFF = auto()
    WARMING = auto()
    ONLINE = auto()


@dataclass
class Genset:
    rated_kw: float
    start_cost: float
    state: GensetState = GensetState.OFF

    @property
    def available_kw(self) -> float:
        return self.rated_kw if self.state is GensetState.ONLINE else 0.0

    def command(self, run: bool) -> float:
        if not run:
            self.state = GensetState.OFF
        elif self.state is GensetState.OFF:
            self.state = GensetState.WARMING
            return self.start_cost
        else:
            self.state = GensetState.ONLINE
        return 0.0


class Battery:
    def __init__(self, capacity_kwh: float, max_kw: float, soc: float):
        self.capacity_kwh = capacity_kwh
        self.max_kw = max_kw
        self.soc = soc

    @property
    def soc(self) -> float:
        return self._energy / self.capacity_kwh

    @soc.setter
    def soc(self, value: float) -> None:
        self._energy = min(max(value, 0.0), 1.0) * self.capacity_kwh

    def exchange(self, kw: float, hours: float) -> float:
        """Positive is discharge. Returns the power that was actually exchanged."""
        lower = -min(self.max_kw, (self.capacity_kwh - self._energy) / hours)
        upper = min(self.max_kw, self._energy / hours)
        kw = min(max(kw, lower), upper)
        self.soc -= kw * hours * (1.0 if kw > 0 else 0.9) / self.capacity_kwh
        return kw


class MicrogridEnv(gym.Env):
    STEP_HOURS = 0.5
    EPISODE_STEPS = 144
    FUEL_PRICE = 1.4
    VALUE_OF_LOST_LOAD = 6.0

    def __init__(self):
        self.action_space = spaces.MultiBinary(3)
        self.observation_space = spaces.Dict(
            power=spaces.Box(0.0, 2.0, (2,), np.float32),
            soc=spaces.Box(0.0, 1.0, (1,), np.float32),
            gensets=spaces.MultiDiscrete([3, 3, 3]),
            hour=spaces.Box(0.0, 24.0, (1,), np.float32),
        )

    @property
    def hour(self) -> float:
        return (self._tick * self.STEP_HOURS) % 24

    @property
    def wind_kw(self) -> float:
        return 200.0 * float(np.clip((self._wind_speed - 3) / 9, 0, 1)) ** 3

    def _advance_weather(self) -> None:
        self._wind_speed = max(
            0.0, self._wind_speed + 0.08 * (8 - self._wind_speed) + self.np_random.normal(0, 0.9)
        )
        self._load_kw = (
            180 + 80 * np.sin((self.hour - 11) * np.pi / 12) + self.np_random.normal(0, 10)
        )

    def _observation(self) -> dict:
        return {
            "power": np.array([self._load_kw, self.wind_kw], np.float32) / 300,
            "soc": np.array([self.battery.soc], np.float32),
            "gensets": np.array([g.state.value - 1 for g in self.gensets]),
            "hour": np.array([self.hour], np.float32),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gensets = [Genset(60, 4), Genset(100, 7), Genset(150, 12, GensetState.ONLINE)]
        self.battery = Battery(300, 100, soc=self.np_random.uniform(0.3, 0.8))
        self._tick = 0
        self._wind_speed = 9 * self.np_random.weibull(2)
        self._advance_weather()
        return self._observation(), {}

    def step(self, action):
        start_cost = sum(g.command(bool(a)) for g, a in zip(self.gensets, action))
        online = sum(g.available_kw for g in self.gensets)
        net = self._load_kw - self.wind_kw
        diesel = float(np.clip(net, 0.4 * online, online))
        battery_kw = self.battery.exchange(net - diesel, self.STEP_HOURS)
        unserved = max(0.0, net - diesel - battery_kw) * self.STEP_HOURS
        litres = (0.08 * online + 0.25 * diesel) * self.STEP_HOURS
        cost = start_cost + litres * self.FUEL_PRICE + unserved * self.VALUE_OF_LOST_LOAD
        self._tick += 1
        self._advance_weather()
        info = {"fuel_l": litres, "unserved_kwh": unserved}
        return self._observation(), -cost / 100, False, self._tick >= self.EPISODE_STEPS, info


Env = MicrogridEnv
