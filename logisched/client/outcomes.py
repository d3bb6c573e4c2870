"""What an ended job gives its caller: a value, or an exception."""

import pickle
from contextlib import suppress
from typing import Any

from logisched.client import logs
from logisched.client.status import Status
from logisched.client.submission import Submission
from logisched.model.errors import JobFailed, StorageError
from logisched.model.states import State
from logisched.runtime import layout

_LOG_NOT_OPENED = 128 + 53  # slurmstepd's error number, which Slurm shows as a signal


def result(submission: Submission, task: int | None, item: int | None) -> Any:
    """A function's value, a list for several items of a map, and None for a command."""
    record = submission.record
    if record is None and submission.status().job_class:  # None could pass for its value
        raise StorageError(
            f"Job {submission.id} completed, but its folder is not in {submission.cluster.folder}"
        )
    if record is None or record.kind != "function":
        return None
    values = [
        _load(submission, submission.cluster.store.result(record.token, each, submission.listing))
        for each in record.items_of(task, item)
    ]
    return values if record.items and item is None else values[0]


def error(
    submission: Submission, task: int | None, item: int | None, status: Status
) -> BaseException | None:
    """The function's own exception if it left one, and else the error that says how it ended."""
    if status.state == State.COMPLETED:
        return None
    record = submission.record
    if record and status.state == State.FAILED:
        for each in record.items_of(task, item):
            if (name := f"{layout.ERROR}.{each}") in submission.listing:
                data = submission.cluster.files.read(f"{submission.folder}/{name}")
                return _raised(status.id, *_load(submission, data))
        if fault := _fault_of_folder(submission, status.exit_code):
            return JobFailed(f"Job {status.id} ({status.name}): {fault}", status.id)
    if task is None and record and record.array:  # the log that says why is a failed task's
        ended = ((each, submission.status(each).state) for each in record.task_numbers)
        task = next((each for each, state in ended if state == status.state), None)
    return status.error(logs.tail(submission, task))


def _fault_of_folder(submission: Submission, code: int | None) -> str | None:
    """Its log is in that folder too, so only the exit code can tell of these."""
    folder, record = submission.cluster.folder, submission.record
    unstarted = submission.cluster.access.shares_files and not submission.fate
    if unstarted and code == layout.FOLDER_UNSEEN:
        return f"its node cannot see {folder}; set `folder` to a place that all nodes share"
    if unstarted and code == _LOG_NOT_OPENED:
        return "Slurm could not open its log; that folder may be full, or missing on the node"
    is_function = record and record.kind == "function"
    if (unstarted and code == layout.NOT_THE_ONE) or (is_function and code == layout.NO_ROOM):
        return f"it could not write to {folder}; the disk or your quota may be full"
    return None


def _load(submission: Submission, data: bytes | None) -> Any:
    if data is None:
        raise StorageError(f"The outcome of job {submission.id} is gone from {submission.folder}")
    return pickle.loads(data)


def _raised(job_id: str, traceback: str, pickled: bytes) -> BaseException:
    lines = traceback.rstrip().split("\n")
    headline = f"Job {job_id} failed: {lines[-1]}"
    failure = JobFailed("\n".join([headline, *lines]) if lines[1:] else headline, job_id)
    with suppress(Exception):  # its class may not exist here, or may not survive pickling
        exception: BaseException = pickle.loads(pickled)
        exception.__cause__ = failure
        return exception
    return failure
