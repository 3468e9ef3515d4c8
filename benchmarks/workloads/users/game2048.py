"""2048. The board stores exponents, so 3 means the tile 8."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def slide_left(row):
    tiles = [t for t in row if t]
    out, score = [], 0
    while tiles:
        t = tiles.pop(0)
        if tiles and tiles[0] == t:
            tiles.pop(0)
            t += 1
            score += 2**t
        out.append(t)
    return out + [0] * (len(row) - len(out)), score


def move(board, direction):
    rows, scores = zip(*(slide_left(r) for r in np.rot90(board, direction).tolist()))
    return np.rot90(np.array(rows, dtype=board.dtype), -direction).copy(), sum(scores)


class Game2048(gym.Env):
    metadata = {"render_modes": ["ansi"], "render_fps": 4}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(4)  # left, up, right, down
        self.observation_space = spaces.Box(0, 15, (4, 4), np.uint8)

    def _spawn(self):
        r, c = self.np_random.choice(np.argwhere(self.board == 0))
        self.board[r, c] = 1 if self.np_random.random() < 0.9 else 2
        self._legal = np.array(
            [not np.array_equal(move(self.board, d)[0], self.board) for d in range(4)]
        )

    def _info(self):
        return {
            "action_mask": self._legal.astype(np.int8),
            "score": self.score,
            "max_tile": 2 ** int(self.board.max()),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((4, 4), np.uint8)
        self.score = 0
        self._spawn()
        self._spawn()
        return self.board.copy(), self._info()

    def step(self, action):
        if not self._legal[action]:
            return self.board.copy(), -4.0, False, False, self._info()
        self.board, gained = move(self.board, int(action))
        self.score += gained
        self._spawn()
        return self.board.copy(), float(gained), not self._legal.any(), False, self._info()

    def render(self):
        return "\n".join(
            "".join(f"{2**t if t else '.':>6}" for t in row) for row in self.board.tolist()
        )


class OneHotBoard(gym.ObservationWrapper):
    def __init__(self, env, depth=12):
        super().__init__(env)
        self.depth = depth
        self.observation_space = spaces.Box(0, 1, (depth, 4, 4), np.float32)

    def observation(self, board):
        return (board[None] == np.arange(self.depth)[:, None, None]).astype(np.float32)


class LogReward(gym.RewardWrapper):
    def reward(self, reward):
        return float(np.sign(reward) * np.log2(1 + abs(reward)))


def Env():
    return gym.wrappers.TimeLimit(LogReward(OneHotBoard(Game2048())), 1000)
