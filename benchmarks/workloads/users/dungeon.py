# tiny dungeon from my jam game - grab the key, open the door, dodge the slimes, reach the stairs
import random
from enum import IntEnum

import gymnasium as gym
import numpy as np

LEVELS = [
    """
###########
#@..#....k#
#...#.##..#
#.^.......#
#...#..s..#
##.########
#....^#...#
#.$...D...#
#..s..#.$.#
#.....#..>#
###########""",
    """
###########
#k..^...$.#
#..###..s.#
#....#....#
#.s..#.##.#
#......@..#
#####D#####
#$........#
#..^^.^^..#
#>........#
###########""",
]


class Tile(IntEnum):
    FLOOR = 0
    WALL = 1
    SPIKES = 2
    KEY = 3
    DOOR = 4
    COIN = 5
    STAIRS = 6


LEGEND = {
    "#": Tile.WALL,
    "^": Tile.SPIKES,
    "k": Tile.KEY,
    "D": Tile.DOOR,
    "$": Tile.COIN,
    ">": Tile.STAIRS,
}
PALETTE = np.array(
    [
        (20, 20, 30),
        (110, 110, 120),
        (200, 40, 40),
        (255, 230, 0),
        (140, 80, 20),
        (255, 160, 60),
        (255, 255, 255),
    ],
    dtype=np.uint8,
)
MOVES = {0: (-1, 0), 1: (1, 0), 2: (0, -1), 3: (0, 1), 4: (0, 0)}
SCALE = 4  # CnnPolicy needs at least 36x36


class Dungeon(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.rand = random.Random()
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.observation_space = gym.spaces.Box(0, 255, (11 * SCALE, 11 * SCALE, 3), np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.rand.seed(seed)
        self.grid = np.zeros((11, 11), dtype=int)
        self.slimes = []
        for r, line in enumerate(self.rand.choice(LEVELS).split()):
            for c, ch in enumerate(line):
                self.grid[r, c] = LEGEND.get(ch, Tile.FLOOR)
                if ch == "@":
                    self.player = (r, c)
                elif ch == "s":
                    self.slimes.append((r, c))
        self.hp = 3
        self.inventory = set()
        self.visited = {self.player}
        return self.draw(), {}

    def move_slime(self, pos):
        options = [(pos[0] + dr, pos[1] + dc) for dr, dc in MOVES.values()]
        options = [p for p in options if self.grid[p] not in (Tile.WALL, Tile.DOOR)]
        if self.rand.random() < 0.3:
            return min(
                options, key=lambda p: abs(p[0] - self.player[0]) + abs(p[1] - self.player[1])
            )
        return self.rand.choice(options)

    def step(self, action):
        dr, dc = MOVES[int(action)]
        target = (self.player[0] + dr, self.player[1] + dc)
        reward, won = -0.01, False

        match Tile(self.grid[target]):
            case Tile.WALL:
                target = self.player
            case Tile.DOOR if "key" not in self.inventory:
                target = self.player
            case Tile.DOOR:
                self.grid[target] = Tile.FLOOR
                self.inventory.discard("key")
                reward += 1
            case Tile.KEY:
                self.grid[target] = Tile.FLOOR
                self.inventory.add("key")
                reward += 1
            case Tile.COIN:
                self.grid[target] = Tile.FLOOR
                reward += 0.3
            case Tile.STAIRS:
                reward += 5
                won = True

        self.player = target
        if target not in self.visited:
            self.visited.add(target)
            reward += 0.02

        self.slimes = [self.move_slime(s) for s in self.slimes]
        if self.player in self.slimes or self.grid[self.player] == Tile.SPIKES:
            self.hp -= 1
            reward -= 0.5
        return self.draw(), reward, won or self.hp <= 0, False, {"is_success": won}

    def draw(self):
        img = PALETTE[self.grid]
        for s in self.slimes:
            img[s] = (60, 220, 80)
        img[self.player] = (70, 130, 255)
        img[0, : self.hp] = (255, 0, 120)  # HUD
        if "key" in self.inventory:
            img[0, -1] = PALETTE[Tile.KEY]
        return img.repeat(SCALE, axis=0).repeat(SCALE, axis=1)

    def render(self):
        return self.draw()


gym.register("TinyDungeon-v0", entry_point=Dungeon, max_episode_steps=250)


def Env():
    return gym.make("TinyDungeon-v0")
