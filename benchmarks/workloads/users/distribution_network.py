"""One factory supplying three regional warehouses by truck."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RescaleAction, TimeLimit


@dataclass(frozen=True)
class NetworkConfig:
    lead_times: tuple[int, ...] = (1, 2, 3)
    peak_demand: tuple[float, ...] = (8.0, 12.0, 6.0)
    factory_capacity: float = 100.0
    warehouse_capacity: float = 60.0
    max_production: float = 35.0
    max_shipment: float = 20.0
    truck_size: float = 10.0
    truck_cost: float = 6.0
    unit_price: float = 5.0
    unit_cost: float = 2.0
    storage_cost: float = 0.08
    season_length: int = 26


@dataclass
class Shipment:
    quantity: float
    eta: int


@dataclass
class Warehouse:
    lead_time: int
    stock: float = 15.0
    en_route: list[Shipment] = field(default_factory=list)

    @property
    def in_transit(self) -> float:
        return sum(s.quantity for s in self.en_route)

    def unload(self, now: int, capacity: float) -> None:
        arrived = sum(s.quantity for s in self.en_route if s.eta <= now)
        self.en_route = [s for s in self.en_route if s.eta > now]
        self.stock = min(self.stock + arrived, capacity)


@dataclass
class Ledger:
    revenue: float = 0.0
    production: float = 0.0
    transport: float = 0.0
    storage: float = 0.0

    @property
    def profit(self) -> float:
        return self.revenue - self.production - self.transport - self.storage


class DistributionEnv(gym.Env):
    def __init__(self, config: NetworkConfig | None = None) -> None:
        self.cfg = config or NetworkConfig()
        n = len(self.cfg.lead_times)
        high = np.array([self.cfg.max_production] + [self.cfg.max_shipment] * n, dtype=np.float32)
        self.action_space = gym.spaces.Box(np.zeros_like(high), high)
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (2 * n + 3,), np.float32)

    @property
    def phase(self) -> float:
        return 2 * math.pi * self._week / self.cfg.season_length

    def _observe(self) -> np.ndarray:
        values = [
            self._factory_stock / self.cfg.factory_capacity,
            math.sin(self.phase),
            math.cos(self.phase),
        ]
        for w in self._warehouses:
            values += [
                w.stock / self.cfg.warehouse_capacity,
                w.in_transit / (w.lead_time * self.cfg.max_shipment),
            ]
        return np.asarray(values, dtype=np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._week = 0
        self._factory_stock = 30.0
        self._warehouses = [Warehouse(lt) for lt in self.cfg.lead_times]
        return self._observe(), {}

    def step(self, action):
        cfg = self.cfg
        produce, *requests = (float(a) for a in np.clip(action, 0, self.action_space.high))
        ledger = Ledger(production=produce * cfg.unit_cost)
        self._factory_stock = min(self._factory_stock + produce, cfg.factory_capacity)
        ration = min(1.0, self._factory_stock / max(sum(requests), 1e-9))

        for i, (warehouse, request) in enumerate(zip(self._warehouses, requests)):
            quantity = request * ration
            self._factory_stock -= quantity
            warehouse.en_route.append(Shipment(quantity, self._week + warehouse.lead_time))
            warehouse.unload(self._week, cfg.warehouse_capacity)
            demand = self.np_random.poisson(
                cfg.peak_demand[i] * (0.65 + 0.35 * math.sin(self.phase + i))
            )
            sold = min(warehouse.stock, demand)
            warehouse.stock -= sold
            ledger.revenue += sold * cfg.unit_price
            ledger.transport += math.ceil(quantity / cfg.truck_size) * cfg.truck_cost
            ledger.storage += warehouse.stock * cfg.storage_cost

        ledger.storage += self._factory_stock * cfg.storage_cost / 2
        self._week += 1
        return self._observe(), ledger.profit, False, False, asdict(ledger)


def make_env() -> gym.Env:
    env = RescaleAction(DistributionEnv(), np.float32(-1), np.float32(1))
    return TimeLimit(env, max_episode_steps=104)


Env = make_env
