"""Checking an environment: for ``jaxtune check-env``, and before every sweep compiles."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax

from jaxtune.config.fingerprint.constants import changed_constants, constants_of
from jaxtune.config.references import is_reference, resolve
from jaxtune.config.schema import EnvSpec, Run
from jaxtune.config.source import env_written_as
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_seconds
from jaxtune.engine.program import options_for
from jaxtune.envs.adapters.jaxmarl import JaxMarlEnv
from jaxtune.envs.checked import CheckedEnv
from jaxtune.envs.checks.compiled import played_findings, static_findings
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.checks.on_host import HostChecks
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.host.mask_reader import MasksSeen
from jaxtune.envs.host.workers import Lost, Workers
from jaxtune.envs.mask_names import MaskSource
from jaxtune.envs.masks import OR_NO_MASKS, WHERE_MASKS_GO, names_like_a_mask
from jaxtune.envs.registry import AnyEnv
from jaxtune.envs.spaces import Spaces, describe
from jaxtune.task.environments import env_from, located

# The seconds of one play.
_THOROUGH, _QUICK = 2.0, 0.25


class Masking(NamedTuple):
    """The experiment's `mask_actions`, and whether its learner takes masks.

    Attributes:
        sources: the only ones that a stored run reads a mask from, or None for all.
    """

    setting: bool | str = "auto"
    is_possible: bool = True
    sources: Sequence[str] | None = None

    def settle(self, env: AnyEnv, offers: Sequence[MaskSource]) -> Iterator[Finding]:
        """Have the environment apply the mask that it offers, or say why it does not."""
        if not self.setting:
            return
        if not offers and self.setting is True:
            mend = f"Give it one, or remove that key. {WHERE_MASKS_GO}"
            yield _refusal(f"mask_actions is true, but it offers no action mask. {mend}")
        elif not offers:
            yield from [_without_a_mask(env)] if env.spaces.options else []
        elif self.sources is not None and not {*map(str, offers)} & {*self.sources}:
            problem = f"its {offers[0]} is not applied, as this run began without it."
            yield Finding("warn", "action_masks", f"{problem} To apply it, start anew.", "warn")
        elif self.is_possible:
            env.apply_masks()
            yield Finding("ok", "action_masks", f"its {offers[0]} is applied as the mask")
        else:
            problem = "it offers an action mask, but this learner's act and predict take no mask."
            yield _refusal(f"{problem} See jaxtune.Learner. {OR_NO_MASKS}")


def _refusal(text: str) -> Finding:
    return Finding("FAIL", "action_masks", text, "refuse")


def _without_a_mask(env: AnyEnv) -> Finding:
    if isinstance(env, HostEnv):
        names = env.mask_like_names
    else:
        names = names_like_a_mask(env.spaces, env.unwrapped)
        if isinstance(env.original, JaxMarlEnv):  # whose base class has one that only raises
            names = [name for name in names if name != "get_avail_actions"]
    if not names:
        return Finding("ok", "action_masks", f"none, so every action is legal. {WHERE_MASKS_GO}")
    problem = f"its {names[0]} cannot be read as a mask, so policies could take illegal actions."
    return _refusal(f"{problem} {WHERE_MASKS_GO} {OR_NO_MASKS}")


def _settle_on_host(env: HostEnv, seen: MasksSeen, masking: Masking) -> Iterator[Finding]:
    source = seen.source
    if not source and env.has_mask_method and env.spaces.options and not env.roster:
        source = MaskSource("method", "action_masks")  # which has given None so far
    if source is None:
        yield from masking.settle(env, [])
        return
    # An attribute that stays [0, 1] lists both actions.
    is_unclear = seen.source and seen.form == "unclear"
    lists_actions = seen.form == "actions" or bool(is_unclear and source.place == "attribute")

    def knowing(spaces: Spaces) -> Spaces:
        is_observed = source.place == "observation" and seen.form == "flags"
        entry = source.name if is_observed else spaces.mask_entry
        return replace(spaces, mask_entry=entry, mask_lists_actions=lists_actions)

    if env.roster:
        env.roster = replace(env.roster, own=[*map(knowing, env.roster.own)])
    env.spaces = knowing(env.spaces)
    yield from masking.settle(env, [source])
    if is_unclear and not lists_actions:
        problem = f"the 0 and 1 in its {source} could be flags, or could list the legal actions."
        yield _refusal(f"{problem} Give booleans, or a set of the actions. {OR_NO_MASKS}")
    if seen.forbids and seen.lacks_first and not seen.lacks_later:
        problem = f"step gives a mask in its {source}, and reset does not."
        mend = "Give it after reset too, even if every action is legal then."
        yield _refusal(f"{problem} So a first action could be illegal. {mend} {OR_NO_MASKS}")


def check_environment(written: str) -> list[Finding]:
    """All that the checks find. Raises ConfigError only if `written` names nothing."""
    spec = located(env_written_as(written), Path.cwd())
    if resolve(spec.id) is None:
        raise ConfigError("is missing. Name an environment.", ("id",))
    findings = []
    try:
        env = env_from(spec)
        told = f"observes {describe(env.spaces.observation)}, takes {describe(env.spaces.action)}"
        findings.append(
            Finding("ok", "spaces", f"{told}; teams {env.teams}" if env.teams else told)
        )
        if isinstance(env, HostEnv):
            timeout = to_seconds(Run().env_timeout)
            checks = _on_host(env, HostChecks(env, timeout, _THOROUGH, 10_000, True), Masking())
        else:
            played = played_findings(env, _THOROUGH)
            checks = itertools.chain(_before_playing(env, Masking()), played)
        for finding in checks:  # one by one, so that an error keeps those before it
            findings.append(finding)
    except ConfigError as error:
        findings.append(Finding("FAIL", "playing" if findings else "setting up", str(error)))
    return findings


def check_before_training(
    env: AnyEnv, spec: EnvSpec, scores_returns: bool, run: Run, is_resumed: bool, masking: Masking
) -> list[str]:
    """Refuse an environment that would give wrong scores, and return what is only suspect.

    One whose copies disturb one another is given a process for each, and one with an action mask
    is set to apply it. A run that has begun is never refused, as it must be able to end.
    """
    findings = list(_quick_findings(env, spec, run, masking))
    if not scores_returns:  # what it trains on may be scaled in any way
        findings = [finding for finding in findings if finding.subject != "rewards"]
    faults = [finding for finding in findings if finding.in_sweeps == "refuse"]
    if faults and not is_resumed:
        raise ConfigError("\n".join(f"{fault.subject}: {fault.text}" for fault in faults))
    return [f"{each.subject}: {each.text}" for each in findings if each.in_sweeps != "nothing"]


def env_for_policy(
    spec: EnvSpec, scores_returns: bool, run: Run, is_own: bool, masking: Masking
) -> tuple[AnyEnv, list[str]]:
    """Make the environment that a stored policy is to be scored on, and return any warnings too.

    The one that scored its run `is_own`, and is never refused.
    """
    env = env_from(spec)
    if is_own and not isinstance(env, HostEnv):
        return env, settle_masks(env, masking)
    return env, check_before_training(env, spec, scores_returns, run, is_own, masking)


def settle_masks(env: CheckedEnv, masking: Masking) -> list[str]:
    """The one part of `check_before_training` that scoring a stored policy needs."""
    return [x.text for x in masking.settle(env, env.mask_offers) if x.verdict != "ok"]


def _before_playing(env: CheckedEnv, masking: Masking) -> Iterator[Finding]:
    yield from masking.settle(env, env.mask_offers)
    yield from static_findings(env)


def _on_host(env: HostEnv, checks: HostChecks, masking: Masking) -> Iterator[Finding]:
    yield from checks.findings()
    if checks.gives_bytes:  # and so it could be played
        env.spaces = env.spaces.with_bytes([*map(min, env.spaces.are_bytes, checks.gives_bytes)])
    env.copy_bytes = checks.copy_bytes
    yield from _settle_on_host(env, checks.masks, masking)
    if env.roster and env.roster.needs_masks and not masking.is_possible:
        problem = "some agents have fewer actions than others, and this learner takes no mask."
        yield _refusal(f"{problem} See jaxtune.Learner.")


def _constants_set_by_the_script(env: HostEnv, timeout: float) -> Iterator[Finding]:
    """A short play would miss one that matters only rarely, such as a bonus for winning."""
    if not (here := constants_of(env.pickled)):
        return
    with closing(Workers(2, timeout)) as workers, suppress(Lost):  # which playing has reported
        for worker in workers:
            worker.call(partial(constants_of, env.pickled))
        for name in changed_constants(here, [worker.receive() for worker in workers]):
            problem = (
                f"{name} has another value here than its file gives it, and workers read the file."
            )
            mend = "Pass it in kwargs. If you have edited the file, reload its module."
            yield Finding("FAIL", "workers", f"{problem} {mend}", "refuse")


def _quick_findings(env: AnyEnv, spec: EnvSpec, run: Run, masking: Masking) -> Iterator[Finding]:
    if not isinstance(env, HostEnv):
        yield from _before_playing(env, masking)
        options = options_for("check", jax.default_backend(), deterministic=False)
        # A library's own, as it comes, is known to be sound, and may take long to compile.
        if not isinstance(spec.id, str) or is_reference(spec.id):
            yield from played_findings(env, 4 * _QUICK, options)
        elif spec.params:  # some of gymnax's leave their bounds, which does no harm
            found = played_findings(env, 4 * _QUICK, options)
            yield from (finding for finding in found if finding.verdict == "FAIL")
        return
    checks = HostChecks(env, to_seconds(run.env_timeout), _QUICK, 500, bool(masking.setting))
    is_chosen = run.process_per_env != "auto"
    for finding in _on_host(env, checks, masking):
        is_news = finding.subject == "copies" and finding.verdict == "warn" and not is_chosen
        yield finding._replace(in_sweeps="warn") if is_news else finding
    yield from _constants_set_by_the_script(env, to_seconds(run.env_timeout))
    if checks.disturbs and run.process_per_env is False:
        problem = "they disturb one another in one process, so scores would be wrong."
        yield Finding("FAIL", "copies", f"{problem} Remove run.process_per_env: false.", "refuse")
    if checks.disturbs or run.process_per_env is True:
        env.give_each_copy_a_process(checks.memory)
