"""What an experiment's scores depend on, in words and for comparing runs.

An experiment here is JSON data with every default filled in, as a manifest holds it.
"""

import json
from collections.abc import Mapping
from pathlib import PurePath

from jaxtune.config.references import is_in_memory, name_in_memory, wherever_it_is
from jaxtune.core.text import brief, cell, counted
from jaxtune.core.types import JsonObject
from jaxtune.envs.opponents import BUILT_IN

_MOST_NAMED = 5
_OF_A_FUNCTION: JsonObject = {"id": "its own environment", "kwargs": {}, "params": {}}
_OF_SCORING = ("metric", "aggregate", "mode", "deterministic", "max_steps", "opponent")


def name_of(reference: str) -> str:
    """Of a learner or an environment, without its folder or its digest."""
    return name_in_memory(reference) if is_in_memory(reference) else wherever_it_is(reference)


def env_text(env: JsonObject) -> str:
    """Its name, with the arguments and params that the experiment gives it."""
    changes = [f"{k}={brief(v)[:40]}" for k, v in (env["kwargs"] | env["params"]).items()]
    changes += [name_of(each["id"]).rpartition(":")[2] for each in env.get("wrappers", ())]
    return name_of(env["id"]) + (f" ({', '.join(changes)})" if changes else "")


def envs_of(experiment: JsonObject) -> list[JsonObject]:
    """That of each task, or its one. A training function's is not known."""
    return [task["env"] or _OF_A_FUNCTION for task in experiment["tasks"] or [experiment]]


def learner_text(experiment: JsonObject) -> str:
    """The name of its learner, or of its training function."""
    return name_of(experiment["algo"] or experiment["train"])


def envs_text(experiment: JsonObject) -> str:
    """Its environment, or the names of its tasks."""
    if not (tasks := experiment["tasks"]):
        return env_text(*envs_of(experiment))
    names = [brief(task["name"]) for task in tasks[:_MOST_NAMED]]
    return (
        f"{counted(len(tasks), 'task')} ({', '.join(names)}{', ...' * (len(tasks) > len(names))})"
    )


def bound_text(metric: str, low: float | None, high: float | None) -> str:
    ends = [
        f"at {word} {brief(x)}" for word, x in [("least", low), ("most", high)] if x is not None
    ]
    return f"{brief(metric)} {' and '.join(ends)}"


def opponent_text(opponent: str) -> str:
    if opponent in BUILT_IN:
        return f"the {opponent} opponent"
    return f"the best agent of {brief(PurePath(opponent).name)}"


def metric_text(experiment: JsonObject) -> str:
    scoring = experiment["eval"]
    text = f"{scoring['aggregate']} {scoring['metric']}"
    if experiment["train"]:
        text = f"the {scoring['metric'].partition('.')[2] or 'score'} that it returns"
    text += f" on {env_text(scoring['env'])}" if scoring["env"] else ""
    text += f" against {opponent_text(scoring['opponent'])}" if scoring["opponent"] else ""
    text += ", normalised and averaged over the tasks" if experiment["tasks"] else ""
    text += " (lower is better)" if scoring["mode"] == "min" else ""
    bounds = [bound_text(name, x["min"], x["max"]) for name, x in scoring["constraints"].items()]
    return text + (f", with {' and '.join(bounds)}" if bounds else "")


def _wherever_they_are(envs: list[JsonObject]) -> object:
    """In any order. One stands alone."""
    found = [env | {"id": wherever_it_is(env["id"])} for env in envs]
    return found[0] if len(found) == 1 else sorted(found, key=identity_of)


def identity_of(env: JsonObject) -> str:
    """Text that is the same for the same environment in any run."""
    return json.dumps(env | {"id": wherever_it_is(env["id"])}, sort_keys=True)


def scoring_of(experiment: JsonObject) -> JsonObject:
    """Two runs' scores mean the same only if they agree in all of these."""
    scoring, tasks = experiment["eval"], experiment["tasks"]
    envs = envs_of(experiment) if tasks else [scoring["env"] or envs_of(experiment)[0]]
    # With tasks, auto stays as it is, since it may mask some of them.
    is_masked = experiment["mask_actions"] in ([True, "auto"] if tasks else [True])
    return {
        "the environment that scores": _wherever_they_are(envs),
        "eval.env": tasks and scoring["env"] and _wherever_they_are([scoring["env"]]),
        **{f"eval.{key}": scoring[key] for key in _OF_SCORING},
        "eval.constraints": scoring["constraints"] or None,
        "whether actions are masked": is_masked,
        "the team that is scored": (experiment["train_teams"] or [None])[0],
    }


def training_of(experiment: JsonObject) -> JsonObject:
    """A config reaches the same score in two runs only if they also agree in these."""
    keys, tasks = ("total_steps", "init_from", "policies", "train_teams"), experiment["tasks"]
    return {
        "env": _wherever_they_are(envs_of(experiment)),
        "algo": wherever_it_is(experiment["algo"] or experiment["train"]),
        **{key: experiment[key] for key in keys},
        "the tasks' ranges": tasks
        and sorted(f"{identity_of(x['env'])} {x['range']}" for x in tasks),
        "the tasks' steps": tasks
        and sorted(f"{identity_of(x['env'])} {x['total_steps']}" for x in tasks),
    }


def texts_of(experiment: JsonObject) -> dict[str, set[str]]:
    """The values of each hyperparameter that are text, unless another value is spelt the same."""
    texts = {}
    for name, form in experiment["hparams"].items():
        forms = [form, *(listed[name] for listed in experiment["include"] if name in listed)]
        values = [value for each in forms for value in _values_of(each)]
        others = {cell(value) for value in values if not isinstance(value, str)}
        texts[name] = {value for value in values if isinstance(value, str)} - others
    return texts


def _values_of(form: object) -> list[object]:
    match form:
        case {"choice": list(values)} | {"grid": list(values)}:
            return values
        case {"schedule": dict(points)}:
            return [*points.values()]
    return [form]


def differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return [name for name in one if one[name] != other.get(name)]
