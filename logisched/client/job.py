"""A job's handle."""

import codecs
import concurrent.futures
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar, cast

from logisched.client import dependencies, logs, moves, outcomes
from logisched.client.polling import by_cluster, list_folders
from logisched.client.requests import describe
from logisched.client.status import NEVER_SATISFIED, Status, going_on
from logisched.client.submission import Submission
from logisched.client.watcher import Watcher
from logisched.model.classes import JobClass
from logisched.model.errors import (
    LogischedError,
    StorageError,
    Unavailable,
)
from logisched.model.request import Request
from logisched.model.states import State
from logisched.model.units import Timeout, timeout_seconds
from logisched.runtime import layout
from logisched.slurm.ids import with_task

R = TypeVar("R", covariant=True)


class Job(Generic[R]):
    """A submitted job, or one item of a map. It stays the same through requeues and moves."""

    def __init__(
        self,
        submission: Submission,
        watcher: Watcher,
        task: int | None = None,
        item: int | None = None,
    ) -> None:
        self._submission, self._watcher = submission, watcher
        self._task, self._item = task, item
        self._end: list[Future[Status]] = []
        watcher.know(submission)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a job can be given its parents, and read their results."""
        from logisched.client.client import reopen

        now = self._submission  # after a move, a child may have no way to the first cluster
        return reopen, (now.cluster.public_id(now.slurm_id), self.requested, self._task, self._item)

    def _fingerprint_parts(self) -> tuple[object, ...]:
        """Unlike its pickle, these stay the same when it is moved or replaced."""
        return self.id, self.requested, self._item

    @property
    def id(self) -> str:
        """Slurm's id when it was first submitted. `Client.job` takes it, from any process."""
        return with_task(self._submission.id, self._task)

    @property
    def slurm_id(self) -> str:
        """The id of the Slurm job that does the work now."""
        return with_task(self._submission.slurm_id, self._task)

    @property
    def spec(self) -> JobClass | None:
        """Its class, with the config filled in. None if logisched did not submit it."""
        return record.spec if (record := self._submission.record) else None

    @property
    def requested(self) -> float | None:
        """When it was first asked for, in epoch seconds."""
        return record.requested if (record := self._submission.record) else None

    @property
    def request(self) -> Request | None:
        """What it asks of Slurm."""
        if (record := self._submission.record) is None:
            return None
        return replace(describe(record, self._submission.cluster.view), segment=record.segment)

    def status(self) -> Status:
        """How it stands, at most a second ago. Raises `Unavailable` if Slurm cannot say."""
        try:
            self._watcher.refresh(self._submission)
        except Unavailable:
            self._submission.look()
            if not self._seen().state.final:
                raise
        if not self._seen().state.final and time.monotonic() - self._submission.listed > 0.1:
            self._submission.look()
        return self._explained(self._seen())

    def done(self) -> bool:
        """Whether it is known to have ended."""
        with suppress(Unavailable):
            return self._seen().state.final or self.status().state.final
        return False

    def wait(self, timeout: Timeout = None) -> Status:
        """Wait for it to end, in any way. After a `TimeoutError` the job goes on."""
        limit = timeout_seconds(timeout)
        try:
            return self._explained(self._ending().result(limit))
        except TimeoutError:
            raise TimeoutError(f"Job {self.id} has not ended after {limit:g} s") from None
        except KeyboardInterrupt as interrupt:
            self._watcher.announce(interrupt)
            raise

    def result(self, timeout: Timeout = None) -> R:
        """The function's value; None for a command. Raises its exception, or a `JobError`."""
        if error := self.exception(timeout):
            raise error
        return cast(R, outcomes.result(self._submission, self._task, self._item))

    def exception(self, timeout: Timeout = None) -> BaseException | None:
        """What `result` would raise."""
        return outcomes.error(self._submission, self._task, self._item, self.wait(timeout))

    def add_done_callback(self, callback: Callable[["Job[R]"], object]) -> None:
        """Call this when the job has ended, on the watcher's thread. It must not wait for jobs."""
        self._ending().add_done_callback(lambda _: callback(self))

    def __await__(self) -> Generator[Any, None, R]:
        import asyncio

        async def result() -> R:
            try:
                await asyncio.shield(asyncio.wrap_future(self._ending()))
            except asyncio.CancelledError as interrupt:
                interrupt.add_note(going_on([self.id]))
                raise
            return await asyncio.to_thread(self.result)

        return result().__await__()

    def cancel(self) -> None:
        """End it, unless it has ended. An item of a map takes its whole array task with it."""
        cancel([self])

    def release(self) -> None:
        """Let it start now, despite its `begin` time or its plan."""
        moves.settle_successor(self._submission)
        cluster = self._submission.cluster
        if self._submission.folder:
            cluster.files.claim(f"{self._submission.folder}/{layout.RELEASED}", "1")
        cluster.patiently(lambda: cluster.backend.release(self.slurm_id))
        self._submission.polled = 0

    def replace(self, **changes: Any) -> bool:
        """Change a pending job's class, by putting a new job behind this handle.

        Its key and dependants follow. False means that it had started, and goes on unchanged.
        """
        self._watcher.refresh(self._submission, max_age=0)
        if self.spec is None or self._seen().state != State.PENDING:
            return False
        return moves.replace_job(self._submission, moves.amended(self.spec, **changes))

    def resegment(self) -> bool:
        """If it has `resegment=True`, is stuck, and a smaller segment would start it: do that."""
        if not (self.spec and self.spec.resegment):
            return False
        self._watcher.refresh(self._submission)
        return moves.resegment(self._submission)

    def logs(self) -> str:
        """All that it has printed so far."""
        return "".join(self.stream_logs(follow=False))

    def stream_logs(self, *, follow: bool = True) -> Iterator[str]:
        """Its output in pieces, and with `follow`, until it has ended."""
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        if self._task is None and logs.is_split_by_task(self._submission):
            self.done()  # which brings its tasks up to date
            tasks = logs.tasks(self._submission)
        else:
            tasks = [self._task]
        for task in tasks:
            offset = 0
            while True:
                last = not follow or self._ending().done()
                while data := logs.read(self._submission, task, offset):
                    offset += len(data)
                    yield decode(data)
                if last:
                    break
                concurrent.futures.wait([self._ending()], timeout=0.2)

    def _seen(self) -> Status:
        self._watcher.unasked.discard(self._submission.id)
        return self._submission.status(self._task, self._item)

    def _ending(self) -> Future[Status]:
        if not self._end:
            future: Future[Status] = Future()
            self._end.append(future)  # if two threads race, both futures resolve
            if (status := self._seen()).state.final:
                future.set_result(status)
            else:
                self._watcher.watch(self._submission, (self._task, self._item, future))
        return self._end[0]

    def _explained(self, status: Status) -> Status:
        """Slurm ends a child that can never run, and does not always keep the reason."""
        submission = self._submission
        if (
            status.state == State.CANCELLED
            and self.spec
            and not (submission.fate or status.started)
        ):
            with suppress(LogischedError):
                if dependencies.Parents(submission.cluster.family, self.spec).failed:
                    return replace(status, reason=NEVER_SATISFIED)
        return status


