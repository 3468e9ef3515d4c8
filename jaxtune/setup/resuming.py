"""Holding a run to one task: refusing a changed one, or recording for good that it was accepted."""

from jaxtune.config.schema import Experiment
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.types import JsonObject
from jaxtune.learners.protocol import Learner
from jaxtune.setup import given_keys
from jaxtune.setup.first_agent import FirstAgent
from jaxtune.setup.manifest import changed_files, code_digests
from jaxtune.setup.task_digest import Task
from jaxtune.setup.written_hparams import written_hparams

_FIRST_AGENT = "the agent of init_from"
_MOST_NAMED = 20


class Resuming:
    """An experiment, as it is written, beside the manifest that is `stored`, if there is one."""

    def __init__(self, experiment: Experiment, stored: JsonObject | None) -> None:
        self._stored, self._accepts = stored, experiment.run.accept_changes
        self._changed: list[str] = []
        given = given_keys.given_keys(experiment)
        self._given = stored["given"] if stored else given
        self._removed = [key for key in self._given if key not in given]

    def with_stored_defaults(self, experiment: Experiment) -> Experiment:
        """Without `run.accept_changes`, which config.yaml must not pass on to later resumes."""
        run = experiment.run.model_copy(update={"accept_changes": False})
        experiment = experiment.model_copy(update={"run": run})
        if not self._stored:
            return experiment
        # A removed key takes its default, and is then refused like any other that differs.
        removed = [] if self._accepts else self._removed
        return given_keys.with_stored_defaults(experiment, self._stored["experiment"], removed)

    def note_defaults(
        self, experiment: Experiment, learner: type[Learner], agent: FirstAgent | None
    ) -> None:
        """Removing a hyperparameter is no change if a new run would have the same value."""
        others = [key for key in self._removed if not key.startswith("hparams.")]
        if self._stored and others != self._removed:
            defaults = {declared.name: declared.default for declared in learner.hyperparameters}
            defaults |= written_hparams(experiment, learner, None, agent)[0].hparams
            before = self._stored["experiment"]
            self._removed = [*given_keys.changed_by_removal(self._removed, before, defaults)]
        else:
            self._removed = []
        self._removed += others if self._accepts else []

    def compare(self, task: Task) -> None:
        """Before the environments are checked, whose complaints would hide the cause."""
        if self._stored and (before := self._stored["task"]):
            self._changed = task.changes_since(before)
        self._refuse(self._changed)

    def record(
        self, task: Task, agent: FirstAgent | None, experiment: Experiment, written: JsonObject
    ) -> JsonObject:
        """What the manifest keeps of the task. Raises ConfigError if that has changed unasked."""
        files = code_digests(experiment, written) | ({_FIRST_AGENT: agent.digest} if agent else {})
        notes = self._notes(task, files, self._stored) if self._stored else []
        for note in notes:
            warn(note)
        accepted = (self._stored["accepted"] if self._stored else []) + notes
        given = [key for key in self._given if key not in self._removed]
        return {"files": files, "task": task.as_data(), "given": given, "accepted": accepted}

    def _notes(self, task: Task, files: dict[str, str], stored: JsonObject) -> list[str]:
        changed, of_search = changed_files(files, stored), []
        if before := stored["task"]:
            changed = self._changed + [name for name in changed if name == _FIRST_AGENT]
            of_search = task.changes_to_the_search(before)
        self._refuse(changed)
        mixed = "since this run began, so its results may be the old version's, or mix both."
        notes = [f"{name} has changed {mixed}" for name in _some_of(changed) + of_search]
        kept = "was removed when this run was resumed, and the run has kept its first value."
        return notes + [f"{key} {kept}" for key in self._removed]

    def _refuse(self, changed: list[str]) -> None:
        if (changed or self._removed) and not self._accepts:
            lines = [f"  {name} has changed" for name in _some_of(changed)]
            lines += [f"  {key} was set, and has been removed" for key in self._removed]
            raise ConfigError(
                "\n".join(["the run folder holds another experiment, as its task differs:", *lines])
                + "\nUndo these changes to resume the run, or name another folder. To go on with "
                "scores of both versions side by side, set run.accept_changes=true."
            )


def _some_of(names: list[str]) -> list[str]:
    rest = names[_MOST_NAMED:]
    return [*names[:_MOST_NAMED], f"each of {len(rest):,} others"] if rest[1:] else names
