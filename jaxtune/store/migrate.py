"""Bringing the folders of earlier releases up to date, as they are read.

Nothing here writes. Whatever an old folder lacks is given the value that keeps its old behaviour,
so adding a key, a column or a leaf takes one line in the tables below.
"""

import csv
import io
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import JsonObject

if TYPE_CHECKING:
    import jax
    import pandas as pd

FORMAT = 3
"""The one that is written. It is raised only if an older reader would misread a folder."""

NEW_KEYS: dict[tuple[str, ...], object] = {
    ("run", "process_per_env"): "auto",
    ("eval", "rank_by"): "last",
    ("budget",): None,
    ("init_from",): None,
    ("search", "warm_start"): None,
    ("mask_actions",): False,
}
"""Of the experiment, as ``(key,)`` or ``(section, key)``."""

NEW_HYPERPARAMETERS: dict[str, Callable[[JsonObject], object]] = {
    "image_layout": lambda stored: "channels_last" if "'cnn'" in repr(stored) else "auto",
    "frame_stack": lambda stored: 1,
    "ortho_init": lambda stored: True,
    "use_sde": lambda stored: False,
    "sde_sample_freq": lambda stored: -1,
    "clip_schedule": lambda stored: "constant",
    "rms_prop_tf_like": lambda stored: False,
}
"""Each is given the hyperparameters that the folder has."""

NEW_COLUMNS: dict[str, dict[str, object]] = {}
"""By the table's file name. A new loss goes last in `loss_names`, and here as NaN."""

NEW_MEMBER_COLUMNS: dict[str, float] = dict.fromkeys(
    ["curve_sum", "curve_weight", "setback_sum", "setback_count"], 0.0
)
"""Of the run state's table of members."""

NEW_LEAVES: dict[str, float] = {}
"""Of a member's state, by their names in a checkpoint, such as ``state.tally.episodes``."""

Sections = dict[str, dict[str, np.ndarray]]

# The first release tells a run that is ranked by members from these names alone.
_CLONING_IN_FORMAT_1 = ("pbt", "pb2")


def summary(stored: JsonObject) -> JsonObject:
    clones = stored["scheduler"] in _CLONING_IN_FORMAT_1
    new: JsonObject = {"revived": [], "warnings": [], "tables": {}, "init_seconds": None}
    new |= {"rank_by": "last", "cut_short": None, "budget": None}
    new |= {"noise": None, "play_off": None, "play_off_seconds": 0.0, "limits": {}}
    validation = (
        stored["validation"] and {"baseline": None, "trainings": None} | stored["validation"]
    )
    for leader in validation["leaders"] if validation else ():
        leader |= {"diverged": leader["lost"], "scores": []} | leader
    return {"clones": clones, **new, **stored, "validation": validation}


def manifest(stored: JsonObject) -> JsonObject:
    for (*sections, key), value in NEW_KEYS.items():
        section = stored["experiment"][sections[0]] if sections else stored["experiment"]
        if section is not None:
            section.setdefault(key, value)
    return {
        "sampler_states": {},
        "rounds": [],
        "races": False,
        "tie_breaks": False,
        "budget": None,
        "earlier": [],
        "task": None,
        "given": _keys_given(stored["experiment"]) if stored.get("races") else [],
        "conventions": [],
        "accepted": [],
        "exact_env_hparams": False,
        # Those releases read a mask only from these places.
        "mask_sources": [
            "observation['action_mask']",
            "action_masks()",
            "info['action_mask']",
            "JaxMARL's get_avail_actions()",
        ],
    } | stored


def _keys_given(experiment: JsonObject) -> list[str]:
    """0.2.0 kept no list of the keys that were set, so their values must tell."""
    hparams = experiment["hparams"]
    are_set = {
        f"hparams.{name}": name in hparams and hparams[name] != default({})
        for name, default in NEW_HYPERPARAMETERS.items()
    }
    are_set["mask_actions"] = experiment["mask_actions"] is False
    are_set["eval.rank_by"] = experiment["eval"]["rank_by"] == "last"
    return [key for key, is_set in are_set.items() if is_set]


def new_hyperparameters(stored: JsonObject, declared: Collection[str]) -> JsonObject:
    """The run's values of those `declared` names that the first release did not have."""
    names = NEW_HYPERPARAMETERS.keys() & declared
    return {name: stored.get(name, NEW_HYPERPARAMETERS[name](stored)) for name in names}


def table(name: str, stored: "pd.DataFrame") -> "pd.DataFrame":
    for column, value in NEW_COLUMNS.get(name, {}).items():
        if column not in stored:
            stored[column] = value  # type: ignore[call-overload]
    return stored


def table_text(name: str, stored: str, header: str) -> str:
    """CSV text that is still being added to, under today's `header`."""
    if stored.startswith(header):
        return stored
    text, rows = io.StringIO(), csv.DictReader(io.StringIO(stored))
    writer = csv.DictWriter(text, next(csv.reader([header])), lineterminator="\n")
    if gone := set(rows.fieldnames or ()) - set(writer.fieldnames):
        problem = f"{name} has a column {min(gone)}, which the learner no longer gives."
        raise ConfigError(f"{problem} Restore it, or start a new run.")
    # NaN is an empty cell.
    new = {key: value for key, value in NEW_COLUMNS.get(name, {}).items() if value == value}
    writer.writeheader()
    writer.writerows(new | row for row in rows)
    return text.getvalue()


def checkpoint(notes: JsonObject, sections: Sections, read: Callable[[int], Sections]) -> None:
    """Update both in place. `read` gives the sections of another checkpoint, by its number."""
    notes.setdefault("action_dtype", None)
    if "ledger" not in notes:  # it holds only members
        return
    state, members = notes["ledger"], sections["ledger"]
    for column, value in NEW_MEMBER_COLUMNS.items():
        members.setdefault(column, np.full(len(members["steps"]), value))
    members.setdefault("curve_step", members["scored_at"])
    members.setdefault("curve_last", members["score"])
    for key, name in [("copies", "lineage.csv"), ("retrained", "validation.csv")]:
        state[key] = [NEW_COLUMNS.get(name, {}) | row for row in state[key]]
    state.setdefault("revived", [])
    state.setdefault("timeline", [])
    state.setdefault("collapses", {})
    state.setdefault("play_off", None)
    if "scheduler_states" not in state:
        # After validation, the newest checkpoint holds no members.
        is_elsewhere = state["rounds_held"] and not notes["structures"]
        holder = read(int(members["kept_in"].max())) if is_elsewhere else sections
        state["scheduler_states"] = _scheduler_states(holder)


def _scheduler_states(sections: Sections) -> JsonObject:
    """The first release kept PB2's state beside the members, with a row for each seed."""
    states: JsonObject = {}
    for arrays in sections.values():
        for name in [name for name in arrays if name.startswith("scheduler.")]:
            for first_member, row in zip(arrays["members"].tolist(), arrays[name], strict=False):
                state = states.setdefault(str(first_member), {})
                state[name.removeprefix("scheduler.")] = row.tolist()
    return states


def leaf(name: str, stored: np.ndarray | None, like: "jax.ShapeDtypeStruct") -> np.ndarray | None:
    """One leaf of the members' state, where today's code needs an array `like` that one."""
    if stored is None and name in NEW_LEAVES:
        return np.full(like.shape, NEW_LEAVES[name], like.dtype)
    if stored is not None and name == "state.losses" and stored.shape[1] < like.shape[1]:
        missing = like.shape[1] - stored.shape[1]
        return np.pad(stored, [(0, 0), (0, missing)], constant_values=np.nan)
    return stored
