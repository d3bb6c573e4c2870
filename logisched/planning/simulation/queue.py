"""The pending jobs, kept so that a pass over them costs the same however many there are."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Hashable

from logisched.planning.simulation.jobs import SimJob

Line = deque[SimJob]
"""Jobs that ask for the same, oldest first: where the first does not fit, none does."""


class Queue:
    """Lines of like jobs. `lines` has those that are not empty, by the rank of their first job."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._ranks: list[tuple[int, float, int]] = []
        self._by_shape: dict[Hashable, Line] = defaultdict(deque)

    def add(self, job: SimJob) -> None:
        """Put a job in its line: at the end, unless it was requeued some seconds ago."""
        spec = job.spec
        shape = spec.job_class, spec.team, job.nodes, job.slots, job.segment
        line = self._by_shape[shape]
        position = len(line)
        while position and line[position - 1].rank > job.rank:
            position -= 1
        if line and position == 0:
            self._unlist(line)
        line.insert(position, job)
        if position == 0:
            self._list(line)

    def remove(self, line: Line, position: int = 0) -> None:
        """Take a job out of its line."""
        if position == 0:
            self._unlist(line)
        del line[position]
        if line and position == 0:
            self._list(line)

    def _unlist(self, line: Line) -> None:
        index = bisect_left(self._ranks, line[0].rank)
        del self._ranks[index], self.lines[index]

    def _list(self, line: Line) -> None:
        rank = line[0].rank
        index = bisect_left(self._ranks, rank)
        self._ranks.insert(index, rank)
        self.lines.insert(index, line)
