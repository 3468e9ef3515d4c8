"""Making a sampler or a scheduler, calling it, and checking the values that it gives."""

import json
import math
import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jaxtune.config.fingerprint.settings import digest_of
from jaxtune.config.references import is_reference
from jaxtune.config.schema import Algorithm
from jaxtune.core.errors import ConfigError, under, users_code, warn
from jaxtune.core.parsing import shown, to_option
from jaxtune.core.sections import Settings, parse_settings
from jaxtune.core.types import JsonObject
from jaxtune.envs.arguments import typed
from jaxtune.space.forms import Choice, Range, as_written, nearest_in


def built_in_name(spec: Algorithm, names: Mapping[str, object]) -> str | None:
    """Which of `names` the experiment asks for, or None if it names an object."""
    if not isinstance(spec.type, str | int | float | list | None) or is_reference(spec.type):
        return None
    with under("type"):
        try:
            return to_option(spec.type, list(names))
        except ConfigError as error:
            raise ConfigError(f"{error.problem} Your own goes here as file.py:object.") from None


def make(source: Any, settings: Mapping[str, object], what: str) -> Any:
    """A class or a function is called with the `settings`. Any other object is ready as it is."""
    if isinstance(source, type) and issubclass(source, Settings):
        return parse_settings(source, settings)
    if callable(source):
        with users_code(f"making the {what}"):
            return source(**typed(settings, source, key=()))
    if settings:
        raise ConfigError(f"the {what} is already made. Name its class.", (min(settings),))
    return source


def for_run(algorithm: Any, context: object, what: str) -> Any:
    if not hasattr(algorithm, "for_run"):
        return algorithm
    with users_code(f"the {what}"):
        ready = algorithm.for_run(context)
    if ready is None:
        raise ConfigError(f"for_run must return the {what} to use, which may be self.")
    has_its_own = any(hasattr(algorithm, name) for name in ("rounds", "decide"))
    if isinstance(algorithm, Settings) and has_its_own and not isinstance(ready, type(algorithm)):
        raise ConfigError(
            f"the rounds and decide of {type(algorithm).__name__} would never be called, as its "
            "base only holds settings. Wrap it: docs/own-algorithms.md#change-what-pbt-decides."
        )
    return ready


@contextmanager
def calling(algorithm: object, what: str, key: str) -> Iterator[None]:
    """Report its errors as bad input, and warn if it keeps state where a resume would lose it."""
    before = digest_of(algorithm, private=True)
    with users_code(f"the {what}", key):
        yield
    if digest_of(algorithm, private=True) != before:
        warn(
            f"the {what} changed its own attributes, which a resume will not bring back. Keep "
            "what it must remember in `state`."
        )


def as_saved(state: JsonObject) -> JsonObject:
    """`state` as a resumed run would find it, so that an unbroken one finds the same."""

    def plain(value: Any) -> object:
        if not hasattr(value, "tolist"):
            problem = f"its state holds a {type(value).__name__}, which cannot be saved."
            raise ConfigError(f"{problem} Keep numbers, text, lists, dicts and arrays there.")
        return value.tolist()

    _refuse_other_keys(state)
    return json.loads(json.dumps(state, default=plain))


def _refuse_other_keys(value: object) -> None:
    """JSON would turn the key 3 into "3", and the next call would not find it."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise ConfigError(f"its state has the key {key!r}. Use text, as in str(key).")
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        _refuse_other_keys(item)


def value_in(name: str, form: Range | Choice, proposed: object) -> object:
    """The value of `form` that a sampler or a scheduler means."""
    value = as_written(proposed.tolist() if hasattr(proposed, "tolist") else proposed)
    if isinstance(form, Choice):
        listed = as_written(form.values)
        if value in listed:
            return form.values[listed.index(value)]
    elif isinstance(value, numbers.Real):
        number = float(value)
        # A bound that has been through float32 or a logarithm may be just outside.
        if math.isclose(number, min(max(number, form.low), form.high), rel_tol=1e-6):
            return nearest_in(form, number)
    problem = f"it gave {name} the value {shown(value)}, which is outside {as_written(form)}."
    raise ConfigError(f"{problem} Keep to the space, for example by clipping.")
