"""The waves of a search, and those that more `trials` or a further `budget` add to it."""

from jaxtune.config.schema import Experiment, parse_experiment
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.search.resolve import is_auto, wave_of_auto
from jaxtune.space.search_space import SearchSpace
from jaxtune.store.manifest import Manifest


def waves_of(trials: int, listed: list[int]) -> list[int]:
    """The sizes of the waves of so many drawn `trials`. The last of those `listed` repeats."""
    left, listed, waves = trials, listed or [trials], list[int]()
    while left or not waves:
        waves.append(min(listed[min(len(waves), len(listed) - 1)], left))
        left -= waves[-1]
    return waves


def stored_waves(stored: Manifest) -> list[int]:
    if stored["waves"]:
        return stored["waves"]
    before = parse_experiment(stored["experiment"])
    return waves_of(before.trials or 0, before.search.wave_sizes)


def extended_waves(
    experiment: Experiment, space: SearchSpace, scheduler: CheckedScheduler, stored: Manifest
) -> list[int] | None:
    """The stored run's waves and then the new ones, or None if `search.wave` still gives them.

    It does where no trial is stopped: a longer last wave then ends as an unbroken run would.
    """
    added, search = (experiment.trials or 0) - stored["experiment"]["trials"], experiment.search
    if added <= 0 or scheduler.clones:
        return stored["waves"]
    if not (stored["waves"] or scheduler.rounds or is_auto(search)):
        return None
    listed = search.wave_sizes[-1:]
    if is_auto(search) and "search.wave" not in stored["given"]:
        wave = wave_of_auto(space, added)
        listed = [wave] if wave else []
    return stored_waves(stored) + waves_of(added, listed)
