"""The client: the one object that a pipeline needs."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, overload

from logisched.client import attached, housekeeping, lookup, mapping, moves, submitter, tender
from logisched.client.cluster import Cluster, Clusters
from logisched.client.executor import JobExecutor
from logisched.client.job import Job, cancel
from logisched.client.preview import preview
from logisched.client.status import going_on
from logisched.client.submission import Submission
from logisched.client.watcher import Watcher
from logisched.client.work import Command, Work, as_work
from logisched.config import find_config, load_site
from logisched.model.classes import JobClass
from logisched.model.errors import InputError, UnknownJob
from logisched.model.request import Request
from logisched.model.site import Site
from logisched.model.units import Timeout, seconds

if TYPE_CHECKING:
    from logisched.serving import Service

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")
B = TypeVar("B")


class Client:
    """Submits and watches jobs on one cluster. Threads may share it, and jobs outlive it.

    `cluster` picks one that the config names; `backend` and `folder` override its settings.
    `patience` is how long a call keeps trying while Slurm cannot be reached.
    """

    def __init__(
        self,
        cluster: str | None = None,
        *,
        backend: str | None = None,
        config: Site | str | os.PathLike[str] | None = None,
        folder: str | os.PathLike[str] | None = None,
        patience: timedelta | str = "2m",
    ) -> None:
        path = None if isinstance(config, Site) else config or find_config()
        self._clusters = Clusters(
            config if isinstance(config, Site) else load_site(path),
            Path(path).expanduser().absolute() if path else None,
            seconds(patience),
            cluster,
            backend or os.environ.get("LOGISCHED_BACKEND") or None,
            os.fspath(folder) if folder else None,
        )
        home = self._clusters.home
        self.site, self.backend, self.files = home.site, home.backend, home.files
        self.shell = home.access.shell
        self._watcher = Watcher()
        self._movable: list[Submission] = []

    @property
    def folder(self) -> str:
        """Where this user's job folders are kept."""
        return self._clusters.home.folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._watcher.announce(error)
        self.close()

    def close(self) -> None:
        """Let go of connections. Jobs go on, and their handles keep working."""
        atexit.unregister(self.close)
        self._watcher.finish_moves()
        tender.hand_over(self._clusters, self._movable)
        self._movable.clear()
        self._clusters.close()

    def job_class(self, name: str, /, **fields: Any) -> JobClass:
        """A class by name, such as one that only the config defines."""
        return self.site.job_class(name, **fields)

    @overload
    def submit(
        self, job: JobClass, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    def submit(self, job: JobClass, command: Command, /) -> Job[None]: ...
    @overload
    def submit(self, job: JobClass, script: os.PathLike[str], /, *args: str) -> Job[None]: ...
    def submit(self, job: JobClass, what: Any, /, *args: Any, **kwargs: Any) -> Job[Any]:
        """Submit a function and its arguments, a command as a list, or a batch script's Path."""
        spec, cluster = self._resolve(job)
        return self._submit(cluster, spec, as_work(what, args, kwargs))

    @overload
    def run(
        self, job: JobClass, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    def run(self, job: JobClass, command: Command, /) -> None: ...
    def run(self, job: JobClass, what: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Submit and wait. Plain work goes through srun, which is quicker and ends with you."""
        (spec, cluster), work = self._resolve(job), as_work(what, args, kwargs)
        if attached.may_attach(cluster, spec, work):
            return self._handle(attached.run_attached(cluster, spec, work)).result()
        return self._submit(cluster, spec, work).result()

    @overload
    def map(
        self,
        job: JobClass,
        function: Callable[[A], R],
        items: Iterable[A],
        /,
        *,
        pack: int | None = None,
        timeout: Timeout = None,
    ) -> Iterator[R]: ...
    @overload
    def map(
        self,
        job: JobClass,
        function: Callable[[A, B], R],
        first: Iterable[A],
        second: Iterable[B],
        /,
        *more: Iterable[Any],
        pack: int | None = None,
        timeout: Timeout = None,
    ) -> Iterator[R]: ...
    def map(
        self,
        job: JobClass,
        function: Callable[..., R],
        /,
        *iterables: Iterable[Any],
        pack: int | None = None,
        timeout: Timeout = None,
    ) -> Iterator[R]:
        """Submit every call now, and give the results in input order. See `MapError`."""
        left = mapping.countdown(timeout)
        return mapping.in_order(self.submit_map(job, function, *iterables, pack=pack), left)

    def submit_map(
        self,
        job: JobClass,
        function: Callable[..., R],
        /,
        *iterables: Iterable[Any],
        pack: int | None = None,
    ) -> list[Job[R]]:
        """Like `map`, with a handle for each item. `pack` items share one array task."""
        spec, cluster = self._resolve(job)
        calls: list[Any] = [(args, {}) for args in zip(*iterables, strict=False)]
        return mapping.submit_arrays(cluster, spec, function, calls, pack, self._handle)

    def executor(self, job: JobClass) -> JobExecutor:
        """A `concurrent.futures.Executor` whose calls are jobs of this class."""
        return JobExecutor(self, job, self._watcher)

    def plan(self, job: JobClass, command: Command | os.PathLike[str] = ("true",)) -> Request:
        """What `submit` would ask of Slurm. Nothing is sent or written."""
        spec, cluster = self._resolve(job)
        return preview(cluster, spec, as_work(command, (), {}))

    def job(self, job_id: str | int) -> Job[Any]:
        """The handle for an id, from any process. It may be a job that logisched did not send."""
        return self.jobs_by_id([job_id])[0]

    def jobs_by_id(self, job_ids: Iterable[str | int]) -> list[Job[Any]]:
        """`job` for each id, in a few calls."""
        handles: list[Job[Any]] = []
        for submission, task in lookup.by_ids(self._clusters, list(map(str, job_ids))):
            unpacked = submission.record and submission.record.items and submission.record.pack == 1
            handles.append(Job(submission, self._watcher, task, task if unpacked else None))
        return handles

    def jobs(self, since: timedelta | str = "0") -> list[Job[Any]]:
        """Your jobs that are still queued or running, and all that you submitted `since` ago."""
        found = housekeeping.recent(self._clusters.home, seconds(since))
        return [Job(submission, self._watcher) for submission in found]

    def cancel(self, jobs: Iterable[Job[Any]]) -> None:
        """End many jobs in a few calls."""
        cancel(jobs)

    def clean(self, older_than: timedelta | str = "30d") -> int:
        """Remove the folders of jobs that ended so long ago. That frees their keys."""
        return housekeeping.clean(self._clusters.home, seconds(older_than))

    def serve(self, job: JobClass, handler: Callable[[A], R], /, **options: Any) -> "Service[A, R]":
        """Keep warm replicas of a handler. `logisched.serving.serve` has the options."""
        from logisched import serving

        return serving.serve(self, job, handler, **options)

    def service(self, name: str, reply: type[R] | None = None) -> "Service[Any, R]":
        """A service that is running already."""
        from logisched import serving

        return serving.attach(self, name, reply)

    def _resolve(self, job: JobClass) -> tuple[JobClass, Cluster]:
        if not isinstance(job, JobClass):
            raise InputError(
                f"Give an instance of a job class first, such as Dispatch(), not {job!r}"
            )
        spec, cluster = moves.at_first_place(self.site.resolve(job), self._clusters.home)
        if (spec.segment == "adaptive" or spec.resegment) and not spec.min_segment:
            raise InputError(
                'segment="adaptive" and resegment=True need min_segment: the fewest nodes that '
                "must share a rack, such as a tensor-parallel group. 1 lets the job be scattered."
            )
        vars(spec)["components"] = [self.site.resolve(part) for part in spec.components]
        vars(spec)["workdir"] = cluster.workdir(spec.workdir)
        return spec, cluster

    def _submit(self, cluster: Cluster, spec: JobClass, work: Work) -> Job[Any]:
        submission = submitter.submit(cluster, spec, work)
        try:
            return self._handle(submission)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(going_on([submission.id]))
            raise

    def _handle(
        self, submission: Submission, task: int | None = None, item: int | None = None
    ) -> Job[Any]:
        handle: Job[Any] = Job(submission, self._watcher, task, item)
        self._watcher.unasked.add(submission.id)
        if not item and moves.may_still_move(submission):
            if not self._movable:
                atexit.register(self.close)
            self._movable.append(submission)
            handle.add_done_callback(lambda _: None)  # only a watched job is moved
        return handle


def reopen(job_id: str, requested: float | None, task: int | None, item: int | None) -> Job[Any]:
    """Unpickle a handle. Inside a job, `Client()` has the submitter's cluster and folders."""
    whole = _whole_job(job_id, requested)
    return Job(whole._submission, whole._watcher, task, item)


_default_client = cache(Client)


@lru_cache(maxsize=1024)  # the items of a map share one
def _whole_job(job_id: str, requested: float | None) -> Job[Any]:
    job = _default_client().job(job_id)
    if job.requested != requested:
        raise UnknownJob(f"The handle of job {job_id} comes from another cluster or folder")
    return job
