"""Picking one of a run's trained agents, and finding where it is saved."""

from pathlib import Path
from typing import NamedTuple

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject
from jaxtune.selection.candidates import best_member
from jaxtune.store import folder
from jaxtune.store.run_data import (
    RunData,
    experiment_of,
    members_of,
    objective_of,
    seeds_of,
    tuned_a_function,
)
from jaxtune.store.task_tables import task_number


class AgentId(NamedTuple):
    """A member or a retraining that has been picked. Its `task` is a number.

    With a `step`, it is the snapshot of that step, and otherwise the last policy.
    """

    trial: int
    seed: int
    task: int = 0
    step: int | None = None


def agent_entries(result: RunData) -> list[JsonObject]:
    """For each task, the part of the summary that has its `best_agent` and its `play_off`."""
    return result.summary["tasks"] or [result.summary]


def has_a_score(result: RunData) -> bool:
    return bool(result.best) or any(entry["best_agent"] for entry in agent_entries(result))


def check_has_agents(result: RunData) -> None:
    if tuned_a_function(result):
        raise ConfigError(
            f"{result.path} tuned a training function, and keeps its scores but no agents. To get "
            "one, call the function with result.best.hparams."
        )


def pick_agent(
    result: RunData, trial: int | None, seed: int | None, task: int | str | None = None
) -> AgentId:
    """A task's best agent if it has the trial and the seed given, or else the best such member."""
    check_has_agents(result)
    nth = task_number(experiment_of(result)["tasks"] or [], task)
    best = agent_entries(result)[nth]["best_agent"]
    if best and trial in (None, best["trial"]) and seed in (None, best["seed"]):
        return AgentId(best["trial"], best["seed"], nth, best.get("step"))
    return AgentId(*pick_member(result, trial, seed, nth), nth)


def pick_member(
    result: RunData, trial: int | None, seed: int | None, task: int = 0
) -> tuple[int, int]:
    """The best member of those with the trial and the seed given."""
    among = result.members[members_of(result).task == task]
    for name, wanted in (("trial", trial), ("seed", seed)):
        if wanted is not None:
            if wanted not in set(among[name]):
                raise ConfigError(
                    f"there is no {name} {wanted}. Choose from 0 to {among[name].max()}."
                )
            among = among[among[name] == wanted]
    best = best_member(members_of(result), objective_of(result), among.index.to_numpy())
    if best is None and trial is None:
        raise ConfigError("no member has a score, so none is the best. Name a trial.")
    picked = members_of(result).identity(among.index[0] if best is None else best)
    return picked["trial"], picked["seed"]


def place_of(result: RunData, agent: AgentId) -> tuple[Path, int, int | None]:
    """The folder whose checkpoints hold an agent, its number there, and any snapshot's step."""
    if agent.seed < seeds_of(result):
        return result.path, _row_of(result, agent), agent.step
    retraining = agent_entries(result)[agent.task]["play_off"]["retraining"]
    return folder.round_kept(result.path, retraining["round"]), retraining["member"], agent.step


def has_diverged(result: RunData, agent: AgentId) -> bool:
    is_a_members_last = agent.seed < seeds_of(result) and agent.step is None
    return is_a_members_last and result.members["status"][_row_of(result, agent)] == "diverged"


def _row_of(result: RunData, agent: AgentId) -> int:
    return members_of(result).row_of(agent.trial, agent.seed, agent.task)
