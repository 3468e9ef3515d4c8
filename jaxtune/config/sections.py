"""Sections of an experiment, and the checks of their single keys."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from jaxtune.core.errors import ConfigError, suggest, under
from jaxtune.core.parsing import shown, to_bool, to_float, to_int, to_option

MOST_STEPS = 2**53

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


def whole(low: int, high: int = 2**31 - 1) -> BeforeValidator:
    def parse(written: Any) -> int:
        number = to_int(written)
        if not low <= number <= high:
            raise ConfigError(f"must be from {low} to {high:,}, got {shown(written)}.")
        return number

    return BeforeValidator(parse)


def one_of(*options: str) -> BeforeValidator:
    return BeforeValidator(partial(to_option, options=options))


def auto_or(parse: Callable[[Any], Any]) -> BeforeValidator:
    return BeforeValidator(lambda x: "auto" if str(x).lower() == "auto" else parse(x))


def as_written_if(parse: Callable[[Any], Any]) -> Callable[[Any], str]:
    def check(written: Any) -> str:
        parse(written)
        return str(written)

    return check


def share(low: float, high: float) -> BeforeValidator:
    def parse(written: Any) -> float:
        if not low <= to_float(written) <= high:
            raise ConfigError(f"must be from {low} to {high}, got {shown(written)}.")
        return to_float(written)

    return BeforeValidator(parse)


def or_empty(kind: type) -> BeforeValidator:
    """A key with nothing under it, as when all its lines are commented out."""
    return BeforeValidator(lambda written: kind() if written is None else written)


Count = Annotated[int, whole(1)]
Steps = Annotated[int, whole(1, MOST_STEPS)]
Switch = Annotated[bool, BeforeValidator(to_bool)]
Table = Annotated[dict[Any, Any], or_empty(dict)]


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


def parse_section(section: type[S], written: Any) -> S:
    try:
        return section.model_validate(written)
    except ValidationError as failure:
        first = failure.errors()[0]
    with under(*first["loc"]):
        if isinstance(cause := first.get("ctx", {}).get("error"), ConfigError):
            raise cause
        if first["type"] == "missing":
            raise ConfigError(f"is missing. {_description(section, first['loc'])}")
        expected = "a list" if first["type"] == "list_type" else "keys and values"
        raise ConfigError(f"expected {expected}, got {shown(first['input'])}.")


def _description(section: Any, key: tuple[Any, ...]) -> str | None:
    for name in key[:-1]:
        annotation = section.model_fields[name].annotation
        section = (get_args(annotation) or [annotation])[0]
    return section.model_fields[key[-1]].description
