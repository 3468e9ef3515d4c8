"""What users may rely on. A later release may add to public.txt, and takes nothing from it."""

import ast
import dataclasses
import difflib
import importlib
import inspect
from pathlib import Path

import typer

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.config.schema import (
    EnvSpec,
    Eval,
    Experiment,
    Race,
    Run,
    Search,
    Stop,
    Validation,
    Wrapper,
)
from jaxtune.learners.registry import LEARNERS
from jaxtune.report.plots import Plots
from jaxtune.results.comparison import Comparison
from jaxtune.results.policy import Policy
from jaxtune.results.scores import Scores
from jaxtune.search.registry import SAMPLERS, SCHEDULERS
from jaxtune.store.run_data import Best, BestAgent


def arguments(function):
    """Names, kinds and defaults, without the annotations."""
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(bare))


def members(name, kind):
    if kind is jt.Result:
        yield from members(name, kind.__base__)
    yield from (
        f"{name}.{attribute}" for attribute in inspect.get_annotations(kind) if attribute[0] != "_"
    )
    for member, value in vars(kind).items():
        if not member.startswith("_") or (kind, member) == (jt.Learner, "__init__"):
            if inspect.isfunction(value):
                yield f"{name}.{member}{arguments(value)}"
            elif hasattr(value, "__get__"):
                yield f"{name}.{member}"


def surface():
    for name in sorted(jt.__all__):
        value = getattr(jt, name)
        is_made = dataclasses.is_dataclass(value) or hasattr(value, "_fields")
        is_made &= value is not jt.Replay  # which only the engine makes
        is_called = is_made or inspect.isfunction(value) or value in LEARNERS.values()
        yield name + (arguments(value) if is_called else "")
        if value in (
            jt.Result,
            jt.Env,
            jt.MultiAgentEnv,
            jt.Learner,
            jt.Replay,
            jt.Sampler,
            jt.Scheduler,
        ):
            yield from members(name, value)
    yield from (kind.__name__ + arguments(kind) for kind in (Best, BestAgent, Scores))
    yield from members("compare()", Comparison)
    yield from members("Result.plot", Plots)
    yield from members("Result.policy()", Policy)
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for each in command.params for flag in each.opts if flag.startswith("--")]
        yield " ".join(["jaxtune", name, *flags])
    for section in (Experiment, EnvSpec, Wrapper, Eval, Search, Stop, Run, Validation, Race):
        keys = (field.alias or name for name, field in section.model_fields.items())
        yield " ".join([f"keys of {section.__name__}:", *keys])
    yield " ".join(["search:", *SAMPLERS])
    yield " ".join(["scheduler:", *SCHEDULERS])
    for name, learner in LEARNERS.items():
        yield from (f"{name}: {x.name}={x.default!r}" for x in learner.hyperparameters)


def test_the_public_surface_is_as_promised():
    promised = Path(__file__).with_name("public.txt").read_text().splitlines()
    changes = "\n".join(difflib.unified_diff(promised, [*surface()], lineterm="", n=1))
    assert not changes, f"tests/public.txt would need these changes:\n{changes}"


def test_pbt_step_has_the_defaults_of_pbt():
    shared = {*jt.pbt_step.__kwdefaults__} & {*vars(jt.PBT())}
    assert [jt.pbt_step.__kwdefaults__[n] for n in shared] == [vars(jt.PBT())[n] for n in shared]


def test_type_checkers_see_the_names_that_load_on_first_use():
    imports = [
        (node.module, name.asname)
        for node in ast.walk(ast.parse(Path(jt.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxtune.")
        for name in node.names
        if name.asname
    ]
    assert sorted(name for _, name in imports) == sorted(jt.__all__)
    for module, name in imports:
        assert getattr(importlib.import_module(module), name) is getattr(jt, name)