def as_completed(jobs: Iterable[Job[R]], timeout: Timeout = None) -> Iterator[Job[R]]:
    """Each job as it ends, in any way."""
    futures = {job._ending(): job for job in jobs}
    try:
        for future in concurrent.futures.as_completed(futures, timeout_seconds(timeout)):
            yield futures[future]
    except KeyboardInterrupt as interrupt:
        for watcher in {job._watcher for job in futures.values()}:
            watcher.announce(interrupt)
        raise


def cancel(jobs: Iterable[Job[Any]]) -> None:
    """End many jobs in a few calls."""
    targets: dict[Submission, list[Job[Any]]] = defaultdict(list)
    for job in jobs:
        targets[job._submission].append(job)
    started = time.monotonic()
    for submission, (job, *_) in targets.items():
        # A fresh look, so that no recycled id or replaced job is hit.
        age = time.monotonic() - started
        submission.cluster.patiently(partial(job._watcher.refresh, submission, age))
    live = [job for each in targets.values() for job in each if not job._seen().state.final]
    with suppress(StorageError):  # a full disk must not keep a job alive
        _fence({job._submission for job in live if job._task is None})
    ids = defaultdict(set)
    for job in live:
        if not job._submission.missing_since:
            ids[job._submission.cluster].add(job.slurm_id)
    for cluster in ids:
        cluster.patiently(partial(cluster.backend.cancel, ids[cluster]))
    for submission, (job, *_) in targets.items():
        submission.polled = 0
        job._watcher.cancelled.add(job.id)
        job._watcher.hurry()


def _fence(submissions: set[Submission]) -> None:
    """Keep jobs that have not started from starting, being replaced or being sent again."""
    while unstarted := [
        each
        for each in submissions
        if each.folder and not each.fate and each.cluster.access.shares_files
    ]:
        for cluster, group in by_cluster(unstarted).items():
            fates = (f"{each.folder}/{layout.FATE}.{each.generation}" for each in group)
            cluster.files.claim_all(dict.fromkeys(fates, layout.CANCELLED))
            cluster.patiently(partial(list_folders, cluster, group))
