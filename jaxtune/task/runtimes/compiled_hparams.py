"""``hparams.env`` in a JAX environment: a value where it can be traced, and else a structure."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from jaxtune.config.references import resolve
from jaxtune.config.schema import EnvSpec
from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.envs.arguments import arguments_of
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.hoisting import Hoisted
from jaxtune.envs.host.unwrapping import dicts_of
from jaxtune.envs.overrides import ArgumentPath, Overrides
from jaxtune.envs.protocol import Env
from jaxtune.envs.registry import unchecked_env
from jaxtune.envs.spaces import Spaces
from jaxtune.envs.varied import VariedEnv, are_alike
from jaxtune.space.env_hparams import PREFIX
from jaxtune.space.search_space import Config
from jaxtune.task.declarations import Written
from jaxtune.task.hparams import EnvHparams, blaming
from jaxtune.task.settable import Settable, params_of

NEVER_READ = "has no effect, as the environment's reset and step never use it. Remove it."
_MOST_TRIED = 16  # values or structures, each of which is made and traced


class CompiledHparams(EnvHparams):
    _fixed: CheckedEnv

    def __init__(
        self,
        spec: EnvSpec,
        fixed: CheckedEnv,
        written: Written,
        by_task: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`by_task` has the params in which tasks that share its programs differ."""
        self._spec, self._source, self._by_task = spec, resolve(spec.id), by_task or {}
        self._made: dict[str, CheckedEnv] = {}
        self._unread: list[str] = []
        settable = Settable(spec, params_of(fixed.original), dicts_of(fixed.original))
        super().__init__(fixed, settable, written, Overrides())
        for name in self._unread:
            if not self._is_read_in_a_structure(name):
                raise ConfigError(NEVER_READ, ("hparams", PREFIX + name))

    def env_for(self, structure: Config) -> CheckedEnv:
        values, varied = self._values_in(structure), self._of("value")
        if (key := repr(values)) not in self._made:
            with blaming("env", values):
                if varied or self._by_task:
                    self._made[key] = self._varied(values, varied, by_task=self._by_task)
                else:
                    self._made[key] = self._checked(values)
        return self._made[key]

    def can_take_each_task(self) -> bool:
        """Whether the tasks' params are all read when they are traced, and none is searched."""
        searched = {*self._declared, *(path.argument for path in self.overrides.paths.values())}
        if searched & self._by_task.keys():
            return False
        return self._varied({}, {}, Hoisted(), self._by_task).reads_its_values(or_info=True)

    def _varied(
        self,
        values: Config,
        varied: Mapping[str, Hyperparameter],
        hoisted: Hoisted | None = None,
        by_task: Mapping[str, np.ndarray] | None = None,
    ) -> VariedEnv:
        remake = partial(self._unchecked, values)
        return VariedEnv(self._checked(values), remake, varied, self.overrides, hoisted, by_task)

    def _checked(self, values: Config) -> CheckedEnv:
        if not values:
            return self._fixed
        with users_code("the environment"):
            env = CheckedEnv(self._unchecked(values))
        self._check_spaces(env.spaces, env.teams)
        if self._fixed.spaces.masked:
            env.apply_masks()
        return env

    def _unchecked(self, values: Config, more: Mapping[str, object] | None = None) -> Env:
        values, overrides, own = {**values, **(more or {})}, self.overrides, None
        kwargs = overrides.changes("kwargs", values)
        if any(("params", overrides.paths[name].argument) in overrides.fixed for name in values):
            own = params_of(self._made_from(kwargs))
        return self._made_from(kwargs, overrides.changes("params", values, own))

    def _made_from(self, kwargs: Config, params: Config | None = None) -> Env:
        spec = self._spec
        settings = spec.kwargs | kwargs, spec.params | (params or {})
        return unchecked_env(self._source, *settings, spec.teams)

    def _can_vary(
        self, name: str, declared: Hyperparameter, ends: list[Any], fixed: object
    ) -> bool:
        path, spread = self.overrides.paths[name], self._to_try(declared)
        if path.part == "params" and self._written.is_exact:
            self._check_nothing_follows_from(name, spread)
        if not declared.is_number and (declared.type is not bool or path.part == "kwargs"):
            return False
        for value in ends:
            with blaming(declared.name, value):
                env = self._unchecked({name: value})
                self._check_spaces(Spaces.of_env(env), getattr(env, "teams", None) or {})
            if getattr(env, "max_steps", None) != self._fixed.max_steps:
                return False
        if self._traces(name, declared):
            return True
        # A constructor that calls float() on its argument may only be putting it into params.
        is_param_too = path.part == "kwargs" and name in self._settable.known["params"]
        if not is_param_too or declared.type is not float:
            return False
        with suppress(ConfigError):
            if not self._written.is_exact or _sets_only_its_param(self._made_from, name, spread):
                self.overrides.paths[name] = ArgumentPath("params", name)
                if self._traces(name, declared):
                    return True
        self.overrides.paths[name] = path
        return False

    def _traces(self, name: str, declared: Hyperparameter) -> bool:
        """Whether it can be a traced value. One that is then never read is noted."""
        try:
            if not self._is_read(name, declared, {}):
                self._unread.append(name)
        except ConfigError:  # as when it sets a shape, or Python branches on it
            return False
        return True

    def _is_read(self, name: str, declared: Hyperparameter, structure: Config) -> bool:
        return self._varied(structure, {name: declared}, Hoisted()).reads_its_values()

    def _is_read_in_a_structure(self, name: str) -> bool:
        """Whether a value that the fixed environment ignores may count in another that trains."""
        options = {other: self._to_try(each) for other, each in self._of("structure").items()}
        points = [*itertools.islice(itertools.product(*options.values()), _MOST_TRIED)]
        if not options or len(points) == _MOST_TRIED or not self._written.is_exact:
            return bool(options)
        with suppress(ConfigError):  # which is told as that structure is planned
            structures = (dict(zip(options, point, strict=True)) for point in points)
            return any(self._is_read(name, self._declared[name], each) for each in structures)
        return True

    def _check_nothing_follows_from(self, name: str, values: list[Any]) -> None:
        """Refuse the param of a ready-made environment whose class derives more from that value."""
        kind = type(self._fixed.original)
        if name in self._spec.params or name not in arguments_of(kind):
            return
        try:
            is_alone = _sets_only_its_param(partial(unchecked_env, kind), name, values)
        except ConfigError:  # its class needs arguments that only its maker knows
            return
        if not is_alone:
            raise ConfigError(
                f"{kind.__name__}'s constructor derives more from {name} than this param, and that "
                "would not follow. Name the class as env, and not an object or a function that "
                "lacks this argument.",
                (PREFIX + name,),
            )

    def _to_try(self, declared: Hyperparameter) -> list[Any]:
        values = self._spread_over(declared)
        nths = np.linspace(0, len(values) - 1, min(len(values), _MOST_TRIED)).round()
        return [values[int(nth)] for nth in nths]


def _sets_only_its_param(
    make: Callable[[Config, Config], Env], name: str, values: list[Any]
) -> bool:
    """Whether these values give the same environment as a constructor's argument and as a param."""
    return all(are_alike(make({name: x}, {}), make({}, {name: x})) for x in values)
