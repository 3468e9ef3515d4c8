"""Keeping the meaning of a score where there are wrappers, in both directions.

rl-zoo reports the reward that its outermost Monitor sees, and it puts one inside the wrappers.
jaxtune scores the reward that leaves them. A wrapper here is ``{"id": ..., "kwargs": ...}``.
"""

from jaxtune.core.types import JsonObject

MONITOR = {"id": "stable_baselines3.common.monitor:Monitor"}
_RECORD = {"id": "jaxtune.wrappers:RecordReward"}
_RESTORE = {"id": "jaxtune.wrappers:RestoreReward"}


def _is_a(wrapper: JsonObject, name: str) -> bool:
    return wrapper["id"].endswith(name)


def _is_monitor(wrapper: JsonObject) -> bool:
    return wrapper["id"].startswith("stable_baselines3.") and _is_a(wrapper, ":Monitor")


def without_monitors(wrappers: list[JsonObject]) -> list[JsonObject]:
    return [each for each in wrappers if not _is_monitor(each)]


def scoring_wrappers(wrappers: list[JsonObject]) -> list[JsonObject]:
    """Those under which the return is what rl-zoo reports for an entry with `wrappers`."""
    seen = max((nth + 1 for nth, each in enumerate(wrappers) if _is_monitor(each)), default=0)
    inner = without_monitors(wrappers[:seen])
    outer = [_for_whole_games(x) for x in wrappers[seen:] if not _is_a(x, ":EpisodicLifeEnv")]
    if all(_is_a(each, "AtariWrapper") for each in outer):
        return inner + outer
    return [*inner, _RECORD, *outer, _RESTORE]


def _for_whole_games(wrapper: JsonObject) -> JsonObject:
    if not _is_a(wrapper, "AtariWrapper"):
        return wrapper
    changes = {"terminal_on_life_loss": False, "clip_reward": False}
    return wrapper | {"kwargs": wrapper.get("kwargs", {}) | changes}


def with_monitor(training: list[JsonObject], scoring: list[JsonObject]) -> list[JsonObject] | None:
    """The wrappers of an entry that trains and reports as a run does, or None if none can."""
    training, scoring = ([*map(_tidy, wrappers)] for wrappers in (training, scoring))
    for seen in range(len(training) + 1):
        entry = [*training[:seen], *[MONITOR] * bool(seen), *training[seen:]]
        if scoring in (training[:seen], scoring_wrappers(entry)):
            return entry
        # What the wrappers between these two are given cannot change the reward.
        if _RECORD in scoring and scoring[: seen + 1] == [*training[:seen], _RECORD]:
            return entry if scoring[-1] == _RESTORE else None
    return None


def _tidy(wrapper: JsonObject) -> JsonObject:
    return {key: value for key, value in wrapper.items() if value}
