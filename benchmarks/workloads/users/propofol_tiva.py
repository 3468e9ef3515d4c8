"""
Closed-loop propofol dosing on virtual patients (research only).

PK: three compartments + effect site, Schnider covariates.
PD: sigmoid Emax model for the bispectral index (BIS). Target BIS is 50.
"""

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, FlattenObservation
from scipy.linalg import expm


class VirtualPatient:
    def __init__(self, rng, dt_min):
        self.age = rng.integers(20, 80)
        self.male = rng.random() < 0.5
        self.height = rng.normal(177 if self.male else 164, 7)
        self.weight = rng.uniform(20, 32) * (self.height / 100) ** 2
        if self.male:
            lbm = 1.1 * self.weight - 128 * (self.weight / self.height) ** 2
        else:
            lbm = 1.07 * self.weight - 148 * (self.weight / self.height) ** 2

        v1, v2, v3 = 4.27, 18.9 - 0.391 * (self.age - 53), 238.0
        cl1 = (
            1.89 + 0.0456 * (self.weight - 77) - 0.0681 * (lbm - 59) + 0.0264 * (self.height - 177)
        )
        cl1 *= rng.lognormal(0, 0.1)
        cl2, cl3, ke0 = 1.29 - 0.024 * (self.age - 53), 0.836, 0.456

        # exact zero-order-hold discretisation; last column is the input
        M = np.zeros((5, 5))
        M[0] = [-(cl1 + cl2 + cl3) / v1, cl2 / v2, cl3 / v3, 0, 1]
        M[1, :2] = [cl2 / v1, -cl2 / v2]
        M[2, [0, 2]] = [cl3 / v1, -cl3 / v3]
        M[3, [0, 3]] = [ke0 / v1, -ke0]
        Md = expm(M * dt_min)
        self.A, self.B = Md[:4, :4], Md[:4, 4]

        self.ec50 = 3.6 * rng.lognormal(0, 0.2)
        self.gamma = rng.uniform(1.8, 3.2)
        self.e0 = rng.uniform(92, 98)
        self.x = np.zeros(4)

    def infuse(self, mg_per_min):
        self.x = self.A @ self.x + self.B * mg_per_min

    @property
    def bis(self):
        c = (max(self.x[3], 0.0) / self.ec50) ** self.gamma
        return self.e0 * (1 - c / (1 + c))


class AnaesthesiaEnv(gym.Env):
    DT = 10 / 60
    MAX_RATE = 0.6  # mg/kg/min

    def __init__(self):
        self.action_space = gym.spaces.Box(0.0, 1.0, shape=(1,), dtype=np.float32)
        self.observation_space = gym.spaces.Box(0.0, 1.0, shape=(4,), dtype=np.float32)

    def _monitor(self, u):
        shown = self.patient.bis + self.stimulus + self.np_random.normal(0, 2.5)
        obs = [shown / 100, u, self.patient.age / 100, self.patient.weight / 150]
        return np.clip(np.array(obs, dtype=np.float32), 0, 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.patient = VirtualPatient(self.np_random, self.DT)
        self.duration = self.np_random.uniform(30, 60)
        self.minutes = 0.0
        self.stimulus = 0.0
        self.total_mg = 0.0
        return self._monitor(0.0), {"age": int(self.patient.age)}

    def step(self, action):
        u = float(np.clip(action, 0, 1).item())
        rate = u * self.MAX_RATE * self.patient.weight
        self.patient.infuse(rate)
        self.total_mg += rate * self.DT
        self.minutes += self.DT

        self.stimulus *= 0.93
        if self.minutes > 8 and self.np_random.random() < 0.015:  # incision, traction etc.
            self.stimulus += self.np_random.uniform(8, 20)

        bis = min(self.patient.bis + self.stimulus, 100.0)
        reward = 0.5 - abs(bis - 50) / 25 - 0.1 * u
        overdose = bool(bis < 12)
        if overdose:
            reward -= 200
        info = {"bis": bis, "in_range": 40 <= bis <= 60, "total_mg": self.total_mg}
        return self._monitor(u), float(reward), overdose, self.minutes >= self.duration, info


def Env():
    return FlattenObservation(FrameStackObservation(AnaesthesiaEnv(), 6))
