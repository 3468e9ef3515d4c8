"""The manual says what the code does."""

import re

import pytest

import jaxtune as jt
from jaxtune.config.schema import Experiment
from jaxtune.core.sections import Section
from jaxtune.core.text import cell
from jaxtune.search.checked_scheduler import SCHEDULERS
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("*.md"), ROOT / "experiments" / "README.md"])


def page(name):
    return (ROOT / "docs" / name).read_text()


def hyperparameter_table(kinds=(jt.PPO, jt.A2C)):
    learners = [{d.name: d for d in kind.hyperparameters} for kind in kinds]
    names = " | ".join(kind.__name__ for kind in kinds)
    lines = [f"| Name | Kind | {names} | Meaning |", "|---|---|---|---|---|"]
    for name, declared in (learners[0] | learners[1]).items():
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
    lines = [f"| Name | {' | '.join(kind.__name__ for kind in kinds)} |", "|---|---|---|"]
    for name in spaces[0] | spaces[1]:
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
    for settings, _ in SCHEDULERS.values():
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


@pytest.mark.parametrize(
    "path", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_the_examples_run(path):
    """One with assertions runs as it is, and the others on a small budget."""
    (example,) = re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)
    if "\nassert " not in example:
        example = example.replace("100_000", "2048").replace("10_000", "1024")
        example = example.replace("trials=32", "trials=2")
    names = {"__name__": "__main__"}
    exec(example, names)
    assert "\nassert " in example or names["action"] in (0, 1)
