"""Where local jobs keep their settings and states, so that any process can ask about them."""

import fcntl
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.slurm.files import LocalFiles

if TYPE_CHECKING:
    from logisched.model.request import Request

_files = LocalFiles()


class SpooledJob:
    """One job's folder. Its supervisor writes the states, and callers write the orders."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name

    def settings(self) -> dict[str, Any]:
        """What was submitted; empty for an unknown job."""
        settings: dict[str, Any] = self.told("settings", {})
        return settings

    def tell(self, name: str, json_text: str) -> None:
        """Leave a value, unless the job is unknown."""
        if self.path.is_dir():
            _files.write(str(self.path / name), json_text.encode())

    def told(self, name: str, default: Any = None) -> Any:
        """The value that was left under a name."""
        data = _files.read(str(self.path / name))
        return default if data is None else json.loads(data)

    @contextmanager
    def lease(self) -> Iterator[int]:
        """A locked descriptor. The job counts as alive while any process holds it open."""
        with (self.path / "lease").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file.fileno()

    def records(self) -> list[JobRecord]:
        """The state of the job, or of each task of an array."""
        alive = self._alive()  # first, or a job that ends just now would look abandoned
        if not (settings := self.settings()):
            return []
        records = []
        for task in range(settings["tasks"] or 1):
            progress = self.told(f"task.{task}", {"state": "PENDING"})
            state = State(progress.pop("state"))
            records.append(
                JobRecord(
                    f"{self.id}_{task}" if settings["tasks"] else self.id,
                    state if alive or state.final else State.NODE_FAIL,
                    partition="local",
                    **{name: settings[name] for name in ("name", "comment", "submit", "cpus")},
                    **progress,
                )
            )
        return records

    def _alive(self) -> bool:
        with suppress(FileNotFoundError), (self.path / "lease").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            return False
        return True  # it is being submitted


class Spool:
    """All local jobs, by id."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._last_id = 0

    def __getitem__(self, job_id: str) -> SpooledJob:
        return SpooledJob(self._path / job_id)

    def __iter__(self) -> Iterator[SpooledJob]:
        return map(SpooledJob, self._path.glob("[0-9]*"))

    def create(self, request: "Request") -> SpooledJob:
        """Give a request the next id."""
        _files.make_folder(str(self._path.parent))
        _files.make_folder(str(self._path))
        self._last_id = self._last_id or max((int(job.id) for job in self), default=0)
        while True:
            self._last_id += 1
            job = self[str(self._last_id)]
            with suppress(FileExistsError):
                job.path.mkdir(mode=0o700)
                break
        _files.write(str(job.path / "script"), os.fsencode(request.script))
        job.tell("begin", json.dumps(math.inf if request.hold else request.begin or 0))
        job.tell("dependencies", json.dumps(dict(request.dependencies)))
        copied = ("name", "comment", "log", "minutes", "requeue", "start_within", "warn_seconds")
        settings = {name: getattr(request, name) for name in copied} | {
            "version": 1,
            "submit": time.time(),
            "cpus": request.cpus or 1,
            "tasks": len(request.array or ()),
            "ranks": request.ranks,
        }
        job.tell("settings", json.dumps(settings))
        return job
