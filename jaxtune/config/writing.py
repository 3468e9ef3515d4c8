"""Experiments as YAML text that reads back the same."""

import io
import re
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import BaseRepresenter
from yaml import ScalarNode as OlderNode
from yaml.resolver import Resolver

from jaxtune.config.references import in_memory_reference, reference_to
from jaxtune.config.schema import EnvSpec, Experiment, InitFrom
from jaxtune.core.errors import Key
from jaxtune.core.sections import Section
from jaxtune.core.text import brief
from jaxtune.space.env_hparams import nested
from jaxtune.space.forms import as_written


def as_data(value: object) -> Any:
    """Plain data that JSON and YAML can hold, with references in place of objects."""
    if isinstance(value, EnvSpec):
        arguments = {"kwargs": value.kwargs, "params": value.params}
        wrappers = [
            {"id": as_data(x.id), "kwargs": _argument(x.kwargs)} for x in value.wrappers or ()
        ]
        newer = {k: x for k, x in [("wrappers", wrappers), ("teams", _argument(value.teams))] if x}
        if value.id is None and value.wrappers == []:  # left out, it would mean those of training
            newer["wrappers"] = []
        return {"id": as_data(value.id), **_argument(arguments), **newer}
    if isinstance(value, InitFrom) and value.task is None:
        return value.model_dump(exclude={"task"})
    if isinstance(value, Section):
        aliases = {name: field.alias for name, field in type(value).model_fields.items()}
        return {aliases.get(name) or name: as_data(item) for name, item in value}
    value = as_written(value)
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_data(item) for item in value]
    return value if isinstance(value, str | int | float | None) else reference_to(value)


def _argument(value: object) -> Any:
    """Text in an environment's arguments is never imported, so no object there has a name."""
    if isinstance(value, dict):
        return {key: _argument(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_argument(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str | int | float | None) else in_memory_reference(value)


def objects_in(value: object) -> dict[str, object]:
    """The Python objects in an experiment, by the references that are written for them."""
    if isinstance(value, EnvSpec):
        return objects_in([value.id, *(each.id for each in value.wrappers or ())])
    value = as_written(dict(value) if isinstance(value, Section) else value)
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {name: thing for item in items for name, thing in objects_in(item).items()}
    return {} if isinstance(value, str | int | float | None) else {reference_to(value): value}


def as_yaml(experiment: Experiment, without: Iterable[Key] = ()) -> str:
    data = as_data(experiment)
    for section in (data, data["eval"], *(data["tasks"] or ())):
        env = section["env"]
        if env and env["id"] and not any(x for key, x in env.items() if key != "id"):
            section["env"] = env["id"]
    if experiment.tasks and all(task.total_steps for task in experiment.tasks):
        del data["total_steps"]  # which follows from theirs
    for unused in [key for key in ("env", "tasks", "train") if data[key] is None]:
        del data[unused]
    for *path, name in without:
        reduce(getitem, path, data).pop(name, None)
    data["hparams"], data["include"] = nested(data["hparams"]), [*map(nested, data["include"])]
    search = experiment.search
    if not search.warm_start:
        del data["search"]["warm_start"]
    # Alone, `auto` would choose its waves anew.
    if not (search.wave or search.warm_start or search.settings or search.type == "auto"):
        data["search"] = data["search"]["type"]
    return yaml_text(data)


def yaml_text(data: Mapping[str, object], comments: Iterable[str] = ()) -> str:
    yaml, text = YAML(), io.StringIO()
    text.writelines(f"# {brief(line)}\n" for line in comments)
    yaml.width = 4096
    yaml.representer.add_representer(
        type(None),
        lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null"),
    )
    yaml.representer.add_representer(float, _represent_float)
    yaml.representer.add_representer(str, _represent_text)
    yaml.dump(_styled(data, depth=0), text)
    return text.getvalue()


def _represent_float(representer: BaseRepresenter, value: float) -> ScalarNode:
    """With a point, as in 1.0e-05. To PyYAML and other readers of YAML 1.1, 1e-05 is text."""
    text = re.sub(r"^(-?\d+)e", r"\1.0e", repr(value)).replace("inf", ".inf").replace("nan", ".nan")
    return representer.represent_scalar("tag:yaml.org,2002:float", text)


def _represent_text(representer: BaseRepresenter, text: str) -> ScalarNode:
    """In quotes wherever a reader of YAML 1.1 would take it for something else, as off or 9:30."""
    tag = "tag:yaml.org,2002:str"
    is_plain = Resolver().resolve(OlderNode, text, (True, False)) == tag and "?" not in text
    return representer.represent_scalar(tag, text, style=None if is_plain else '"')


def _styled(value: object, depth: int) -> object:
    """One line for each key of a section, as people write them."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap({key: _styled(item, depth + 1) for key, item in value.items()})
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(item, depth + 1) for item in value)
    else:
        return value
    if depth >= 2:
        styled.fa.set_flow_style()
    return styled
