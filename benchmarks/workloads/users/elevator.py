import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces

NUM_FLOORS = 6
CAPACITY = 5
MAX_STEPS = 300

UP = 0
DOWN = 1
OPEN = 2


class Person:
    def __init__(self, floor):
        self.waited = 0
        if floor != 0 and random.random() < 0.7:
            self.destination = 0  # most people go to the lobby
        else:
            self.destination = random.choice([f for f in range(NUM_FLOORS) if f != floor])


class ElevatorEnv(gym.Env):
    metadata = {"render_modes": ["human"]}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Dict(
            {
                "floor": spaces.Discrete(NUM_FLOORS),
                "hall_buttons": spaces.MultiBinary(NUM_FLOORS),
                "car_buttons": spaces.MultiBinary(NUM_FLOORS),
                "people_inside": spaces.Discrete(CAPACITY + 1),
            }
        )
        self.reset()

    def get_obs(self):
        hall = np.zeros(NUM_FLOORS, dtype=np.int8)
        car = np.zeros(NUM_FLOORS, dtype=np.int8)
        for f in range(NUM_FLOORS):
            if len(self.waiting[f]) > 0:
                hall[f] = 1
        for p in self.inside:
            car[p.destination] = 1
        return {
            "floor": self.floor,
            "hall_buttons": hall,
            "car_buttons": car,
            "people_inside": len(self.inside),
        }

    def reset(self, seed=None, options=None):
        if seed is not None:
            random.seed(seed)
        self.floor = 0
        self.inside = []
        self.waiting = [[] for _ in range(NUM_FLOORS)]
        self.steps = 0
        self.delivered = 0
        return self.get_obs(), {}

    def step(self, action):
        reward = 0
        if action == UP:
            if self.floor < NUM_FLOORS - 1:
                self.floor += 1
            else:
                reward -= 1
        elif action == DOWN:
            if self.floor > 0:
                self.floor -= 1
            else:
                reward -= 1
        elif action == OPEN:
            for p in self.inside[:]:
                if p.destination == self.floor:
                    self.inside.remove(p)
                    self.delivered += 1
                    reward += 10
            while self.waiting[self.floor] and len(self.inside) < CAPACITY:
                self.inside.append(self.waiting[self.floor].pop(0))
                reward += 1

        for f in range(NUM_FLOORS):
            if random.random() < (0.12 if f == 0 else 0.03):
                self.waiting[f].append(Person(f))
            for p in self.waiting[f]:
                p.waited += 1
                reward -= 0.1
            # they take the stairs after a while
            self.waiting[f] = [p for p in self.waiting[f] if p.waited < 50]
        reward -= 0.05 * len(self.inside)

        self.steps += 1
        if self.render_mode == "human":
            self.render()
        return self.get_obs(), reward, False, self.steps >= MAX_STEPS, {"delivered": self.delivered}

    def render(self):
        for f in reversed(range(NUM_FLOORS)):
            print(
                f,
                "[%d]" % len(self.inside) if f == self.floor else "   ",
                "o" * len(self.waiting[f]),
            )


Env = ElevatorEnv
