"""The manual says what the code does."""

import re

import pytest

import jaxtune as jt
from jaxtune.config.schema import Experiment, Pb2Spec, PbtSpec, Section
from jaxtune.store.tables import cell
from tests.support import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def hyperparameter_table():
    learners = [{d.name: d for d in kind.hyperparameters} for kind in (jt.PPO, jt.A2C)]
    lines = ["| Name | Kind | PPO | A2C | Meaning |", "|---|---|---|---|---|"]
    for name, declared in (learners[0] | learners[1]).items():
        defaults = [f"`{cell(its[name].default)}`" if name in its else "" for its in learners]
        lines.append(f"| {' | '.join([f'`{name}`', declared.kind, *defaults, declared.help])} |")
    return "\n".join(lines)


def test_the_hyperparameter_table_follows_the_declarations():
    table = hyperparameter_table()
    assert table in page("hyperparameters.md"), f"Replace it with:\n{table}"


def test_every_key_is_documented():
    for name, field in Experiment.model_fields.items():
        inner = type(field.default).model_fields if isinstance(field.default, Section) else None
        for key in [f"{name}.{part}" for part in inner] if inner else [field.alias or name]:
            assert f"`{key}`" in page("experiments.md")
    for name in {*PbtSpec.model_fields, *Pb2Spec.model_fields} - {"type"}:
        assert f"| `{name}` |" in page("pbt.md")


@pytest.mark.parametrize("name", ["pbt.md", "extending.md"])
def test_the_examples_run_and_their_assertions_hold(name):
    (example,) = re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)
    assert "\nassert " in example
    exec(example, {"__name__": "__main__"})


def test_the_example_learner_learns_under_pbt_and_gives_a_policy():
    result = jt.tune(
        env=f"{ROOT}/tests/probes.py:Recall",
        algo=f"{ROOT}/experiments/reinforce.py:Reinforce",
        total_steps=1600,
        trials=4,
        hparams={"n_steps": jt.Range(2, 5), "learning_rate": jt.Range(0.1, 1)},
        scheduler=jt.PBT(interval=400),
        quiet=True,
    )
    assert result.best.score == 1
    assert len(result.lineage) == 3
    actions, _ = jt.load(result.path).policy().predict([[-1, 1], [1, 1]], deterministic=True)
    assert actions.tolist() == [0, 1]
