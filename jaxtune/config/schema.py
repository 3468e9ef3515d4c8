"""The keys of an experiment. Hyperparameters are checked apart, against their learner."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field

from jaxtune.config.function_keys import refuse_what_a_function_lacks
from jaxtune.config.metrics import Constraint, to_constraints, to_metric, to_metrics
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import shown, to_bool, to_bytes, to_float, to_int, to_seconds
from jaxtune.core.sections import (
    Count,
    Number,
    Section,
    Steps,
    Switch,
    Table,
    as_written_if,
    auto_or,
    listed,
    one_of,
    or_empty,
    parse_section,
    whole,
)
from jaxtune.envs.opponents import BUILT_IN

MOST_MEMBERS, _MOST_TASKS = 1_000_000, 500
_AN_ENV = "An id such as CartPole-v1, or {id, kwargs, params}."
_NOT_IN_A_NAME = r"[/\\:\x00-\x1f\x7f]"
_Duration = Annotated[str, BeforeValidator(as_written_if(to_seconds))]

T = TypeVar("T")


def _key(default: T, description: str) -> T:
    return Field(default=default, description=description)


def default_name(file_stem: str) -> str:
    """The name of an experiment that gives none."""
    name = re.sub(_NOT_IN_A_NAME, "-", file_stem).encode(errors="replace")
    return name[:200].decode(errors="ignore").strip() or "sweep"


def _folder_name(written: object) -> str:
    name = str(written).strip() if isinstance(written, str | int | float) else ""
    if not name or re.search(_NOT_IN_A_NAME, name) or len(name.encode()) > 200:
        raise ConfigError(
            f"{shown(written)} cannot name a folder. Use up to 200 bytes, without / \\ or :."
        )
    return name


def _short_for(key: str) -> BeforeValidator:
    """Lets a section be written as the value of that `key` alone."""
    return BeforeValidator(lambda x: x if isinstance(x, Mapping) else {key: x})


class Wrapper(Section):
    id: object = Field(description="A wrapper's class, as module:object or file.py:object.")
    kwargs: Table = _key({}, "Its arguments after the environment.")


_Wrappers = Annotated[list[Annotated[Wrapper, _short_for("id")]], BeforeValidator(listed)]


class EnvSpec(Section):
    id: object = Field(
        description="An id such as CartPole-v1, or an environment as file.py:object."
    )
    kwargs: Table = _key({}, "Arguments of its constructor.")
    params: Table = _key({}, "Changes to a JAX environment's parameters.")
    wrappers: _Wrappers | None = _key(
        None, "Put round a Gymnasium environment, innermost first: module:Class, or {id, kwargs}."
    )
    teams: Table = _key({}, "A PettingZoo environment's agents, as lists under their teams' names.")


class OtherEnv(EnvSpec):
    id: object = _key(None, "Without one, the same environment, with changes.")


def _run_folder(written: object) -> str:
    path = getattr(written, "path", written)  # of a Result
    if isinstance(path, bool) or not isinstance(path, str | int | os.PathLike) or path == "":
        raise ConfigError(f"expected the path of a run folder, got {shown(written)}.")
    return str(path)


def _opponent(written: object) -> str:
    word = str(written).strip().lower()
    return word if isinstance(written, str) and word in BUILT_IN else _run_folder(written)


class Eval(Section):
    every: Steps | None = _key(
        None, "Steps between evaluations. By default, a tenth of the run, or more if costly."
    )
    episodes: Count = _key(16, "Episodes behind each score.")
    deterministic: Switch = _key(True, "Take the likeliest action.")
    metric: Annotated[str, BeforeValidator(to_metric)] = _key(
        "return", "What is measured of an episode: return, length, info.<key>."
    )
    aggregate: Annotated[str, one_of("mean", "median", "iqm", "min", "max")] = _key(
        "mean", "From episodes to a score: mean, median, iqm, min or max."
    )
    mode: Annotated[str, one_of("max", "min")] = _key(
        "max", "Whether a higher (max) or a lower (min) score is better."
    )
    rank_by: Annotated[str, one_of("curve", "last")] | None = _key(
        None, "Rank by the whole learning curve, or by the last score, as PBT does by default."
    )
    record: Annotated[list[str], BeforeValidator(to_metrics)] = _key(
        [], "Further metrics, whose means become columns: return, length, info.<key>."
    )
    constraints: Annotated[dict[str, Constraint], BeforeValidator(to_constraints)] = _key(
        {}, "Bounds on the means of metrics, as {info.cost: {max: 0.02}}. They are recorded too."
    )
    max_steps: Count | None = _key(
        None, "Cut episodes here. By default, the environment's limit or 10,000."
    )
    env: Annotated[OtherEnv, _short_for("id")] | None = _key(
        None, "Another environment to score on."
    )
    opponent: Annotated[str, BeforeValidator(_opponent)] | None = _key(
        None, "With many agents, who plays the other teams: random, scripted or a run folder."
    )

    @property
    def recorded(self) -> tuple[str, ...]:
        """The constrained metrics, and then the others."""
        return tuple(dict.fromkeys([*sorted(self.constraints), *self.record]))

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The keys of the info that are scored or recorded."""
        keys = (metric.partition(".")[2] for metric in (self.metric, *self.recorded))
        return tuple(dict.fromkeys(filter(None, keys)))


