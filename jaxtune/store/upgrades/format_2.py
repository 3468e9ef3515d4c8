"""From format 2, of version 0.2.0, to format 3."""

import csv
import io
import json
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from jaxtune.core.types import JsonObject
from jaxtune.selection.race_sizes import (
    FEWEST_TO_VALIDATE,
    RaceSizes,
    Retrainings,
    race_of,
    usual_retrainings,
)
from jaxtune.store.csv_files import cells_of
from jaxtune.store.manifest import Conventions

Sections = dict[str, dict[str, np.ndarray]]

# The hyperparameters that this format brought, with their defaults.
_NEW: JsonObject = {"frame_stack": 1, "ortho_init": True, "use_sde": False, "sde_sample_freq": -1}
_NEW |= {"clip_schedule": "constant", "rms_prop_tf_like": False}
# What `space: default` has changed in, for the learners that have each of these hyperparameters.
_IN_BOTH_SPACES = ["learning_rate", "n_steps", "norm_reward"]
_CHANGED_IN_SPACES = {
    "double_q": [
        *_IN_BOTH_SPACES,
        *("layer_norm", "lr_schedule", "target_update_interval", "exploration_fraction"),
    ],
    "target_entropy": [*_IN_BOTH_SPACES, "ent_coef", "tau"],
}
_PBT = {"quantile": 0.25, "factors": [0.8, 1.25]}  # the defaults that have changed
_WHOLE_NUMBERS = ("trial", "seed", "step", "cut_episodes")


class WithoutTieBreaks(RaceSizes):
    def by_default(
        self, members: int, trainings: int, cheap: int, candidates: int, has_baseline: bool
    ) -> list[Retrainings]:
        if members < FEWEST_TO_VALIDATE:
            return []
        return race_of(usual_retrainings(trainings), candidates, has_baseline)

    def within(self, retrainings: int, candidates: int, has_baseline: bool) -> list[Retrainings]:
        return race_of(retrainings, candidates, has_baseline)


CONVENTIONS = Conventions(
    rescales_actions=False,
    keeps_bytes=False,
    mask_sources=[
        "observation['action_mask']",
        "action_masks()",
        "info['action_mask']",
        "JaxMARL's get_avail_actions()",
    ],
    exact_env_hparams=False,
    shares_episodes=False,
    race_sizes=WithoutTieBreaks(),
)


def summary(stored: JsonObject) -> JsonObject:
    lacking: JsonObject = {"noise": None, "play_off": None, "play_off_seconds": 0.0, "limits": {}}
    lacking |= {"twin_rows": 0, "tasks": None, "record": [], "constraints": {}, "train": None}
    if validation := stored["validation"]:
        leaders = [{"diverged": x["lost"], "scores": []} | x for x in validation["leaders"]]
        validation = {"baseline": None, "trainings": None} | validation | {"leaders": leaders}
    return lacking | stored | {"validation": validation}


def manifest(stored: JsonObject) -> JsonObject:
    """It has no list of the keys that were set, so their values must tell."""
    experiment = {"tasks": None, "train": None} | stored["experiment"]
    experiment["eval"] = {"record": [], "constraints": {}} | experiment["eval"]
    as_in_format_1 = {
        "mask_actions": experiment["mask_actions"] is False,
        "eval.rank_by": experiment["eval"]["rank_by"] == "last",
        "hparams.image_layout": experiment["hparams"].get("image_layout") == "channels_last",
    }
    unusual = [key for key, holds in as_in_format_1.items() if holds]
    began_in = 2 if stored["races"] else 1
    hparams = experiment["hparams"]
    given = [f"hparams.{x}" for x, default in _NEW.items() if hparams.get(x, default) != default]
    scheduler = experiment["scheduler"] or {"type": ""}
    if ":" in scheduler["type"]:  # the user's own
        given += [f"scheduler.{key}" for key in scheduler if key != "type"]
    elif scheduler.get("burn_in"):
        given.append("scheduler.burn_in")
    given += unusual * (began_in == 2)
    old_defaults = [key for key in unusual if key not in given]
    if experiment["search"]["type"] == "sobol":  # the default then, so it may never have been named
        old_defaults.append("search.type")
    if scheduler["type"] == "pbt":
        old_defaults += [f"scheduler.{key}" for key, x in _PBT.items() if scheduler[key] == x]
    for mark, names in _CHANGED_IN_SPACES.items():
        if experiment["space"] and mark in hparams:
            old_defaults += [f"hparams.{name}" for name in names if name in hparams]
    if experiment["search"]["type"] == "auto":  # its later waves learnt from the ranks alone
        states = stored["sampler_states"].items()
        stored = stored | {"sampler_states": {k: x | {"normal_scores": True} for k, x in states}}
    return stored | {
        "experiment": experiment,
        "budget": stored["budget"] and {"earlier": []} | stored["budget"],
        "twins": {},
        "waves": None,
        "began_in": began_in,
        "task": None,
        "given": given,
        "old_defaults": old_defaults,
        "accepted": [],
    }


def checkpoint(notes: JsonObject, sections: Sections, read: Callable[[int], Sections]) -> None:
    notes["envs"] = {}
    if "ledger" not in notes:  # it holds only members
        return
    state, members = notes["ledger"], sections["ledger"]
    members |= {"curve_step": members["scored_at"], "curve_last": members["score"]}
    members["rung"] = members["rung"] + state["rounds_held"]  # which PBT counted apart
    state |= {"collapses": {}, "play_offs": [None], "twin_rows": 0, "earlier_validation_steps": 0}
    names, *rows = csv.reader(io.StringIO(state["metrics"]))
    n = names.index("cut_episodes") + 1
    columns, state["hparams"] = _metrics(names[:n], rows) if rows else ({}, [])
    state |= {"metrics": list(columns), "varied": names[n:]}
    sections["metrics"] = {str(nth): column for nth, column in enumerate(columns.values())}


def _metrics(
    names: list[str], rows: list[list[str]]
) -> tuple[dict[str, np.ndarray], list[list[object]]]:
    """The rows of metrics.csv as columns, and the distinct values of the cells after `names`."""
    columns = {name: _numbers(name, [row[nth] for row in rows]) for nth, name in enumerate(names)}
    distinct: dict[tuple[str, ...], int] = {}
    hparams = [distinct.setdefault(tuple(row[len(names) :]), len(distinct)) for row in rows]
    columns |= {"length": np.full(len(rows), np.nan), "hparams": np.array(hparams)}
    columns["task"] = np.zeros(len(rows), int)
    return columns, [[_value(cell) for cell in cells] for cells in distinct]


def _numbers(name: str, cells: list[str]) -> np.ndarray:
    if name in _WHOLE_NUMBERS:
        return np.array(cells, np.int64)
    dtype = np.float64 if name in ("score", "win_rate") else np.float32
    return np.array([cell or "nan" for cell in cells], dtype)


def _value(cell: str) -> object:
    """One that is written as the same cell again."""
    for parse in (json.loads, float):
        with suppress(ValueError):
            if cells_of([value := parse(cell)]) == [cell]:
                return value
    return cell.removeprefix("'")
