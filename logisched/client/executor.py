"""A job class as a `concurrent.futures.Executor`."""

import concurrent.futures
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from logisched.client.job import Job
from logisched.client.mapping import countdown
from logisched.client.watcher import Watcher
from logisched.model.classes import JobClass
from logisched.model.errors import InputError
from logisched.model.states import State

if TYPE_CHECKING:
    from logisched.client.client import Client

P = ParamSpec("P")
R = TypeVar("R")


class JobFuture(Future[R]):
    """A standard future, with the handle of its job."""

    def __init__(self, job: Job[R]) -> None:
        super().__init__()
        self.job = job
        job.add_done_callback(self._finish)

    def cancel(self) -> bool:
        """As the standard says, only work that has not started can be cancelled."""
        if self.is_pending() and super().cancel():
            self.job.cancel()
        return self.cancelled()

    def is_pending(self) -> bool:
        """Whether its job has yet to start."""
        return not self.done() and self.job.status().state == State.PENDING

    def _finish(self, job: Job[R]) -> None:
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(job.result())
            except Exception as error:
                self.set_exception(error)


class JobExecutor(Executor):
    """Each call is a job of one class."""

    def __init__(self, client: "Client", job_class: JobClass, watcher: Watcher) -> None:
        if job_class.key:
            raise InputError("A key names one job, so an executor's class cannot have one")
        self._client, self._class, self._watcher = client, job_class, watcher
        self._unfinished: set[JobFuture[Any]] = set()
        self._shut = False

    def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[R]:
        self._check_open()
        return self._track(self._client.submit(self._class, fn, *args, **kwargs))

    def map(
        self,
        fn: Callable[..., R],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[R]:
        """As arrays, with `chunksize` items in a task."""
        self._check_open()
        jobs = self._client.submit_map(self._class, fn, *iterables, pack=chunksize)
        futures = [self._track(job) for job in jobs]
        left = countdown(timeout)
        return (future.result(left()) for future in futures)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shut = True
        if cancel_futures:
            pending = [future for future in self._unfinished.copy() if future.is_pending()]
            self._client.cancel([future.job for future in pending if Future.cancel(future)])
        try:
            concurrent.futures.wait(self._unfinished.copy() if wait else ())
        except KeyboardInterrupt as interrupt:
            self._watcher.announce(interrupt)
            raise

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.shutdown(wait=not self._watcher.announce(error))  # jobs may take days

    def _check_open(self) -> None:
        if self._shut:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _track(self, job: Job[R]) -> JobFuture[R]:
        self._unfinished.add(future := JobFuture(job))
        future.add_done_callback(lambda _: self._unfinished.discard(future))
        return future
