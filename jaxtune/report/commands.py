"""Commands that go on from a run, for its owner to copy."""

import json
import shlex
from pathlib import Path

from jaxtune.config.references import is_in_memory, references_in
from jaxtune.core.types import JsonObject
from jaxtune.selection.estimates import SURE_OF_AN_INTERVAL
from jaxtune.store import folder
from jaxtune.store.run_data import RunData, experiment_of, retrainings_of

_OF_ONE_TRIAL = ("env", "tasks", "algo", "train", "hparams", "eval")


def sweep_command(config: Path) -> str:
    return f"python -m jaxtune.sweep {shlex.quote(str(config))}"


def retrain_command(result: RunData, changes: JsonObject | None = None) -> str:
    """Trains the winner anew."""
    return _command(result, result.path / folder.BEST, changes or {}, _OF_ONE_TRIAL)


def search_command(result: RunData, changes: JsonObject) -> str:
    """Runs the whole experiment anew."""
    return _command(result, result.path / folder.CONFIG, changes, tuple(experiment_of(result)))


def more_retrainings(result: RunData) -> str:
    """Resumes the run, to validate it with a race that gives an interval."""
    retrainings = max(SURE_OF_AN_INTERVAL, 2 * retrainings_of(result))
    changes = {"validate": {"retrainings": retrainings}}
    return _command(result, result.path, changes, tuple(experiment_of(result)))


def more_trials(result: RunData) -> str:
    """Resumes the run, to add as many trials again."""
    changes = {"trials": 2 * experiment_of(result)["trials"]}
    return _command(result, result.path, changes, tuple(experiment_of(result)))


def more_steps(result: RunData, factor: int) -> JsonObject:
    """The changes that give each task so many times its steps."""
    experiment = experiment_of(result)
    own = [task["total_steps"] for task in experiment["tasks"] or ()]
    changes = {} if own and all(own) else {"total_steps": factor * experiment["total_steps"]}
    return changes | {f"tasks.{n}.total_steps": factor * x for n, x in enumerate(own) if x}


def _command(result: RunData, start: Path, changes: JsonObject, keys: tuple[str, ...]) -> str:
    """For a shell, or for Python where those `keys` were given objects that no file can name."""
    experiment = experiment_of(result)
    given = [key for key in keys if any(map(is_in_memory, references_in(experiment[key])))]
    if not given:
        overrides = (shlex.quote(f"{key}={json.dumps(value)}") for key, value in changes.items())
        return " ".join([sweep_command(start), *overrides])
    arguments = dict.fromkeys(given, "...")
    for key, value in changes.items():
        first, _, rest = key.partition(".")
        within = f"{{..., {rest!r}: {value!r}}}" if first in given else repr({rest: value})
        arguments[first] = within if rest else repr(value)
        if first == "tasks":  # a list is given whole
            steps = [x for name, x in changes.items() if name.startswith("tasks.")]
            arguments[first] = f"[... with total_steps of {', '.join(map(str, steps))}]"
    return f"jaxtune.tune({str(start)!r}, {', '.join(map('='.join, arguments.items()))})"
