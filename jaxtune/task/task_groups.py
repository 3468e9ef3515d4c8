"""Setting up each of an experiment's tasks, and finding those that can share a program."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from jaxtune.config.compared_settings import env_text, name_of
from jaxtune.config.schema import Experiment, TaskSpec
from jaxtune.config.writing import as_data
from jaxtune.core.errors import ConfigError, under, warn
from jaxtune.core.text import brief
from jaxtune.envs.opponents import TrainedOpponent
from jaxtune.task.compiling import Compiling
from jaxtune.task.declarations import Written
from jaxtune.task.env_specs import located
from jaxtune.task.environments import Check, Environments, scoring_on, set_up, training_on


class TaskGroup(NamedTuple):
    """The `tasks`, by their numbers, whose members train in one program on these `envs`."""

    tasks: tuple[int, ...]
    total_steps: int
    envs: Environments


class TaskGroups(NamedTuple):
    """All of an experiment's. One `env` makes one group. The rest is as in `Compiling`."""

    groups: list[TaskGroup]
    warnings: list[str]
    twins: dict[str, str]
    lines: list[str]
    lasting: list[str]


@contextmanager
def on_task(experiment: Experiment, nth: int) -> Iterator[None]:
    """Say in a ConfigError which task it is about, if the experiment has tasks."""
    try:
        yield
    except ConfigError as error:
        if experiment.tasks and error.key[:1] == ("env",):
            error.key = ("tasks", nth, *error.key)
        elif experiment.tasks:
            error.problem = f"on the task {brief(experiment.tasks[nth].name)}, {error.problem}"
        raise


def with_named_tasks(experiment: Experiment, folder: Path) -> Experiment:
    """With each task's name and its environment's path filled in."""
    if not experiment.tasks:
        return experiment
    tasks, other = [], experiment.eval.env
    for nth, task in enumerate(experiment.tasks):
        with under("tasks", nth, "env"):
            tasks.append(task.model_copy(update={"env": located(task.env, folder)}))
    tasks = [x.model_copy(update={"name": n}) for x, n in zip(tasks, _names(tasks), strict=True)]
    with under("eval", "env"):
        scoring = experiment.eval.model_copy(update={"env": other and located(other, folder)})
    total = experiment.total_steps
    if all(task.total_steps for task in tasks) and total != max(experiment.steps_by_task):
        warn("total_steps has no effect, as each task has its own. Remove it.")
        total = max(experiment.steps_by_task)
    return experiment.model_copy(update={"tasks": tasks, "eval": scoring, "total_steps": total})


def _names(tasks: Sequence[TaskSpec]) -> list[str]:
    """By default its environment's, with as much of its settings as tells it from the others."""
    given = Counter(task.name for task in tasks)
    for nth, task in enumerate(tasks):
        if task.name is not None and (given[task.name] > 1 or not task.name.strip()):
            raise ConfigError("give each task a name of its own.", ("tasks", nth, "name"))
    envs = [as_data(task.env) for task in tasks]
    names = [task.name or name_of(env["id"]) for task, env in zip(tasks, envs, strict=True)]
    for fuller in (lambda nth: env_text(envs[nth]), lambda nth: f"{env_text(envs[nth])} #{nth}"):
        counts = Counter(names)
        names = [
            name if counts[name] == 1 or tasks[nth].name else fuller(nth)
            for nth, name in enumerate(names)
        ]
    return names


def set_up_tasks(
    experiment: Experiment,
    folder: Path,
    check: Check,
    written: Written,
    twins: Mapping[str, str] | None,
    opponent: TrainedOpponent | None,
    needs_global_state: bool,
) -> tuple[Experiment, TaskGroups]:
    """As `set_up`, for each task. `twins` are those of the run that this one resumes.

    What follows from a task's environment, such as its time limit, is not filled in for all.
    """
    found, each = TaskGroups([], [], {}, [], []), list[tuple[Experiment, Environments]]()
    for nth, own in enumerate(experiment.on_each_task()):
        task = f"tasks.{nth}." if experiment.tasks else ""
        before = twins and {k.removeprefix(task): x for k, x in twins.items() if k.startswith(task)}
        compiling = Compiling(experiment.run.compile_env, before, task, needs_global_state)
        with on_task(experiment, nth):
            own, envs = set_up(own, folder, check, written, compiling, opponent, twins is not None)
            _check_hparams_agree(envs, each[0][1] if each else envs, written)
        each.append((own, envs))
        found.twins.update({task + key: digest for key, digest in compiling.twins.items()})
        found.warnings.extend(envs.warnings)
        found.lines.extend(compiling.lines)
        found.lasting.extend(compiling.lasting)
    for tasks in _alike(each):
        if envs_of_all := _shared([each[nth] for nth in tasks], written, opponent):
            found.groups.append(TaskGroup(tasks, each[tasks[0]][0].total_steps, envs_of_all))
        else:
            found.groups.extend(TaskGroup((x,), each[x][0].total_steps, each[x][1]) for x in tasks)
    return experiment if experiment.tasks else each[0][0], found


def _check_hparams_agree(envs: Environments, first: Environments, written: Written) -> None:
    """One config must mean the same on all tasks."""
    for ours, theirs in zip(envs.declarations, first.declarations, strict=True):
        if (ours.kind, ours.type) != (theirs.kind, theirs.type):
            problem = "it has another type than on the first task, or sets a shape on only one."
            raise ConfigError(f"{problem} Search it on tasks that agree.", ("hparams", ours.name))
        if written.is_left_out(ours.name) and ours.default != theirs.default:
            problem = "some trials leave it out, and its fixed value differs from the first task's."
            mend = "Give it under hparams, and in each entry of include."
            raise ConfigError(f"{problem} {mend}", ("hparams", ours.name))


def _alike(each: Sequence[tuple[Experiment, Environments]]) -> list[tuple[int, ...]]:
    """The tasks that differ in nothing but their params, and what policies cannot see."""
    groups: dict[str, list[list[int]]] = {}
    for nth, (own, envs) in enumerate(each):
        env, spaces, spec = envs.fixed, envs.fixed.spaces, envs.runtime.spec
        made = _by_identity([spec.id, spec.kwargs, spec.teams])
        settings = made, own.total_steps, env.max_steps, env.teams, spaces.masked, spaces.are_bytes
        rivals = groups.setdefault(repr(settings), [])
        if group := next((x for x in rivals if each[x[0]][1].fixed.spaces.suits(spaces)), None):
            group.append(nth)
        else:
            rivals.append([nth])
    return sorted(tuple(group) for rivals in groups.values() for group in rivals)


def _by_identity(value: object) -> object:
    """Plain data, with each object's id in its place."""
    if isinstance(value, dict | list | tuple):
        return [*map(_by_identity, value.items() if isinstance(value, dict) else value)]
    return value if isinstance(value, str | int | float | None) else id(value)


def _shared(
    tasks: Sequence[tuple[Experiment, Environments]],
    written: Written,
    opponent: TrainedOpponent | None,
) -> Environments | None:
    """Those that serve all of these tasks, if their params can be traced."""
    (experiment, envs), others = tasks[0], [envs.runtime for _, envs in tasks[1:]]
    if not others or experiment.eval.env:
        return None
    fixed = envs.runtime.shared_with(others, Written({}, []))
    varied = envs.runtime.shared_with(others, written) if written.names else fixed
    if not fixed or not varied:
        return None
    return envs._replace(
        for_structure=lambda structure: training_on(varied(structure), experiment, opponent),
        scoring=scoring_on(fixed({}), experiment, opponent),
    )
