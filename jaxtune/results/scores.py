"""What a stored policy scored on new episodes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scores:
    """One member's evaluation. `values` has the `metric` of each episode.

    Attributes:
        score: the values, aggregated as the run's own scores are.
        low, high: a 95% Student's t interval of the `mean`, or None if no two values differ. It
            is for this one agent, and says nothing of training its config again.
        cut: how many episodes were still going at `max_steps`.
        won: how many its team won, where the environment names a winner.
        task: its name, if the run has tasks.
        metrics: the mean of each recorded metric.
        intervals: the 95% interval of each of those, as `low` and `high` are of the score.
    """

    trial: int
    seed: int
    metric: str
    score: float
    mean: float
    low: float | None
    high: float | None
    cut: int
    max_steps: int
    won: int | None
    values: list[float] = field(repr=False)
    returns: list[float] = field(repr=False)
    lengths: list[int] = field(repr=False)
    task: str | None
    metrics: dict[str, float]
    intervals: dict[str, tuple[float | None, float | None]] = field(repr=False)
