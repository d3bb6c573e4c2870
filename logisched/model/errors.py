"""One error tree for all of logisched."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class LogischedError(Exception):
    """The base of every error that logisched raises on purpose."""


class InputError(LogischedError, ValueError):
    """A value or file cannot be used as given."""


class ConfigError(InputError):
    """The config is wrong, or does not fit the cluster."""


class NoSlurm(ConfigError):
    """Slurm's commands are not on this machine."""


class Unsupported(LogischedError):
    """This backend or Slurm release cannot do what was asked."""


class MissingExtra(LogischedError, ImportError):
    """An optional dependency is not installed."""


class StorageError(LogischedError):
    """A job's files cannot be written, read or trusted."""


class KeyConflict(LogischedError):
    """The key already names different work."""


class UnknownJob(LogischedError, LookupError):
    """Neither Slurm nor the job folders know this id."""


class SlurmError(LogischedError):
    """A call to Slurm did not succeed."""


class Refused(SlurmError):
    """Slurm said no, and would say it again."""


class QueueFull(Refused):
    """The user has as many jobs queued as the site allows."""


class Unavailable(SlurmError):
    """Slurm could not be asked just now. This says nothing about any job."""


class NeverSent(Unavailable):
    """The call certainly had no effect."""


class MayHaveArrived(Unavailable):
    """The reply was lost, so the call may have taken effect."""


class JobError(LogischedError):
    """A job ended without a result."""

    def __init__(self, message: str, job_id: str = "", log_tail: str = "") -> None:
        super().__init__(message)
        self.job_id = job_id
        self.log_tail = log_tail

    def __str__(self) -> str:
        tail = f"\nIts log ends:\n{self.log_tail}" if self.log_tail else ""
        return super().__str__() + tail


class JobFailed(JobError):
    """The work exited with an error."""


class JobTimedOut(JobError):
    """The job reached its time limit."""


class JobOutOfMemory(JobError):
    """The job was killed for using more memory than it asked for."""


class JobCancelled(JobError):
    """Someone cancelled the job."""


class JobPreempted(JobError):
    """The job was preempted and not requeued."""


class NodeLost(JobError):
    """One of the job's nodes failed."""


class DeadlineMissed(JobError):
    """The job was still pending at its deadline, and its class says to end it."""


class DependencyFailed(JobError):
    """The job can never run, because of how a job before it ended."""


class JobLost(JobError):
    """Slurm no longer knows the job, and it left no outcome."""


class MapError(LogischedError):
    """Some items of a map failed, or could not be submitted. The others are kept.

    `jobs` holds a handle for each submitted item, in input order, and `errors` maps the position
    of each failed item to its error.
    """

    def __init__(
        self, message: str, jobs: Sequence[Any] = (), errors: dict[int, BaseException] | None = None
    ) -> None:
        super().__init__(message)
        self.jobs = jobs
        self.errors = errors or {}

    @property
    def results(self) -> dict[int, Any]:
        """The result of each item that has succeeded, by position."""
        return {
            position: job.result()
            for position, job in enumerate(self.jobs)
            if job.done() and job.exception() is None
        }


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around late imports: name the extra that brings a missing library."""
    try:
        yield
    except MissingExtra:
        raise
    except ImportError as error:
        raise MissingExtra(
            f"This needs logisched's {name!r} extra ({error}): pip install 'logisched[{name}]'"
        ) from error
