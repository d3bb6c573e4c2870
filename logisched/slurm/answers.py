"""Reading the controller's answers, where several backends do it alike."""

from collections.abc import Callable, Iterable

from logisched.model.errors import Refused
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.tag import Tag
from logisched.slurm.ids import JobId


def job_id(raw: int, array: int | None, tasks: str | int | None, leader: int | None) -> str:
    """A job's id as squeue writes it, from the numbers in the controller's description."""
    if array and tasks is not None:
        return f"{array}_{tasks}"
    return f"{leader}+{raw - leader}" if leader else str(raw)


def exit_code(code: int | None, signal: int | None) -> int | None:
    """As a shell would give it."""
    return 128 + signal if signal else code


def tagged(jobs: Iterable[JobRecord], token: str) -> list[str]:
    """The plain ids of those whose tag has this token, oldest first."""
    found = (job for job in jobs if (tag := Tag.parse(job.comment)) and tag.token == token)
    return sorted({JobId.parse(job.id).plain for job in found}, key=int)


def may_be_a_full_queue(error: Refused, request: Request, has_queued: Callable[[], bool]) -> bool:
    """One error number stands for every limit, and only that on queued jobs passes with time."""
    return "job submit limit" in str(error) and (bool(request.array) or has_queued())
