"""From format 1, of version 0.1.0, to format 2.

Version 0.2.0 also stamped many folders as format 1, so these steps add only what is missing.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.selection.race_sizes import Retrainings
from jaxtune.store.upgrades import format_2
from jaxtune.store.upgrades.format_2 import Sections


class _OneRound(format_2.WithoutTieBreaks):
    is_the_default = False

    def by_default(
        self, members: int, trainings: int, cheap: int, candidates: int, has_baseline: bool
    ) -> list[Retrainings]:
        runs = trainings // 4
        top = min(max(round(math.sqrt(runs / 2)), min(runs // 2, 2)), 10, candidates)
        return [Retrainings(top, min(runs // top, 16))] if runs > 1 else []


CONVENTIONS = replace(format_2.CONVENTIONS, race_sizes=_OneRound())


def summary(stored: JsonObject) -> JsonObject:
    lacking: JsonObject = {"revived": [], "warnings": [], "tables": {}, "init_seconds": None}
    lacking |= {"rank_by": "last", "cut_short": None, "budget": None}
    return {"clones": stored["scheduler"] in ("pbt", "pb2"), **lacking, **stored}


def manifest(stored: JsonObject) -> JsonObject:
    experiment = {"budget": None, "init_from": None, "mask_actions": False} | stored["experiment"]
    experiment["run"].setdefault("process_per_env", "auto")
    experiment["eval"].setdefault("rank_by", "last")
    experiment["search"].setdefault("warm_start", None)
    hparams = experiment["hparams"]
    is_actor_critic = "races" not in stored and hparams.keys() >= {"vf_coef", "lstm_hidden_size"}
    if is_actor_critic and "'cnn'" in repr([hparams.get("network"), experiment["include"]]):
        hparams.setdefault("image_layout", "channels_last")
    lacking = {"sampler_states": {}, "rounds": [], "races": False, "budget": None, "earlier": []}
    return lacking | stored | {"experiment": experiment}


def checkpoint(notes: JsonObject, sections: Sections, read: Callable[[int], Sections]) -> None:
    notes.setdefault("action_dtype", None)
    notes.setdefault("roster", None)
    for structure in notes["structures"].values():
        if structure.get("network") == "cnn":
            structure.setdefault("image_layout", "channels_last")
    if "ledger" not in notes:  # it holds only members
        return
    state = notes["ledger"]
    state.setdefault("revived", [])
    state.setdefault("timeline", [])
    if "scheduler_states" not in state:
        # After validation, the newest checkpoint holds no members.
        is_elsewhere = state["rounds_held"] and not notes["structures"]
        holder = read(int(np.max(sections["ledger"]["kept_in"]))) if is_elsewhere else sections
        state["scheduler_states"] = _scheduler_states(holder)


def _scheduler_states(sections: Sections) -> JsonObject:
    """PB2's state lay beside the members, with a row for each seed."""
    states: JsonObject = {}
    for arrays in sections.values():
        for name in [name for name in arrays if name.startswith("scheduler.")]:
            for first_member, row in zip(arrays["members"].tolist(), arrays[name], strict=False):
                state = states.setdefault(str(first_member), {})
                state[name.removeprefix("scheduler.")] = row.tolist()
    return states
