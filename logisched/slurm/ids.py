"""Slurm's job ids: `12`, the task `12_3`, the tasks `12_[1,3-9:2%4]`, the component `12+1`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from logisched.model.errors import InputError

_ID = re.compile(r"(\d+)(?:_(\d+)|_\[([\d,:-]+)(?:%\d+)?\]|\+\d+)?(?:@([\w.-]+))?", re.ASCII)
_TASKS = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::(\d{1,18}))?)?")
_MOST_TASKS = 4_000_001  # the highest MaxArraySize
_IDS_PER_CALL = 5000  # keeps one argument under Linux's 128 KiB


class JobId(NamedTuple):
    """An id in its parts."""

    number: str
    tasks: tuple[range, ...]  # empty unless it names array tasks
    cluster: str

    @classmethod
    def parse(cls, text: str) -> "JobId":
        """Read an id, with `@cluster` behind it if it is on another cluster."""
        if not (match := _ID.fullmatch(text.strip())):
            raise InputError(f"{text!r} is not a job id, such as 12, 12_3 or 12@cloud")
        tasks = tuple(
            range(int(first), int(last or first) + 1, int(step or 1) or 1)
            for first, last, step in _TASKS.findall(match[2] or match[3] or "")
        )
        if sum(map(len, tasks)) > _MOST_TASKS:
            raise InputError(f"{text[:80]!r} names more tasks than any array can have")
        return cls(match[1], tasks, match[4] or "")

    @property
    def task_numbers(self) -> list[int]:
        """Each array task that it names."""
        return [task for span in self.tasks for task in span]

    @property
    def plain(self) -> str:
        """The id of the whole job."""
        return on_cluster(self.number, self.cluster)


def on_cluster(job_id: str, cluster: str) -> str:
    """An id with its cluster's name, if there is one."""
    return f"{job_id}@{cluster}" if cluster else job_id


def with_task(job_id: str, task: int | None) -> str:
    """The id of one task of an array."""
    number, _, cluster = job_id.partition("@")
    return job_id if task is None else on_cluster(f"{number}_{task}", cluster)


def by_cluster(ids: Iterable[str]) -> dict[str, list[str]]:
    """Ids without their cluster's name, under that name."""
    groups = defaultdict(list)
    for job_id in ids:
        local_id, _, cluster = job_id.partition("@")
        groups[cluster].append(local_id)
    return groups


def chunks(ids: list[str], size: int = _IDS_PER_CALL) -> Iterator[list[str]]:
    """As many ids at a time as fit a command line."""
    return (ids[start : start + size] for start in range(0, len(ids), size))
