"""Playing saved members on the same episodes, with the program that evaluated them in training."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxtune.engine import counter
from jaxtune.engine.evaluate import EpisodeStats
from jaxtune.engine.member import Member
from jaxtune.engine.population import EncodedHparams, Evaluator, Population, Rollout
from jaxtune.engine.program import Program

# In place of a trial's number in the random stream, so that no member has met these episodes.
_STREAM = 2**32 - 2


class _NoTraining(Rollout):
    def train(self, population: Population, quota: np.ndarray) -> None:
        raise TypeError("these members only play")

    def take_seconds(self) -> float:
        return 0.0


def play_same_episodes(
    program: Program,
    evaluator: Evaluator,
    saved: Member,
    values: EncodedHparams,
    batches: range,
    seed: int,
    total_steps: int,
) -> Iterator[tuple[np.ndarray, np.ndarray, EpisodeStats]]:
    """Evaluate each row of `saved` once for each of the `batches`, whose episodes all share.

    For each call it yields the rows that played, the place of each one's batch in `batches`, and
    their episodes. A row whose environment failed is marked as not finite.
    """
    n, slots = len(saved.dropped), program.layout.slots
    identity = np.array([seed, _STREAM, 0])
    for first in range(0, n, slots):
        some = np.arange(first, min(first + slots, n))
        # Slots that would stand empty hold copies, which play other batches.
        copies = min(slots // len(some), len(batches))
        rows, places = np.tile(some, copies), np.arange(copies).repeat(len(some))
        population = Population(
            program,
            _NoTraining(),
            evaluator,
            np.tile(identity, (len(rows), 1)),
            {name: column[rows] for name, column in values.items()},
            total_steps,
            np.ones((len(rows), 1)),
            will_load=True,
        )
        members = jax.tree.map(lambda x, rows=rows: x[rows], saved)
        members.eval_key[:] = np.random.SeedSequence(identity).generate_state(
            saved.eval_key[0].size
        )
        population.load(np.ones(len(rows), bool), members)
        while (wanted := places < len(batches)).any():
            # An evaluation's episodes follow from the member's key and its count of steps.
            population.steps = batches.start + places
            steps = population.slots.put(counter.from_int64(population.steps))
            population.members = population.members._replace(steps=steps)
            stats, failures = evaluator.evaluate(population, wanted)
            is_sound = stats.agent_is_finite & ~np.isin(np.arange(len(rows)), [*failures])
            stats = stats._replace(agent_is_finite=is_sound)
            yield rows[wanted], places[wanted], jax.tree.map(lambda x, at=wanted: x[at], stats)
            places = places + copies
