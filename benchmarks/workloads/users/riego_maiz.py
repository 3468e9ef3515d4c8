# Irrigation scheduling for maize, FAO-56 single crop coefficient water balance
# Yield response: Jensen multiplicative model
import datetime as dt
import math

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy import stats

ETAPAS = [25, 40, 45, 30]  # initial, development, mid, late (days)
SENSIBILIDAD = [0.1, 0.3, 0.8, 0.2]
LAMINAS = [0, 10, 20, 30, 40]  # mm
SUELOS = {
    "franco": {"cc": 0.28, "pmp": 0.13, "cn": 78},
    "arenoso": {"cc": 0.19, "pmp": 0.08, "cn": 67},
    "arcilloso": {"cc": 0.38, "pmp": 0.22, "cn": 85},
}


def generar_clima(siembra, n, rng):
    fechas = pd.date_range(siembra, periods=n)
    doy = fechas.dayofyear.values
    humedo = [False]
    for _ in range(n - 1):
        humedo.append(rng.random() < (0.42 if humedo[-1] else 0.11))
    humedo = np.array(humedo)
    lluvia = stats.gamma.rvs(0.8, scale=11, size=n, random_state=rng) * humedo
    tmax = 21 + 12 * np.sin(2 * np.pi * (doy - 110) / 365) + rng.normal(0, 2.5, n) - 3 * humedo
    tmin = tmax - rng.uniform(10, 16, n)
    ra = 11.5 + 5.6 * np.sin(2 * np.pi * (doy - 80) / 365)
    clima = pd.DataFrame({"lluvia": lluvia, "tmax": tmax, "tmin": tmin}, index=fechas)
    # Hargreaves
    clima["eto"] = (
        0.0023 * ra * ((clima.tmax + clima.tmin) / 2 + 17.8) * np.sqrt(clima.tmax - clima.tmin)
    )
    return clima


class RiegoEnv(gym.Env):
    def __init__(self, suelo="franco", dotacion=600):
        self.suelo = SUELOS[suelo]
        self.dotacion = dotacion  # seasonal allocation, mm
        self.ciclo = sum(ETAPAS)
        self.action_space = gym.spaces.Discrete(len(LAMINAS))
        self.observation_space = gym.spaces.Box(
            low=np.zeros(6, dtype=np.float32),
            high=np.array([self.ciclo, 1, 1.3, 15, 400, dotacion], dtype=np.float32),
        )

    def kc(self):
        return np.interp(self.dia, np.cumsum([0] + ETAPAS), [0.35, 0.35, 1.2, 1.2, 0.5])

    def taw(self):
        raiz = min(0.3 + 0.9 * self.dia / 65, 1.2)
        return 1000 * (self.suelo["cc"] - self.suelo["pmp"]) * raiz

    def estado(self):
        pronostico = self.clima.loc[self.fecha : self.fecha + dt.timedelta(days=2), "lluvia"].sum()
        pronostico = min(pronostico * self.np_random.uniform(0.5, 1.5), 400)
        eto = self.clima.at[self.fecha, "eto"]
        return np.array(
            [self.dia, self.dr / self.taw(), self.kc(), eto, pronostico, self.agua],
            dtype=np.float32,
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.fecha = dt.datetime(2022, 4, 15) + dt.timedelta(
            days=int(self.np_random.integers(0, 21))
        )
        self.clima = generar_clima(self.fecha, self.ciclo + 5, self.np_random)
        self.dia = 0
        self.agua = self.dotacion
        self.dr = self.np_random.uniform(0, 0.4) * self.taw()
        self.eta = [0.0] * 4
        self.etc = [0.0] * 4
        return self.estado(), {}

    def step(self, action):
        hoy = self.clima.loc[self.fecha]
        riego = min(LAMINAS[int(action)], self.agua)
        self.agua -= riego

        s = 25400 / self.suelo["cn"] - 254
        escorrentia = (
            (hoy.lluvia - 0.2 * s) ** 2 / (hoy.lluvia + 0.8 * s) if hoy.lluvia > 0.2 * s else 0
        )

        taw = self.taw()
        ks = 1.0 if self.dr <= 0.55 * taw else (taw - self.dr) / (0.45 * taw)
        etc = self.kc() * hoy.eto
        self.dr = min(max(self.dr - (hoy.lluvia - escorrentia) - 0.85 * riego + ks * etc, 0), taw)

        etapa = int(np.searchsorted(np.cumsum(ETAPAS), self.dia, side="right"))
        self.eta[etapa] += ks * etc
        self.etc[etapa] += etc
        self.dia += 1
        self.fecha += dt.timedelta(days=1)

        beneficio = -1.1 * riego - (6 if riego > 0 else 0)  # EUR/ha
        info = {"fecha": self.fecha.strftime("%d/%m"), "ks": ks}
        cosecha = self.dia == self.ciclo
        if cosecha:
            rend = 14.0 * math.prod(
                (a / c) ** l for a, c, l in zip(self.eta, self.etc, SENSIBILIDAD)
            )
            beneficio += 220 * rend
            info["rendimiento_t_ha"] = rend
        return self.estado(), beneficio / 100, cosecha, False, info


Env = RiegoEnv
