"""What is written under ``hparams.env``, and the type that each name has by that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.other_searches import advice_on, search_meant
from jaxtune.core.parsing import as_declared, could_be_one_number, shown
from jaxtune.envs.arguments import Argument
from jaxtune.space.env_hparams import searches_in
from jaxtune.space.forms import as_trained, as_written, is_shaped_like
from jaxtune.space.search_space import Config, SearchSpace, is_searched
from jaxtune.task.settable import UNKNOWN


@dataclass(frozen=True)
class Written:
    """The ``env.NAME`` entries of `hparams`, and those of each included trial.

    Attributes:
        is_exact: a dict is laid over the fixed one, and what would not take full effect is refused.
            Otherwise a dict replaces it, and an argument may set only the param of its name.
    """

    hparams: Config
    include: Sequence[Config]
    is_exact: bool = True

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in [self.hparams, *self.include] for name in each))

    def forms_of(self, name: str) -> list[object]:
        return [each[name] for each in [self.hparams, *self.include] if name in each]

    def is_left_out(self, name: str) -> bool:
        """Whether some trial may have the fixed environment's value."""
        if name not in self.hparams:
            return True
        return is_searched(self.hparams[name]) and any(name not in x for x in self.include)

    def space_of(self, declared: Hyperparameter) -> SearchSpace:
        name = declared.name
        own = [{name: each[name]} if name in each else {} for each in [self.hparams, *self.include]]
        return SearchSpace([declared], own[0], own[1:])


def typed_declaration(name: str, argument: Argument, written: Written) -> Hyperparameter:
    is_array = hasattr(argument.value, "__array_namespace__")
    default = as_written(np.asarray(argument.value) if is_array else argument.value)
    if getattr(argument.value, "dtype", None) == np.float32 and isinstance(default, float):
        default = as_trained(default)
    values = [value for form in written.forms_of(name) for value in values_in(form, default)]
    for value in values if written.is_exact else ():
        check_is_data(value, default)
    values = [as_declared(value, argument.annotation, default) for value in values]
    if default is UNKNOWN:
        if written.is_left_out(name):
            raise ConfigError(
                "some trials leave it out, and its fixed value is not known. Give that under env."
            )
        default = values[0] if values else None
    elif written.include:  # a trial that does not list it has the fixed value
        values.append(plain_data(default))
    return Hyperparameter(name, "value", type_of(values, default), default, "")


def check_is_data(value: object, usual: object) -> None:
    """Refuse a search that would reach the environment as it is written."""
    for key, form in searches_in(value, usual, is_hparam=True):
        if meant := search_meant(form):
            if not isinstance(form, str) or not could_be_one_number(form):
                raise ConfigError(advice_on(meant), key)
            mend = f"Write one number without it, or {meant} to try each value."
            raise ConfigError(f"the comma in {form} is ambiguous. {mend}", key)
        raise ConfigError(
            f"{shown(form)} is inside a list or another search, where it is not searched. Search "
            f"an entry of a dict by its own name, or list whole values in one grid or choice."
        )


def values_in(form: object, default: object) -> list[object]:
    """Of a form that has not been checked yet."""
    if is_shaped_like(form, default) or search_meant(form):
        return [form]
    match form:
        case {"choice": list(values)} | {"grid": list(values)}:
            return values
        case {"schedule": dict(points)}:
            return list(points.values())
        case {"low": low, "high": high, **rest}:
            return [low, high, rest.get("step") or low]
    return [form]


def type_of(values: list[object], default: object) -> Any:
    kinds = set(map(type, values))
    # Where one number or switch is expected, anything else is a mistyped form.
    if kinds & {list, dict} and type(default) in (bool, int, float):
        return type(default)
    if kinds <= {int, float}:
        return float if float in kinds or isinstance(default, float) else int
    if kinds == {bool}:
        return bool
    words = tuple(dict.fromkeys(map(str, values)))
    if kinds == {str} and len({word.strip().lower() for word in words}) == len(words):
        return words
    return plain_data


def plain_data(value: object) -> object:
    """`value`, if best.yaml could hold it."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            plain_data(item)
    elif not isinstance(value, str | int | float | None):
        raise ConfigError(
            f"{shown(value)} cannot be written to a file. Search numbers, words, or lists of "
            "those, and look the object up in your own code."
        )
    return value
