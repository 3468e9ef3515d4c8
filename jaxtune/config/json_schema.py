"""The JSON Schema of experiment files, from the declarations that check them.

It allows whatever a file may say, so numbers may also be text, as ``100_000`` is to an editor.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from pydantic.fields import FieldInfo

from jaxtune.config import schema
from jaxtune.config.metrics import Constraint
from jaxtune.core.hyperparameters import Hyperparameter, NumberOrAuto
from jaxtune.core.sections import Section, Settings, section_of
from jaxtune.core.types import JsonObject

_NUMBER: JsonObject = {"type": ["number", "string"], "pattern": r"^[-+]?[\d_.]+([eE][-+]?\d+)?$"}
_SWITCH: JsonObject = {"enum": [True, False, "yes", "no", "on", "off"]}
_NULL: JsonObject = {"type": "null"}
_BY_TYPE: dict[object, JsonObject] = {
    int: _NUMBER,
    float: _NUMBER,
    bool: _SWITCH,
    str: {"type": "string"},
    dict: {"type": ["object", "null"]},
    list: {"type": "array"},
    Sequence: {"type": "array"},
    type(None): _NULL,
}


def _table(properties: JsonObject, required: Iterable[str] = ()) -> JsonObject:
    closed = {"additionalProperties": False, "required": list(required)}
    return {"type": "object", "properties": properties, **closed}


def _any_of(*options: JsonObject) -> JsonObject:
    return {"anyOf": list(options)}


def _of_type(annotation: Any, metadata: Iterable[object] = ()) -> JsonObject:
    for check in metadata:
        if options := getattr(getattr(check, "func", None), "keywords", {}).get("options"):
            return {"enum": list(options)}
    if hasattr(annotation, "__metadata__"):
        return _of_type(annotation.__origin__, annotation.__metadata__)
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return _any_of(_section(annotation), _NULL)
    known = _BY_TYPE.get(getattr(annotation, "__origin__", annotation))
    return known or (_any_of(*map(_of_type, parts)) if (parts := get_args(annotation)) else {})


def _field(field: FieldInfo, form: JsonObject | None) -> JsonObject:
    has_default = isinstance(field.default, str | int | float | list | tuple)
    default = {"default": field.default} if has_default else {}
    form = form or _of_type(field.annotation, field.metadata)
    return {"description": field.description, **default, **form}


def _section(section: type[Section], **forms: JsonObject) -> JsonObject:
    fields = {field.alias or name: field for name, field in section.model_fields.items()}
    if section is schema.Eval:
        forms["env"] = _any_of(_BY_TYPE[str], _section(schema.OtherEnv), _NULL)
        forms["record"] = {"type": ["array", "string", "null"], "items": _BY_TYPE[str]}
        forms["constraints"] = _BY_TYPE[dict] | {"additionalProperties": _section(Constraint)}
    properties = {name: _field(field, forms.get(name)) for name, field in fields.items()}
    return _table(properties, (name for name, field in fields.items() if field.is_required()))


def _hyperparameter(declared: Hyperparameter) -> JsonObject:
    if isinstance(declared.type, tuple):
        value: JsonObject = {"enum": list(declared.type)}
    else:
        value = _BY_TYPE.get(declared.type, {})
    if declared.is_number:
        bounds = {"minimum": declared.low, "maximum": declared.high}
        value = value | {name: bound for name, bound in bounds.items() if abs(bound) < float("inf")}
    if isinstance(declared, NumberOrAuto):
        value = _any_of(value, {"type": "string", "pattern": "^auto"})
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


def json_schema(
    declarations: Iterable[Hyperparameter],
    samplers: Iterable[str],
    schedulers: Mapping[str, type[Settings]],
) -> JsonObject:
    """The schema for what is built in. The keys of a user's own code go unchecked."""
    searches = {"enum": list(samplers)}
    reference: JsonObject = {"type": "string", "pattern": ":"}
    own = _any_of(
        reference, {"type": "object", "properties": {"type": reference}, "required": ["type"]}
    )
    folders: JsonObject = {"type": ["string", "array", "null"], "items": _BY_TYPE[str]}
    with_settings = []
    for name, settings in schedulers.items():
        keys = _section(section_of(settings))["properties"]
        with_settings.append(_table({"type": {"const": name}, **keys}, ["type"]))
    env = _any_of(_BY_TYPE[str], _section(schema.EnvSpec))
    task = _any_of(_BY_TYPE[str], _section(schema.TaskSpec, env=env))
    whole = _section(
        schema.Experiment,
        env=_any_of(env, _NULL),
        tasks={"type": ["array", "null"], "items": task, "minItems": 1},
        algo={"type": "string", "examples": ["ppo", "a2c", "dqn", "sac"]},
        train=_any_of(reference, _NULL),
        include={"type": ["array", "null"], "items": {"type": "object"}},
        train_teams={"type": ["array", "string", "null"]},
        init_from=_any_of(_BY_TYPE[str], _section(schema.InitFrom), _NULL),
        search=_any_of(searches, _section(schema.Search, type=searches, warm_start=folders), own),
        scheduler=_any_of({"enum": [*schedulers, None]}, *with_settings, own),
        validate=_any_of(
            {"enum": ["auto", None, True, False]},
            _section(schema.Validation),
            _section(schema.Race),
        ),
    )
    of_env = {"description": "The training environment's params and arguments.", **_BY_TYPE[dict]}
    learners: JsonObject = {}
    for declared in declarations:  # a name may allow other values under another learner
        its = _hyperparameter(declared)
        forms = learners.setdefault(declared.name, its)["anyOf"]
        forms += [form for form in its["anyOf"] if form not in forms]
    known = _any_of(_table({**learners, "env": of_env}), _NULL)
    hparams = {"$ref": "#/definitions/hparams"}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A jaxtune experiment",
        **whole,
        "required": [],
        "anyOf": [
            {"required": ["env", "total_steps"]},
            {"required": ["tasks"]},
            {"required": ["train"]},
        ],
        "definitions": {"hparams": known},
        "if": {"properties": {"algo": {"not": {"pattern": ":"}}, "train": _NULL}},
        "then": {"properties": {"hparams": hparams, "include": {"items": hparams}}},
    }
