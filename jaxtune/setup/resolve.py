"""From an experiment as it is written to its spec, with nothing trained or written."""

import importlib.util
from dataclasses import replace
from functools import partial
from pathlib import Path

from jaxtune.config import references
from jaxtune.config.schema import Algorithm, Experiment, default_name, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.hyperparameters import by_name
from jaxtune.engine.policies import Policies
from jaxtune.envs.spaces import Box, Spaces
from jaxtune.learners.in_experiment import check_learner
from jaxtune.learners.protocol import Learner, takes_masks
from jaxtune.learners.registry import learner_of, word_for
from jaxtune.search.checked_sampler import CheckedSampler
from jaxtune.search.checked_scheduler import CheckedScheduler
from jaxtune.search.resolve import can_learn_in, is_auto, resolve_search
from jaxtune.setup import resuming
from jaxtune.setup.budget import first_trials, without_budget
from jaxtune.setup.draws import Draws, count_trials, first_draws
from jaxtune.setup.earlier_runs import with_earlier_runs
from jaxtune.setup.evaluations import cheap_interval_for, with_eval_every
from jaxtune.setup.first_agent import FirstAgent, with_first_agent
from jaxtune.setup.inherited import given_keys, with_inherited
from jaxtune.setup.job import Sizes
from jaxtune.setup.spec import Spec, is_unspent
from jaxtune.setup.task_digest import Task
from jaxtune.setup.waves import extended_waves, stored_waves
from jaxtune.setup.written_hparams import OfLearner, written_hparams
from jaxtune.space.search_space import SearchSpace
from jaxtune.store import upgrades
from jaxtune.store.folder import CONFIG, stored_status
from jaxtune.store.manifest import BudgetNotes, Conventions, Manifest, Origin
from jaxtune.task.checks import Masking, check_before_training
from jaxtune.task.declarations import Written
from jaxtune.task.task_groups import TaskGroup, on_task, set_up_tasks, with_named_tasks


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
        written, learner = _with_learner(_with_anchored_paths(written, source.folder))
        written = with_named_tasks(written, source.folder)
        declared = by_name(learner.hyperparameters)
        given, accepts = given_keys(written, declared), written.run.accept_changes
        written, removed = with_inherited(written, declared, stored) if stored else (written, [])
        written, agent = with_first_agent(written, learner, source.folder, stored, out)
        conventions = _conventions_for(stored, agent)

        own, of_env = written_hparams(written, learner, agent, conventions, stored)
        if not of_env.names:  # too many are refused before an environment is made
            count_trials(written, SearchSpace(learner.hyperparameters, *own))
        task, before = Task(written, source.folder, learner, own, of_env), stored and stored["task"]
        changed = task.changes_since(before) if before else []
        resuming.refuse_another_task(changed, accepts)  # or its checks would hide the cause
        masking = Masking(written.mask_actions, takes_masks(learner), conventions.mask_sources)
        check = partial(
            check_before_training, run=written.run, is_resumed=bool(stored), masking=masking
        )
        twins = stored["twins"] if stored else None
        written, tasks = set_up_tasks(written, source.folder, check, of_env, twins)
        task.begin(before)

        space = _space_of(written, learner, tasks.groups, own, of_env, agent)
        experiment = _filled(written, source, space, first_trials(written, space, budget, stored))
        experiment, earlier, warnings = with_earlier_runs(experiment, space, source.folder, stored)
        cheap_interval = cheap_interval_for(experiment, tasks.groups)
        experiment, sampler, scheduler = resolve_search(experiment, space, earlier, cheap_interval)
        experiment = with_eval_every(experiment, scheduler, cheap_interval)
        waves = _waves_of(experiment, space, sampler, scheduler, budget, stored) if stored else None
        files = references.file_digests(as_data(experiment))
        files |= {resuming.FIRST_AGENT: agent.digest} if agent else {}
        origin = _origin(stored, files, task, given, removed, tasks.twins)
        parts = tasks.groups, tasks.lines, space, sampler, scheduler, Draws([], {}), waves, agent
        warnings = tasks.warnings + warnings
        spec = Spec(experiment, learner, *parts, budget, conventions, origin, warnings, stored)

        if stored:
            resuming.refuse_other_settings(stored, spec)
            changed += resuming.changed_files(stored, spec)
            resuming.refuse_another_task(changed, accepts)
            changed += task.changes_to_the_search(before) if before else []
            for note in resuming.notes_on(changed, removed) + tasks.lasting:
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
            if isinstance(value, Algorithm):
                return value.model_copy(update={"type": references.anchored(value.type, folder)})
            if isinstance(value, dict):
                return {name: anchor(item, name) for name, item in value.items()}
            if isinstance(value, list):
                return [anchor(item, nth) for nth, item in enumerate(value)]
            return references.anchored(value, folder)

    given = experiment.model_fields_set  # which must stay so, as some defaults depend on it
    keys = [key for key in ("algo", "hparams", "include", "search", "scheduler") if key in given]
    return experiment.model_copy(
        update={key: anchor(getattr(experiment, key), key) for key in keys}
    )


