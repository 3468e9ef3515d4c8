"""MLflow. Trials are nested runs of the parent, and are found again by their tags."""

import math
import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from jaxtune.core.text import cell
from jaxtune.trackers.protocol import Group, Point, TrackedRun

_GROUP, _NAME = "jaxtune.group", "jaxtune.run"
_STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
}
_LONGEST_KEY, _LONGEST_VALUE = 240, 5000


class Mlflow:
    most_at_once = 1  # a local store takes one writer

    def __init__(self) -> None:
        # What fails is sent again later, so minutes of retries would only hide the cause.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        self._client = client = MlflowClient()
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "jaxtune"
        if number := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            experiment = client.get_experiment(number)
        else:
            found = client.get_experiment_by_name(name)
            experiment = found or client.get_experiment(client.create_experiment(name))
        self._experiment = experiment.experiment_id
        self.destination = f"{client.tracking_uri} {self._experiment} {experiment.creation_time}"
        self.place = f"MLflow's experiment {experiment.name}"
        self._ids: dict[str, str] = {}
        self._up_to_date: set[str] = set()

    def send(self, group: Group, run: TrackedRun, points_sent: int) -> None:
        client, now = self._client, int(1000 * time.time())
        stored = self._find_or_create(group, run)
        run_id = stored.info.run_id
        if run.name in self._up_to_date:
            metrics = _metrics(run.points[points_sent:], now, logged=Counter())
        else:
            metrics = _metrics(run.points, now, self._logged(stored))
        params = [Param(_key(name), _text(value)) for name, value in run.config.items()]
        params = [x for x in params if x.key not in stored.data.params]
        numbers, tags = self._summary(run, stored, now)
        client.log_batch(run_id, metrics + numbers, params, tags, synchronous=True)
        self._up_to_date.add(run.name)
        for file in run.files:
            client.log_artifact(run_id, str(file))
        if run.status != "running":
            client.set_terminated(run_id, _STATUSES[run.status])
        elif stored.info.status != "RUNNING":
            client.update_run(run_id, "RUNNING")

    def _find_or_create(self, group: Group, run: TrackedRun) -> Run:
        if not self._ids:
            self._ids = self._ids_in(group)
        if run.name in self._ids:
            return self._client.get_run(self._ids[run.name])
        tags = {_GROUP: group.id, _NAME: run.name}
        if run.trial is not None and "sweep" in self._ids:
            tags["mlflow.parentRunId"] = self._ids["sweep"]
        name = group.name if run.trial is None else run.name
        created = self._client.create_run(self._experiment, tags=tags, run_name=name)
        self._ids[run.name] = created.info.run_id
        return created

    def _ids_in(self, group: Group) -> dict[str, str]:
        ids: dict[str, str] = {}
        token, wanted = None, f"tags.`{_GROUP}` = '{group.id}'"
        while True:
            page = self._client.search_runs([self._experiment], wanted, page_token=token)
            ids |= {x.data.tags[_NAME]: x.info.run_id for x in page}
            if not (token := page.token):
                return ids

    def _logged(self, stored: Run) -> Counter[tuple[str, int]]:
        """The key and step of all that it has, some of which a kill may have left unrecorded."""
        history = (self._history(stored, key) for key in stored.data.metrics)
        return Counter((x.key, x.step) for metrics in history for x in metrics)

    def _history(self, stored: Run, key: str) -> list[Metric]:
        return self._client.get_metric_history(stored.info.run_id, key)

    def _summary(self, run: TrackedRun, stored: Run, now: int) -> tuple[list[Metric], list[RunTag]]:
        """Numbers become metrics, and the rest tags. A metric cannot be deleted, so it gets NaN."""
        numbers, tags = [], []
        for name, value in run.summary.items():
            key, is_number = _key(name), isinstance(value, int | float)
            before = stored.data.metrics.get(key)
            number = float(value) if is_number else math.nan
            if (is_number or before is not None) and repr(number) != repr(before):
                step = 0 if before is None else len(self._history(stored, key))
                numbers.append(Metric(key, number, now, step))
            text = "" if is_number or value is None else _text(value)
            if text != stored.data.tags.get(key, ""):
                tags.append(RunTag(key, text))
        return numbers, tags


def _metrics(points: Sequence[Point], now: int, logged: Counter[tuple[str, int]]) -> list[Metric]:
    """Without those `logged`. Of two scores at one step, MLflow shows that with the later time."""
    metrics = []
    for nth, point in enumerate(points):
        for name, value in point.values.items():
            key = _key(name)
            logged[key, point.step] -= 1
            if logged[key, point.step] < 0:
                metrics.append(Metric(key, value, now + nth, point.step))
    return metrics


def _key(name: str) -> str:
    """MLflow takes few characters. A name that has to change gets a checksum, to stay unique."""
    parts = (re.sub(r"[^\w.\- ]", "_", part).strip(". ") or "_" for part in name.split("/"))
    key = "/".join(parts)[:_LONGEST_KEY]
    return key if key == name else f"{key}-{zlib.crc32(name.encode()):08x}"


def _text(value: object) -> str:
    return cell(value)[:_LONGEST_VALUE]
