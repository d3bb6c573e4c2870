"""Where local jobs keep their settings and states, so that any process can ask about them."""

import fcntl
import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from logisched.model.errors import StorageError
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.states import State
from logisched.slurm.files import LocalFiles
from logisched.slurm.ids import JobId

ID_BYTES = 16  # of each message to the launcher
_COPIED = ("name", "comment", "log", "minutes", "requeue", "start_within", "warn_seconds", "ranks")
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

    def tell(self, name: str, value: object) -> None:
        """Leave a value, unless the job is unknown."""
        if self.path.is_dir():
            _files.write(f"{self.path}/{name}", json.dumps(value).encode())

    def told(self, name: str, default: Any = None) -> Any:
        """The value that was left under a name."""
        data = _files.read(f"{self.path}/{name}")
        return default if data is None else json.loads(data)

    def cancel(self, task: str, *, only_pending: bool) -> None:
        """Order the end of one task, or of `all`. A claim needs no room on a full disk."""
        if self.path.is_dir():
            _files.claim(f"{self.path}/{'withdraw' if only_pending else 'cancel'}.{task}", "1")

    def is_cancelled(self, task: int, *, pending: bool) -> bool:
        """Whether an order applies to a task."""
        orders = ("cancel", "withdraw") if pending else ("cancel",)
        paths = (f"{self.path}/{order}.{whom}" for order in orders for whom in (task, "all"))
        return any(map(os.path.lexists, paths))

    def report(self, task: int, progress: Mapping[str, Any]) -> None:
        """Note how a task stands. A full disk must neither stop it nor hide how it ended."""
        try:
            self.tell(f"task.{task}", progress)
        except StorageError:
            if State(progress["state"]).final:
                short = json.dumps([progress["state"], progress.get("exit_code"), int(time.time())])
                with suppress(StorageError):
                    _files.claim(f"{self.path}/end.{task}", short)

    def _progress(self, task: int) -> dict[str, Any]:
        progress: dict[str, Any] = self.told(f"task.{task}", {"state": "PENDING"})
        if "end" not in progress and (short := _files.claimed(f"{self.path}/end.{task}")):
            progress |= zip(("state", "exit_code", "end"), json.loads(short), strict=True)
        return progress

    def dependencies(self) -> list[tuple[str, str]]:
        """Each kind of dependency with a parent's id."""
        return [(kind, one) for kind, ids in self.told("dependencies", {}).items() for one in ids]

    def records(self) -> list[JobRecord]:
        """The state of the job, or of each task of an array."""
        if not (settings := self.settings()):
            return []
        alive = self.is_alive()  # before the states, or a job that ends just now would look lost
        records = []
        for task in range(settings["tasks"] or 1):
            progress = self._progress(task)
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

    def is_alive(self) -> bool:
        """Whether its submitter or its supervisor still holds its lease."""
        with suppress(FileNotFoundError), (self.path / "lease").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False


class Spool:
    """All local jobs, by id."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last_id = self._changed = 0

    def __getitem__(self, job_id: str) -> SpooledJob:
        return SpooledJob(self.path / job_id)

    def __iter__(self) -> Iterator[SpooledJob]:
        return map(SpooledJob, self.path.glob("[0-9]*"))

    @contextmanager
    def create(
        self, request: Request, environment: Mapping[str, str]
    ) -> Iterator[tuple[SpooledJob, int]]:
        """A job with the next id, and its lease: a locked descriptor to hand to its supervisor."""
        settings = {name: getattr(request, name) for name in _COPIED} | {
            "version": 1,
            "submit": time.time(),
            "cpus": request.cpus or 1,
            "gpus": request.gpus // (request.nodes or 1),
            "tasks": len(request.array or ()),
        }
        values = {
            "environment": dict(environment),
            "begin": math.inf if request.hold else request.begin,
            "dependencies": dict(request.dependencies),
            "settings": settings,
        }
        contents = {name: json.dumps(value).encode() for name, value in values.items() if value}
        try:
            job = self._next()
            with (job.path / "lease").open("w") as lease:
                fcntl.flock(lease, fcntl.LOCK_EX)
                _files.create(str(job.path), {"script": os.fsencode(request.script), **contents})
                yield job, lease.fileno()
        except OSError as error:
            raise StorageError(f"{self.path}: {error.strerror}") from error

    def prune(self, before: float) -> None:
        """Remove the jobs that had ended by then, but for the last, which keeps ids rising."""
        jobs = sorted(self, key=lambda job: int(job.id))
        alive = [job for job in jobs if job.is_alive()]
        kept = {job.id for job in (*alive, *jobs[-1:])}
        kept |= {JobId.parse(parent).number for job in alive for _, parent in job.dependencies()}
        for job in jobs:
            with suppress(FileNotFoundError):
                if job.id not in kept and job.path.stat().st_mtime <= before:
                    _files.remove(str(job.path))

    def _next(self) -> SpooledJob:
        _files.make_folder(str(self.path.parent), str(self.path))
        if self.path.stat().st_mtime_ns != self._changed:  # others have submitted, or pruned
            self._last_id = max((int(job.id) for job in self), default=0)
        while True:
            self._last_id += 1
            with suppress(FileExistsError):
                (job := self[str(self._last_id)]).path.mkdir(mode=0o700)
                self._changed = self.path.stat().st_mtime_ns
                return job
