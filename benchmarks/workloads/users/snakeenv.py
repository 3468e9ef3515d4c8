import gymnasium as gym
from gymnasium import spaces
import numpy as np
import random

SIZE = 12
# up right down left
DIRS = [[0, -1], [1, 0], [0, 1], [-1, 0]]


class SnakeEnv(gym.Env):
    """Custom Environment that follows gym interface"""

    def __init__(self):
        super(SnakeEnv, self).__init__()
        # 0 = straight 1 = turn right 2 = turn left
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(low=0, high=1, shape=(11,), dtype=np.float32)
        self.highscore = 0

    def newApple(self):
        self.apple = [random.randint(0, SIZE - 1), random.randint(0, SIZE - 1)]
        while self.apple in self.snake:
            self.apple = [random.randint(0, SIZE - 1), random.randint(0, SIZE - 1)]

    def isDanger(self, pos):
        if pos[0] < 0 or pos[0] >= SIZE or pos[1] < 0 or pos[1] >= SIZE:
            return True
        if pos in self.snake[:-1]:
            return True
        return False

    def nextPos(self, d):
        head = self.snake[0]
        return [head[0] + DIRS[d % 4][0], head[1] + DIRS[d % 4][1]]

    def getState(self):
        head = self.snake[0]
        state = []
        state.append(self.isDanger(self.nextPos(self.direction)))
        state.append(self.isDanger(self.nextPos(self.direction + 1)))
        state.append(self.isDanger(self.nextPos(self.direction - 1)))
        for i in range(4):
            state.append(self.direction == i)
        state.append(self.apple[0] < head[0])
        state.append(self.apple[0] > head[0])
        state.append(self.apple[1] < head[1])
        state.append(self.apple[1] > head[1])
        return np.array(state, dtype=np.float32)

    def step(self, action):
        if action == 1:
            self.direction = (self.direction + 1) % 4
        elif action == 2:
            self.direction = (self.direction - 1) % 4

        newHead = self.nextPos(self.direction)
        self.hunger += 1

        if self.isDanger(newHead):
            self.done = True
            reward = -10
        else:
            self.snake.insert(0, newHead)
            if newHead == self.apple:
                self.score += 1
                self.hunger = 0
                reward = 10
                if len(self.snake) == SIZE * SIZE:
                    self.done = True
                else:
                    self.newApple()
                self.prevDist = np.linalg.norm(np.array(newHead) - np.array(self.apple))
            else:
                self.snake.pop()
                dist = np.linalg.norm(np.array(newHead) - np.array(self.apple))
                if dist < self.prevDist:
                    reward = 0.1
                else:
                    reward = -0.15  # has to be bigger or it just goes in circles
                self.prevDist = dist

        if self.hunger > 150:
            self.done = True
        if self.score > self.highscore:
            self.highscore = self.score
            # print("NEW HIGHSCORE", self.highscore)

        return self.getState(), reward, self.done, False, {"score": self.score}

    def reset(self, seed=None, options=None):
        self.snake = [[6, 6], [5, 6], [4, 6]]
        self.direction = 1
        self.score = 0
        self.hunger = 0
        self.done = False
        self.newApple()
        self.prevDist = np.linalg.norm(np.array(self.snake[0]) - np.array(self.apple))
        return self.getState(), {}

    def render(self):
        for y in range(SIZE):
            line = ""
            for x in range(SIZE):
                if [x, y] in self.snake:
                    line += "O"
                elif [x, y] == self.apple:
                    line += "@"
                else:
                    line += "."
            print(line)


Env = SnakeEnv
