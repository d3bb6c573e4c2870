"""Reading the controller's answers, where several backends do it alike."""

from collections.abc import Callable, Iterable

from logisched.model.errors import Refused
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.tag import Tag
from logisched.slurm.ids import JobId


def tagged(jobs: Iterable[JobRecord], token: str) -> list[str]:
    """The plain ids of those whose tag has this token, oldest first."""
    found = (job for job in jobs if (tag := Tag.parse(job.comment)) and tag.token == token)
    return sorted({JobId.parse(job.id).plain for job in found}, key=int)


def may_be_a_full_queue(error: Refused, request: Request, has_queued: Callable[[], bool]) -> bool:
    """One error number stands for every limit, and only that on queued jobs passes with time."""
    return "job submit limit" in str(error) and (bool(request.array) or has_queued())
