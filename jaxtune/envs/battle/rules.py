"""One step of a battle, for A agents at cells [A, 2] of (x, y).

The original lets agents attack one at a time in a shuffled order, and move one at a time in the
order of their numbers. Here all are settled at once. Whether an agent gets to act is a *verdict*:
yes, no, or the same as or the opposite of another agent's. Each pass replaces that other agent by
the one that it waits on in turn, which halves every chain of waiting agents. So a few passes
settle any step exactly.
"""

from collections.abc import Callable
from functools import reduce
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
    """What one step's attacks did to each agent. Every field is [A]."""

    hp: jax.Array
    died: jax.Array
    attacked: jax.Array  # lived long enough to strike
    hit: jax.Array  # an enemy who survived the blow
    killed: jax.Array


# Among A agents, the verdict 2n is that of agent n, and 2n + 1 is its opposite. Number A stands
# for yes, so 2A is yes and 2A + 1 is no. An agent whose verdict is its own is still undecided.


def _followed(verdicts: jax.Array) -> jax.Array:
    """Each verdict, in terms of the agent that its agent waits on."""
    theirs = verdicts.at[verdicts >> 1].get(mode="fill", fill_value=2 * len(verdicts))
    return theirs ^ (verdicts & 1)


def _settled(
    improve: Callable[[jax.Array], jax.Array], verdicts: jax.Array, most_passes: int
) -> jax.Array:
    """Resolve verdicts to bool [A]. Only a CPU stops early, as a GPU would sync at each pass."""
    yes = 2 * len(verdicts)

    def until_settled(verdicts: jax.Array) -> jax.Array:
        return jax.lax.while_loop(lambda verdicts: (verdicts < yes).any(), improve, verdicts)

    def all_passes(verdicts: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, most_passes, lambda _, x: improve(x), verdicts, unroll=True)

    return jax.lax.platform_dependent(verdicts, cpu=until_settled, default=all_passes) == yes


def _passes_to_contract(agents: int) -> int:
    """The most passes that a fight needs, by tree contraction (Miller and Reif 1985).

    Each agent strikes one other, so who waits on whom is a forest. A pass settles a tree's leaves
    and halves its chains, so of n undecided agents it leaves at most (3n - 2) / 4.
    """
    return 0 if agents <= 0 else 1 + _passes_to_contract((3 * agents - 2) // 4)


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
    """Resolve all attacks, as if made in the order of `turn` [A], whose values are distinct."""
    agents, direction = jnp.arange(len(hp), dtype=jnp.int32), actions - len(MOVES)
    attacks = alive & (direction >= 0)
    target = jnp.where(attacks, enemies[agents, jnp.maximum(direction, 0)], NOBODY)
    is_aimed = (enemies != NOBODY) & (target[enemies] == agents[:, None])
    fatal_blow = (hp // DAMAGE).astype(jnp.int32) + 1  # since 0 hp is still alive

    is_sooner = is_aimed & (turn[enemies] < turn[:, None])
    yes = 2 * len(hp)

    def lives_until_its_turn(verdicts: jax.Array) -> jax.Array:
        # As a list, since on a GPU each sum over an axis would be a kernel of its own.
        attackers = jnp.unstack(jnp.where(is_sooner, verdicts[enemies], yes + 1), axis=1)
        sure, in_doubt = sum(x == yes for x in attackers), sum(x < yes for x in attackers)
        # With one attacker left in doubt, an agent lives if that one does not.
        decided = jnp.where(in_doubt == 1, reduce(jnp.minimum, attackers) ^ 1, verdicts)
        decided = jnp.where(sure + in_doubt < fatal_blow, yes, decided)
        decided = jnp.where(sure >= fatal_blow, yes + 1, decided)
        return _followed(jnp.where(verdicts == 2 * agents, decided, verdicts))

    strikes = _settled(lives_until_its_turn, 2 * agents, _passes_to_contract(len(hp)))
    struck = jnp.where(is_aimed & strikes[enemies], turn[enemies], _NEVER)
    nth = (struck[:, None] <= struck[..., None]).sum(-1)
    death = jnp.where(nth == fatal_blow[:, None], struck, _NEVER).min(-1)
    attacked = attacks & (turn < death)
    lands = attacked & (target != NOBODY)
    return Fight(
        hp=hp - DAMAGE * (struck < _NEVER).sum(-1),
        died=death < _NEVER,
        attacked=attacked,
        hit=lands & (turn < death[target]),
        killed=lands & (turn == death[target]),
    )


def move(size: int, cells: jax.Array, alive: jax.Array, actions: jax.Array) -> jax.Array:
    """The agents' cells after moving. A cell goes to the first who tries it while it is empty."""
    agents = jnp.arange(len(cells), dtype=jnp.int32)
    goal = cells + jnp.asarray(MOVES)[jnp.where(actions < len(MOVES), actions, STAY)]
    tries = alive & (goal != cells).any(-1) & ((goal > 0) & (goal < size - 1)).all(-1)
    place = jnp.where(tries, _flat(size, goal), 0)
    holder = occupants(size, cells, alive)[place]

    # Only the first to try a cell after its holder's turn can get it, and does if the holder left.
    claims = jnp.where(tries & (holder < agents), agents, _NEVER)
    is_first = jnp.full(size * size, _NEVER, jnp.int32).at[place].min(claims)[place] == agents
    yes = 2 * len(cells)
    verdicts = jnp.where(is_first, jnp.where(holder == NOBODY, yes, 2 * holder), yes + 1)
    moves = _settled(_followed, verdicts, most_passes=len(cells).bit_length())
    return jnp.where(moves[:, None], goal, cells)
