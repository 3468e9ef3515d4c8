"""The manual says what the code does."""

import re
import shlex
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path

import pytest
import typer
import yaml

import jaxtune as jt
from jaxtune.cli import app
from jaxtune.config.schema import Experiment, parse_experiment
from jaxtune.config.source import Source
from jaxtune.core.sections import Section
from jaxtune.core.text import cell
from jaxtune.search.registry import SCHEDULERS
from tests.scripted import scripted_spec
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("*.md"), ROOT / "experiments" / "README.md"])


def page(name):
    return (ROOT / "docs" / name).read_text()


def hyperparameter_table(kinds=(jt.PPO, jt.A2C)):
    learners = [{d.name: d for d in kind.hyperparameters} for kind in kinds]
    names = " | ".join(kind.__name__ for kind in kinds)
    lines = [f"| Name | Kind | {names} | Meaning |", "|---" * (len(kinds) + 3) + "|"]
    for name, declared in reduce(or_, learners).items():
        defaults = [f"`{cell(its[name].default)}`" if name in its else "" for its in learners]
        lines.append(f"| {' | '.join([f'`{name}`', declared.kind, *defaults, declared.help])} |")
    return "\n".join(lines)


def key_table():
    def rows(section, prefix=""):
        for name, field in section.model_fields.items():
            if isinstance(field.default, Section) and name != "search":
                yield from rows(type(field.default), f"{name}.")
            else:
                default = getattr(field.default, "type", field.default)
                shown = (
                    "" if field.is_required() or default in (None, {}, []) else f"`{cell(default)}`"
                )
                yield f"| `{prefix}{field.alias or name}` | {shown} | {field.description} |"

    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows(Experiment)])


def space_table(kinds=(jt.PPO, jt.A2C)):
    spaces = [kind.search_space for kind in kinds]
    names = " | ".join(kind.__name__ for kind in kinds)
    lines = [f"| Name | {names} |", "|---" * (len(kinds) + 1) + "|"]
    for name in reduce(or_, spaces):
        forms = [f"`{cell(its[name])}`".replace('"', "") if name in its else "" for its in spaces]
        lines.append(f"| `{name}` | {' | '.join(forms)} |")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("hyperparameters.md", hyperparameter_table),
        ("experiments.md", key_table),
        ("searching.md", space_table),
        ("off-policy.md", lambda: hyperparameter_table((jt.DQN, jt.SAC))),
        ("off-policy.md", lambda: space_table((jt.DQN, jt.SAC))),
    ],
)
def test_the_tables_follow_the_declarations(name, table):
    assert table() in page(name), f"Replace it with:\n{table()}"


def test_every_schedulers_settings_are_documented():
    for settings in SCHEDULERS.values():
        for name in vars(settings()):
            assert f"| `{name}` |" in page("pbt.md") + page("searching.md")


def test_every_link_leads_somewhere():
    for path in PAGES:
        for target, _, anchor in re.findall(r"\]\(([^)#]*)(#([^)]*))?\)", path.read_text()):
            linked = path.parent / target if target else path
            assert linked.exists(), (path.name, target)
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert not anchor or anchor in slugs, (path.name, anchor)


def examples(language):
    """A test's parameter for each block of code in that language."""
    return [
        pytest.param(block, id=f"{path.stem}-{nth}")
        for path in PAGES
        for nth, block in enumerate(re.findall(rf"(?s)```{language}\n(.*?)```", path.read_text()))
    ]


def source_with(keys):
    """The keys that an example leaves out, as it shows only a part of an experiment."""
    source = Source()
    source.update({"env": "CartPole-v1", "total_steps": 100_000})
    source.update(keys)
    return source


@pytest.mark.parametrize("example", examples("yaml"))
def test_a_yaml_example_has_valid_keys(example):
    parse_experiment(source_with(yaml.safe_load(example)).data)


@pytest.mark.parametrize("example", examples("sh"))
def test_a_command_has_valid_options_and_overrides(example):
    commands = typer.main.get_command(app).commands
    text = example.replace("\\\n", "").replace("-m jaxtune.sweep", "jaxtune sweep")
    for name, rest in re.findall(r"(?m)\bjaxtune ([a-z-]+) ([^>\n]*)", text):
        if rest.startswith("[CONFIG]"):  # the usage line
            continue
        given = commands[name].make_context(name, shlex.split(rest, comments=True)).params
        if name == "sweep":
            source = source_with({})
            for override in filter(lambda argument: "=" in argument, given["arguments"]):
                source.override(override)
            parse_experiment(source.data)


def skip_without_its_suite(example):
    """benchmarks/suites.py runs these examples, whose suites are too heavy for the tests."""
    for suite in re.findall(r"(?m)^(?:import|from) (jumanji|craftax|mujoco_playground)", example):
        pytest.importorskip(suite)


class Resolved(Exception):
    """Ends an example where it would begin to train."""


@pytest.mark.filterwarnings("ignore:a member ends at a whole rollout")
@pytest.mark.parametrize("example", examples("python"))
def test_a_python_example_runs_as_far_as_a_valid_experiment(example, monkeypatch):
    def resolve(out=None, **keys):
        scripted_spec(keys)
        raise Resolved

    skip_without_its_suite(example)
    monkeypatch.setattr(jt, "tune", resolve)
    with suppress(Resolved):
        exec(example, {"__name__": "__main__"})


@pytest.mark.release
@pytest.mark.parametrize("example", examples("python"))
def test_a_python_example_trains(example):
    """One with assertions runs as it is, and the others with fewer trials and steps."""
    skip_without_its_suite(example)
    if "\nassert " not in example:
        example = example.replace("100_000", "2048").replace("10_000", "1024")
        example = example.replace("trials=32", "trials=2") + "assert action in (0, 1)\n"
    file = Path("example.py").resolve()  # as only a class that has source can be compiled
    file.write_text(example)
    exec(compile(example, file, "exec"), {"__name__": "__main__"})
