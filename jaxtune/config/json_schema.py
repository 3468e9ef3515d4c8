"""The JSON Schema of experiment files, from the declarations that check them.

It allows whatever a file may say, so numbers may also be text, as ``100_000`` is to an editor.
"""

from collections.abc import Iterable
from typing import Any, get_args

from pydantic.fields import FieldInfo

from jaxtune.config import schema
from jaxtune.config.sections import Section
from jaxtune.core.hyperparameters import Hyperparameter

Json = dict[str, Any]

_NUMBER: Json = {"type": ["number", "string"], "pattern": r"^[-+]?[\d_.]+([eE][-+]?\d+)?$"}
_SWITCH: Json = {"enum": [True, False, "yes", "no", "on", "off"]}
_NULL: Json = {"type": "null"}
_BY_TYPE: dict[Any, Json] = {
    int: _NUMBER,
    float: _NUMBER,
    bool: _SWITCH,
    str: {"type": "string"},
    dict: {"type": ["object", "null"]},
    list: {"type": "array"},
    type(None): _NULL,
}


def _table(properties: Json, required: Iterable[str] = ()) -> Json:
    closed = {"additionalProperties": False, "required": list(required)}
    return {"type": "object", "properties": properties, **closed}


def _any_of(*options: Json) -> Json:
    return {"anyOf": list(options)}


def _of_type(annotation: Any, metadata: Iterable[Any] = ()) -> Json:
    for check in metadata:
        if options := getattr(getattr(check, "func", None), "keywords", {}).get("options"):
            return {"enum": list(options)}
    if hasattr(annotation, "__metadata__"):
        return _of_type(annotation.__origin__, annotation.__metadata__)
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return _any_of(_section(annotation), _NULL)
    known = _BY_TYPE.get(getattr(annotation, "__origin__", annotation))
    return known or (_any_of(*map(_of_type, parts)) if (parts := get_args(annotation)) else {})


def _field(field: FieldInfo, form: Json | None) -> Json:
    has_default = isinstance(field.default, str | int | float | list)
    default = {"default": field.default} if has_default else {}
    form = form or _of_type(field.annotation, field.metadata)
    return {"description": field.description, **default, **form}


def _section(section: type[Section], **forms: Json) -> Json:
    fields = {field.alias or name: field for name, field in section.model_fields.items()}
    if section is schema.Eval:
        forms["env"] = _any_of(_BY_TYPE[str], _section(schema.OtherEnv), _NULL)
    properties = {name: _field(field, forms.get(name)) for name, field in fields.items()}
    return _table(properties, (name for name, field in fields.items() if field.is_required()))


def _hyperparameter(declared: Hyperparameter) -> Json:
    if isinstance(declared.type, tuple):
        value: Json = {"enum": list(declared.type)}
    else:
        value = _BY_TYPE.get(declared.type, {})
    if declared.is_number:
        bounds = {"minimum": declared.low, "maximum": declared.high}
        value = value | {name: bound for name, bound in bounds.items() if abs(bound) < float("inf")}
    value = _any_of(value, _NULL) if declared.nullable else value
    listed = {"type": "array", "items": value, "minItems": 1}
    forms = [value, *(_table({name: listed}, [name]) for name in ("choice", "grid"))]
    if declared.is_number:
        keys = {"low": value, "high": value, "log": _SWITCH, "step": _NUMBER}
        forms.append(_table(keys, ["low", "high"]))
    if declared.can_change:
        points = {"type": "object", "additionalProperties": value}
        forms.append(_table({"schedule": points}, ["schedule"]))
    return {"description": declared.help, **_any_of(*forms)}


def json_schema(declarations: Iterable[Hyperparameter]) -> Json:
    """`declarations` are those of the built-in learners. Another learner's names go unchecked."""
    searches = {"enum": list(schema.SEARCHES)}
    schedulers = [_section(kind, type={"const": name}) for name, kind in schema.SCHEDULERS.items()]
    whole = _section(
        schema.Experiment,
        env=_any_of(_BY_TYPE[str], _section(schema.EnvSpec)),
        algo={"type": "string", "examples": ["ppo", "a2c"]},
        include={"type": ["array", "null"], "items": {"type": "object"}},
        train_teams={"type": ["array", "string", "null"]},
        search=_any_of(searches, _section(schema.Search, type=searches)),
        scheduler=_any_of({"enum": [*schema.SCHEDULERS, None]}, *schedulers),
        validate=_any_of({"enum": ["auto", None, True, False]}, _section(schema.Validation)),
    )
    known = _any_of(_table({d.name: _hyperparameter(d) for d in declarations}), _NULL)
    reference = {"$ref": "#/definitions/hparams"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A jaxtune experiment",
        **whole,
        "definitions": {"hparams": known},
        "if": {"properties": {"algo": {"not": {"pattern": ":"}}}},
        "then": {"properties": {"hparams": reference, "include": {"items": reference}}},
    }
