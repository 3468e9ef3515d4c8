"""The keys of an experiment. Hyperparameters are checked apart, against their learner."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from jaxtune.errors import ConfigError, suggest, under
from jaxtune.parsing import shown, to_bool, to_bytes, to_float, to_int, to_option, to_seconds

MOST_MEMBERS = 1_000_000
SEARCHES = ("sobol", "random", "tpe", "gp")
_MOST_STEPS = 2**53
_NOT_IN_A_NAME = r"[/\\:\x00-\x1f\x7f]"

_KEY_MEANT = {
    "total_timesteps": "total_steps",
    "timesteps": "total_steps",
    "steps": "total_steps",
    "n_trials": "trials",
    "num_samples": "trials",
    "algorithm": "algo",
    "param_space": "hparams",
    "config": "hparams",
    "sampler": "search",
    "perturbation_interval": "interval",
    "quantile_fraction": "quantile",
    "perturbation_factors": "factors",
    "burn_in_period": "burn_in",
    "hyperparam_mutations": "mutate",
    "reduction_factor": "factor",
    "eta": "factor",
    "grace_period": "min_steps",
    "min_resource": "min_steps",
    "validation": "validate",
}


def _whole(low: int, high: int = 2**31 - 1) -> BeforeValidator:
    def parse(written: Any) -> int:
        number = to_int(written)
        if not low <= number <= high:
            raise ConfigError(f"must be from {low} to {high:,}, got {shown(written)}.")
        return number

    return BeforeValidator(parse)


def _one_of(*options: str) -> BeforeValidator:
    return BeforeValidator(partial(to_option, options=options))


def _auto_or(parse: Callable[[Any], Any]) -> BeforeValidator:
    return BeforeValidator(lambda x: "auto" if str(x).lower() == "auto" else parse(x))


def _as_written_if(parse: Callable[[Any], Any]) -> Callable[[Any], str]:
    def check(written: Any) -> str:
        parse(written)
        return str(written)

    return check


def default_name(file_stem: str) -> str:
    return (
        re.sub(_NOT_IN_A_NAME, "-", file_stem)
        .encode(errors="replace")[:200]
        .decode(errors="ignore")
        .strip()
        or "sweep"
    )


def _folder_name(written: Any) -> str:
    name = str(written).strip() if isinstance(written, str | int | float) else ""
    if not name or re.search(_NOT_IN_A_NAME, name) or len(name.encode()) > 200:
        raise ConfigError(
            f"{shown(written)} cannot name a folder. Use up to 200 bytes, without / \\ or :."
        )
    return name


def _or_empty(kind: type) -> BeforeValidator:
    """A key with nothing under it, as when all its lines are commented out."""
    return BeforeValidator(lambda written: kind() if written is None else written)


Count = Annotated[int, _whole(1)]
Steps = Annotated[int, _whole(1, _MOST_STEPS)]
Switch = Annotated[bool, BeforeValidator(to_bool)]
Table = Annotated[dict[Any, Any], _or_empty(dict)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        written = {} if written is None else written
        if not isinstance(written, Mapping):
            raise ConfigError(f"expected the keys {', '.join(known)}, got {shown(written)}.")
        for key in written:
            if key not in known:
                raise ConfigError(
                    f"unknown key. {suggest(_KEY_MEANT.get(key, key), known)}", (key,)
                )
        return written


S = TypeVar("S", bound=Section)


class EnvSpec(Section):
    id: Any = Field(description="An id such as CartPole-v1, or an environment as file.py:object.")
    kwargs: Table = Field(default={}, description="Arguments of its constructor.")
    params: Table = Field(default={}, description="Changes to a JAX environment's parameters.")


class OtherEnv(EnvSpec):
    id: Any = Field(default=None, description="Without one, the same environment, with changes.")


def _env_spec(written: Any) -> Any:
    return written if isinstance(written, Mapping) else {"id": written}


def _metric(written: Any) -> str:
    kind, dot, key = str(written).strip().partition(".")
    if kind.lower() == "info" and dot and key:
        return f"info.{key}"
    return to_option(written, ("return", "length", "info.<key>"))


class Eval(Section):
    every: Steps | None = Field(
        default=None, description="Steps between evaluations. By default, a tenth of the run."
    )
    episodes: Count = Field(default=16, description="Episodes behind each score.")
    deterministic: Switch = Field(default=True, description="Take the likeliest action.")
    metric: Annotated[str, BeforeValidator(_metric)] = Field(
        default="return", description="What is measured of an episode: return, length, info.<key>."
    )
    aggregate: Annotated[str, _one_of("mean", "median", "iqm", "min", "max")] = Field(
        default="mean", description="From episodes to a score: mean, median, iqm, min or max."
    )
    mode: Annotated[str, _one_of("max", "min")] = Field(
        default="max", description="Whether a higher (max) or a lower (min) score is better."
    )
    max_steps: Count | None = Field(
        default=None,
        description="Cut episodes here. By default, the environment's limit or 10,000.",
    )
    env: Annotated[OtherEnv, BeforeValidator(_env_spec)] | None = Field(
        default=None, description="Another environment to score on."
    )
    opponent: Annotated[str, _one_of("random", "scripted")] | None = Field(
        default=None, description="With many agents, who plays the other teams: random or scripted."
    )

    @property
    def figure(self) -> str | None:
        """The key of the info that is measured, if one is."""
        return self.metric.partition(".")[2] or None


class Stop(Section):
    time: Annotated[str, BeforeValidator(_as_written_if(to_seconds))] | None = Field(
        default=None, description="Finish after this long, such as 30m."
    )
    score: Annotated[float, BeforeValidator(to_float)] | None = Field(
        default=None, description="Finish when a trial reaches this score."
    )


class Run(Section):
    devices: Annotated[int | str, _auto_or(_whole(1).func)] = Field(
        default="auto",
        description="How many of this machine's devices to use; auto is all.",
    )
    plan: Annotated[str, _one_of("auto", "blocks", "vmap")] = Field(
        default="auto", description="blocks suits a CPU and vmap an accelerator; auto picks."
    )
    max_memory: Annotated[str, _auto_or(_as_written_if(to_bytes))] = Field(
        default="auto", description="Memory for the population, such as 2GB; beyond it, waves."
    )
    checkpoint_every: Annotated[str, BeforeValidator(_as_written_if(to_seconds))] = Field(
        default="60s", description="Time between checkpoints."
    )
    deterministic: Switch = Field(
        default=False, description="Ask XLA for GPU results that repeat, at some cost in speed."
    )
    tensorboard: Switch = Field(default=False, description="Write curves for TensorBoard.")
    env_timeout: Annotated[str, BeforeValidator(_as_written_if(to_seconds))] = Field(
        default="60s", description="A Gymnasium environment that takes longer over a call has hung."
    )


def _share(low: float, high: float) -> BeforeValidator:
    def parse(written: Any) -> float:
        if not low <= to_float(written) <= high:
            raise ConfigError(f"must be from {low} to {high}, got {shown(written)}.")
        return to_float(written)

    return BeforeValidator(parse)


def _factors(written: Any) -> list[float]:
    factors = [to_float(factor) for factor in written] if isinstance(written, list) else []
    if not factors or not all(0.01 <= factor <= 100 for factor in factors):
        raise ConfigError("expected a list of numbers from 0.01 to 100, such as [0.8, 1.25].")
    return factors


def _names(written: Any) -> list[str]:
    if not isinstance(written, list) or not all(isinstance(name, str) for name in written):
        raise ConfigError("expected names, such as [learning_rate]. Their ranges go under hparams.")
    return written


class SchedulerSpec(Section):
    type: Annotated[str, _one_of("pbt", "pb2")] = Field(default="pbt", description="pbt or pb2.")
    interval: Steps | None = Field(
        default=None, description="Steps between rounds; a tenth of the run."
    )
    quantile: Annotated[float, _share(0.001, 0.5)] = Field(
        default=0.25, description="The share that is replaced, and the share that donates."
    )
    burn_in: Annotated[int, _whole(0, _MOST_STEPS)] = Field(
        default=0, description="No round comes before this step."
    )
    mutate: Annotated[list[str], BeforeValidator(_names)] | None = Field(
        default=None, description="What is mutated; every range and choice that can change."
    )


class PbtSpec(SchedulerSpec):
    resample_probability: Annotated[float, _share(0, 1)] = Field(
        default=0.25, description="The chance that a value is drawn afresh, and not moved."
    )
    factors: Annotated[list[float], BeforeValidator(_factors)] = Field(
        default=[0.8, 1.25], description="A value moves by one of these."
    )


class Pb2Spec(SchedulerSpec):
    window: Annotated[int, _whole(8, 2048)] = Field(
        default=256, description="The latest results that the bandit learns from."
    )


class HalvingSpec(Section):
    type: Annotated[str, _one_of("halving")] = Field(default="halving", description="halving.")
    factor: Annotated[int, _whole(2, 1000)] = Field(
        default=3, description="One trial in this many goes on, for this many times the steps."
    )
    min_steps: Steps | None = Field(
        default=None, description="The first rung; total_steps over the factor squared."
    )


SCHEDULERS: dict[str, type[Section]] = {"pbt": PbtSpec, "pb2": Pb2Spec, "halving": HalvingSpec}


def _typed(written: Any) -> Any:
    return written if isinstance(written, Mapping) else {"type": written}


def _scheduler_spec(written: Any) -> Section | None:
    if written is None:
        return None
    written = _typed(written)
    with under("type"):
        if "type" not in written:
            raise ConfigError(f"is missing. Choose from {', '.join(SCHEDULERS)}.")
        kind = to_option(written["type"], [*SCHEDULERS])
    return parse_section(SCHEDULERS[kind], written)


def _search_type(written: Any) -> str:
    if str(written).lower() == "grid":
        raise ConfigError("a grid is set under hparams, as {grid: [...]}. Remove this key.")
    return to_option(written, SEARCHES)


class Search(Section):
    type: Annotated[str, BeforeValidator(_search_type)] = Field(
        default="sobol", description="sobol, random, tpe or gp."
    )
    wave: Count | None = Field(
        default=None, description="Under tpe and gp, the trials that are drawn together."
    )

    @property
    def learns(self) -> bool:
        return self.type in ("tpe", "gp")


class Validation(Section):
    top: Count = Field(default=3, description="The leading trials that are retrained.")
    seeds: Annotated[int, _whole(2, 10_000)] = Field(
        default=5, description="Unused seeds that each is retrained on."
    )


def _validation(written: Any) -> Any:
    if isinstance(written, Mapping):
        return parse_section(Validation, written)
    word = str(written).strip().lower()
    if word not in ("auto", "true", "none", "false"):
        raise ConfigError(f"expected auto, null or {{top: 3, seeds: 5}}, got {shown(written)}.")
    return "auto" if word in ("auto", "true") else None


def _team_names(written: Any) -> list[str]:
    names = written if isinstance(written, list) else [written]
    if not names or not all(isinstance(name, str | int) for name in names):
        raise ConfigError("expected at least one team's name, such as [red].")
    return [str(name) for name in names]


class Experiment(Section):
    name: Annotated[str, BeforeValidator(_folder_name)] | None = Field(
        default=None, description="Names the run folder. By default, the file's name."
    )
    env: Annotated[EnvSpec, BeforeValidator(_env_spec)] = Field(
        description="An id such as CartPole-v1, or {id, kwargs, params}."
    )
    algo: Any = Field(default="ppo", description="ppo, a2c, or a learner as file.py:object.")
    policies: Annotated[str, _one_of("independent", "team", "shared")] | None = Field(
        default=None, description="With many agents, who shares weights: independent, team, shared."
    )
    train_teams: Annotated[list[str], BeforeValidator(_team_names)] | None = Field(
        default=None, description="The teams that learn, by default all. The first is scored."
    )
    total_steps: Steps = Field(description="Environment steps for each member, such as 100_000.")
    trials: Annotated[int, _whole(0, MOST_MEMBERS)] | None = Field(
        default=None,
        description="Configs to try, besides the included ones. By default, 32 draws, or the grid.",
    )
    seeds: Annotated[int, _whole(1, MOST_MEMBERS)] = Field(
        default=1, description="Members for each trial."
    )
    seed: Annotated[int, _whole(0, 2**32 - 1)] = Field(
        default=0, description="The root of all randomness."
    )
    space: Annotated[str, _one_of("default")] | None = Field(
        default=None, description="default: the learner's own search space, under hparams."
    )
    hparams: Table = Field(default={}, description="Fixed, searched and scheduled hyperparameters.")
    include: Annotated[list[Table], _or_empty(list)] = Field(
        default=[], description="Further configs, listed by hand; they come first."
    )
    search: Annotated[Search, BeforeValidator(_typed)] = Field(
        default=Search(), description="How ranges and choices are drawn: sobol, random, tpe or gp."
    )
    scheduler: Annotated[Any, BeforeValidator(_scheduler_spec)] = Field(
        default=None, description="{type: pbt}, {type: pb2} or {type: halving}, with settings."
    )
    eval: Eval = Field(default=Eval(), description="How members are scored.")
    validation: Annotated[Any, BeforeValidator(_validation)] = Field(
        default="auto",
        alias="validate",
        description="Retrain the leaders: auto, null, {top, seeds}.",
    )
    stop: Stop = Field(default=Stop(), description="When to finish early.")
    run: Run = Field(default=Run(), description="How the work is laid out.")

    @property
    def pbt(self) -> Any:
        """The scheduler, if it is one under which members copy each other."""
        return self.scheduler if isinstance(self.scheduler, SchedulerSpec) else None

    @property
    def halving(self) -> Any:
        return self.scheduler if isinstance(self.scheduler, HalvingSpec) else None


def parse_experiment(written: Any) -> Experiment:
    return parse_section(Experiment, written)


def parse_section(section: type[S], written: Any) -> S:
    try:
        return section.model_validate(written)
    except ValidationError as failure:
        first = failure.errors()[0]
    with under(*first["loc"]):
        if isinstance(cause := first.get("ctx", {}).get("error"), ConfigError):
            raise cause
        if first["type"] == "missing":
            raise ConfigError(f"is missing. {_description(first['loc'])}")
        expected = "a list" if first["type"] == "list_type" else "keys and values"
        raise ConfigError(f"expected {expected}, got {shown(first['input'])}.")


def _description(key: tuple[Any, ...]) -> str | None:
    section: Any = Experiment
    for name in key[:-1]:
        annotation = section.model_fields[name].annotation
        section = (get_args(annotation) or [annotation])[0]
    return section.model_fields[key[-1]].description