class Stop(Section):
    time: _Duration | None = _key(None, "Finish after this long, such as 30m.")
    score: Number | None = _key(None, "Finish when a trial reaches this score.")


class Run(Section):
    devices: Annotated[int | str, auto_or(whole(1).func)] = _key(
        "auto", "How many of this machine's devices to use; auto is all."
    )
    plan: Annotated[str, one_of("auto", "blocks", "vmap")] = _key(
        "auto", "blocks suits a CPU and vmap an accelerator; auto picks."
    )
    kernels: Annotated[str, one_of("auto", "native", "xla")] = _key(
        "auto",
        "A CPU's kernels. native ones need a C++ compiler; auto takes them if it can.",
    )
    max_memory: Annotated[str, auto_or(as_written_if(to_bytes))] = _key(
        "auto", "Memory for the population, such as 2GB; members that do not fit wait their turn."
    )
    checkpoint_every: _Duration = _key("60s", "Time between checkpoints.")
    deterministic: Switch = _key(
        False, "Ask XLA for GPU results that repeat, at some cost in speed."
    )
    report: Switch = _key(True, "Write report.html, and keep it current while the run goes.")
    tensorboard: Switch = _key(False, "Write curves for TensorBoard.")
    tracker: Annotated[str, one_of("wandb", "mlflow")] | None = _key(
        None, "Send the trials, the winner and the report to wandb or mlflow."
    )
    compile_env: Annotated[bool | str, auto_or(to_bool)] = _key(
        "auto", "Compile a Gymnasium environment's own Python; auto, if it gives the same task."
    )
    process_per_env: Annotated[bool | str, auto_or(to_bool)] = _key(
        "auto", "A process for each copy of a Gymnasium environment; auto, if they disturb others."
    )
    env_timeout: _Duration = _key(
        "60s", "A Gymnasium environment that takes longer over a call has hung."
    )
    accept_changes: Switch = _key(
        False, "Resume although the task's code or data has changed. The results then say so."
    )


class Algorithm(Section):
    """A sampler or a scheduler. Its further keys are its own, and are checked as it is made."""

    model_config = ConfigDict(extra="allow")

    type: object = Field(description="Choose halving, pbt, pb2, mfpbt or your own file.py:object.")

    @property
    def settings(self) -> dict[str, object]:
        return self.model_extra or {}


def _not_grid(written: object) -> object:
    if str(written).lower() == "grid":
        raise ConfigError("a grid is set under hparams, as {grid: [...]}. Remove this key.")
    return written


def _wave(written: object) -> object:
    sizes = [to_int(size) for size in listed(written)]
    if not sizes or not all(1 <= size < 2**31 for size in sizes):
        raise ConfigError(f"expected a number of trials, or a list of those, got {shown(written)}.")
    return sizes if isinstance(written, list | tuple) else sizes[0]


def _run_folders(written: object) -> list[str]:
    return [*map(_run_folder, listed(written))]


