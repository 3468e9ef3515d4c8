"""Checking an environment: for ``jaxtune check-env``, and before every sweep compiles."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from jaxtune.config.references import is_reference, resolve
from jaxtune.config.schema import EnvSpec, Run
from jaxtune.config.source import env_written_as
from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import to_seconds
from jaxtune.engine.environments import env_from, located
from jaxtune.envs.checks.compiled import played_findings, static_findings
from jaxtune.envs.checks.findings import Finding
from jaxtune.envs.checks.on_host import HostChecks
from jaxtune.envs.host.factory import HostEnv
from jaxtune.envs.registry import AnyEnv
from jaxtune.envs.spaces import describe

# The seconds of one play.
_THOROUGH, _QUICK = 2.0, 0.25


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
            checks = HostChecks(env, to_seconds(Run().env_timeout), _THOROUGH, 10_000).findings()
        else:
            checks = itertools.chain(static_findings(env), played_findings(env, _THOROUGH, False))
        for finding in checks:  # one by one, so that an error keeps those before it
            findings.append(finding)
    except ConfigError as error:
        findings.append(Finding("FAIL", "playing" if findings else "setting up", str(error)))
    return findings


def check_before_training(
    env: AnyEnv, spec: EnvSpec, scores_returns: bool, run: Run, is_resumed: bool
) -> list[str]:
    """Refuse an environment that would give wrong scores, and return what is only suspect.

    One whose copies disturb one another is given a process for each. A run that has begun is
    never refused, as it must be able to end.
    """
    findings = list(_quick_findings(env, spec, run))
    if not scores_returns:  # what it trains on may be scaled in any way
        findings = [finding for finding in findings if finding.subject != "rewards"]
    faults = [finding for finding in findings if finding.in_sweeps == "refuse"]
    if faults and not is_resumed:
        raise ConfigError("\n".join(f"{fault.subject}: {fault.text}" for fault in faults))
    return [f"{each.subject}: {each.text}" for each in findings if each.in_sweeps != "nothing"]


def _quick_findings(env: AnyEnv, spec: EnvSpec, run: Run) -> Iterator[Finding]:
    if not isinstance(env, HostEnv):
        yield from static_findings(env)
        # A library's own, as it comes, is known to be sound, and may take long to compile.
        if not isinstance(spec.id, str) or is_reference(spec.id):
            yield from played_findings(env, 4 * _QUICK, fast_compile=True)
        elif spec.params:  # some of gymnax's leave their bounds, which does no harm
            found = played_findings(env, 4 * _QUICK, fast_compile=True)
            yield from (finding for finding in found if finding.verdict == "FAIL")
        return
    checks = HostChecks(env, to_seconds(run.env_timeout), _QUICK, 500)
    is_chosen = run.process_per_env != "auto"
    for finding in checks.findings():
        is_news = finding.subject == "copies" and finding.verdict == "warn" and not is_chosen
        yield finding._replace(in_sweeps="warn") if is_news else finding
    if checks.disturbs and run.process_per_env is False:
        problem = "they disturb one another in one process, so scores would be wrong."
        yield Finding("FAIL", "copies", f"{problem} Remove run.process_per_env: false.", "refuse")
    if checks.disturbs or run.process_per_env is True:
        env.give_each_copy_a_process(checks.memory)
