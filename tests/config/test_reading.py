"""Files as people save them read the same as clean ones, and what jaxtune writes reads back."""

import json
import string
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxtune as jt
from jaxtune.config.schema import parse_experiment
from jaxtune.config.source import Source
from jaxtune.config.writing import as_yaml
from jaxtune.config.yaml_text import Document
from jaxtune.setup.resolve import resolve
from jaxtune.space.forms import as_written
from jaxtune.space.search_space import SearchSpace
from tests.probes import Constant
from tests.scripted import scripted_run, scripted_spec
from tests.support import PROBES

CLEAN = """\
name: café run
env: CartPole-v1
algo: ppo
total_steps: 1000000
hparams:
  learning_rate: {low: 0.0001, high: 0.01, log: true}
  ent_coef: {choice: [0.0001, 0.01]}
  vf_coef: 0.0001
  norm_obs: false
"""


def checked(data):
    experiment = parse_experiment(data)
    space = SearchSpace(jt.PPO.hyperparameters, experiment.hparams, experiment.include)
    return experiment.model_copy(update={"hparams": space.forms, "include": space.included})


def read(content, *overrides):
    path = Path("my experiment é.yaml")
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    source = Source(path)
    for override in overrides:
        source.override(override)
    return source


SPELLINGS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian, unmarked": CLEAN.encode("utf-16-be"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no-break spaces": CLEAN.replace("  ", "\xa0\xa0"),
    "exponents": CLEAN.replace("0.0001", "1e-4").replace("1000000", "1e6"),
    "underscores": CLEAN.replace("1000000", "1_000_000"),
    "quoted": CLEAN.replace("0.0001", "'1E-4'").replace("1000000", '"1_000_000"'),
    "yes and no": CLEAN.replace("true", "Yes").replace("false", "no"),
    "anchors": CLEAN.replace("low: 0.0001", "low: &x 0.0001").replace(
        "vf_coef: 0.0001", "vf_coef: *x"
    ),
    "merges": CLEAN.replace(
        "  norm_obs: false", "  <<: [{norm_obs: false, vf_coef: 9}, {norm_obs: true}]"
    ),
    "empty sections": CLEAN + "eval:\ninclude:\n",
    "JSON": json.dumps(Document(CLEAN, "").data, separators=(",", ":")),
    "JSON with tabs": json.dumps(Document(CLEAN, "").data, indent="\t"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_read_the_same(spelling):
    experiment = checked(read(SPELLINGS[spelling]).data)
    assert experiment == checked(read(CLEAN).data)
    assert type(experiment.total_steps) is int
    assert experiment.hparams["learning_rate"] == jt.Range(1e-4, 1e-2, log=True)


def test_names_may_be_in_any_case_and_default_to_the_files():
    experiment = resolve(read("env: cartpole-V1\nalgo: A2C\ntotal_steps: 50\n")).experiment
    assert (experiment.env.id, experiment.algo) == ("CartPole-v1", "a2c")
    assert experiment.name == "my experiment é"


def test_a_default_name_is_one_that_reads_back():
    Path("ppo 12:30.yaml").write_text("env: CartPole-v1\ntotal_steps: 2048\n")
    written = as_yaml(resolve(Source(Path("ppo 12:30.yaml"))).experiment)
    assert checked(read(written).data).name == "ppo 12-30"


def test_objects_in_memory_are_told_apart_and_asked_for_again():
    def written(env):
        return as_yaml(scripted_spec({"env": env, "total_steps": 2048}).experiment)

    assert written(Constant(5)) == written(Constant(5)) != written(Constant(6))
    assert written(lambda: Constant(5)) != written(lambda: Constant(6))
    with_array = written(
        {"id": lambda table: Constant(table.size), "kwargs": {"table": np.ones(3)}}
    )
    with pytest.raises(jt.ConfigError, match="was given ndarray as a Python object"):
        resolve(read(with_array, "env.id=CartPole-v1"))


def test_overrides_reach_any_depth():
    overrides = [
        "hparams.learning_rate.high=1e-3",
        "hparams.ent_coef.choice.1=0.5",
        "total_steps=2e5",
    ]
    overrides += ["hparams.gamma={grid: [0,1]}", "env.params.gravity=1", "eval.episodes=3"]
    experiment = checked(read(CLEAN, *overrides).data)
    assert experiment.hparams["learning_rate"] == jt.Range(1e-4, 1e-3, log=True)
    assert experiment.hparams["ent_coef"] == jt.Choice([1e-4, 0.5])
    assert experiment.hparams["gamma"] == jt.Grid([0, 1])
    assert (experiment.env.id, experiment.env.params) == ("CartPole-v1", {"gravity": 1})
    assert (experiment.total_steps, experiment.eval.episodes) == (200_000, 3)


def test_keywords_are_laid_over_sections_and_may_be_numpy_values():
    source = read(CLEAN)
    source.update({"seed": np.int64(3), "hparams": {"ent_coef": jt.Grid(np.linspace(0, 1, 3))}})
    experiment = checked(source.data)
    assert (experiment.seed, experiment.hparams["vf_coef"]) == (3, 1e-4)
    assert experiment.hparams["ent_coef"] == jt.Grid([0, 0.5, 1])


def test_a_path_is_relative_to_the_file_and_still_resolves_from_elsewhere():
    folder = Path("mes envs é").resolve()
    folder.mkdir()
    (folder / "env.py").write_text(PROBES.read_text())
    (folder / "x.yaml").write_text("env: env.py:Aim\ntotal_steps: 2048\nrun: {report: false}\n")
    written = (scripted_run(config=folder / "x.yaml").path / "config.yaml").read_text()
    assert scripted_spec(read(written).data).experiment.env.id == f"{folder / 'env.py'}:Aim"


def forms(values, low, high):
    bounds = st.lists(
        st.integers(low, high) if isinstance(low, int) else st.floats(low, high),
        min_size=2,
        max_size=2,
        unique=True,
    ).map(sorted)
    lists = st.lists(values, min_size=1, max_size=3)
    later = st.dictionaries(st.integers(1, 10**12), values, max_size=2)
    return st.one_of(
        values,
        st.builds(lambda pair, log: jt.Range(*pair, log=log), bounds, st.booleans()),
        st.builds(jt.Choice, lists),
        st.builds(jt.Grid, lists),
        st.builds(lambda first, rest: jt.Schedule({0: first} | rest), values, later),
    )


WIDTHS = st.lists(st.integers(1, 99), max_size=3)
# All that means something to YAML, and letters, digits and signs of up to four bytes.
ALPHABET = {*string.punctuation, *string.digits, *"aenoxyNÉß中٣«…€±😀𐐷"} - {*"/\\:"}
NAMES = st.text(sorted(ALPHABET), min_size=1, max_size=9)
EXPERIMENTS = st.fixed_dictionaries(
    {
        "env": st.just("CartPole-v1")
        | st.fixed_dictionaries(
            {
                "id": NAMES,
                "kwargs": st.dictionaries(
                    NAMES, NAMES | st.integers() | st.none(), min_size=1, max_size=2
                ),
            }
        ),
        "total_steps": st.integers(1, 2**53),
    },
    optional={
        "name": NAMES | st.sampled_from(["no", "1e3", "null", "2024-01-01", "1.10", "<<", "~"]),
        "hparams": st.fixed_dictionaries(
            {},
            optional={
                "learning_rate": forms(st.floats(0, 1e30), 1e-30, 1e30),
                "batch_size": forms(st.none() | st.integers(1, 999), 1, 999),
                "net_arch": WIDTHS
                | st.builds(jt.Choice, st.lists(WIDTHS, min_size=1, max_size=2))
                | st.fixed_dictionaries({"pi": WIDTHS, "vf": WIDTHS}),
                "norm_obs": st.booleans(),
            },
        ),
        "scheduler": st.none()
        | st.builds(jt.PBT, interval=st.integers(1, 99), quantile=st.floats(0.01, 0.5))
        | st.builds(jt.PB2, mutate=st.just(["gamma"])),
        "include": st.lists(
            st.fixed_dictionaries({}, optional={"gamma": st.floats(0, 1)}), max_size=2
        ),
        "stop": st.fixed_dictionaries(
            {"time": st.sampled_from([None, "1.5h"]), "score": st.floats(-1e300, 1e300)}
        ),
    },
)


@given(EXPERIMENTS)
def test_any_experiment_reads_back_equal(data):
    experiment = checked(as_written(data))
    assert checked(Document(as_yaml(experiment), "").data) == experiment
