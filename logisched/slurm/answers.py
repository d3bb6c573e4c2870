"""The controller's bare answers, which Slurm's commands would have put into words."""

from collections.abc import Callable

from logisched.model.errors import Refused
from logisched.model.request import Request


def job_id(raw: int, array: int | None, tasks: str | int | None, leader: int | None) -> str:
    """A job's id as squeue writes it, from the numbers in the controller's description."""
    if array and tasks is not None:
        return f"{array}_{tasks}"
    return f"{leader}+{raw - leader}" if leader else str(raw)


def exit_code(code: int | None, signal: int | None) -> int | None:
    """As a shell would give it."""
    return 128 + signal if signal else code


def may_be_a_full_queue(error: Refused, request: Request, has_queued: Callable[[], bool]) -> bool:
    """One error number stands for every limit, and only that on queued jobs passes with time."""
    return "job submit limit" in str(error) and (bool(request.array) or has_queued())