def _with_learner(experiment: Experiment) -> tuple[Experiment, type[Learner]]:
    with under("algo"):
        learner = learner_of(references.resolve(experiment.algo))
    changes = {"algo": word_for(learner) or experiment.algo}
    # `mask_actions` may also be written under `hparams`, as it is a choice of MaskablePPO's.
    key, hparams = "mask_actions", dict(experiment.hparams)
    if key in hparams and key not in by_name(learner.hyperparameters):
        with under("hparams"):
            if key in experiment.model_fields_set:
                raise ConfigError("is also set at the top of the experiment. Remove one.", (key,))
            checked = parse_experiment({"env": "any", "total_steps": 1, key: hparams.pop(key)})
        changes |= {"hparams": hparams, key: checked.mask_actions}
    return experiment.model_copy(update=changes), learner


def _conventions_for(stored: Manifest | None, agent: FirstAgent | None) -> Conventions:
    """A first agent's actions must go on meaning what they did."""
    conventions = upgrades.conventions_of(stored)
    if agent and not Spaces.from_data(agent.notes).rescaled:
        return replace(conventions, rescales_actions=False)
    return conventions


def _space_of(
    experiment: Experiment,
    learner: type[Learner],
    groups: list[TaskGroup],
    own: OfLearner,
    of_env: Written,
    agent: FirstAgent | None,
) -> SearchSpace:
    """The learner's hyperparameters and the environment's, checked against both."""
    include = [a | b for a, b in zip(own.include, of_env.include, strict=True)]
    declarations = [*learner.hyperparameters, *groups[0].envs.declarations]
    space = SearchSpace(declarations, own.hparams | of_env.hparams, include)
    for tasks, total_steps, envs in groups:
        env = envs.fixed
        with on_task(experiment, tasks[0]):
            if agent:
                agent.check(space, env)
            agents = Policies.of(env.agent_axis).agents
            check_learner(learner, space, env.spaces, total_steps, agents, bool(env.teams))
    actions = (group.envs.fixed.spaces.action for group in groups)
    space.refuse_settings_without_effect(any(isinstance(action, Box) for action in actions))
    return space


def _filled(experiment: Experiment, source: Source, space: SearchSpace, trials: int) -> Experiment:
    if experiment.run.tensorboard and not importlib.util.find_spec("tensorboardX"):
        problem = 'tensorboardX is not installed. In the clone, run: pip install ".[tensorboard]"'
        raise ConfigError(problem, ("run", "tensorboard"))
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


def _origin(
    stored: Manifest | None,
    files: dict[str, str],
    task: Task,
    given: list[str],
    removed: list[str],
    twins: dict[str, str],
) -> Origin:
    """The code as it is now, and the rest as the run began. A `removed` key stays as it was."""
    return Origin(
        began_in=stored["began_in"] if stored else upgrades.FORMAT,
        files=files,
        task=task.as_data(),
        given=[key for key in stored["given"] if key not in removed] if stored else given,
        old_defaults=[*stored["old_defaults"], *removed] if stored else [],
        accepted=list(stored["accepted"]) if stored else [],
        twins=twins,
    )
