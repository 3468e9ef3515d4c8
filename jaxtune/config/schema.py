"""The keys of an experiment. Hyperparameters are checked apart, against their learner."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from jaxtune.errors import ConfigError, suggest, under
from jaxtune.parsing import shown, to_bool, to_bytes, to_float, to_int, to_option, to_seconds

MOST_MEMBERS = 1_000_000
_MOST_STEPS = 2**53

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
    "interval": "every",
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


def _null_only(written: Any) -> None:
    if written is not None:
        raise ConfigError("this version supports only null here. Remove the key.")


def _folder_name(written: Any) -> str:
    name = str(written).strip() if isinstance(written, str | int | float) else ""
    if not re.fullmatch(r"[^/\\:\x00-\x1f\x7f]+", name) or len(name.encode()) > 200:
        raise ConfigError(
            f"{shown(written)} cannot name a folder. Use up to 200 bytes, without / \\ or :."
        )
    return name


def _search_type(written: Any) -> str:
    if isinstance(written, Mapping) and set(written) == {"type"}:
        written = written["type"]
    if str(written).lower() == "grid":
        raise ConfigError("a grid is set under hparams, as {grid: [...]}. Remove this key.")
    return to_option(written, ("sobol", "random"))


def _or_empty(kind: type) -> BeforeValidator:
    """A key with nothing under it, as when all its lines are commented out."""
    return BeforeValidator(lambda written: kind() if written is None else written)


Count = Annotated[int, _whole(1)]
Steps = Annotated[int, _whole(1, _MOST_STEPS)]
Switch = Annotated[bool, BeforeValidator(to_bool)]
Null = Annotated[None, BeforeValidator(_null_only)]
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


class EnvSpec(Section):
    id: Any = Field(description="A gymnax id, or an environment as file.py:object.")
    kwargs: Table = Field(default={}, description="Arguments of its constructor.")
    params: Table = Field(default={}, description="Changes to a gymnax environment's parameters.")


class Eval(Section):
    every: Steps | None = Field(
        default=None, description="Steps between evaluations; a tenth of the run."
    )
    episodes: Count = Field(default=16, description="Episodes behind each score.")
    deterministic: Switch = Field(default=True, description="Take the likeliest action.")
    metric: Annotated[str, _one_of("return", "length")] = Field(
        default="return", description="What is measured of an episode: return or length."
    )
    aggregate: Annotated[str, _one_of("mean", "median", "iqm", "min", "max")] = Field(
        default="mean", description="From episodes to a score: mean, median, iqm, min or max."
    )
    mode: Annotated[str, _one_of("max", "min")] = Field(
        default="max", description="Whether a higher (max) or a lower (min) score is better."
    )
    max_steps: Count | None = Field(
        default=None, description="Cut episodes here; the environment's limit, or else 10,000."
    )
    env: Null = None


class Stop(Section):
    time: Annotated[str, BeforeValidator(_as_written_if(to_seconds))] | None = Field(
        default=None, description="Finish after this long, such as 30m."
    )
    score: Annotated[float, BeforeValidator(to_float)] | None = Field(
        default=None, description="Finish when a trial reaches this score."
    )


class Run(Section):
    devices: Annotated[int | str, _auto_or(_whole(1).func)] = Field(
        # type: ignore[arg-type]
        default="auto",
        description="How many devices to use; auto is all.",
    )
    plan: Annotated[str, _one_of("auto", "blocks", "vmap")] = Field(
        default="auto", description="blocks suits a CPU and vmap an accelerator; auto picks."
    )
    max_memory: Annotated[str, _auto_or(_as_written_if(to_bytes))] = Field(
        default="auto", description="Memory for the population, such as 2GB; beyond it, waves."
    )


def _env_spec(written: Any) -> Any:
    return written if isinstance(written, Mapping) else {"id": written}


class Experiment(Section):
    name: Annotated[str, BeforeValidator(_folder_name)] | None = Field(
        default=None, description="Names the run folder; the file's name."
    )
    env: Annotated[EnvSpec, BeforeValidator(_env_spec)] = Field(
        description="A gymnax id such as CartPole-v1, or {id, kwargs, params}."
    )
    algo: Any = Field(default="ppo", description="ppo, a2c, or a learner as file.py:object.")
    total_steps: Steps = Field(description="Environment steps for each member, such as 100_000.")
    trials: Annotated[int, _whole(0, MOST_MEMBERS)] | None = Field(
        default=None,
        description="Configs to try, besides the included ones; 32 draws, or the grid.",
    )
    seeds: Annotated[int, _whole(1, MOST_MEMBERS)] = Field(
        default=1, description="Members for each trial."
    )
    seed: Annotated[int, _whole(0, 2**32 - 1)] = Field(
        default=0, description="The root of all randomness."
    )
    space: Null = None
    hparams: Table = Field(default={}, description="Fixed, searched and scheduled hyperparameters.")
    include: Annotated[list[Table], _or_empty(list)] = Field(
        default=[], description="Further configs, listed by hand; they come first."
    )
    search: Annotated[str, BeforeValidator(_search_type)] = Field(
        default="sobol", description="How ranges and choices are drawn: sobol or random."
    )
    scheduler: Null = None
    eval: Eval = Field(default=Eval(), description="How members are scored.")
    validation: Null = Field(default=None, alias="validate")
    stop: Stop = Field(default=Stop(), description="When to finish early.")
    run: Run = Field(default=Run(), description="How the work is laid out.")


def parse_experiment(written: Any) -> Experiment:
    try:
        return Experiment.model_validate(written)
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
