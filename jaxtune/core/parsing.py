"""Parsers for single values as people write them: numbers, switches, words, sizes and times."""

import json
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from types import UnionType

from jaxtune.core.errors import ConfigError, suggest

_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BYTES = {"b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def shown(value: object) -> str:
    """`value` as it would be written in an experiment file, cut to fit in a message."""
    text = json.dumps(value) if isinstance(value, bool | None) else repr(value)
    text = f"a {type(value).__name__}" if "\n" in text else text
    return text if len(text) <= 60 else f"{text[:57]}..."


def could_be_one_number(text: str) -> bool:
    """Whether its commas might set off decimals or thousands, and not the items of a list."""
    decimals, thousands = (
        r"(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+",
        r"[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d+)?",
    )
    return bool(re.fullmatch(rf"[-+]?({decimals}|{thousands})(e[-+]?\d+)?", text, re.IGNORECASE))


def _exact(value: object) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ConfigError(f"expected a number, got {shown(value)}.")
    text = str(value).strip().replace("−", "-")
    if could_be_one_number(text):
        raise ConfigError(
            f"the comma in {text} is ambiguous. Write decimals with a point (0.99) and thousands "
            "with an underscore (100_000)."
        )
    if re.fullmatch(r"[-+\d.e_]+(, ?[-+\d.e_]+)+", text):
        raise ConfigError(
            f"expected one number, got {shown(value)}. Only hparams are searched, as {{grid: "
            "[...]}. For several seeds, set seeds to their number."
        )
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ConfigError(f"expected a number such as 0.001 or 1e5, got {shown(value)}.") from None
    if not number.is_finite() or math.isinf(float(number)):
        raise ConfigError(f"expected a finite number, got {shown(value)}.")
    return number


def to_float(value: object) -> float:
    return float(_exact(value))


def to_int(value: object) -> int:
    number = _exact(value)
    if number != number.to_integral_value():
        raise ConfigError(f"expected a whole number, got {value}.")
    return int(number)


def to_bool(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _SWITCHES:
        raise ConfigError(f"expected true or false, got {shown(value)}.")
    return _SWITCHES[word]


def type_named_by(annotation: object) -> str:
    """Such as "int", for ``int`` and for ``int | None``, also where those are text."""
    if not isinstance(annotation, UnionType):  # which is named Union from Python 3.14
        annotation = getattr(annotation, "__name__", annotation)
    return str(annotation).removesuffix(" | None")


def as_declared(value: object, annotation: object, default: object) -> object:
    """Convert an argument for the user's code to the type that its annotation or default shows."""
    parsers = {"bool": to_bool, "int": to_int, "float": to_float}
    declared = parsers.get(type_named_by(annotation))
    if declared and isinstance(value, str | int | float) and value not in (math.inf, -math.inf):
        return declared(value)
    # A default of 1 does not rule out 0.5, so it only tells how to read text.
    if isinstance(value, str) and isinstance(default, int | float):
        if isinstance(default, bool):
            return to_bool(value)
        number = to_float(value)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    return value


def to_option(value: object, options: Sequence[str]) -> str:
    """The option that `value` spells, in any case."""
    for option in options:
        if str(value).strip().lower() == option.lower():
            return option
    raise ConfigError(f"{shown(value)} is not an option. {suggest(value, options)}")


def _with_unit(value: object, units: Mapping[str, int], example: str) -> float:
    match = re.fullmatch(r"(.*[\d.])\s*([a-z]+)", str(value).strip().lower())
    if not match or match[2] not in units:
        raise ConfigError(f"expected a number with a unit, such as {example}, got {shown(value)}.")
    amount = to_float(match[1]) * units[match[2]]
    if amount <= 0:
        raise ConfigError(f"must be above 0, got {value}.")
    return amount


def to_bytes(value: object) -> int:
    return int(_with_unit(value, _BYTES, "500MB or 2GB"))


def to_seconds(value: object) -> float:
    return _with_unit(value, _SECONDS, "60s, 30m or 12h")


def size_text(n_bytes: float) -> str:
    for unit in ("TB", "GB", "MB"):
        if n_bytes >= _BYTES[unit.lower()]:
            return f"{n_bytes / _BYTES[unit.lower()]:,.1f} {unit}"
    return f"{n_bytes / 1000:.1f} kB"
