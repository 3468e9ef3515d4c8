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
from jaxtune.search.resolve import is_auto, resolve_search
from jaxtune.setup import resuming
from jaxtune.setup.budget import first_trials, without_budget
from jaxtune.setup.draws import Draws, count_trials, first_draws
from jaxtune.setup.earlier_runs import with_earlier_runs
from jaxtune.setup.evaluations import cheap_interval_for, with_eval_every
from jaxtune.setup.first_agent import FirstAgent, with_first_agent
from jaxtune.setup.inherited import given_keys, with_inherited
from jaxtune.setup.job import Sizes
from jaxtune.setup.spec import Spec, with_sizes
from jaxtune.setup.task_digest import Task
from jaxtune.setup.written_hparams import OfLearner, written_hparams
from jaxtune.space.search_space import SearchSpace
from jaxtune.store import upgrades
from jaxtune.store.manifest import Conventions, Manifest, Origin
from jaxtune.task.checks import Masking, check_before_training
from jaxtune.task.compiling import Compiling
from jaxtune.task.declarations import Written
from jaxtune.task.environments import Environments, set_up


def resolve(source: Source, stored: Manifest | None = None, out: Path | None = None) -> Spec:
    """Raises ConfigError for anything that would make the run fail or mislead.

    `stored` is the manifest of the run in `out`, which this one resumes.
    """
    with source.locating_errors():
        written, budget = without_budget(parse_experiment(source.data), stored)
        written, learner = _with_learner(_with_anchored_paths(written, source.folder))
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
        compiling = Compiling(written.run.compile_env, stored and stored["twins"])
        written, envs = set_up(written, source.folder, check, of_env, compiling, bool(stored))
        task.begin(before)

        space = _space_of(written, learner, envs, own, of_env, agent)
        experiment = _filled(written, source, space, first_trials(written, space, budget, stored))
        experiment, earlier, warnings = with_earlier_runs(experiment, space, source.folder, stored)
        cheap_interval = cheap_interval_for(experiment, envs.scoring)
        experiment, sampler, scheduler = resolve_search(experiment, space, earlier, cheap_interval)
        experiment = with_eval_every(experiment, scheduler, cheap_interval)
        files = references.file_digests(as_data(experiment))
        files |= {resuming.FIRST_AGENT: agent.digest} if agent else {}
        origin = _origin(stored, files, task, given, removed, compiling.twins)
        parts = space, sampler, scheduler, Draws([], {}), agent, budget, conventions, origin
        spec = Spec(experiment, learner, envs, *parts, envs.warnings + warnings, stored)

        if stored:
            resuming.refuse_other_settings(stored, spec)
            changed += resuming.changed_files(stored, spec)
            resuming.refuse_another_task(changed, accepts)
            changed += task.changes_to_the_search(before) if before else []
            for note in resuming.notes_on(changed, removed) + compiling.lasting:
                warn(note)
                origin["accepted"].append(note)
        return _drawn(replace(spec, warnings=[*dict.fromkeys(spec.warnings + origin["accepted"])]))


def with_another_search_size(spec: Spec, sizes: Sizes) -> Spec:
    """The spec of a run that has not begun, with its sampler made and drawn again for `sizes`."""
    # Only `auto` takes no wave to mean that all trials are drawn at once.
    needs_waves = len(sizes.drawn) > 1 or not is_auto(spec.experiment.search)
    sized = with_sizes(spec.experiment, sizes, spec.sampler.uses_history and needs_waves)
    experiment, sampler, scheduler = resolve_search(sized, spec.space, spec.sampler.earlier)
    return _drawn(replace(spec, experiment=experiment, sampler=sampler, scheduler=scheduler))


def _drawn(spec: Spec) -> Spec:
    trials = sum(spec.sizes.drawn)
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
            checked = parse_experiment({"env": None, "total_steps": 1, key: hparams.pop(key)})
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
    envs: Environments,
    own: OfLearner,
    of_env: Written,
    agent: FirstAgent | None,
) -> SearchSpace:
    """The learner's hyperparameters and the environment's, checked against both."""
    env, include = envs.fixed, [a | b for a, b in zip(own.include, of_env.include, strict=True)]
    declarations = [*learner.hyperparameters, *envs.declarations]
    space = SearchSpace(declarations, own.hparams | of_env.hparams, include)
    if agent:
        agent.check(space, env)
    agents = Policies.of(env.agent_axis).agents
    check_learner(learner, space, env.spaces, experiment.total_steps, agents, bool(env.teams))
    space.refuse_settings_without_effect(isinstance(env.spaces.action, Box))
    return space


def _filled(experiment: Experiment, source: Source, space: SearchSpace, trials: int) -> Experiment:
    if experiment.run.tensorboard and not importlib.util.find_spec("tensorboardX"):
        problem = 'tensorboardX is not installed. In the clone, run: pip install ".[tensorboard]"'
        raise ConfigError(problem, ("run", "tensorboard"))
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
