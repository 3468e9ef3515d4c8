# CS 4xx final project: Connect Four against a scripted opponent
import random

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.signal import convolve2d

ROWS, COLS = 6, 7
AGENT, BOT = 1, -1

# convolution trick for the win check
KERNELS = [
    np.ones((1, 4), dtype=int),
    np.ones((4, 1), dtype=int),
    np.eye(4, dtype=int),
    np.fliplr(np.eye(4, dtype=int)),
]


def has_won(board, player):
    mine = (board == player).astype(int)
    return any((convolve2d(mine, k, mode="valid") == 4).any() for k in KERNELS)


def legal_moves(board):
    return [c for c in range(COLS) if board[0][c] == 0]


def drop(board, col, player):
    """Returns a new board with the piece dropped in."""
    if board[0][col] != 0:
        raise ValueError(f"column {col} is full")
    new_board = board.copy()
    row = np.where(board[:, col] == 0)[0][-1]
    new_board[row][col] = player
    return new_board


def bot_move(board, epsilon):
    moves = legal_moves(board)
    if random.random() < epsilon:
        return random.choice(moves)
    # win if we can, otherwise block
    for player in (BOT, AGENT):
        for col in moves:
            if has_won(drop(board, col, player), player):
                return col
    return random.choices(moves, weights=[4 - abs(3 - c) for c in moves])[0]


class ConnectFourEnv(gym.Env):
    metadata = {"render_modes": ["ansi"]}

    def __init__(self, epsilon=0.25, render_mode=None):
        self.epsilon = epsilon
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(COLS)
        self.observation_space = spaces.Box(low=-1, high=1, shape=(ROWS, COLS), dtype=np.int8)
        self.board = None

    def set_difficulty(self, epsilon):
        # called from the curriculum callback
        self.epsilon = epsilon

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            random.seed(seed)
        self.board = np.zeros((ROWS, COLS), dtype=np.int8)
        if random.random() < 0.5:
            self.board = drop(self.board, bot_move(self.board, self.epsilon), BOT)
        return self.board.copy(), {}

    def _finish(self, reward, result):
        return self.board.copy(), reward, True, False, {"result": result}

    def step(self, action):
        try:
            self.board = drop(self.board, action, AGENT)
        except ValueError:
            return self._finish(-2.0, "illegal")

        if has_won(self.board, AGENT):
            return self._finish(1.0, "win")
        if not legal_moves(self.board):
            return self._finish(0.0, "draw")

        self.board = drop(self.board, bot_move(self.board, self.epsilon), BOT)
        if has_won(self.board, BOT):
            return self._finish(-1.0, "loss")
        if not legal_moves(self.board):
            return self._finish(0.0, "draw")

        return self.board.copy(), 1 / 42, False, False, {}

    def render(self):
        symbols = {0: ".", AGENT: "X", BOT: "O"}
        return "\n".join(" ".join(symbols[v] for v in row) for row in self.board)


Env = ConnectFourEnv
