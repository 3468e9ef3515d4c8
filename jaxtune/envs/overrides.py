"""Where the values of ``hparams.env`` go: into arguments, params or wrappers, at any depth.

Worker processes import this, but not JAX.
"""

import copy
import dataclasses
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxtune.core.errors import ConfigError, suggest
from jaxtune.envs.arguments import fields_of

Part = Literal["kwargs", "params"] | int
"""The environment's arguments, its params, or the arguments of the wrapper with that number."""


class ArgumentPath(NamedTuple):
    """The `argument` of that `part`, or the entry that `keys` lead to inside it."""

    part: Part
    argument: str
    keys: tuple[Hashable, ...] = ()


@dataclass
class Overrides:
    """The path of each name, and the `fixed` value of each argument that is changed in part."""

    paths: dict[str, ArgumentPath] = field(default_factory=dict)
    fixed: dict[tuple[Part, str], object] = field(default_factory=dict)

    def changes(
        self, part: Part, values: Mapping[str, object], params: Any = None
    ) -> dict[str, Any]:
        """The whole arguments of `part` that the named `values` change.

        Params may follow from the arguments, so they are laid over the present `params`.
        """
        paths = {name: self.paths.get(name) or ArgumentPath("kwargs", name) for name in values}
        whole: dict[str, Any] = {}
        for name in sorted(paths, key=lambda name: len(paths[name].keys)):
            its_part, argument, keys = paths[name]
            if its_part != part:
                continue
            change, fixed = values[name], self.fixed.get((part, argument))
            for key in reversed(keys):
                change = {key: change}
            if fixed is not None and params is not None:
                fixed = fields_of(params)[argument]
            whole[argument] = laid_over(whole.get(argument, fixed), change)
        return whole


def has_entries(value: object) -> bool:
    """Whether it is a dict, a dataclass or a named tuple."""
    is_record = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
    return isinstance(value, Mapping) or (is_record and not isinstance(value, type))


def laid_over(fixed: Any, change: Any) -> Any:
    """`change`, with the entries of `fixed` that it leaves out, at any depth."""
    if isinstance(change, list) and (type(fixed) is tuple or isinstance(fixed, np.ndarray)):
        return tuple(change) if type(fixed) is tuple else np.asarray(change)  # as no file holds
    if not isinstance(change, Mapping) or not has_entries(fixed):
        return change
    before = fields_of(fixed)
    new = {name: laid_over(before.get(name), item) for name, item in change.items()}
    if isinstance(fixed, Mapping):
        merged = copy.copy(fixed) if isinstance(fixed, dict) else dict(fixed)
        merged.update(new)
        return merged
    for name in new.keys() - before.keys():
        raise ConfigError(f"{type(fixed).__name__} has no {name}. {suggest(name, before)}")
    return fixed._replace(**new) if hasattr(fixed, "_fields") else dataclasses.replace(fixed, **new)
