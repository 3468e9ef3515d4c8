"""Under ``init_from``, the hyperparameters that only set where a part of the agent starts.

The value that the trained agent began with leaves that part as it was learnt. Any other starts it
afresh, unless it is drawn at random as weights are, when there would be nothing left to fine-tune.
"""

from collections.abc import Collection, Mapping

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import Hyperparameter, NumberOrAuto
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject, PyTree
from jaxtune.engine.steps import IDENTITY, Steps
from jaxtune.space.forms import Range
from jaxtune.space.search_space import Config, SearchSpace


def sets_a_start(declared: Hyperparameter) -> bool:
    is_auto = isinstance(declared, NumberOrAuto) and declared.takes_a_start
    return declared.kind != "structure" and (declared.start_only or is_auto)


def starts_in(declared: Mapping[str, Hyperparameter], written: Mapping[str, object]) -> JsonObject:
    """The starting values among the `written` hyperparameters, where each is a single one."""
    names = [name for name in written if name in declared and sets_a_start(declared[name])]
    return {name: written[name] for name in names if not isinstance(written[name], dict)}


def decoded(
    declared: Mapping[str, Hyperparameter], numbers: Mapping[str, float], likely: JsonObject
) -> JsonObject:
    """The starting values among a member's `numbers`, spelt as the `likely` ones if those fit."""
    starts = {}
    for name, number in numbers.items():
        if sets_a_start(declared[name]):
            written = likely.get(name, declared[name].decode(number))
            fits = np.float32(declared[name].encode(written)) == np.float32(number)
            starts[name] = written if fits else declared[name].decode(number)
    return starts


def started_afresh(space: SearchSpace, theirs: JsonObject) -> Config:
    """The values of each hyperparameter that asks for another start than `theirs`."""
    afresh = {}
    for name, declared in space.declared.items():
        if not sets_a_start(declared):
            continue
        values, form, own = space.reach(name), space.forms[name], theirs.get(name, declared.default)
        if not declared.start_only:  # a number is no start, and a bare auto names none
            values = [value for value in values if isinstance(value, str)]
        keeping = [x for x in values if x in (own, "auto") or _is_same_float(x, own)]
        if len(keeping) == len(values):
            continue
        is_continuous = isinstance(form, Range) and declared.type is float and not form.step
        if keeping and not is_continuous:
            raise ConfigError(
                f"with init_from, {shown(keeping[0])} goes on from what that agent has learnt, "
                "and other values start afresh. One run cannot do both, so give every trial "
                "another value, or remove this key.",
                ("hparams", name),
            )
        afresh[name] = values
    return afresh


def _is_same_float(one: object, other: object) -> bool:
    are_floats = isinstance(one, float) and isinstance(other, float)
    return are_floats and bool(np.float32(one) == np.float32(other))  # type: ignore[arg-type]


def leaves_set_by(steps: Steps, declared: Hyperparameter) -> Collection[int] | None:
    """The numbers of the agent's leaves that it sets, or None if any of those is random too."""

    def new_agent(value: jax.Array, drawn: PyTree, traced: PyTree, env_params: PyTree) -> PyTree:
        identity, obs = drawn
        return steps.init(identity, traced | {declared.name: value}, env_params, obs).agent

    value = jax.ShapeDtypeStruct((), declared.dtype)
    drawn, workload = (IDENTITY, steps.first_obs_shape), steps.workload
    jaxpr = jax.make_jaxpr(new_agent)(value, drawn, workload.traced, workload.env.params).jaxpr
    leaves, n_leaves, n_drawn = [], len(jaxpr.outvars), len(jax.tree.leaves(drawn))
    for leaf in range(n_leaves):
        _, (is_set, *others) = dce_jaxpr(jaxpr, [nth == leaf for nth in range(n_leaves)])
        if is_set and any(others[:n_drawn]):
            return None
        leaves += [leaf] * is_set
    return leaves
