"""A JAX environment, which is compiled into the learner's program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.config.references import is_reference, resolve
from jaxtune.config.schema import EnvSpec, Run
from jaxtune.core.errors import ConfigError, users_code
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.engine.devices.backend import options_for
from jaxtune.envs.adapters.jaxmarl import is_jaxmarl
from jaxtune.envs.arguments import fields_of
from jaxtune.envs.base import Environment
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.checks.compiled import played_findings, static_findings
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.hoisting import Hoisted
from jaxtune.envs.masks import names_like_a_mask
from jaxtune.envs.overrides import ArgumentPath, Overrides
from jaxtune.envs.registry import Constructed, in_protocol, unchecked_env
from jaxtune.envs.spaces import Spaces
from jaxtune.envs.varied import VariedEnv
from jaxtune.space.search_space import Config
from jaxtune.task.declarations import Written
from jaxtune.task.masking import Masking
from jaxtune.task.runtimes.base import SECONDS_THOROUGHLY, Runtime
from jaxtune.task.runtimes.compiled_hparams import NEVER_READ, CompiledHparams
from jaxtune.task.settable import params_of

_SECONDS_QUICKLY = 1.0


class CompiledRuntime(Runtime):
    env: CheckedEnv

    def __init__(self, spec: EnvSpec, made: Constructed) -> None:
        self.spec = spec
        if spec.teams and not is_jaxmarl(made.env):
            problem = "only a PettingZoo or JaxMARL environment takes them. Remove it."
            raise ConfigError(problem, ("teams",))
        if spec.wrappers:
            problem = "only a Gymnasium environment takes wrappers. Name one, as gymnasium:<id>."
            raise ConfigError(problem, ("wrappers",))
        with users_code("the environment"):
            self.env = CheckedEnv(in_protocol(made.env, spec.params, spec.teams))
        self.guesses_teams = is_jaxmarl(made.env) and not spec.teams

    def check_thoroughly(self) -> Iterator[Finding]:
        yield from self._settle_masks(Masking())
        yield from static_findings(self.env)
        yield from played_findings(self.env, SECONDS_THOROUGHLY)

    def check_quickly(self, run: Run, masking: Masking) -> Iterator[Finding]:
        yield from self._settle_masks(masking)
        yield from static_findings(self.env)
        options = options_for("check", jax.default_backend(), deterministic=False)
        played = played_findings(self.env, _SECONDS_QUICKLY, options)
        # A library's own, as it comes, is known to be sound, and may take long to compile.
        if not isinstance(self.spec.id, str) or is_reference(self.spec.id):
            yield from played
        elif self.spec.params:  # some of gymnax's leave their bounds, which does no harm
            yield from (finding for finding in played if finding.verdict == "FAIL")

    def check_again(self, run: Run, masking: Masking) -> Iterator[Finding]:
        return self._settle_masks(masking)

    def _settle_masks(self, masking: Masking) -> Iterator[Finding]:
        env = self.env
        unread = names_like_a_mask(env.spaces, env.unwrapped)
        if is_jaxmarl(env.unwrapped):  # whose base class has one that only raises
            unread = [name for name in unread if name != "get_avail_actions"]
        return masking.settle(env, env.mask_offers, unread)

    def idle_params(self) -> list[str]:
        numbers = [name for name, value in self.spec.params.items() if type(value) in (int, float)]
        return [f"params.{name} {NEVER_READ}" for name in numbers if self._is_idle(name)]

    def _is_idle(self, name: str) -> bool:
        env, spec, value = self.env, self.spec, self.spec.params[name]
        declared = {name: Hyperparameter(name, "value", type(value), None, "")}
        overrides = Overrides({name: ArgumentPath("params", name)})
        others = {other: x for other, x in spec.params.items() if other != name}
        with suppress(ConfigError):  # as when it sets a shape, or Python branches on it
            varied = VariedEnv(env, lambda _: env.original, declared, overrides, Hoisted())
            if varied.reads_its_values(or_info=True):
                return False
            without = unchecked_env(resolve(spec.id), spec.kwargs, others, spec.teams)
            before = fields_of(params_of(without))[name]
            is_same = repr(Spaces.of_env(without)) == repr(Spaces.of_env(env.original))
            is_same &= getattr(without, "max_steps", None) == env.max_steps
            return is_same and bool(np.any(before != value))
        return False

    def shared_with(
        self, others: Sequence[Runtime], written: Written
    ) -> Callable[[Config], Environment] | None:
        """The tasks must differ in nothing but params that can be traced."""
        tasks = [self, *(x for x in others if isinstance(x, CompiledRuntime))]
        assert len(tasks) == 1 + len(others)
        names = {name for task in tasks for name in task.spec.params}
        if written.names and any(task.spec.params.keys() != names for task in tasks):
            return None  # a param that a task leaves out may follow from a searched argument
        with suppress(ConfigError, TypeError, ValueError):  # as when one is text, or sets a shape
            params = [fields_of(params_of(task.env.original)) for task in tasks]
            tables = {x: np.asarray(jnp.array([its[x] for its in params])) for x in sorted(names)}
            tables = {name: x for name, x in tables.items() if (x != x[0]).any()}
            hparams = CompiledHparams(self.spec, self.env, written, tables)
            if tables and hparams.can_take_each_task():
                return hparams.env_for
        return None

    def vary(self, written: Written) -> CompiledHparams:
        return CompiledHparams(self.spec, self.env, written)
