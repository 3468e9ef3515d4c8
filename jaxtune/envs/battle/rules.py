"""One step of a battle, for A agents at cells [A, 2] of (x, y).

The original lets agents attack one at a time in a shuffled order, and move one at a time in the
order of their numbers. Here all are settled at once: each pass corrects its guess of who is still
there, until nothing changes. That takes a pass for each link in the longest chain of agents that
wait on each other, which is rarely more than three.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_REACH = range(-2, 3)
MOVES = np.array([(x, y) for y in _REACH for x in _REACH if abs(x) + abs(y) <= 2], np.int32)
ATTACKS = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y], np.int32)
STAY = len(MOVES) // 2
FULL_HP, DAMAGE, RECOVERY = 10.0, 2.0, 0.1
NOBODY = -1
_NEVER = np.iinfo(np.int32).max


class Fight(NamedTuple):
    """Each is [A]."""

    hp: jax.Array
    died: jax.Array
    attacked: jax.Array  # lived long enough to strike
    hit: jax.Array  # an enemy who survived the blow
    killed: jax.Array


def _settled(improve: Callable[[jax.Array], jax.Array], guess: jax.Array) -> jax.Array:
    def again(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        better = improve(carry[0])
        return better, (better != carry[0]).any()

    return jax.lax.while_loop(lambda carry: carry[1], again, (guess, jnp.bool_(True)))[0]


def _flat(size: int, cells: jax.Array) -> jax.Array:
    return cells[..., 1] * size + cells[..., 0]


def occupants(size: int, cells: jax.Array, alive: jax.Array) -> jax.Array:
    """Who is in each cell, as [size × size], row by row."""
    places = jnp.where(alive, _flat(size, cells), size * size)
    agents = jnp.arange(len(cells), dtype=jnp.int32)
    return jnp.full(size * size, NOBODY, jnp.int32).at[places].set(agents, mode="drop")


def enemies_beside(size: int, cells: jax.Array, alive: jax.Array, team: jax.Array) -> jax.Array:
    """The enemy in the direction of each attack, as [A, 8]."""
    beside = occupants(size, cells, alive)[_flat(size, cells[:, None] + ATTACKS)]
    return jnp.where(alive[:, None] & (team[beside] != team[:, None]), beside, NOBODY)


def fight(
    enemies: jax.Array, hp: jax.Array, alive: jax.Array, actions: jax.Array, turn: jax.Array
) -> Fight:
    """Attacks are made in the order of `turn` [A], whose values differ."""
    agents, direction = jnp.arange(len(hp)), actions - len(MOVES)
    attacks = alive & (direction >= 0)
    target = jnp.where(attacks, enemies[agents, jnp.maximum(direction, 0)], NOBODY)
    is_aimed = (enemies != NOBODY) & (target[enemies] == agents[:, None])
    fatal_blow = (hp // DAMAGE).astype(jnp.int32) + 1  # since 0 hp is still alive

    def blows(death: jax.Array) -> jax.Array:
        """The turns [A, 8] at which each agent is struck."""
        return jnp.where(is_aimed & (turn < death)[enemies], turn[enemies], _NEVER)

    def time_of_death(death: jax.Array) -> jax.Array:
        struck = blows(death)
        nth = (struck[:, None] <= struck[..., None]).sum(-1)
        return jnp.where(nth == fatal_blow[:, None], struck, _NEVER).min(-1)

    death = _settled(time_of_death, jnp.full(len(hp), _NEVER, jnp.int32))
    attacked = attacks & (turn < death)
    lands = attacked & (target != NOBODY)
    return Fight(
        hp=hp - DAMAGE * (blows(death) < _NEVER).sum(-1),
        died=death < _NEVER,
        attacked=attacked,
        hit=lands & (turn < death[target]),
        killed=lands & (turn == death[target]),
    )


def move(size: int, cells: jax.Array, alive: jax.Array, actions: jax.Array) -> jax.Array:
    """A cell goes to the first agent who tries it while it is empty."""
    agents = jnp.arange(len(cells), dtype=jnp.int32)
    goal = cells + jnp.asarray(MOVES)[jnp.where(actions < len(MOVES), actions, STAY)]
    tries = alive & (goal != cells).any(-1) & ((goal > 0) & (goal < size - 1)).all(-1)
    place = jnp.where(tries, _flat(size, goal), 0)
    holder = occupants(size, cells, alive)[place]

    def arrives(moved: jax.Array) -> jax.Array:
        finds_empty = tries & ((holder == NOBODY) | (moved[holder] & (holder < agents)))
        claims = jnp.where(finds_empty, agents, _NEVER)
        return jnp.full(size * size, _NEVER, jnp.int32).at[place].min(claims)[place] == agents

    return jnp.where(_settled(arrives, tries)[:, None], goal, cells)
