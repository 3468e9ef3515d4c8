"""Battle in the multi-agent protocol: its map, views, rewards and scripted attacker."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.envs.battle import rules
from jaxtune.envs.protocol import MultiAgentEnv, Step
from jaxtune.envs.spaces import Box, Discrete

_SIGHT, _CHANNELS = 6, 5
_VIEW = 2 * _SIGHT + 1
_VISIBLE = (np.mgrid[-_SIGHT : _SIGHT + 1, -_SIGHT : _SIGHT + 1] ** 2).sum(0) <= _SIGHT**2
_SMALLEST_MAP, _LARGEST_MAP = 12, 10_000
_KILL_REWARD = 5.0
_FLOOR, _WALL = (250, 250, 247), (90, 90, 90)
_TEAM_COLOURS = np.array([(214, 39, 40), (31, 100, 200)])


class State(NamedTuple):
    cells: jax.Array  # int32 [A, 2] of (x, y); the dead stay where they fell
    hp: jax.Array  # float32 [A]
    alive: jax.Array  # bool [A]


def _lattices(size: int, side: int) -> list[np.ndarray]:
    """Each team's square of `side` by `side`, less the cells that lie outside the walls."""
    x, y = 2 * np.mgrid[:side, :side].reshape(2, -1)
    teams = []
    for left in (size // 2 - 3 - 2 * side, size // 2 + 3):
        cells = np.stack([left + x, (size - 2 * side) // 2 + y], axis=1).astype(np.int32)
        teams.append(cells[((cells > 0) & (cells < size - 1)).all(axis=1)])
    return teams


def _spawn(size: int, per_side: int | None) -> np.ndarray:
    """The agents' starting cells: MAgent2's lattices, or the smallest that hold `per_side`."""
    side = size // 5 if per_side is None else math.isqrt(per_side - 1) + 1
    red, blue = _lattices(size, min(side, size))
    if per_side is None:
        return np.concatenate([red, blue[: len(red)]])
    if min(len(red), len(blue)) < per_side:
        problem = f"{per_side:,} do not fit. Raise map_size to {4 * side + 8}."
        raise ConfigError(problem, ("agents_per_side",))
    return np.concatenate([red[-per_side:], blue[:per_side]])  # the back ranks are the short ones


class Battle(MultiAgentEnv):
    """Two teams fight on a grid. The arguments are MAgent2's, except for `agents_per_side`."""

    observation_space = Box(0, 1, (_VIEW, _VIEW, _CHANNELS))
    action_space = Discrete(len(rules.MOVES) + len(rules.ATTACKS))

    def __init__(
        self,
        map_size: int = 45,
        agents_per_side: int | None = None,
        max_cycles: int = 1000,
        step_reward: float = -0.005,
        dead_penalty: float = -0.1,
        attack_penalty: float = -0.1,
        attack_opponent_reward: float = 0.2,
    ) -> None:
        if not _SMALLEST_MAP <= map_size <= _LARGEST_MAP:
            raise ConfigError(f"must be from {_SMALLEST_MAP} to {_LARGEST_MAP:,}.", ("map_size",))
        for name, count in (("agents_per_side", agents_per_side), ("max_cycles", max_cycles)):
            if count is not None and (not isinstance(count, int) or count < 1):
                raise ConfigError("must be a whole number, at least 1.", (name,))
        self.map_size, self.max_steps = map_size, max_cycles
        self._rewards = step_reward, dead_penalty, attack_penalty, attack_opponent_reward
        self._start = _spawn(map_size, agents_per_side)
        self.teams = dict.fromkeys(("red", "blue"), len(self._start) // 2)
        self._team = np.arange(2, dtype=np.int32).repeat(len(self._start) // 2)

    def reset(self, key: jax.Array, params: None) -> tuple[State, jax.Array]:
        n = len(self._start)
        state = State(jnp.asarray(self._start), jnp.full(n, rules.FULL_HP, "f4"), jnp.ones(n, bool))
        return state, self.views(state)

    def step(self, key: jax.Array, state: State, action: jax.Array, params: None) -> Step:
        # Random high bits order the attacks without a sort, and the low bits keep turns apart.
        n = len(self._start)
        turn = jax.random.randint(key, (n,), 0, (2**31 - 1) // n, jnp.int32) * n
        return self.step_in_order(state, action, turn + jnp.arange(n, dtype=jnp.int32))

    def step_in_order(self, state: State, action: jax.Array, turn: jax.Array) -> Step:
        """A step in which agents attack in the order of `turn` [A]."""
        fight = rules.fight(self._enemies(state), state.hp, state.alive, action, turn)
        alive = state.alive & ~fight.died
        hp = jnp.where(alive, jnp.minimum(fight.hp + rules.RECOVERY, rules.FULL_HP), 0)
        after = State(rules.move(self.map_size, state.cells, alive, action), hp, alive)

        per_step, for_dying, per_attack, per_hit = self._rewards
        earned = per_step * state.alive + per_attack * fight.attacked + _KILL_REWARD * fight.killed
        reward = jnp.where(fight.died, for_dying, earned) + per_hit * fight.hit
        red, blue = alive.reshape(2, -1).sum(axis=1)
        info = {"winner": jnp.where(red == blue, -1, blue > red), "red": red, "blue": blue}
        return Step(after, self.views(after), reward, (red == 0) | (blue == 0), info=info)

    def alive(self, state: State, params: None) -> jax.Array:
        return state.alive

    def _enemies(self, state: State) -> jax.Array:
        team = jnp.asarray(self._team)
        return rules.enemies_beside(self.map_size, state.cells, state.alive, team)

    def views(self, state: State) -> jax.Array:
        """Observations [A, y, x, channel]. Channels: wall, own team, its hp, the enemy, its hp."""
        size, team = self.map_size, jnp.asarray(self._team)
        wall = jnp.pad(jnp.pad(jnp.zeros((size - 2, size - 2), "f4"), 1, constant_values=1), _SIGHT)
        x, y = jnp.where(state.alive[:, None], state.cells + _SIGHT, len(wall)).T
        there, hp, nothing = jnp.ones_like(state.hp), state.hp / rules.FULL_HP, 0 * state.hp
        as_own = jnp.stack([nothing, there, hp, nothing, nothing], axis=-1)
        as_enemy = jnp.stack([nothing, nothing, nothing, there, hp], axis=-1)
        # Each team's map is written in place. Joined from channels, it would halve the speed.
        maps = jnp.zeros((2, *wall.shape, _CHANNELS), "f4").at[..., 0].set(wall)
        maps = maps.at[team, y, x].set(as_own, mode="drop")
        maps = maps.at[1 - team, y, x].set(as_enemy, mode="drop")
        # With channels folded into x, each row of a view is one run of memory.
        maps = maps.reshape(2, len(wall), -1)

        def view(team: jax.Array, cell: jax.Array) -> jax.Array:
            corner = (team, cell[1], cell[0] * _CHANNELS)
            return jax.lax.dynamic_slice(maps, corner, (1, _VIEW, _VIEW * _CHANNELS))[0]

        seen = jax.vmap(view)(team, state.cells) * _VISIBLE.repeat(_CHANNELS, axis=1)
        return seen.reshape(-1, *self.observation_space.shape)

    def scripted(self, key: jax.Array, state: State, params: None) -> jax.Array:
        """Strike the weakest enemy in reach, or else head for the nearest on the map."""
        enemies = self._enemies(state)
        weakest = jnp.where(enemies != rules.NOBODY, state.hp[enemies], jnp.inf).argmin(-1)
        own = state.cells.reshape(2, -1, 2)
        theirs = own[::-1]
        distance = ((own[:, :, None] - theirs[:, None]) ** 2).sum(-1)
        distance = jnp.where(state.alive.reshape(2, 1, -1)[::-1], distance, 2**30)
        nearest = jnp.take_along_axis(theirs, distance.argmin(-1)[..., None], axis=1).reshape(-1, 2)

        goals = state.cells[:, None] + rules.MOVES
        holders = rules.occupants(self.map_size, state.cells, state.alive)
        is_free = holders.reshape(self.map_size, -1)[goals[..., 1], goals[..., 0]] == rules.NOBODY
        gap = ((goals - nearest[:, None]) ** 2).sum(-1) + jax.random.uniform(key, is_free.shape)
        move = jnp.where(is_free, gap, jnp.inf).argmin(-1)
        return jnp.where((enemies != rules.NOBODY).any(-1), len(rules.MOVES) + weakest, move)

    def render(self, state: State) -> np.ndarray:
        """An RGB image of the map, in which agents fade as they lose hit points."""
        image = np.full((self.map_size, self.map_size, 3), _WALL, np.uint8)
        image[1:-1, 1:-1] = _FLOOR
        alive, strength = np.asarray(state.alive), 0.3 + 0.07 * np.asarray(state.hp)[:, None]
        colours = strength * _TEAM_COLOURS[self._team] + (1 - strength) * np.array(_FLOOR)
        x, y = np.asarray(state.cells)[alive].T
        image[y, x] = colours[alive]
        zoom = max(480 // self.map_size, 1)
        return image.repeat(zoom, axis=0).repeat(zoom, axis=1)