class Search(Algorithm):
    type: Annotated[object, BeforeValidator(_not_grid)] = _key(
        "auto", "auto, sobol, random, tpe or gp, or your own as file.py:object."
    )
    wave: Annotated[int | list[int], BeforeValidator(_wave)] | None = _key(
        None, "Where the search learns, the trials that are drawn together, or a list of those."
    )
    warm_start: Annotated[list[str], BeforeValidator(_run_folders)] | None = _key(
        None, "Earlier run folders, whose scores the search learns from without retraining them."
    )

    @property
    def wave_sizes(self) -> list[int]:
        """The last one repeats. It is empty if all trials are drawn at once."""
        return [self.wave] if isinstance(self.wave, int) else self.wave or []


class InitFrom(Section):
    run: Annotated[str, BeforeValidator(_run_folder)] = Field(description="A run folder.")
    trial: Annotated[int, whole(0)] | None = _key(None, "The agent's trial; by default the best.")
    seed: Annotated[int, whole(0)] | None = _key(None, "The agent's seed; by default the best.")
    task: str | int | None = _key(None, "The agent's task, if that run has several.")


class Validation(Section):
    top: Count = _key(3, "The leading trials that are retrained.")
    seeds: Annotated[int, whole(2, 10_000)] = _key(5, "Unused seeds that each is retrained on.")


class Race(Section):
    retrainings: Annotated[int, whole(4, 100_000)] = Field(
        description="In place of top and seeds: a race among the leaders, of at most this many."
    )


Validate = Validation | Race | Literal["auto"] | None


def _validation(written: object) -> Validate:
    if isinstance(written, Mapping):
        if "retrainings" not in written:
            return parse_section(Validation, written)
        if written.keys() & Validation.model_fields:
            raise ConfigError("a race chooses top and seeds itself. Give those, or retrainings.")
        return parse_section(Race, written)
    word = str(written).strip().lower()
    if word not in ("auto", "true", "none", "false"):
        raise ConfigError(f"expected auto, null or {{top: 3, seeds: 5}}, got {shown(written)}.")
    return "auto" if word in ("auto", "true") else None


def _team_names(written: object) -> list[str]:
    names = listed(written)
    if not names or not all(isinstance(name, str | int) for name in names):
        raise ConfigError("expected at least one team's name, such as [red].")
    return [str(name) for name in names]


def _range(written: object) -> list[float]:
    ends = [*map(to_float, written)] if isinstance(written, list | tuple) else []
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ConfigError(f"expected [low, high], with low below high, got {shown(written)}.")
    return ends


class TaskSpec(Section):
    env: Annotated[EnvSpec, _short_for("id")] = Field(description=_AN_ENV)
    name: Annotated[str, BeforeValidator(str)] | None = _key(
        None, "In tables, and for task=. By default, its environment's."
    )
    total_steps: Steps | None = _key(None, "By default, the experiment's.")
    range: Annotated[list[float], BeforeValidator(_range)] | None = _key(
        None, "[low, high]: the scores that count as 0 and 1. By default, from the trials' scores."
    )


def _tasks(written: object) -> object:
    if not isinstance(written, list | tuple) or not written:
        raise ConfigError(
            f"expected a list such as [CartPole-v1, Acrobot-v1], got {shown(written)}."
        )
    if len(written) > _MOST_TASKS:
        raise ConfigError(f"lists {len(written):,} tasks, and the limit is {_MOST_TASKS}.")
    return written


_Tasks = Annotated[list[Annotated[TaskSpec, _short_for("env")]], BeforeValidator(_tasks)]


