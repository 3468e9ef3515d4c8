"""Which configs of a training function can share a program, as tracing it shows."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxtune.core.errors import ConfigError, suggest, under, users_code
from jaxtune.core.parsing import shown
from jaxtune.core.signatures import signature
from jaxtune.core.tracing import digest_of_trace
from jaxtune.core.types import PyTree
from jaxtune.engine.shapes import peak_bytes
from jaxtune.setup.function.outputs import Outputs
from jaxtune.space.search_space import Config, SearchSpace

Curves = dict[str, jax.Array]

_MOST_PROBED = 32
_FORM = "It must be a function f(key, hparams)."


@dataclass(frozen=True, eq=False)
class Variant:
    """The function with all hyperparameters fixed, but for some floats that are `traced`.

    Attributes:
        config: the first that it served.
        curves: from a key and the traced values.
        idle: those of the traced names on which no scored or recorded metric depends.
        metrics: the names of its curves, which all have so many `points`.
        bytes: the most that one call holds at once.
        digest: of what it computes.
    """

    config: Config
    traced: tuple[str, ...]
    curves: Callable[[jax.Array, Mapping[str, jax.Array]], Curves]
    idle: tuple[str, ...]
    uses_key: bool
    metrics: tuple[str, ...]
    points: int
    bytes: int
    digest: str


class TrainingFunction:
    """The user's `function`, on the configs of one `space`."""

    def __init__(self, function: object, space: SearchSpace, outputs: Outputs) -> None:
        self._function, self.space, self.outputs = _checked(function), space, outputs
        self.varied = [name for name in space.varied if len(space.reach(name)) > 1]
        self._floats = [name for name in self.varied if space.declared[name].type is float]
        self._variants: dict[tuple[str, ...], dict[str, Variant]] = {}  # by what is traced

    @property
    def first_config(self) -> Config:
        """With the first value of each name, so that it does not depend on any draw."""
        return {name: self.space.reach(name)[0] for name in self.space.declared}

    def probes(self) -> Iterator[Config]:
        """The first config, then each with one other value, and then that with the last of all."""
        first, reach = self.first_config, self.space.reach
        yield first
        yield from (first | {name: value} for name in self.varied for value in reach(name)[1:])
        if len(self.varied) > 1:
            yield {name: reach(name)[-1] for name in first}

    @cached_property
    def probed(self) -> list[Variant]:
        """Those of the `probes` that can be traced. Raises ConfigError if there are none."""
        found, errors = [], []
        for config in islice(self.probes(), _MOST_PROBED):
            try:
                found.append(self.variant_for(config))
            except ConfigError as error:  # as when two values do not go together
                errors.append(error)
        if not found:
            raise errors[0]
        return list(dict.fromkeys(found))

    def variant_for(self, config: Config) -> Variant:
        """A float that one config has needed in Python is not traced for any later one."""
        for traced, known in self._variants.items():
            if variant := known.get(self._identity(config, traced)):
                return variant
        variant = self._discovered(config)
        known = self._variants.setdefault(variant.traced, {})
        return known.setdefault(self._identity(config, variant.traced), variant)

    def _identity(self, config: Config, traced: tuple[str, ...]) -> str:
        return repr([config[name] for name in self.varied if name not in traced])

    def _discovered(self, config: Config) -> Variant:
        """Integers are never traced, as JAX's differ from Python's: 10 ** -3 would be 0."""
        try:
            variant = self._traced(config, self._floats)
        except ConfigError:
            self._traced(config, [])  # which raises if no traced value is to blame
            self._floats = self._traceable(config)
            variant = self._traced(config, self._floats)
        # Code that asks for a value's type may pass over a traced one without any error.
        needed = [name for name in variant.idle if self.depends_on(config, name)]
        if not self._variants and self._asks_for_floats(config, self._floats):
            needed += [name for name in self._floats if self._asks_for_floats(config, [name])]
        if needed:
            self._floats = [name for name in self._floats if name not in needed]
            return self._traced(config, self._floats)
        return variant

    def _asks_for_floats(self, config: Config, names: list[str]) -> bool:
        """These two kinds compute alike, but only the first is an instance of float."""
        kinds = (np.float64, np.array) if names else ()
        configs = (copy.deepcopy(config) | {x: kind(config[x]) for x in names} for kind in kinds)
        try:
            return len({*map(self.program_text, configs)}) > 1
        except ConfigError:
            return False

    def _traceable(self, config: Config) -> list[str]:
        found: list[str] = []
        for name in self._floats:
            try:
                self._traced(config, [*found, name])
            except ConfigError:
                continue
            found.append(name)
        return found

    def _traced(self, config: Config, names: Iterable[str]) -> Variant:
        def curves(key: jax.Array, values: Mapping[str, jax.Array]) -> Curves:
            return self.call(key, copy.deepcopy(config) | dict(values))

        values = {
            name: jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(float)) for name in names
        }
        closed, shapes = jax.make_jaxpr(curves, return_shape=True)(_key_shape(), values)
        # What is only printed or logged does not count as a use.
        silent = closed.jaxpr.replace(eqns=[x for x in closed.jaxpr.eqns if x.outvars])
        _, (uses_key, *are_used) = dce_jaxpr(silent, [x in self.outputs.needed for x in shapes])
        idle = [name for name, is_used in zip(sorted(values), are_used, strict=True) if not is_used]

        def replayed(key: jax.Array, values: Mapping[str, jax.Array]) -> Curves:
            """The trace itself, so that the function's Python runs no more."""
            found = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, key, *jax.tree.leaves(values))
            return jax.tree.unflatten(jax.tree.structure(shapes), found)

        return Variant(
            config=config,
            traced=tuple(values),
            curves=replayed,
            idle=tuple(idle),
            uses_key=uses_key,
            metrics=tuple(shapes),
            points=shapes[self.outputs.scored].size,
            bytes=peak_bytes(dce_jaxpr(closed.jaxpr, [True] * len(shapes))[0]),
            digest=digest_of_trace(closed),
        )

    def call(self, key: jax.Array, hparams: Config) -> Curves:
        """Raises ConfigError for any error in the function."""
        plain = {name: x for name, x in hparams.items() if not isinstance(x, jax.Array)}
        values = [f"{name} {shown(plain[name])}" for name in self.varied if name in plain]
        try:
            with users_code("the function", "train"), _restoring_dicts(self._function):
                return self.outputs.curves(self._function(key, hparams))
        except ConfigError as error:
            missing = error.__cause__.args[0] if type(error.__cause__) is KeyError else None
            if isinstance(missing, str) and missing not in hparams:
                close = suggest(missing, hparams) if hparams else ""
                error.problem += f". If that is a hyperparameter, give it under hparams. {close}"
            if values:
                error.problem = f"with {' and '.join(values)}, {error.problem}"
            raise

    def program_text(self, hparams: Config) -> str:
        """Of the metrics that are scored or recorded, with all values as Python's own."""

        def needed(key: jax.Array) -> list[jax.Array]:
            curves = self.call(key, hparams)
            return [curves[name] for name in self.outputs.needed]

        return jax.jit(needed).lower(_key_shape()).as_text()

    def depends_on(self, config: Config, name: str) -> bool:
        """Whether any two values of that name give different programs, beside this `config`."""
        configs = (copy.deepcopy(config | {name: value}) for value in self.space.reach(name))
        first = self.program_text(next(configs))
        return any(self.program_text(other) != first for other in configs)


@contextmanager
def _restoring_dicts(function: Callable[..., object]) -> Iterator[None]:
    """A function may write its hparams into a config of its module, where they must not stay."""
    reached: list[object] = []
    while isinstance(function, partial):
        reached += [*function.args, *function.keywords.values()]
        function = function.func
    if inspect.isfunction(function):
        names = inspect.getclosurevars(function)
        reached += [*names.nonlocals.values(), *names.globals.values()]
    before = [(each, dict(each)) for each in reached if type(each) is dict]
    try:
        yield
    finally:
        for each, entries in before:
            each.clear()
            each.update(entries)


def _key_shape() -> jax.ShapeDtypeStruct:
    return jax.eval_shape(partial(jax.random.key, impl="threefry2x32"), 0)


def _checked(function: object) -> Callable[[jax.Array, Config], PyTree]:
    with under("train"):
        if not callable(function):
            raise ConfigError(f"expected file.py:function, got {shown(function)}. {_FORM}")
        try:
            signature(function).bind("key", "hparams")
        except TypeError:
            raise ConfigError(
                f"it takes other arguments. {_FORM} For a make_train(config), write "
                "lambda key, hparams: make_train(hparams)(key), and take the score from its result."
            ) from None
    return function
