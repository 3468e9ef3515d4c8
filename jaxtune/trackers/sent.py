"""What a tracker has been sent, kept in the run folder so that a resume sends nothing twice."""

import hashlib
import json
import secrets
import zlib
from pathlib import Path

from jaxtune.core.types import JsonObject
from jaxtune.store.folder import RunFolder
from jaxtune.trackers.protocol import Group, TrackedRun, Tracker

_GROUP = "group.json"


class Sent:
    """Brings a tracker's runs up to date. `records` has a folder for each destination."""

    def __init__(self, tracker: Tracker, records: Path, name: str) -> None:
        self.tracker = tracker
        place = records / hashlib.sha256(tracker.destination.encode()).hexdigest()[:12]
        place.mkdir(exist_ok=True)
        self._folder = RunFolder(place)
        if not self._folder.read(_GROUP):
            new = secrets.token_hex(4)
            self._folder.write(_GROUP, json.dumps({"id": new, "name": f"{name[:64]}-{new}"}))
        self.group = Group(**json.loads(self._folder.read(_GROUP)))

    def update(self, run: TrackedRun) -> None:
        """Send that run, unless the tracker has it as it is."""
        file = f"{run.name}.json"
        before = json.loads(self._folder.read(file) or '{"points": 0, "summary": {}}')
        record: JsonObject = {"status": run.status, "summary": run.summary}
        record["points"] = max(len(run.points), before["points"])
        record["files"] = [zlib.crc32(x.read_bytes()) for x in run.files]
        if json.loads(text := json.dumps(record)) != before:
            summary = dict.fromkeys(before["summary"]) | run.summary
            self.tracker.send(self.group, run._replace(summary=summary), before["points"])
            self._folder.write(file, text)
