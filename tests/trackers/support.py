"""Reading back what the real libraries have stored, as the same shape for both."""

import json
import struct
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace


def _new_run():
    return SimpleNamespace(config={}, summary={}, points=[], files=set(), group=None)


def in_mlflow():
    """The runs in ./mlflow.db by their names. Points are (key, step, value)."""
    from mlflow import MlflowClient

    client, runs = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}"), {}
    for stored in client.search_runs([x.experiment_id for x in client.search_experiments()]):
        tags, run_id = stored.data.tags, stored.info.run_id
        assert tags["jaxtune.run"] not in runs
        run = runs[tags["jaxtune.run"]] = _new_run()
        run.config = {name: _parsed(text) for name, text in stored.data.params.items()}
        run.group, run.status = tags.get("mlflow.parentRunId", run_id), stored.info.status
        run.summary = {name: text or None for name, text in tags.items()}
        run.files = {x.path for x in client.list_artifacts(run_id)}
        for key, last in stored.data.metrics.items():
            if key.startswith("result/") or tags["jaxtune.run"] == "sweep":
                run.summary[key] = last if last == last else run.summary.get(key)
            else:
                run.points += [
                    (key, x.step, x.value) for x in client.get_metric_history(run_id, key)
                ]
    return runs


def _parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def in_wandb():
    """As `in_mlflow`, of the offline runs in ./wandb. A run's parts are read in order of time."""
    runs = defaultdict(_new_run)
    for file in sorted(
        Path("wandb").glob("offline-run-*/*.wandb"), key=lambda x: x.stat().st_mtime
    ):
        run = runs[file.stem.split("-", 2)[2]]
        for record in _records(file):
            if record.HasField("run"):
                assert record.run.resume  # or `wandb sync` would not add this part to the others
                run.group, run.config = record.run.run_group, _items(record.run.config.update)
            elif record.HasField("history"):
                row = _items(record.history.item)
                step = row.pop("step")
                run.points += [(key, step, x) for key, x in row.items() if key[0] != "_"]
            elif record.HasField("summary"):
                run.summary |= _items(record.summary.update)
        run.files |= {x.name for x in (file.parent / "files").iterdir()}
        run.status = run.summary["status"].upper().replace("INTERRUPTED", "KILLED")
    return dict(runs)


def _items(items):
    return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}


def _records(file):
    """The file is a LevelDB log: blocks of 32 KiB, of pieces that have a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, whole = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (room := -at % 32768) in range(1, 7):
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        whole, at = whole + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(whole)
            whole = b""


READERS = {"mlflow": in_mlflow, "wandb": in_wandb}
