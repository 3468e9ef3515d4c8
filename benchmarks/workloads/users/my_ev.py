import gymnasium as gym
import numpy as np
from gymnasium import spaces

# electricity price for every hour (cents per kWh)
PRICES = [
    14,
    12,
    11,
    10,
    10,
    13,
    20,
    29,
    31,
    26,
    22,
    19,
    17,
    17,
    19,
    24,
    31,
    38,
    41,
    36,
    29,
    23,
    19,
    16,
]


class ElectricCarEnv(gym.Env):
    """Charge my car for a week. 0 = do nothing, 1 = slow, 2 = fast, 3 = sell to the grid"""

    def __init__(self):
        super(ElectricCarEnv, self).__init__()
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Box(low=0, high=100, shape=(5,), dtype=np.float64)
        self.battery_size = 60
        self.episode_number = 0
        self.all_costs = []

    def get_state(self):
        return np.array([self.battery, self.hour, self.price, self.at_home, self.day])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.episode_number += 1
        self.battery = float(np.random.randint(20, 40))
        self.hour = 18
        self.day = 0
        self.at_home = 1
        self.price = PRICES[self.hour]
        self.total_cost = 0
        return self.get_state(), {}

    def step(self, action):
        reward = 0
        terminated = False
        kwh = 0

        if self.at_home == 1:
            if action == 1:
                kwh = min(2.3, self.battery_size - self.battery)
            elif action == 2:
                kwh = min(7.4, self.battery_size - self.battery)
                reward -= 0.1  # fast charging is bad for the battery
            elif action == 3 and self.battery > 5:
                kwh = -5
        elif action != 0:
            reward -= 0.05  # car is not even plugged in

        self.battery += kwh
        cost = kwh * self.price / 100
        if kwh < 0:
            cost = cost * 0.8
        self.total_cost += cost
        reward -= cost

        self.hour += 1
        if self.hour == 24:
            self.hour = 0
            self.day += 1
        self.price = PRICES[self.hour] * np.random.uniform(0.85, 1.15)

        if self.hour == 8:
            self.at_home = 0
        if self.at_home == 0 and self.hour >= np.random.choice([17, 18, 19]):
            self.at_home = 1
            self.battery -= max(3, np.random.normal(18, 6))
            if self.battery < 0:
                # stranded!!
                self.battery = 0
                reward -= 50
                terminated = True

        truncated = self.day == 7
        if terminated or truncated:
            self.all_costs.append(self.total_cost)
        return self.get_state(), reward, terminated, truncated, {"total_cost": self.total_cost}

    def render(self, mode="human"):
        print(f"day {self.day} {self.hour}:00 [{'#' * int(self.battery / 3):20}]")


Env = ElectricCarEnv
