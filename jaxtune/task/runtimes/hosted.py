"""A Gymnasium or PettingZoo environment, which Python steps in worker processes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jaxtune.config.fingerprint.constants import changed_constants, constants_of
from jaxtune.config.references import is_reference, resolve
from jaxtune.config.schema import EnvSpec, Run, Wrapper
from jaxtune.core.errors import ConfigError, under, users_code
from jaxtune.core.hyperparameters import Hyperparameter
from jaxtune.core.parsing import shown, to_seconds
from jaxtune.envs.arguments import arguments_of, changed, typed
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.checks.hosted import HostChecks
from jaxtune.envs.checks.twins import compiling_findings
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.compiler.setting import Setting
from jaxtune.envs.episodes import TwinEnv
from jaxtune.envs.hoisting import Hoisted
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.host.factory import EnvFactory, Wrapping
from jaxtune.envs.host.mask_reader import MasksSeen
from jaxtune.envs.host.pettingzoo_copy import spaces_of
from jaxtune.envs.host.unwrapping import close
from jaxtune.envs.host.workers import Lost
from jaxtune.envs.masks import OR_NO_MASKS, MaskSource
from jaxtune.envs.registry import Constructed
from jaxtune.envs.spaces import Spaces
from jaxtune.space.forms import Range
from jaxtune.space.search_space import Config
from jaxtune.task.declarations import Written, plain_data
from jaxtune.task.hparams import EnvHparams, blaming
from jaxtune.task.masking import Masking, mask_refusal
from jaxtune.task.runtimes.base import SECONDS_THOROUGHLY, Runtime
from jaxtune.task.settable import Settable

_SECONDS_QUICKLY = 0.25  # of each of several plays
_MOST_LISTED = 32
_STEPS_QUICKLY, _STEPS_THOROUGHLY = 500, 10_000


class HostedRuntime(Runtime):
    env: HostEnv
    can_be_compiled = True

    def __init__(self, spec: EnvSpec, made: Constructed) -> None:
        changed(None, spec.params)  # which refuses any
        source = made.source
        # A worker finds what a file names by itself. Anything else is sent there.
        load = partial(resolve, spec.id) if is_reference(spec.id) else lambda: source
        wrappers = [_wrapping(nth, each) for nth, each in enumerate(spec.wrappers or ())]
        self.env = HostEnv(made.env, EnvFactory(load, made.kwargs, wrappers, spec.teams), source)
        self.spec, self.guesses_teams = spec, not spec.teams
        self._rival_arguments: Config = {}
        self._tables = Hoisted()

    def vary(self, written: Written) -> "HostedHparams":
        hparams = HostedHparams(self.spec, self.env, written)
        self._rival_arguments = hparams.rival_arguments
        return hparams

    def check_thoroughly(self) -> Iterator[Finding]:
        timeout = to_seconds(Run().env_timeout)
        checks = HostChecks(self.env, timeout, SECONDS_THOROUGHLY, _STEPS_THOROUGHLY, True)
        yield from (found := [*self._play(checks, Masking())])
        if not any(finding.verdict == "FAIL" for finding in found):
            yield from compiling_findings(self.env, checks.seconds_a_step)

    def twin(
        self, hparams: EnvHparams | None, metrics: Sequence[str], may_be_slow: bool
    ) -> TwinEnv:
        from jaxtune.envs.compiler.compiling import BEFORE_TRAINING, Compiler  # which takes a while

        settings = hparams.settings() if isinstance(hparams, HostedHparams) else {}
        compiler = Compiler(self.env, metrics, settings, self._tables)
        return compiler.proven(BEFORE_TRAINING, may_be_slow)

    def check_quickly(self, run: Run, masking: Masking) -> Iterator[Finding]:
        # A short play would miss a constant that matters only rarely, such as a bonus for winning.
        read_constants = partial(constants_of, self.env.pickled)
        constants = read_constants()
        checks = HostChecks(
            self.env,
            to_seconds(run.env_timeout),
            _SECONDS_QUICKLY,
            _STEPS_QUICKLY,
            obeys_masks=bool(masking.setting),
            rival_arguments=self._rival_arguments,
            errand=read_constants if constants else None,
        )
        is_chosen = run.process_per_env != "auto"
        for finding in self._play(checks, masking):
            yield finding._replace(is_mild=is_chosen) if finding.subject == "copies" else finding
        if constants and not any(isinstance(each, Lost) for each in checks.errand_answers):
            yield from map(_set_by_the_script, changed_constants(constants, checks.errand_answers))
        if checks.disturbs and run.process_per_env is False:
            problem = "they disturb one another in one process, so scores would be wrong."
            mend = "Remove run.process_per_env: false."
            yield Finding("FAIL", "copies", f"{problem} {mend}")
        if run.process_per_env is True:
            self.env.process_bytes = checks.memory

    def _play(self, checks: HostChecks, masking: Masking) -> Iterator[Finding]:
        env = self.env
        yield from checks.findings()
        if checks.disturbs:
            env.process_bytes = checks.memory
        yield from self._settle_masks(checks.masks, masking)
        if env.agent_spaces and env.agent_spaces.needs_masks and not masking.is_possible:
            problem = "some agents have fewer actions than others, and this learner takes no mask."
            yield mask_refusal(f"{problem} See jaxtune.Learner.")

    def _settle_masks(self, seen: MasksSeen, masking: Masking) -> Iterator[Finding]:
        env, source = self.env, seen.source
        if not source and env.has_mask_method and env.spaces.options and not env.agent_spaces:
            source = MaskSource("method", "action_masks")  # which has given None so far
        if source is None:
            yield from masking.settle(env, [], env.mask_like_names)
            return
        # An attribute that stays [0, 1] lists both actions.
        is_unclear = seen.source and seen.form == "unclear"
        lists_actions = seen.form == "actions" or bool(is_unclear and source.place == "attribute")

        def knowing(spaces: Spaces) -> Spaces:
            is_observed = source.place == "observation" and seen.form == "flags"
            entry = source.name if is_observed else spaces.mask_entry
            return replace(spaces, mask_entry=entry, mask_lists_actions=lists_actions)

        env.change_spaces(knowing)
        env.mask_source = source
        yield from masking.settle(env, [source], [])
        if is_unclear and not lists_actions:
            problem = (
                f"the 0 and 1 in its {source} could be flags, or could list the legal actions."
            )
            yield mask_refusal(f"{problem} Give booleans, or a set of the actions. {OR_NO_MASKS}")
        if seen.forbids and seen.lacks_first and not seen.lacks_later:
            problem = f"step gives a mask in its {source}, and reset does not."
            mend = f"Give it after reset too, even if every action is legal then. {OR_NO_MASKS}"
            yield mask_refusal(f"{problem} So a first action could be illegal. {mend}")


class HostedHparams(EnvHparams):
    """A member's copies are made with its own arguments, so any number or word is a value.

    Attributes:
        rival_arguments: some that a member may have, other than the fixed ones.
    """

    _fixed: HostEnv

    def __init__(self, spec: EnvSpec, fixed: HostEnv, written: Written) -> None:
        self.rival_arguments: Config = {}
        settable = Settable(spec, None, fixed.dicts, fixed.factory.wrappers)
        super().__init__(fixed, settable, written, fixed.factory.overrides)
        fixed.pickle_factory()  # now that it knows where each value goes

    def env_for(self, structure: Config) -> HostEnv:
        return self._fixed.with_arguments(self._values_in(structure), self._of("value"))

    def settings(self) -> dict[str, Setting]:
        """The names, each with the values that a twin is made from."""
        for name in self._of("structure"):
            raise Refusal(f"takes a list or a dict as hparams.env.{name}", "Search its entries.")
        return {name: self._setting(declared) for name, declared in self._declared.items()}

    def _setting(self, declared: Hyperparameter) -> Setting:
        space = self._written.space_of(declared)
        form, values = space.forms[declared.name], space.reach(declared.name)
        if isinstance(form, Range) and declared.type is int and form.high - form.low < _MOST_LISTED:
            values = [*dict.fromkeys([*range(int(form.low), int(form.high) + 1), *values])]
        elif isinstance(form, Range):
            return Setting(declared, sorted(self._spread_over(declared)), is_listed=False)
        return Setting(declared, values, is_listed=True)

    def _can_vary(
        self, name: str, declared: Hyperparameter, ends: list[Any], fixed: object
    ) -> bool:
        for value in ends if self._fixed.can_be_remade else ():
            with blaming(declared.name, value):
                with users_code("making the environment"):
                    env = replace(self._fixed.factory).make({name: value})
                spaces, agent_spaces = spaces_of(env, self._fixed.factory.teams)
                close(env)
                self._check_spaces(spaces, agent_spaces.teams if agent_spaces else {})
        others = [value for value in ends if repr(value) != repr(fixed)]
        self.rival_arguments[name] = (others or ends)[-1]
        return declared.type is not plain_data

    def _made_from(self, kwargs: Config) -> object:
        if not self._fixed.can_be_remade:
            raise ConfigError("the environment can be made only once in a process.")
        factory = self._fixed.factory
        with users_code("making the environment"):
            return replace(factory, kwargs={**factory.kwargs, **kwargs}).make()


def _wrapping(nth: int, wrapper: Wrapper) -> Wrapping:
    with under("wrappers", nth):
        if not callable(found := resolve(wrapper.id)):
            raise ConfigError(f"expected a wrapper as module:Class, got {shown(wrapper.id)}.")
        kwargs = typed(wrapper.kwargs, found)
        for name, argument in arguments_of(found).items():  # a file cannot hold a tuple
            if isinstance(listed := kwargs.get(name), list) and "tuple" in str(argument.annotation):
                kwargs[name] = tuple(listed)
        return Wrapping(partial(resolve, wrapper.id), kwargs)


def _set_by_the_script(constant: str) -> Finding:
    problem = (
        f"{constant} has another value here than its file gives it, and workers read the file."
    )
    mend = "Pass it in kwargs. If you have edited the file, reload its module."
    return Finding("FAIL", "workers", f"{problem} {mend}")
