"""Weights & Biases. A run is open only while it is sent, so that any number share one service."""

import os
import shutil
import threading
from pathlib import Path

import wandb

from jaxtune.store.folder import REPORT
from jaxtune.trackers.protocol import Group, TrackedRun

# The process that sends is not the one that trains, so its machine, code and output say nothing.
_ONLY_WHAT_IS_SENT = {
    "console": "off",
    "silent": True,
    "save_code": False,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class WeightsAndBiases:
    most_at_once = 8  # closing a run waits seconds for the server

    def __init__(self) -> None:
        settings = wandb.setup().settings
        self._project, self._opening = settings.project or "jaxtune", threading.Lock()
        is_online = settings.mode == "online"
        where = settings.base_url if is_online else f"{settings.mode}, in {settings.wandb_dir}"
        self.destination = f"{where} {settings.entity} {self._project}"
        self.place = f"W&B's project {self._project}" + ("" if is_online else f" ({where})")

    def send(self, group: Group, run: TrackedRun, points_sent: int) -> None:
        with self._opening:
            opened = wandb.init(
                project=self._project,
                group=os.environ.get("WANDB_RUN_GROUP") or group.name,
                id=f"{group.id}-{run.name}",
                name=group.name if run.trial is None else run.name,
                job_type="sweep" if run.trial is None else "trial",
                config=run.config,
                resume="allow",
                reinit="create_new",
                settings=_ONLY_WHAT_IS_SENT,
            )
        try:
            # W&B's own step counts the points, and online it goes on from what the server has.
            first = max(points_sent, opened.step)
            opened.define_metric("*", step_metric="step")
            for nth, point in enumerate(run.points[first:], first):
                opened.log({"step": point.step, **point.values}, step=nth, commit=True)
            opened.summary.update({"status": run.status, **run.summary})
            for file in () if opened.disabled else run.files:
                _attach(file, opened)
        finally:
            opened.finish(exit_code=int(run.status == "failed"))


def _attach(file: Path, run: wandb.Run) -> None:
    """A copy, as an offline run may be synced after its folder has moved."""
    run.save(shutil.copy(file, run.dir), base_path=run.dir, policy="now", glob=False)
    if file.name == REPORT:
        run.summary["report"] = wandb.Html(file, inject=False)
