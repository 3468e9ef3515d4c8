"""Reading the names of metrics and the bounds on them, as an experiment's `eval` gives them."""

import difflib
import re
from collections.abc import Iterator, Mapping

from pydantic import Field

from jaxtune.core.errors import ConfigError, under
from jaxtune.core.parsing import shown, to_option
from jaxtune.core.sections import Number, Section, listed, parse_section

_MOST_METRICS = 200
_A_BOUND = "{info.cost: {max: 0.02}}"


def to_metric(written: object) -> str:
    name = str(written).strip()
    kind, dot, key = name.partition(".")
    if kind.lower() == "info" and dot and key:
        return f"info.{key}"
    is_near = difflib.get_close_matches(name.lower(), ["return", "length"])
    if re.fullmatch(r"\w+", name) and not is_near:
        mend = f"For a key of the info, write info.{name}."
        raise ConfigError(f"{name} is not return or length. {mend}")
    return to_option(written, ("return", "length", "info.<key>"))


def to_metrics(written: object) -> list[str]:
    if len(names := listed(() if written is None else written)) > _MOST_METRICS:
        raise ConfigError(f"lists {len(names):,} metrics, and the limit is {_MOST_METRICS}.")
    if isinstance(written, str) and "," in written:
        raise ConfigError(f"write several metrics as a list, in brackets: [{written}].")
    return list(dict.fromkeys(map(to_metric, names)))


class Constraint(Section):
    min: Number | None = Field(default=None, description="The lowest mean that is allowed.")
    max: Number | None = Field(default=None, description="The highest mean that is allowed.")


def to_constraints(written: object) -> dict[str, Constraint]:
    if not isinstance(written := {} if written is None else written, Mapping):
        raise ConfigError(f"expected bounds such as {_A_BOUND}, got {shown(written)}.")
    ends: dict[str, dict[str, object]] = {}
    for name, given in _by_dotted_names(written):
        with under(name):
            if not isinstance(given, Mapping) or not given:
                raise ConfigError(f"expected min or max, as in {_A_BOUND}, got {shown(given)}.")
            ends.setdefault(to_metric(name), {}).update(given)
    found = {}
    for name, given in ends.items():
        with under(name):
            found[name] = bound = parse_section(Constraint, given)
            if bound.min is not None and bound.max is not None and bound.min > bound.max:
                raise ConfigError("min is above max, so nothing is feasible. Swap the two.")
    return {name: bound for name, bound in found.items() if bound != Constraint()}


def _by_dotted_names(written: Mapping[object, object]) -> Iterator[tuple[str, object]]:
    """An override such as ``info.cost.max=1`` makes a level of each part of a metric's name."""
    for name, given in written.items():
        parts = given.values() if isinstance(given, Mapping) else ()
        if isinstance(given, Mapping) and parts and all(isinstance(x, Mapping) for x in parts):
            yield from ((f"{name}.{rest}", x) for rest, x in _by_dotted_names(given))
        else:
            yield str(name), given
