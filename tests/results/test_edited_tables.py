"""Tables that people have opened give the same Result, or a message that names the file."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import jaxtune as jt
from tests.scripted import scripted_run
from tests.store.archives import unpack
from tests.support import small_pbt

TABLES = {
    "results.csv": "members",
    "metrics.csv": "metrics",
    "lineage.csv": "lineage",
    "validation.csv": "validation",
}
WITH_CHECKSUMS, WITHOUT = "release-0.2.0/race-pbt/finished", "format-1/run"


def edit(path, change):
    header, *rows = path.read_text().splitlines(keepends=True)
    path.write_text("".join(change(header, rows)), encoding="utf-8")


def rounded(header, rows):
    score = header.split(",").index("score" if ",score" in header else "donor_score")
    cells = [row.split(",") for row in rows]
    return [header, *(",".join([*x[:score], x[score][:5], *x[score + 1 :]]) for x in cells)]


HARMS = {
    "sorted": lambda header, rows: [header, *reversed(rows)],
    "rounded": rounded,
    "filtered": lambda header, rows: [header, *rows[1:]],
    "cut at a line": lambda header, rows: [header, *rows[:-2]],
    "cut in a line": lambda header, rows: [header, *rows[:-1], rows[-1][:-2]],
    "semicolons": lambda header, rows: [line.replace(",", ";") for line in (header, *rows)],
    "emptied": lambda header, rows: [],
}


def assert_is_refused(name):
    with pytest.raises(jt.ConfigError, match=f"{name} .* jaxtune sweep run"):
        getattr(jt.load("run"), TABLES[name])


@pytest.mark.parametrize("release", [WITH_CHECKSUMS, WITHOUT])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_other_line_endings_and_a_byte_order_mark_change_nothing(release, ending):
    original, run = jt.load(unpack(release, "original")), unpack(release, "run")
    for name in TABLES:
        (run / name).write_text((run / name).read_text(), encoding="utf-8-sig", newline=ending)
    for table in [*TABLES.values(), "trials"]:
        pd.testing.assert_frame_equal(getattr(jt.load(run), table), getattr(original, table))


@pytest.mark.parametrize("ending", [b"", b"\n\n"])
def test_so_does_the_last_lines_ending(ending):
    original = jt.load(unpack(WITH_CHECKSUMS, "run"))
    Path("run/results.csv").write_bytes(Path("run/results.csv").read_bytes()[:-1] + ending)
    assert jt.load("run").members.equals(original.members)


@pytest.mark.parametrize("name", TABLES)
def test_any_other_change_is_refused_and_spoils_no_other_table(name):
    path = unpack(WITH_CHECKSUMS, "run") / name
    written = path.read_bytes()
    for harm in HARMS.values():
        path.write_bytes(written)
        edit(path, harm)
        assert_is_refused(name)
    assert all(len(getattr(jt.load("run"), TABLES[other])) for other in TABLES.keys() - {name})
    path.unlink()
    with pytest.raises(jt.ConfigError, match=f"cannot read .*{name}.* jaxtune sweep run"):
        jt.load("run")


@pytest.mark.parametrize(
    ("name", "harms"),
    [
        ("results.csv", HARMS),
        ("metrics.csv", HARMS.keys() - {"rounded", "filtered"}),
        ("lineage.csv", ["sorted", "cut in a line", "semicolons", "emptied"]),
        ("validation.csv", HARMS.keys() - {"rounded", "sorted"}),
    ],
)
def test_a_table_without_a_checksum_is_held_against_the_summary(name, harms):
    path = unpack(WITHOUT, "run") / name
    written = path.read_bytes()
    for harm in harms:
        path.write_bytes(written)
        edit(path, HARMS[harm])
        assert_is_refused(name)


def test_a_live_runs_tables_are_read_once_its_summary_has_caught_up(monkeypatch):
    summary = unpack(WITH_CHECKSUMS, "run") / "summary.json"
    newer = json.loads(summary.read_text()) | {"status": "running"}
    older = newer | {"tables": newer["tables"] | {"results.csv": {"rows": 1, "crc32": 0}}}
    summary.write_text(json.dumps(older))
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    assert_is_refused("results.csv")
    monkeypatch.setattr("time.sleep", lambda seconds: summary.write_text(json.dumps(newer)))
    assert len(jt.load("run").members) == newer["tables"]["results.csv"]["rows"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    experiment = small_pbt({"vf_coef": 1e-5}, validate={"top": 2, "seeds": 2})
    return scripted_run(out=tmp_path_factory.mktemp("tables"), **experiment)


@pytest.mark.parametrize("lost", [["best.yaml", "lineage.csv", "config.yaml"], ["summary.json"]])
def test_running_the_sweep_again_writes_what_is_missing_or_damaged(original, lost):
    run = shutil.copytree(original.path, Path("run"))
    edit(run / "metrics.csv", HARMS["cut at a line"])
    edit(run / "validation.csv", HARMS["semicolons"])
    (run / "results.csv").unlink()
    for name in lost:
        (run / name).write_text("")
    assert scripted_run(config=run).metrics.equals(original.metrics)
    for name in [*TABLES, "best.yaml", "config.yaml"]:
        assert (run / name).read_bytes() == (original.path / name).read_bytes()


def test_best_yamls_floats_are_floats_to_pyyaml(original):
    read = yaml.safe_load((original.path / "best.yaml").read_text())
    assert read["hparams"]["vf_coef"] == 1e-5
    assert json.dumps(read["hparams"]) == json.dumps(original.best.hparams)
