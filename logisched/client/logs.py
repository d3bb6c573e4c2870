"""Finding and reading what a job has printed."""

from contextlib import suppress

from logisched.client.submission import Submission
from logisched.model.errors import LogischedError, Unsupported
from logisched.runtime import layout
from logisched.slurm.logs import log_path

TAIL_LINES, TAIL_BYTES = 20, 4000


def read(submission: Submission, task: int | None, start: int) -> bytes:
    """A piece of a log, from an offset that counts from the end if it is negative."""
    name = submission.record.name if submission.record else ""
    path = log_path(_pattern(submission), submission.slurm_id, task, name)
    return submission.cluster.files.read_log(path, start)


def tail(submission: Submission, task: int | None) -> str:
    """The last lines of a log, or nothing if it is out of reach."""
    with suppress(LogischedError):
        end = read(submission, task, -TAIL_BYTES).decode(errors="replace")
        return "\n".join(end.splitlines()[-TAIL_LINES:])
    return ""


def is_split_by_task(submission: Submission) -> bool:
    """Whether each task of an array has a log of its own."""
    return "%a" in _pattern(submission)


def tasks(submission: Submission) -> list[int | None]:
    """The tasks that may have a log."""
    names = (name.partition(".") for name in submission.listing)
    logged = {int(task) for stem, _, task in names if stem == layout.LOG and task.isdecimal()}
    return [*sorted(logged | {task for task in submission.rows if task is not None})]


def _pattern(submission: Submission) -> str:
    record = submission.record
    if record is None or record.log is None or not submission.cluster.access.shares_files:
        raise Unsupported(
            f"The log of job {submission.id} is not in a place that this client knows"
        )
    return record.log
