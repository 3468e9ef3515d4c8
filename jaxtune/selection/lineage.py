"""Following a member's weights back through the copies in lineage.csv."""

from collections.abc import Sequence

from jaxtune.core.types import Row

COLUMNS = ("step", "seed", "trial", "donor", "trial_score", "donor_score")
ROLES = ("old", "donor", "new")
LAST_COLUMNS = ("round", "donor_step")


def columns(names: Sequence[str]) -> list[str]:
    return [*COLUMNS, *(f"{name}_{role}" for name in names for role in ROLES), *LAST_COLUMNS]


def ancestry(copies: Sequence[Row], trial: int, seed: int) -> list[Row]:
    """The copies that a member's weights went through, oldest first.

    `copies` are in the order they were made. In a round, a donor's own row comes last.
    """
    chain = []
    for copy in reversed(copies):
        if (copy["trial"], copy["seed"]) == (trial, seed):
            chain.append(copy)
            trial = copy["donor"]
    return chain[::-1]


def ages(chain: Sequence[Row]) -> list[int]:
    """The steps that the weights had been trained for at each copy.

    That is not quite `step`, as a clone keeps its own count.
    """
    result, lead = [], 0
    for copy in chain:
        result.append(copy["donor_step"] + lead)
        lead = result[-1] - copy["step"]
    return result
