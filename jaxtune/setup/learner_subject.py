"""Making and checking an experiment's learner, its environments and the agents that it names."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from jaxtune.config import references
from jaxtune.config.schema import Experiment, parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import objects_in
from jaxtune.core.errors import ConfigError, under
from jaxtune.core.hyperparameters import by_name
from jaxtune.engine.policies import Policies
from jaxtune.envs.agents import agents_of
from jaxtune.envs.opponents import BUILT_IN
from jaxtune.envs.spaces import Box, Spaces
from jaxtune.learners.in_experiment import check_learner, may_take_global_state
from jaxtune.learners.protocol import Learner, takes_masks
from jaxtune.learners.registry import learner_of, word_for
from jaxtune.results.opponent import SavedOpponent, saved_opponent
from jaxtune.setup import resuming
from jaxtune.setup.draws import count_trials
from jaxtune.setup.evaluations import cheap_interval_for
from jaxtune.setup.inherited import given_keys, with_inherited
from jaxtune.setup.learner_spec import LearnerSpec
from jaxtune.setup.pretrained_agent import PretrainedAgent, with_pretrained_agent
from jaxtune.setup.subject import Subject
from jaxtune.setup.task_digest import TaskDigest
from jaxtune.setup.written_hparams import OfLearner, written_hparams
from jaxtune.space.search_space import SearchSpace
from jaxtune.store import upgrades
from jaxtune.store.folder import located_run
from jaxtune.store.manifest import FIRST_AGENTS_DIGEST, OPPONENTS_DIGEST, Conventions, Manifest
from jaxtune.task.checks import Masking, check_before_training
from jaxtune.task.declarations import Written
from jaxtune.task.task_groups import TaskGroup, on_task, set_up_tasks, with_named_tasks


def learner_subject(
    written: Experiment, source: Source, stored: Manifest | None, out: Path | None
) -> Subject:
    written, learner = _with_learner(written)
    written = with_named_tasks(written, source.folder)
    declared = by_name(learner.hyperparameters)
    given = given_keys(written, declared)
    written, removed = with_inherited(written, declared, stored) if stored else (written, [])
    written, agent = with_pretrained_agent(written, learner, source.folder, stored, out)
    written, opponent = _with_opponent(written, source.folder, stored, out)
    conventions = _conventions_for(stored, agent)

    own, of_env = written_hparams(written, learner, agent, conventions, stored)
    learners_space = SearchSpace(learner.hyperparameters, *own)
    if not of_env.names:  # too many are refused before an environment is made
        count_trials(written, learners_space)
    task = TaskDigest.of_learner(
        written, source.folder, learner, own, of_env, opponent.trained.code if opponent else ()
    )
    changed = resuming.changes_to(task, stored, written.run.accept_changes)
    masking = Masking(written.mask_actions, takes_masks(learner), conventions.mask_sources)
    check = partial(
        check_before_training, run=written.run, is_resumed=bool(stored), masking=masking
    )
    twins = stored["twins"] if stored else None
    is_central = may_take_global_state(learner, learners_space)
    written, tasks = set_up_tasks(
        written, source.folder, check, of_env, twins, opponent, is_central
    )
    task.begin(stored["task"] if stored else None)

    agents = {FIRST_AGENTS_DIGEST: agent, OPPONENTS_DIGEST: opponent}
    return Subject(
        experiment=written,
        spec=partial(
            LearnerSpec,
            learner=learner,
            groups=tasks.groups,
            pretrained_agent=agent,
            opponent=opponent,
        ),
        space=_space_of(written, learner, tasks.groups, own, of_env, agent),
        conventions=conventions,
        task=task,
        changed=changed,
        given=given,
        removed=removed,
        warnings=tasks.warnings,
        agents={name: each.copy.digest for name, each in agents.items() if each},
        cheap_interval=cheap_interval_for(written, tasks.groups),
        twins=tasks.twins,
        lines=[*tasks.lines, *(_stand_ins(opponent, tasks.groups) if opponent else ())],
        lasting=tasks.lasting,
    )


def _stand_ins(opponent: SavedOpponent, groups: list[TaskGroup]) -> list[str]:
    """A line for each team that another team's policy plays, as only the user knows their roles."""
    lines = {}
    for env in (group.envs.scoring.env for group in groups):
        for team, agents in agents_of(env.teams).items():
            is_opposing = env.opponents and agents[0] in env.opponents.agents
            if is_opposing and (source := opponent.source_of(team)) != team:
                lines[team] = (
                    f"eval.opponent has no policy for {team}, so its {source} plays {team}."
                )
    return [*lines.values()]


def _with_opponent(
    experiment: Experiment, start: Path, stored: Manifest | None, out: Path | None
) -> tuple[Experiment, SavedOpponent | None]:
    """With the absolute path of any run in `eval.opponent`, and that run's agent."""
    if (written := experiment.eval.opponent) is None or written in BUILT_IN:
        return experiment, None
    before = stored["experiment"]["eval"]["opponent"] if stored else None
    path = located_run(written, start, None if before in BUILT_IN else before)
    settings = experiment.eval.model_copy(update={"opponent": path})
    copies_in = [out, start] if stored and out else [start]
    opponent = saved_opponent(settings, copies_in, objects_in(experiment))
    return experiment.model_copy(update={"eval": settings}), opponent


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


def _conventions_for(stored: Manifest | None, agent: PretrainedAgent | None) -> Conventions:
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
    agent: PretrainedAgent | None,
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
