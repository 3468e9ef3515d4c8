"""Checking an environment: for ``jaxtune check-env``, and before every sweep compiles."""

from pathlib import Path

from jaxtune.config.references import resolve
from jaxtune.config.schema import EnvSpec, Run
from jaxtune.core.errors import ConfigError, under
from jaxtune.envs.base import Environment
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.checks.twins import port_finding
from jaxtune.envs.host.env import HostEnv
from jaxtune.envs.registry import check_suits
from jaxtune.envs.spaces import describe
from jaxtune.task.env_specs import located
from jaxtune.task.masking import Masking
from jaxtune.task.runtimes.base import Runtime
from jaxtune.task.runtimes.choosing import runtime_for

_NOT_COMPARED = Finding("note", "agreement", "not tried, as the original fails its own checks")


def _located(env: EnvSpec) -> EnvSpec:
    spec = located(env, Path.cwd())
    if resolve(spec.id) is None:
        raise ConfigError("is missing. Name an environment.", ("id",))
    return spec


def check_environment(env: EnvSpec, against: EnvSpec | None, option: str) -> list[Finding]:
    """All that the checks find, also beside the original that it is played `against`.

    Raises ConfigError only if either names nothing, or the original is no Gymnasium environment.
    Such an error names the original by its `option`.
    """
    spec = _located(env)
    with under(option):
        original, findings = _original(_located(against)) if against else (None, [])
    is_sound, of_original = all(x.verdict != "FAIL" for x in findings), len(findings)
    try:
        runtime = runtime_for(spec)
        spaces, teams = runtime.env.spaces, runtime.env.teams
        told = f"observes {describe(spaces.observation)}, takes {describe(spaces.action)}"
        findings.append(Finding("ok", "spaces", f"{told}; teams {teams}" if teams else told))
        for finding in runtime.check_thoroughly():  # so that an error keeps those before it
            findings.append(finding)
        if original:
            findings.append(_compared(runtime, original) if is_sound else _NOT_COMPARED)
    except ConfigError as error:
        stage = "playing" if findings[of_original:] else "setting up"
        findings.append(Finding("FAIL", stage, str(error)))
    return findings


def _original(spec: EnvSpec) -> tuple[HostEnv, list[Finding]]:
    """With what its own checks find amiss. They also find its mask."""
    runtime = runtime_for(spec)
    if not isinstance(runtime.env, HostEnv) or runtime.env.teams:
        raise ConfigError(
            "is no Gymnasium environment. Name the port first, and the original here."
        )
    amiss = [x for x in runtime.check_quickly(Run(), Masking()) if x.verdict != "ok"]
    return runtime.env, [x._replace(subject=f"the original's {x.subject}") for x in amiss]


def _compared(port: Runtime, original: HostEnv) -> Finding:
    check_suits(original.spaces, {}, port.env)
    return port_finding(port.env, original)


def check_before_training(
    runtime: Runtime, scores_returns: bool, run: Run, is_resumed: bool, masking: Masking
) -> list[str]:
    """Refuse an environment that would give wrong scores, and return what is only suspect.

    One whose copies disturb one another is given a process for each, and one with an action mask
    is set to apply it. A run that has begun is never refused, as it must be able to end.
    """
    return _warnings_in([*runtime.check_quickly(run, masking)], scores_returns, not is_resumed)


def env_for_policy(
    spec: EnvSpec, scores_returns: bool, run: Run, is_own: bool, masking: Masking
) -> tuple[Environment, list[str]]:
    """Make the environment that a stored policy is to be scored on, and return any warnings too.

    The one that scored its run `is_own`, and is never refused.
    """
    runtime = runtime_for(spec)
    check = runtime.check_again if is_own else runtime.check_quickly
    return runtime.env, _warnings_in([*check(run, masking)], scores_returns, not is_own)


def _warnings_in(findings: list[Finding], scores_returns: bool, may_refuse: bool) -> list[str]:
    if not scores_returns:  # what it trains on may be scaled in any way
        findings = [finding for finding in findings if finding.subject != "rewards"]
    faults = [each for each in findings if each.verdict == "FAIL" and not each.is_mild]
    if faults and may_refuse:
        raise ConfigError("\n".join(f"{fault.subject}: {fault.text}" for fault in faults))
    told = [x for x in findings if x.verdict == "FAIL" or (x.verdict == "warn" and not x.is_mild)]
    return [f"{each.subject}: {each.text}" for each in told]
