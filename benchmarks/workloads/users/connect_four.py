"""Connect Four against a pluggable scripted opponent."""

from __future__ import annotations

import random
from enum import IntEnum
from typing import Callable

import gymnasium as gym
import numpy as np


class Disc(IntEnum):
    OPPONENT = -1
    EMPTY = 0
    AGENT = 1


class Board:
    ROWS, COLS = 6, 7

    def __init__(self) -> None:
        self.cells = np.zeros((self.ROWS, self.COLS), dtype=np.int8)
        self.heights = [0] * self.COLS

    @property
    def open_columns(self) -> list[int]:
        return [c for c, h in enumerate(self.heights) if h < self.ROWS]

    def would_win(self, col: int, disc: Disc) -> bool:
        for dr, dc in ((0, 1), (1, 0), (1, 1), (1, -1)):
            run = 1
            for sign in (1, -1):
                r, c = self.heights[col] + sign * dr, col + sign * dc
                while 0 <= r < self.ROWS and 0 <= c < self.COLS and self.cells[r, c] == disc:
                    run += 1
                    r, c = r + sign * dr, c + sign * dc
            if run >= 4:
                return True
        return False

    def drop(self, col: int, disc: Disc) -> bool:
        won = self.would_win(col, disc)
        self.cells[self.heights[col], col] = disc
        self.heights[col] += 1
        return won


def greedy_opponent(blunder_rate: float = 0.25) -> Callable[[Board], int]:
    def policy(board: Board) -> int:
        if random.random() > blunder_rate:
            for disc in (Disc.OPPONENT, Disc.AGENT):
                for col in board.open_columns:
                    if board.would_win(col, disc):
                        return col
        return random.choice(board.open_columns)

    return policy


class ConnectFourEnv(gym.Env):
    metadata = {"render_modes": ["ansi"]}

    def __init__(
        self, opponent: Callable[[Board], int] | None = None, render_mode: str | None = None
    ):
        self.opponent = opponent or greedy_opponent()
        self.render_mode = render_mode
        self.board = Board()
        self.action_space = gym.spaces.Discrete(Board.COLS)
        self.observation_space = gym.spaces.Box(-1, 1, (Board.ROWS, Board.COLS), np.int8)

    def action_masks(self) -> np.ndarray:
        return np.array(self.board.heights) < Board.ROWS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = Board()
        if self.np_random.random() < 0.5:
            self.board.drop(self.opponent(self.board), Disc.OPPONENT)
        return self.board.cells.copy(), {}

    def _finish(self, reward: float, result: str):
        return self.board.cells.copy(), reward, True, False, {"result": result}

    def step(self, action):
        if action not in self.board.open_columns:
            return self._finish(-2.0, "illegal")
        if self.board.drop(int(action), Disc.AGENT):
            return self._finish(1.0, "win")
        if self.board.open_columns and self.board.drop(self.opponent(self.board), Disc.OPPONENT):
            return self._finish(-1.0, "loss")
        if not self.board.open_columns:
            return self._finish(0.0, "draw")
        return self.board.cells.copy(), 0.0, False, False, {}

    def render(self) -> str:
        return "\n".join(" ".join(".XO"[v] for v in row) for row in self.board.cells[::-1])


Env = ConnectFourEnv
