"""The CSV files of earlier releases, which lack checksums, or apostrophes in front of text."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from jaxtune.config.compared_settings import texts_of
from jaxtune.core.types import JsonObject
from jaxtune.selection import lineage
from jaxtune.store.csv_files import cells_of, csv_lines, fingerprint, read_csv, with_plain_lines


def checksums(run: Path, summary: JsonObject) -> dict[str, dict[str, int] | None]:
    """Those of the run's tables. 0.1.0 kept none, so its tables get theirs if they look whole."""
    if summary["tables"]:
        return summary["tables"]
    names = ["results.csv", "metrics.csv"]
    if summary["scheduler"] in ("pbt", "pb2"):
        names.append("lineage.csv")
    if summary["validation"]:
        names.append("validation.csv")
    found: dict[str, dict[str, int] | None] = dict.fromkeys(names)
    for name in names:
        # A table that is missing, or has lost a column or its numbers, raises one of these.
        with suppress(OSError, ValueError, LookupError, TypeError):
            content = with_plain_lines((run / name).read_bytes())
            if content.endswith(b"\n") and _looks_whole(run, name, content, summary):
                found[name] = fingerprint(content)
    return found


def _looks_whole(run: Path, name: str, content: bytes, summary: JsonObject) -> bool:
    """Whether its rows are in order, and add up to what the summary says."""
    table = read_csv(content)
    is_live = summary["status"] == "running"  # so its tables may be newer than its summary
    if name == "lineage.csv":
        return table["round"].is_monotonic_increasing
    if table["score"].dtype.kind == "O" and len(table):
        return False
    if name != "metrics.csv" and "status" not in table:
        return False
    if name == "validation.csv":
        return is_live or table["steps"].sum() == summary["validation"]["steps"]
    if not {*summary["varied"]} <= {*table}:
        return False
    if name == "metrics.csv":
        steps = table.groupby(["trial", "seed"])["step"]
        members = read_csv((run / "results.csv").read_bytes()).set_index(["trial", "seed"])
        ends = members["steps"][members["status"] == "finished"]
        reaches_ends = (steps.max().reindex(ends.index) >= ends).all()
        return not (steps.diff() < 0).any() and bool(is_live or reaches_ends)
    members = table.set_index(["trial", "seed"])
    if members.index.tolist() != [*np.ndindex(table["trial"].max() + 1, table["seed"].max() + 1)]:
        return False
    best = summary["best_agent"]
    is_rounded = best and members["score"][best["trial"], best["seed"]] != best["score"]
    return is_live or (table["steps"].sum() == summary["env_steps"] and not is_rounded)


def with_text_marked(run: Path, name: str, content: bytes, summary: JsonObject) -> bytes:
    """Until format 3, text such as 0700 was written like a value. The manifest tells them apart.

    A run that has been resumed since still has such rows in metrics.csv.
    """
    try:
        texts = texts_of(json.loads((run / "manifest.json").read_bytes())["experiment"])
    except (OSError, ValueError):
        return content
    # The cells of a trial that is yet to be drawn are empty too.
    has_gaps = name == "results.csv" and (summary["status"] != "finished" or summary["cut_short"])
    marked: dict[tuple[str, str], str] = {}
    for hparam in summary["varied"]:
        columns = [f"{hparam}_{role}" for role in lineage.ROLES] + [hparam]
        for text in texts.get(hparam, ()):
            (cell,) = cells_of([text])
            if cell != text and not text.startswith("'") and (text or not has_gaps):
                marked |= {(column, text): cell for column in columns}
    if not marked:
        return content
    header, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
    rows = [[marked.get(pair, pair[1]) for pair in zip(header, row, strict=True)] for row in rows]
    return csv_lines([header, *rows]).encode()
