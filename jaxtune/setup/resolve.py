"""From an experiment as it is written to its spec, with nothing trained or written."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from jaxtune.config import references
from jaxtune.config.schema import Algorithm, Experiment, default_name, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.search.resolve import can_learn_in, is_auto, resolve_search
from jaxtune.setup import resuming
from jaxtune.setup.budget import first_trials, without_budget
from jaxtune.setup.draws import Draws, first_draws
from jaxtune.setup.earlier_runs import with_earlier_runs
from jaxtune.setup.evaluations import with_eval_every
from jaxtune.setup.function.subject import function_subject
from jaxtune.setup.job import Sizes
from jaxtune.setup.learner_subject import learner_subject
from jaxtune.setup.spec import Spec, is_unspent
from jaxtune.setup.subject import Subject
from jaxtune.setup.waves import extended_waves, stored_waves
from jaxtune.space.search_space import SearchSpace
from jaxtune.store import upgrades
from jaxtune.store.folder import CONFIG, stored_status
from jaxtune.store.manifest import BudgetNotes, Manifest, Origin


def resolve(source: Source, stored: Manifest | None = None, out: Path | None = None) -> Spec:
    """Raises ConfigError for anything that would make the run fail or mislead.

    `stored` is the manifest of the run in `out`, which this one resumes.
    """
    with source.locating_errors():
        is_finished = bool(stored and out and stored_status(out) == "finished")
        is_its_own = bool(out and source.path and source.path.resolve() == out.resolve() / CONFIG)
        written, budget = without_budget(
            parse_experiment(source.data), stored, is_finished, is_its_own
        )
        written = _with_anchored_paths(written, source.folder)
        subject_of = learner_subject if written.train is None else function_subject
        subject = subject_of(written, source, stored, out)
        space, cheap_interval = subject.space, subject.cheap_interval

        if not stored:
            _check_values_can_be_told_apart(space)
        trials = first_trials(subject.experiment, space, budget, stored)
        experiment = _filled(subject.experiment, source, space, trials)
        experiment, earlier, warnings = with_earlier_runs(experiment, space, source.folder, stored)
        experiment, sampler, scheduler = resolve_search(experiment, space, earlier, cheap_interval)
        experiment = with_eval_every(experiment, scheduler, cheap_interval)
        waves = _waves_of(experiment, space, sampler, scheduler, budget, stored) if stored else None
        origin = _origin(stored, references.file_digests(as_data(experiment)), subject)
        spec = subject.spec(
            experiment=experiment,
            lines=list(subject.lines),
            space=space,
            sampler=sampler,
            scheduler=scheduler,
            draws=Draws([], {}),
            waves=waves,
            budget=budget,
            conventions=subject.conventions,
            origin=origin,
            warnings=[*subject.warnings, *warnings],
            stored=stored,
        )

        if stored:
            resuming.refuse_other_settings(stored, spec)
            changed = subject.changed + resuming.changed_files(stored, spec)
            resuming.refuse_another_task(changed, written.run.accept_changes)
            changed += subject.task.changes_to_the_search(stored["task"]) if stored["task"] else []
            for note in [*resuming.notes_on(changed, subject.removed), *subject.lasting]:
                warn(note)
                origin["accepted"].append(note)
        return _drawn(replace(spec, warnings=[*dict.fromkeys(spec.warnings + origin["accepted"])]))


def with_another_search_size(spec: Spec, sizes: Sizes) -> Spec:
    """The spec of a run that a budget is sizing, with its sampler ready to draw for `sizes`."""
    # Only `auto` takes no wave to mean that all trials are drawn at once.
    needs_waves = len(sizes.drawn) > 1 or not is_auto(spec.experiment.search)
    spec = spec.with_sizes(sizes, spec.sampler.uses_history and needs_waves)
    if spec.waves:
        return _drawn(spec)
    experiment, sampler, scheduler = resolve_search(
        spec.experiment, spec.space, spec.sampler.earlier
    )
    return _drawn(replace(spec, experiment=experiment, sampler=sampler, scheduler=scheduler))


def _waves_of(
    experiment: Experiment,
    space: SearchSpace,
    sampler: CheckedSampler,
    scheduler: CheckedScheduler,
    budget: BudgetNotes | None,
    stored: Manifest,
) -> list[int] | None:
    """Those of a stored run, if any have been added to it or a further `budget` will add some."""
    waves = extended_waves(experiment, space, scheduler, stored)
    if is_unspent(budget, stored):
        if obstacle := scheduler.obstacles().get("trials"):
            raise ConfigError(f"cannot add trials, as {obstacle}. Raise total_steps.", ("budget",))
        waves = stored_waves(stored)
    if waves and is_auto(experiment.search) and can_learn_in(space):
        sampler.learn_from_now_on()
    return waves


def _drawn(spec: Spec) -> Spec:
    waits = spec.waves and spec.sampler.uses_history  # added waves are drawn as their turn comes
    trials = spec.sizes.drawn[0] if waits else sum(spec.sizes.drawn)
    return replace(spec, draws=first_draws(spec.sampler, spec.space, trials, spec.stored))


def _with_anchored_paths(experiment: Experiment, folder: Path) -> Experiment:
    def anchor(value: object, *key: str | int) -> object:
        with under(*key):
            if isinstance(value, Algorithm) and "type" in value.model_fields_set:
                return value.model_copy(update={"type": references.anchored(value.type, folder)})
            if isinstance(value, dict):
                return {name: anchor(item, name) for name, item in value.items()}
            if isinstance(value, list):
                return [anchor(item, nth) for nth, item in enumerate(value)]
            return references.anchored(value, folder)

    given = experiment.model_fields_set  # which must stay so, as some defaults depend on it
    with_code = ["train", "search", "scheduler"]
    with_code += ["algo", "hparams", "include"] * (experiment.train is None)  # or they are data
    keys = [key for key in with_code if key in given]
    return experiment.model_copy(
        update={key: anchor(getattr(experiment, key), key) for key in keys}
    )


def _check_values_can_be_told_apart(space: SearchSpace) -> None:
    for name in space.varied:
        objects = [as_data(value) for value in space.reach(name) if callable(value)]
        if len(set(objects)) < len(objects):
            problem = "two of its objects have the same name, so no table could tell them apart."
            raise ConfigError(f"{problem} Define each by a name of its own.", ("hparams", name))


def _require(library: str, extra: str, key: str) -> None:
    found = importlib.util.find_spec(library)
    if not (found and found.origin):  # W&B's folder of logs would pass for a package
        problem = f'{library} is not installed. In the clone, run: pip install ".[{extra}]"'
        raise ConfigError(problem, ("run", key))


def _filled(experiment: Experiment, source: Source, space: SearchSpace, trials: int) -> Experiment:
    if experiment.run.tensorboard:
        _require("tensorboardX", "tensorboard", "tensorboard")
    if tracker := experiment.run.tracker:
        _require(tracker, tracker, "tracker")
    if experiment.stop.score is not None and not all(x.range for x in experiment.tasks or ()):
        problem = (
            "needs a range for each task, as normalised scores otherwise move with the trials."
        )
        raise ConfigError(f"{problem} Give those, or remove it.", ("stop", "score"))
    filled = {
        "name": experiment.name or default_name(source.path.stem if source.path else ""),
        "trials": trials,
        "hparams": space.forms,
        "include": space.included,
        # config.yaml must not pass this on to later resumes.
        "run": experiment.run.model_copy(update={"accept_changes": False}),
    }
    return experiment.model_copy(update=filled)


def _origin(stored: Manifest | None, files: dict[str, str], subject: Subject) -> Origin:
    """The code as it is now, and the rest as the run began. A removed key stays as it was."""
    given, removed = subject.given, subject.removed
    return Origin(
        began_in=stored["began_in"] if stored else upgrades.FORMAT,
        files={**files, **subject.agents},
        task=subject.task.as_data(),
        given=[key for key in stored["given"] if key not in removed] if stored else given,
        old_defaults=[*stored["old_defaults"], *removed] if stored else [],
        accepted=list(stored["accepted"]) if stored else [],
        twins=dict(subject.twins),
    )
