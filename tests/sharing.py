"""Tests of whole runs mostly train one program. Tracing it anew would be most of their time."""

import gc
from contextlib import contextmanager
from pathlib import Path

import jax

from jaxtune.config.references import in_memory_reference
from jaxtune.engine import env_checks
from jaxtune.engine.program import Program
from jaxtune.envs.checks.compiled import played_findings
from jaxtune.run.prepare import cohorts

key_of_program = Program.key
_known = {}
_is_on = True
_MAPS, _MOST_MAPS = Path("/proc/self/maps"), 35_000


@contextmanager
def unshared():
    global _is_on
    _is_on = False
    try:
        yield
    finally:
        _is_on = True


def forget_programs_if_many():
    """Each kernel takes memory maps, and XLA crashes at Linux's limit of 65,530 for a process."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        _known.clear()
        jax.clear_caches()
        gc.collect()


def _env_key(env):
    if env.on_host:
        return str((env.spaces.as_data(), env.process_bytes is None, env.seats, env.copy_bytes))
    # The probes keep all their settings in public attributes, which the reference covers.
    kind = type(env.original)
    return "probes" in kind.__module__ and (
        kind,
        in_memory_reference(env.original),
        env.spaces.masked,
    )


def _once(workload, detail, make):
    envs = _env_key(workload.env), _env_key(workload.scoring.env)
    if not (_is_on and all(envs) and hasattr(workload.learner, "config")):
        return make()
    scoring = vars(workload.scoring) | {"env": None}
    settings = (
        workload.learner.config,
        getattr(workload.learner, "fine_tunes", None),
        workload.constants,
        workload.traced,
        workload.tile,
        workload.capacity,
        workload.few_pieces,
        workload.on_accelerator,
        scoring,
        detail,
    )
    key = (*envs, type(workload.learner), repr(settings))
    if key not in _known:
        _known[key] = make()
    return _known[key]


def share_programs(monkeypatch):
    compile_phases, footprint_of = Program.compile, cohorts.footprint_of

    def shared_phases(program, **options):
        detail = (program.plan, program._mesh.devices, program._clones)
        program._compiled = _once(
            program.workload, detail, lambda: compile_phases(program, **options)
        )
        return program._compiled

    def shared_footprint(workload, clones):
        return _once(workload, clones, lambda: footprint_of(workload, clones))

    def shared_findings(env, *arguments, **options):
        if not _is_on or not (key := _env_key(env)):
            return played_findings(env, *arguments, **options)
        key = (key, repr(env.params[0]), repr(arguments))
        if key not in _known:
            _known[key] = list(played_findings(env, *arguments, **options))
        return _known[key]

    monkeypatch.setattr(env_checks, "played_findings", shared_findings)
    # Tests patch jaxtune's code, which a key cannot see. Child processes use that cache.
    monkeypatch.setattr(Program, "key", lambda *_: None)
    monkeypatch.setattr(Program, "compile", shared_phases)
    monkeypatch.setattr(cohorts, "footprint_of", shared_footprint)
