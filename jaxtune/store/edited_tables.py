"""Reading tables that people may have sorted, filtered, cut short or saved from a spreadsheet."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from jaxtune.config.compared_settings import texts_of
from jaxtune.core.errors import ConfigError, warn
from jaxtune.core.types import JsonObject
from jaxtune.selection import lineage
from jaxtune.store import folder
from jaxtune.store.csv_files import fingerprint, read_csv

if TYPE_CHECKING:
    import pandas as pd

# The columns of whole numbers that each table is put back in order by, and the others it needs.
_COLUMNS = {
    folder.RESULTS: (["trial", "seed"], ["status", "steps", "score"]),
    folder.METRICS: (["step", "trial", "seed"], ["score"]),
    folder.LINEAGE: (["round", "seed", "trial"], ["step", "donor", "donor_step", "trial_score"]),
    folder.VALIDATION: (["trial", "seed"], ["status", "steps", "score"]),
}
_NUMBERS = ["score", "curve_score", "steps"]


def how_to_restore(run: Path) -> str:
    return f"To write it again from the checkpoint, run: jaxtune sweep {shlex.quote(str(run))}"


def read_table(path: Path, content: bytes, summary: JsonObject) -> "pd.DataFrame":
    """The table as the run wrote it, or else a message that names the file."""
    written = summary["tables"].get(path.name)
    texts = _texts_by_column(path, summary)
    # An editor may drop the last line's ending.
    if written in (fingerprint(content), fingerprint(content + b"\n")):
        return read_csv(content, texts)

    def refuse(problem: str) -> NoReturn:
        raise ConfigError(f"{path} {problem}. {how_to_restore(path.parent)}")

    keys, others = _COLUMNS[path.name]
    if path.name in (folder.RESULTS, folder.METRICS):
        others = [*others, *summary["varied"]]
    if path.name == folder.RESULTS and summary["rank_by"] == "curve":
        others = [*others, "curve_score"]
    try:
        table = read_csv(content, texts)
    except ValueError:
        refuse("is empty, or is no CSV file in UTF-8")
    if missing := [name for name in [*keys, *others] if name not in table]:
        guess = ", as when it is saved with another separator" if "trial" in missing else ""
        refuse(f"has no column {missing[0]}{guess}")
    has_numbers = all(table[name].dtype.kind == "i" for name in keys)
    if len(table) and not (has_numbers and table.filter(_NUMBERS).dtypes.map(_is_number).all()):
        refuse("has text or gaps where the run wrote numbers")
    if not content.endswith((b"\n", b"\r")) and not _ends_whole(path, content, table, summary):
        refuse("ends in the middle of a line, so it may have been cut short")
    if path.name == folder.RESULTS or not _is_in_order(table, keys):
        table = table.sort_values(keys, kind="stable", ignore_index=True)
    if not _is_whole(path.name, table, summary):
        refuse("lacks rows that the run wrote, or has others")
    # A live run's tables may be newer than its summary. The first release kept no fingerprints.
    if summary["status"] != "running" and (written or _is_rounded(path.name, table, summary)):
        warn(
            f"{path} has been saved by another program, which may have changed its numbers or the "
            f"order of its rows. {how_to_restore(path.parent)}"
        )
    return table


def _texts_by_column(path: Path, summary: JsonObject) -> dict[str, set[str]]:
    """What the manifest knows to be text, for cells that have no apostrophe to say so."""
    if not summary["varied"] or not (path.parent / folder.MANIFEST).exists():
        return {}
    texts = texts_of(folder.read_json(path.parent, folder.MANIFEST)["experiment"])
    if path.name == folder.LINEAGE:
        return {f"{name}_{role}": its for name, its in texts.items() for role in lineage.ROLES}
    # The cells of a trial that is yet to be drawn are empty too.
    has_gaps = summary["status"] != "finished" or summary["cut_short"]
    empty = {""} if has_gaps and path.name == folder.RESULTS else set()
    return {name: texts.get(name, set()) - empty for name in summary["varied"]}


def _ends_whole(path: Path, content: bytes, table: "pd.DataFrame", summary: JsonObject) -> bool:
    """Whether a last line without an ending has all of its last cell."""
    if summary["tables"].get(path.name) == fingerprint(content.replace(b"\r\n", b"\n") + b"\n"):
        return True
    if path.name != folder.RESULTS or table.empty:
        return False
    try:  # the member's last evaluation has that cell too
        metrics = path.with_name(folder.METRICS)
        rows = read_csv(metrics.read_bytes(), _texts_by_column(metrics, summary))
        last = rows.merge(table.tail(1)[["trial", "seed"]]).sort_values("step").iloc[-1]
        return bool(last[table.columns[-1]] == table.iloc[-1, -1])
    except (OSError, ValueError, LookupError):
        return False


def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "if"


def _is_in_order(table: "pd.DataFrame", keys: list[str]) -> bool:
    """Whether each member's rows follow one another in time, as they are written."""
    if keys[0] == "step":
        return bool((table.groupby(keys[1:])["step"].diff().dropna() >= 0).all())
    return keys[0] != "round" or table["round"].is_monotonic_increasing


def _is_whole(name: str, table: "pd.DataFrame", summary: JsonObject) -> bool:
    is_live, written = summary["status"] == "running", summary["tables"].get(name)
    if written and (len(table) < written["rows"] or (len(table) > written["rows"] and not is_live)):
        return False
    if name == folder.RESULTS:
        seeds = table["seed"].nunique()
        members = (table["trial"] * seeds + table["seed"]).tolist()
        is_grid = (
            bool(members) and members == list(range(len(members))) and not len(members) % seeds
        )
        return is_grid and (
            is_live or bool(written) or table["steps"].sum() == summary["env_steps"]
        )
    if name == folder.VALIDATION and not written and not is_live:
        return table["steps"].sum() == summary["validation"]["steps"]
    return True


def _is_rounded(name: str, table: "pd.DataFrame", summary: JsonObject) -> bool:
    best = summary["best_agent"]
    if name != folder.RESULTS or best is None or summary["play_off"]:
        return False
    is_best = (table["trial"] == best["trial"]) & (table["seed"] == best["seed"])
    return not np.allclose(table["score"][is_best], best["score"], rtol=1e-12, atol=0)


def check_metrics_reach(path: Path, metrics: "pd.DataFrame", members: "pd.DataFrame") -> None:
    """Refuse a metrics.csv that lacks the last evaluation of a member that has finished."""
    finished = members[members["status"] == "finished"].set_index(["trial", "seed"])["steps"]
    reached = metrics.groupby(["trial", "seed"])["step"].max().reindex(finished.index)
    if reached.isna().any() or (reached < finished).any():
        raise ConfigError(f"{path} lacks rows that the run wrote. {how_to_restore(path.parent)}")
