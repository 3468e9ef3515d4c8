# -*- coding: utf-8 -*-
"""
Exothermic CSTR, A -> B, with cooling jacket (parameters from Seborg, ch. 2)
Controlled variable:  Ca
Manipulated variable: Tc (velocity form)
Disturbances:         Tf, Caf
"""

import numpy as np
import gymnasium as gym
from scipy.integrate import solve_ivp

q = 100.0  # L/min
V = 100.0  # L
rho = 1000.0  # g/L
Cp = 0.239  # J/(g K)
dH = -5.0e4  # J/mol
EoverR = 8750.0  # K
k0 = 7.2e10  # 1/min
UA = 5.0e4  # J/(min K)


def reactor(t, x, Tc, Tf, Caf):
    Ca, T = x
    rA = k0 * np.exp(-EoverR / T) * Ca
    dCadt = q / V * (Caf - Ca) - rA
    dTdt = q / V * (Tf - T) + (-dH) / (rho * Cp) * rA + UA / (V * rho * Cp) * (Tc - T)
    return [dCadt, dTdt]


class CSTR(gym.Env):
    def __init__(self):
        self.Ts = 0.1  # min
        self.N = 150
        self.Tc_lim = (285.0, 310.0)
        self.dTc_max = 2.0
        self.T_trip = 380.0
        #                    Ca    T      Tc     SP    int(e)
        self.lb = np.array([0.50, 300.0, 285.0, 0.80, -0.5])
        self.ub = np.array([1.05, 380.0, 310.0, 0.95, 0.5])
        self.observation_space = gym.spaces.Box(-1, 1, shape=(5,), dtype=np.float64)
        self.action_space = gym.spaces.Box(-1, 1, shape=(1,), dtype=np.float32)

    def measure(self):
        y = self.x + self.np_random.normal(0, [0.001, 0.1])
        z = np.hstack((y, self.Tc, self.SP[min(self.k, self.N - 1)], self.ie))
        return np.clip(2 * (z - self.lb) / (self.ub - self.lb) - 1, -1, 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.k = 0
        self.x = np.array([0.877, 324.5]) + self.np_random.uniform(-1, 1, 2) * [0.02, 2.0]
        self.Tc = 300.0
        self.Tf = 350.0
        self.Caf = self.np_random.uniform(0.98, 1.02)
        self.ie = 0.0
        self.SP = np.repeat(self.np_random.uniform(0.84, 0.93, 3), self.N // 3)
        self.history = {"Ca": [], "T": [], "Tc": []}
        return self.measure(), {}

    def step(self, action):
        du = float(action[0]) * self.dTc_max
        self.Tc = np.clip(self.Tc + du, *self.Tc_lim)
        self.Tf += 0.05 * (350.0 - self.Tf) + 0.3 * self.np_random.standard_normal()

        sol = solve_ivp(
            reactor,
            [0, self.Ts],
            self.x,
            args=(self.Tc, self.Tf, self.Caf),
            method="RK45",
            rtol=1e-6,
            atol=1e-8,
        )
        self.x = sol.y[:, -1]

        e = self.SP[self.k] - self.x[0]
        self.ie += e * self.Ts
        r = np.exp(-((e / 0.015) ** 2)) - 2 * abs(e) - 0.01 * du**2

        runaway = bool(self.x[1] > self.T_trip)
        if runaway:
            r = -50.0

        self.history["Ca"].append(self.x[0])
        self.history["T"].append(self.x[1])
        self.history["Tc"].append(self.Tc)
        self.k += 1
        return self.measure(), float(r), runaway, self.k >= self.N, {"error": e}


Env = CSTR
