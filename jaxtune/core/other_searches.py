"""What to write here for a search as Hydra, Ray Tune, Optuna, W&B or NNI write it."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

_LONGEST_TEXT, _MOST_LISTED = 2000, 12
_CALL = re.compile(r"[\w.]+\(.*\)")
_LISTS = ("choice", "categorical", "categoricaldistribution")
_RANGES = re.compile(
    r"interval|(float|int)(distribution)?|(discrete_?|q)?(log_?)?(uniform|randint)"
)
_ORDINARY_KEYS = {"min", "max", "lower", "upper", "value", "values", "choices"}


def search_meant(written: object) -> str | None:
    """Our form for `written`, if that is a search in another tool's way."""
    # Whatever does not fit one of their forms is no search.
    with suppress(TypeError, ValueError, LookupError, SyntaxError, ArithmeticError):
        if isinstance(written, str):
            return _of_text(written.strip()) if len(written) <= _LONGEST_TEXT else None
        return _of_mapping(written) if isinstance(written, Mapping) else _of_object(written)
    return None


def could_be_data(written: object) -> bool:
    """Whether such a search is also an ordinary value, as ``a,b`` and ``{min, max}`` are."""
    if isinstance(written, str):
        return not _CALL.fullmatch(written.strip())
    return isinstance(written, Mapping) and written.keys() <= _ORDINARY_KEYS


def advice_on(meant: str) -> str:
    return f"this is another tool's way to write a search. Here it is {meant}."


def _listing(form: str, values: object) -> str:
    if not isinstance(values, list | tuple):
        raise TypeError(values)
    return f"{{{form}: [{', '.join(map(str, values))}]}}"


def _range(low: float, high: float, log: object = False, step: float | None = None) -> str:
    bounds = f"low: {low + 0:.10g}, high: {high + 0:.10g}"
    return f"{{{bounds}{', log: true' if log else f', step: {step}' if step else ''}}}"


def _of_text(text: str) -> str | None:
    if _CALL.fullmatch(text):
        return _of_call(ast.parse(text, mode="eval").body)
    parts = [part.strip() for part in text.split(",")]
    # A leading zero follows the comma of 1,000 or of 0,05.
    is_listed = len(parts) > 1 and all(re.fullmatch(r"(?!0\d)[-+\w.]+", x) for x in parts)
    return _listing("grid", parts) if is_listed else None


def _of_call(call: ast.expr, log: bool = False) -> str | None:
    if not isinstance(call, ast.Call):
        return None
    name = ast.unparse(call.func).rpartition(".")[2].lower()
    if call.args and isinstance(call.args[-1], ast.Call):  # Hydra's tag(log, ...) and int(...)
        return _of_call(call.args[-1], log or "log" in map(ast.unparse, call.args))
    values = [x.id if isinstance(x, ast.Name) else ast.literal_eval(x) for x in call.args]
    named = {x.arg: ast.literal_eval(x.value) for x in call.keywords if x.arg}
    # Optuna's suggest_float takes the hyperparameter's name first.
    values = values[name.startswith("suggest_") :]
    return _of_named(name.removeprefix("suggest_"), values, {"log": log} | named)


def _of_named(name: str, values: Sequence[Any], named: Mapping[str, Any]) -> str | None:
    if name in (*_LISTS, "grid_search"):
        listed = values[0] if len(values) == 1 else values or named["choices"]
        return _listing("choice" if name in _LISTS else "grid", listed)
    if name == "range":
        start, stop, step = [*values, named.get("step", 1)][:3] if values[1:] else (0, *values, 1)
        count = math.ceil(round((stop - start) / step, 9))
        if count > _MOST_LISTED:
            return _range(start, start + (count - 1) * step, step=step)
        return _listing("grid", [f"{start + nth * step:.10g}" for nth in range(count)])
    if not _RANGES.fullmatch(name):
        return None
    low, high, *step = values or (named["low"], named["high"])
    is_log = "log" in name or named.get("log")
    return _range(low, high - ("randint" in name), is_log, [*step, named.get("step")][0])


def _of_mapping(written: Mapping[str, Any]) -> str | None:
    keys = {*written}
    if keys == {"value"}:
        return f"just {written['value']}"
    if keys == {"grid_search"}:
        return _listing("grid", written["grid_search"])
    if keys == {"_type", "_value"}:
        return _of_named(written["_type"], written["_value"], {})
    for listed in ("values", "choices"):
        if listed in keys and keys <= {listed, "distribution", "probabilities", "type"}:
            return _listing("choice", written[listed])
    if {"type", "low", "high"} <= keys <= {"type", "low", "high", "log", "step"}:
        return _of_named(written["type"], [], written)
    for low, high in [("min", "max"), ("lower", "upper")]:
        if {low, high} <= keys <= {low, high, "distribution", "q"}:
            kind, bounds = str(written.get("distribution")), (written[low], written[high])
            if kind.endswith("log_uniform"):  # whose bounds are exponents
                bounds = math.exp(bounds[0]), math.exp(bounds[1])
            return _range(*bounds, "log" in kind, written.get("q"))
    return None


def _of_object(written: object) -> str | None:
    kind = type(written)
    if kind.__module__.startswith("optuna."):
        return _of_named(kind.__name__.lower(), [], vars(written))
    if not kind.__module__.startswith("ray.tune."):
        return None
    own = vars(written)
    if "categories" in own:
        return _listing("choice", own["categories"])
    is_log = "log" in str(own.get("sampler")).lower()
    return _range(own["lower"], own["upper"] - (kind.__name__ == "Integer"), is_log)
