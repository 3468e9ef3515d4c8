# Mouse and cheese grid world for my Q-learning blog post
import gymnasium as gym
import numpy as np
from gymnasium import spaces

# 0 = empty, 1 = wall, 2 = trap, 3 = small cheese, 4 = big cheese
MAZE = [
    [0, 0, 0, 1, 0, 0, 3],
    [0, 1, 0, 1, 0, 1, 0],
    [0, 1, 0, 0, 0, 2, 0],
    [0, 0, 2, 1, 0, 0, 0],
    [1, 0, 0, 1, 1, 0, 1],
    [3, 1, 0, 0, 2, 0, 0],
    [0, 0, 0, 0, 0, 0, 4],
]


class MouseMaze(gym.Env):
    def __init__(self):
        self.n = len(MAZE)
        self.action_space = spaces.Discrete(4)
        self.observation_space = spaces.Discrete(self.n * self.n)
        self.max_steps = 100
        self.visit_counts = np.zeros((self.n, self.n))  # for the heatmap later

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.maze = [row[:] for row in MAZE]
        self.pos = [0, 0]
        self.path = [(0, 0)]
        return 0, {}

    def step(self, action):
        # the floor is slippery, sometimes the mouse goes somewhere else
        if np.random.rand() < 0.1:
            action = self.action_space.sample()

        row, col = self.pos
        if action == 0:
            row -= 1
        elif action == 1:
            row += 1
        elif action == 2:
            col -= 1
        elif action == 3:
            col += 1

        reward = -1
        done = False
        if row < 0 or col < 0 or row >= self.n or col >= self.n or self.maze[row][col] == 1:
            reward = -3
        else:
            self.pos = [row, col]
            if (row, col) in self.path:
                reward = -2  # don't walk in circles
            if self.maze[row][col] == 2:
                reward = -50
                done = True
            elif self.maze[row][col] == 3:
                reward = 15
                self.maze[row][col] = 0
            elif self.maze[row][col] == 4:
                reward = 100
                done = True

        self.path.append(tuple(self.pos))
        self.visit_counts[self.pos[0], self.pos[1]] += 1
        truncated = len(self.path) > self.max_steps
        return self.pos[0] * self.n + self.pos[1], reward, done, truncated, {}

    def render(self):
        for r in range(self.n):
            print(
                " ".join(
                    "M" if [r, c] == self.pos else ".#XcC"[self.maze[r][c]] for c in range(self.n)
                )
            )


Env = MouseMaze
