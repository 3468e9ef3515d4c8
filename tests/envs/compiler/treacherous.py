"""Environments that a careless compiler would get wrong."""

import os
import random
import time
from collections import deque
from pathlib import Path

import gymnasium as gym
import numpy as np

VISITS, PLAYED = [], 0


class Walk(gym.Env):
    """Twelve steps to the left or the right. Subclasses add to its reward."""

    observation_space = gym.spaces.Box(-99, 99, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fee=0.0, length=12):
        self.fee, self.length = fee, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = int(self.np_random.integers(-2, 3)), 0
        self.begin()
        return np.float32([self.x]), {}

    def begin(self):
        pass

    def bonus(self):
        return 0

    def step(self, action):
        self.x += 1 if action else -1
        self.t += 1
        reward = self.x / 10 - self.fee + self.bonus()
        return np.float32([self.x]), reward, False, self.t >= self.length, {"x": self.x}


class RareBranch(Walk):
    def bonus(self):
        return 1000 if self.x <= -self.length else 0


class LargeTotal(Walk):
    """In float32, the total would never move."""

    def begin(self):
        self.total = 1e9

    def bonus(self):
        self.total += 0.01 * self.x
        return self.total - 1e9


class Tie(Walk):
    """Only the last bit of each sum and product decides these."""

    def begin(self):
        self.clock = 0.0

    def bonus(self):
        self.clock += 0.1
        return (self.clock >= 0.8) + 2 * (0.3 - 0.1 * self.t < 0) + int(self.t * 49 / 49 / self.t)


class PastInt32(Walk):
    def begin(self):
        self.count = 2**31 - 3

    def bonus(self):
        self.count += 1
        return self.count % 7


class WrappingByte(Walk):
    def begin(self):
        self.count = np.uint8([250])

    def bonus(self):
        self.count += 1
        return int(self.count[0])


class PastInt64(Walk):
    def begin(self):
        self.count = 1

    def bonus(self):
        self.count *= 1000
        return self.count % 7


class NegativeIndex(Walk):
    prizes = np.arange(40.0)

    def bonus(self):
        return self.prizes[self.x]


class Logs(Walk):
    """Nothing that it keeps across episodes counts."""

    def __init__(self):
        super().__init__()
        self.episodes, self.log = 0, []

    def begin(self):
        self.episodes += 1
        self.started = time.time()

    def bonus(self):
        self.log.append({"text": f"{self.x:.1f} in {self.episodes}", "at": time.time()})
        return 0


class LongHistory(Walk):
    def __init__(self):
        super().__init__(length=300)

    def begin(self):
        self.history = []

    def bonus(self):
        self.history.append(self.x)
        return np.mean(self.history)


class GlobalGenerators(Walk):
    def bonus(self):
        return np.random.normal() + random.randint(1, 6)


class PastTheEnd(Walk):
    """Only an agent that always goes left gets there."""

    def __init__(self):
        super().__init__(length=60)
        self.prizes = np.zeros(59)

    def begin(self):
        self.lefts = 0

    def step(self, action):
        self.lefts += int(action == 0)
        self.last = self.prizes[self.lefts if self.t > 57 else 0]
        return super().step(action)

    def bonus(self):
        return self.last


class Asserts(Walk):
    def bonus(self):
        assert self.t < 10
        return 0


class Flaky(Walk):
    def bonus(self):
        if self.np_random.random() < 1e-6:
            raise ConnectionError("dropped")
        return 0


class WritesAGlobal(Walk):
    def bonus(self):
        global PLAYED
        PLAYED += 1
        return 0


class FillsAGlobal(Walk):
    def bonus(self):
        VISITS.append(self.x)
        return 0


class WritesItsClass(Walk):
    best = 0

    def bonus(self):
        WritesItsClass.best = max(self.best, self.x)
        return 0


class SharesAQueue(Walk):
    recent = deque([0], maxlen=3)  # noqa: RUF012

    def bonus(self):
        self.recent.append(self.x)
        return 0


class RarelyWritesAFile(Walk):
    def bonus(self):
        if self.x > 1000:
            with open("trace.txt", "w") as file:  # noqa: PTH123
                file.write("far")
        return 0


class RarelyWritesAPath(Walk):
    def bonus(self):
        if self.x > 1000:
            Path("trace.txt").write_text("far")
        return 0


class Prints(Walk):
    def bonus(self):
        if self.x > 1000:
            print("far")
        return 0


class ReadsTheClock(Walk):
    def bonus(self):
        return time.time() % 1


class ReadsEntropy(Walk):
    def bonus(self):
        return os.urandom(1)[0]


class Curriculum(Walk):
    def __init__(self):
        super().__init__()
        self.episodes, self.ends = 0, deque(maxlen=3)

    def begin(self):
        self.episodes += 1

    def bonus(self):
        if self.t == self.length:
            self.ends.append(self.x)
        return 100 * self.episodes + sum(self.ends)


class KeepsItsReturns(Walk):
    def __init__(self):
        super().__init__()
        self.returns = []

    def bonus(self):
        self.returns.append(self.x)
        return sum(self.returns[-3:])


class LogsInALoop(Walk):
    def __init__(self):
        super().__init__()
        self.tries = 0

    def bonus(self):
        while (drawn := self.np_random.random()) < 0.5:
            self.tries += 0.5
        return drawn


class ForgetsToReset(Walk):
    def __init__(self):
        super().__init__()
        self.start = np.zeros(1)

    def begin(self):
        self.place = self.start

    def bonus(self):
        self.place += self.x > 1000
        return self.place[0]


class FirstEpisode(Walk):
    is_new = True

    def begin(self):
        self.prize = 1 if self.is_new and self.np_random.random() < 0.01 else 0
        self.is_new = False

    def bonus(self):
        return self.prize


class DrawsWhenMade(Walk):
    def __init__(self):
        super().__init__()
        self.prize = np.random.default_rng().random()

    def bonus(self):
        return self.prize if self.x > 1000 else 0


class FixedSeed(Walk):
    def begin(self):
        self.rng = np.random.default_rng(0)

    def bonus(self):
        return self.rng.random()


class Derives(Walk):
    def __init__(self, fee=0.1, side="left", curve=1.0):
        super().__init__(fee / 100)
        self.sign, self.bend = {"left": -1, "right": 1}[side], np.exp(curve)

    def bonus(self):
        return self.sign * self.bend


class Masked(Walk):
    def action_masks(self):
        return [self.x > -3, self.x < 3]

    def bonus(self):
        assert abs(self.x) <= 3
        return 0