class Experiment(Section):
    name: Annotated[str, BeforeValidator(_folder_name)] | None = _key(
        None, "Names the run folder. By default, the file's name."
    )
    env: Annotated[EnvSpec, _short_for("id")] | None = _key(None, _AN_ENV)
    tasks: _Tasks | None = _key(
        None, "In place of env: one config for all these, each an id or {env, total_steps, range}."
    )
    algo: object = _key("ppo", "ppo, a2c, dqn, sac, or a learner as file.py:object.")
    train: object = _key(
        None, "In place of env and algo: a whole training function, as file.py:function."
    )
    policies: Annotated[str, one_of("independent", "team", "shared")] | None = _key(
        None, "With many agents, who shares weights: independent, team, shared."
    )
    train_teams: Annotated[list[str], BeforeValidator(_team_names)] | None = _key(
        None, "The teams that learn, by default all. The first is scored."
    )
    mask_actions: Annotated[bool | str, auto_or(to_bool)] = _key(
        "auto", "Allow only the actions in the environment's mask; auto does if it offers one."
    )
    total_steps: Steps = Field(description="Environment steps for each member, such as 100_000.")
    trials: Annotated[int, whole(0, MOST_MEMBERS)] | None = _key(
        None, "Configs to try, besides the included ones. By default, 32 draws, or the grid."
    )
    budget: _Duration | None = _key(
        None, "In place of trials: the time for the whole run, such as 10m."
    )
    seeds: Annotated[int, whole(1, MOST_MEMBERS)] = _key(1, "Members for each trial.")
    seed: Annotated[int, whole(0, 2**32 - 1)] = _key(0, "The root of all randomness.")
    space: Annotated[str, one_of("default")] | None = _key(
        None, "default: the learner's own search space, under hparams."
    )
    hparams: Table = _key(
        {}, "Fixed, searched and scheduled hyperparameters; under env, the environment's."
    )
    include: Annotated[list[Table], or_empty(list)] = _key(
        [], "Further configs, listed by hand; they come first."
    )
    init_from: Annotated[InitFrom, _short_for("run")] | None = _key(
        None, "Start from a trained agent: a run folder, or {run, trial, seed}."
    )
    search: Annotated[Search, _short_for("type")] = _key(
        Search(), "What draws the configs: auto, sobol, random, tpe, gp or your own."
    )
    scheduler: Annotated[Algorithm, _short_for("type")] | None = _key(
        None, "halving, pbt, pb2, mfpbt or your own; {type: ...} takes its settings."
    )
    eval: Eval = _key(Eval(), "How members are scored.")
    validation: Annotated[Validate, BeforeValidator(_validation)] = Field(
        default="auto",
        alias="validate",
        description="Retrain the leaders: auto, null, {retrainings} or {top, seeds}.",
    )
    stop: Stop = _key(Stop(), "When to finish early.")
    run: Run = _key(Run(), "How the work is laid out.")

    @property
    def steps_by_task(self) -> list[int]:
        """An `env` counts as one task."""
        if not self.tasks:
            return [self.total_steps]
        return [task.total_steps or self.total_steps for task in self.tasks]

    def on_each_task(self) -> list["Experiment"]:
        """As an experiment with one `env` for each."""
        if not self.tasks:
            return [self]
        return [
            self.model_copy(update={"env": task.env, "tasks": None, "total_steps": steps})
            for task, steps in zip(self.tasks, self.steps_by_task, strict=True)
        ]


def parse_experiment(written: object) -> Experiment:
    if isinstance(written, Mapping) and written.get("train") is not None:
        # Until the function is traced, 1 stands in for its steps.
        steps = {"total_steps": 1} if written.get("total_steps") is None else {}
        experiment = parse_section(Experiment, {"algo": None, **written, **steps})
        refuse_what_a_function_lacks(experiment)
        return experiment
    if isinstance(written, Mapping):
        written = _with_total_steps(written)
        if written.get("env") is None and written.get("tasks") is None:
            parse_section(Experiment, {"total_steps": 1, **written})  # a slip may be the cause
            raise ConfigError(f"is missing. {_AN_ENV}", ("env",))
    experiment = parse_section(Experiment, written)
    if experiment.env and experiment.tasks:
        raise ConfigError("stands in place of env. Remove one of the two.", ("tasks",))
    return experiment


def _with_total_steps(written: Mapping[str, object]) -> Mapping[str, object]:
    """Where all tasks have steps of their own, it is the longest one's by default."""
    if written.get("tasks") is None or written.get("total_steps") is not None:
        return written
    own = [
        x.total_steps for x in parse_section(Experiment, {**written, "total_steps": 1}).tasks or ()
    ]
    return {**written, "total_steps": max(filter(None, own))} if all(own) else written
