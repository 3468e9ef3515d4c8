"""
Pump scheduling - Hillcrest booster station and service reservoir

Rev A  first version, ported from the Excel/VBA model
Rev B  added pump curves and start penalty
Rev C  added burst main event
"""

import numpy as np
import gymnasium as gym
from gymnasium import spaces
from scipy.interpolate import interp1d
from scipy.optimize import brentq


class PumpStationEnv(gym.Env):
    def __init__(self):
        super().__init__()
        self.TankArea = 700.0  # m2
        self.MaxLevel = 6.0  # m
        self.MinLevel = 1.5  # fire reserve
        self.StaticLift = 38.0  # m
        self.Kpipe = 4.5e-5  # m/(m3/h)^2
        self.ShutoffHead = [62.0, 62.0, 70.0]
        self.CurveCoeff = [4.0e-4, 4.4e-4, 2.2e-4]
        self.BEPflow = [200.0, 190.0, 310.0]
        self.EffCurve = interp1d(
            [0, 0.4, 0.7, 1.0, 1.3, 1.8],
            [0.1, 0.52, 0.73, 0.80, 0.73, 0.45],
            kind="quadratic",
            fill_value="extrapolate",
        )
        self.Pattern = [
            0.45,
            0.40,
            0.38,
            0.38,
            0.48,
            0.80,
            1.35,
            1.65,
            1.50,
            1.20,
            1.05,
            1.00,
            1.05,
            1.00,
            0.95,
            1.00,
            1.15,
            1.45,
            1.60,
            1.45,
            1.15,
            0.95,
            0.72,
            0.55,
        ]

        self.action_space = spaces.MultiBinary(3)
        self.observation_space = spaces.Box(low=0.0, high=1.0, shape=(7,), dtype=np.float32)

    def Tariff(self, hour):
        if hour < 7 or hour >= 23:
            return 0.11
        elif 16 <= hour < 20:
            return 0.34
        else:
            return 0.19

    def PumpFlow(self, i, H):
        return np.sqrt(max(self.ShutoffHead[i] - H, 0.0) / self.CurveCoeff[i])

    def DutyPoint(self, running):
        # intersection of the combined pump curve with the system curve
        Hs = self.StaticLift + self.Level

        def residual(H):
            Q = sum(self.PumpFlow(i, H) for i in running)
            return Hs + self.Kpipe * Q**2 - H

        return brentq(residual, Hs, max(self.ShutoffHead), xtol=1e-4)

    def GetObs(self):
        hour = self.Time % 24
        obs = np.zeros(7, dtype=np.float32)
        obs[0] = self.Level / self.MaxLevel
        obs[1] = hour / 23
        obs[2] = self.Tariff(hour) / 0.34
        obs[3] = min(self.Demand / 800, 1)
        obs[4:7] = self.Status
        return obs

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.Time = 0
        self.Level = self.np_random.uniform(3.0, 5.0)
        self.StartLevel = self.Level
        self.BaseDemand = self.np_random.uniform(220, 320)
        self.Demand = self.BaseDemand * self.Pattern[0]
        self.Status = np.zeros(3, dtype=int)
        self.BurstHours = 0
        return self.GetObs(), {}

    def step(self, action):
        Status = np.array(action).astype(int)
        Starts = int(np.sum((Status == 1) & (self.Status == 0)))
        self.Status = Status
        hour = self.Time % 24

        Qin = 0.0
        kW = 0.0
        running = [i for i in range(3) if Status[i] == 1]
        if len(running) > 0:
            H = self.DutyPoint(running)
            for i in running:
                Q = self.PumpFlow(i, H)
                Qin = Qin + Q
                kW = kW + 9.81 * Q / 3600 * H / float(self.EffCurve(Q / self.BEPflow[i]))

        self.Demand = self.BaseDemand * self.Pattern[hour] * self.np_random.normal(1, 0.06)
        if self.BurstHours > 0:
            self.Demand = self.Demand + 150
            self.BurstHours = self.BurstHours - 1
        elif self.np_random.random() < 0.003:
            self.BurstHours = 6

        self.Level = self.Level + (Qin - self.Demand) / self.TankArea
        Spill = max(self.Level - self.MaxLevel, 0) * self.TankArea
        self.Level = min(max(self.Level, 0.0), self.MaxLevel)
        self.Time = self.Time + 1

        Cost = (
            kW * self.Tariff(hour)
            + 2.0 * Starts
            + 0.2 * Spill
            + 60 * max(self.MinLevel - self.Level, 0)
        )
        Empty = bool(self.Level <= 0)
        EndOfWeek = self.Time >= 168
        if Empty:
            Cost = Cost + 3000
        if EndOfWeek:
            Cost = Cost + 40 * max(self.StartLevel - self.Level, 0)

        return self.GetObs(), -Cost / 50, Empty, EndOfWeek, {"kWh": kW, "Spill": Spill}


Env = PumpStationEnv
