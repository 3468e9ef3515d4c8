"""Sections of an experiment, and the checks of their single keys."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any, Self, TypeVar, get_args, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic.fields import FieldInfo

from jaxtune.core.errors import ConfigError, Key, suggest, under
from jaxtune.core.other_tools import LIKE_A_SLIP, is_a_learners_setting, key_meant, note_on_key
from jaxtune.core.parsing import shown, to_bool, to_float, to_int, to_option

MOST_STEPS = 2**53


def between(
    low: float, high: float, parse: Callable[[object], float] = to_float
) -> BeforeValidator:
    def check(written: object) -> float:
        if not low <= (number := parse(written)) <= high:
            raise ConfigError(f"must be from {low} to {high:,}, got {shown(written)}.")
        return number

    return BeforeValidator(check)


def whole(low: int, high: int = 2**31 - 1) -> BeforeValidator:
    return between(low, high, to_int)


def one_of(*options: str) -> BeforeValidator:
    return BeforeValidator(partial(to_option, options=options))


def auto_or(parse: Callable[[object], object]) -> BeforeValidator:
    return BeforeValidator(lambda x: "auto" if str(x).lower() == "auto" else parse(x))


def as_written_if(parse: Callable[[object], object]) -> Callable[[object], str]:
    def check(written: object) -> str:
        parse(written)
        return str(written)

    return check


def or_empty(kind: type) -> BeforeValidator:
    """Accepts a key with nothing under it, as when all its lines are commented out."""
    return BeforeValidator(lambda written: kind() if written is None else written)


def listed(written: object) -> list[object]:
    """Accepts one value in place of a list."""
    return list(written) if isinstance(written, list | tuple) else [written]


Number = Annotated[float, BeforeValidator(to_float)]
Count = Annotated[int, whole(1)]
Steps = Annotated[int, whole(1, MOST_STEPS)]
Switch = Annotated[bool, BeforeValidator(to_bool)]
Table = Annotated[dict[Any, Any], or_empty(dict)]


def about(text: str) -> FieldInfo:
    """A key's description, for the JSON Schema."""
    return Field(description=text)


def refuse_unknown_keys(written: Iterable[str], known: list[str]) -> None:
    for key in written:
        if key not in known:
            raise ConfigError(f"unknown key. {_advice_on(str(key), known)}", (key,))


def _advice_on(key: str, known: list[str]) -> str:
    meant = key_meant(key)
    advice = suggest(meant or key, known, LIKE_A_SLIP)
    if "kwargs" in known:
        return f"{advice} An argument goes under kwargs."
    if note := note_on_key(key):
        return f"{advice} {note}" if meant in known else note
    if "hparams" in known and re.fullmatch(r"default|atari|.+-v\d+", key):
        return "If this is one of rl-zoo's files, run jaxtune convert on it first."
    if "hparams" in known and not meant and is_a_learners_setting(key):
        return "A learner's settings go under hparams."
    return advice


class Section(BaseModel):
    """A part of an experiment, whose keys are its fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, written: object) -> Mapping[str, object]:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        written = {} if written is None else written
        if not isinstance(written, Mapping):
            raise ConfigError(f"expected the keys {', '.join(known)}, got {shown(written)}.")
        if cls.model_config["extra"] == "forbid":
            refuse_unknown_keys(written, known)
        return written


class Settings:
    """The base of a scheduler's dataclass of settings, whose annotations check their keys."""

    def __new__(cls, *_: object, **keys: object) -> Self:
        if fields := vars(cls).get("__dataclass_fields__"):  # with more help than a TypeError
            refuse_unknown_keys(keys, list(fields))
        return super().__new__(cls)


def section_of(settings: type[Settings]) -> type[Section]:
    annotations = get_type_hints(settings, include_extras=True)
    fields = {name: (kind, getattr(settings, name)) for name, kind in annotations.items()}
    return create_model(settings.__name__, __base__=Section, **fields)  # type: ignore[call-overload]


T = TypeVar("T", bound=Settings)


def parse_settings(settings: type[T], written: object) -> T:
    return settings(**dict(parse_section(section_of(settings), written)))


S = TypeVar("S", bound=Section)


def parse_section(section: type[S], written: object) -> S:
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


def _description(section: Any, key: Key) -> str | None:
    for name in key[:-1]:
        annotation = section.model_fields[name].annotation
        section = (get_args(annotation) or [annotation])[0]
    return section.model_fields[key[-1]].description
