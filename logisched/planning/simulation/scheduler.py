"""Slurm's decisions for one kind of node: priority order, preemption, reservations, backfill."""

import heapq
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple

from logisched.model.blocks import FreeBlocks
from logisched.model.errors import InputError
from logisched.model.segments import adaptive_segment, preferred_segment, smaller_segment
from logisched.model.states import State
from logisched.planning.simulation.jobs import Attempt, SimJob
from logisched.planning.simulation.pool import Outlook, Pool
from logisched.planning.simulation.queue import Line, Queue
from logisched.planning.simulation.scenario import Booked

SegmentPolicy = Literal["blind", "none", "fixed", "adaptive"]

_PLANNED_JOBS = 40  # backfill keeps nodes for so many jobs; a run's time grows with it
_BACKFILL_DEPTH = 50  # how far down each line it looks for a job that is short enough


class Plan(NamedTuple):
    """When a waiting job will start at the latest, and where."""

    job: SimJob
    start: float
    nodes: list[int]


@dataclass(frozen=True)
class Reserved:
    """Nodes that follow one calendar of bookings."""

    pool: Pool
    calendar: Sequence[Booked]

    def upcoming(self, now: float) -> Booked | None:
        """The present booking, or else the next."""
        index = bisect_right(self.calendar, now, key=lambda booked: booked.end)
        return self.calendar[index] if index < len(self.calendar) else None


@dataclass
class Scheduler:
    """Decides who starts where. `start` and `evict` carry its decisions out."""

    pool: Pool
    reservations: Sequence[Reserved]
    quotas: dict[str, int]
    policy: SegmentPolicy
    start: Callable[[SimJob, Pool, list[int], float], None]
    evict: Callable[[Attempt, State, float], None]

    def __post_init__(self) -> None:
        self.queue = Queue()
        self.held_by_team: Counter[str] = Counter()
        self._unplanned: FreeBlocks | None = None

    def submit(self, job: SimJob) -> bool:
        """Give a job its segment and queue it. False means that it could never run."""
        try:
            job.segment = self._choose_segment(job)
        except InputError:  # no segment meets its class's minimum
            return False
        if accepted := self._can_ever_run(job):
            self.queue.add(job)
        return accepted

    def schedule(self, now: float) -> None:
        """Start jobs in order of priority, and stop at the first that cannot start."""
        for reserved in self.reservations:
            for line in self.queue.lines.copy():
                while line and self._start_on_reserved(line, reserved, now):
                    pass
        while first := self._first_in_turn():
            if not self._start_first(first, self.pool, first[0].rules.preempts, now):
                return
        self._unplanned = None

    def backfill(self, now: float) -> None:
        """Plan when and where the first jobs will start, and start others that delay none."""
        self._unplanned = None
        may_shrink = self.policy == "adaptive" and self.pool.free.total > 1
        if not may_shrink and not any(map(self._first_fits, self.queue.lines)):
            return
        if may_shrink and sum(map(len, self.queue.lines)) == 1:  # any plan would be its own
            self._shrink_stuck_segments(now)
        plans = self._plan(now)
        withheld = [self.pool.withhold(plan.nodes) for plan in plans]
        self._start_what_fits(now)
        if may_shrink:
            self._shrink_stuck_segments(now)
            self._unplanned = self.pool.free.copy()
        # Nodes that are needed last can be lent for longest.
        for plan, nodes in zip(reversed(plans), reversed(withheld), strict=True):
            if nodes:
                self.pool.restore(nodes)
                self._start_what_fits(now, plan)

    def _plan(self, now: float) -> list[Plan]:
        lines = (line for line in self.queue.lines if self._within_quota(line[0]))
        outlook = Outlook(self.pool, self.pool.by_deadline())
        idle = self.pool.idle_nodes()
        may_share = any(self.pool.shares(line[0]) for line in self.queue.lines)
        plans = []
        for job in islice(heapq.merge(*lines, key=lambda job: job.rank), _PLANNED_JOBS):
            if not (nodes := outlook.place(job, idle_first=False)):
                break
            plans.append(Plan(job, outlook.left[-1].deadline if outlook.left else now, nodes))
            idle.difference_update(nodes)
            if not idle and not may_share:  # later plans could change nothing that happens now
                break
        return plans

    def _choose_segment(self, job: SimJob) -> int | None:
        """The segment that this policy gives a job that is submitted now."""
        if self.policy == "blind":
            return 1  # any free node will do
        if self.policy == "none" or job.nodes == 1:
            return None
        minimum = job.rules.min_segment
        if self.policy == "fixed":
            return preferred_segment(job.nodes, self.pool.free.block_size, minimum)
        free = self._unplanned or self.pool.free
        return adaptive_segment(job.nodes, free, self.pool.working, minimum).size

    def _can_ever_run(self, job: SimJob) -> bool:
        """Whether Slurm would accept the job."""
        if job.nodes * job.slots > self.quotas.get(job.spec.team, math.inf):
            return False
        return self.pool.installed.fits(job.nodes, job.segment) or any(
            reserved.pool.installed.fits(job.nodes, job.segment) for reserved in self.reservations
        )

    def _first_in_turn(self) -> Line | None:
        # A job that waits for its team's quota does not hold up the others.
        for line in self.queue.lines:
            if self._within_quota(line[0]):
                return line
        return None

    def _within_quota(self, job: SimJob) -> bool:
        quota = self.quotas.get(job.spec.team)
        return quota is None or self.held_by_team[job.spec.team] + job.nodes * job.slots <= quota

    def _first_fits(self, line: Line) -> bool:
        return self.pool.fits(line[0])

    def _start_first(self, line: Line, pool: Pool, victims: Sequence[str], now: float) -> bool:
        job, start = line[0], now
        nodes = pool.choose(job)
        if nodes is None:
            if not victims:
                return False
            outlook = Outlook(pool, pool.preemptable(victims))
            if not (nodes := outlook.place(job, idle_first=True)):
                return False
            wanted = set(nodes)
            for attempt in outlook.left:
                if not wanted.isdisjoint(attempt.nodes):
                    self.evict(attempt, State.PREEMPTED, now + attempt.job.rules.grace)
                    start = max(start, attempt.end + 1)  # on the next tick
        self.queue.remove(line)
        self.start(job, pool, nodes, start)
        return True

    def _start_on_reserved(self, line: Line, reserved: Reserved, now: float) -> bool:
        job, booked = line[0], reserved.upcoming(now)
        victims = job.rules.preempts
        if booked and job.spec.job_class in booked.classes:
            victims = tuple(dict.fromkeys((*booked.borrowers, *victims)))
        elif booked and now + job.limit > booked.start:
            if job.rules.qos not in booked.borrowers:
                return False
            victims = ()
        return self._within_quota(job) and self._start_first(line, reserved.pool, victims, now)

    def _start_what_fits(self, now: float, plan: Plan | None = None) -> None:
        """Start jobs in order. Those that rank below a planned job must end before it starts."""
        longest = plan.start - now if plan else math.inf
        waiting = [(line[0].rank, 0, line) for line in self.queue.lines if self._first_fits(line)]
        while waiting:
            _, position, line = heapq.heappop(waiting)
            if not self._first_fits(line) or not self._within_quota(line[0]):
                continue
            job = line[position]
            ahead = plan is not None and job.rank <= plan.job.rank
            if (ahead or job.limit <= longest) and (nodes := self.pool.choose(job)):
                self.queue.remove(line, position)
                self.start(job, self.pool, nodes, now)
            else:
                position += 1
            while position < min(len(line), _BACKFILL_DEPTH):
                if line[position].limit <= longest:
                    heapq.heappush(waiting, (line[position].rank, position, line))
                    break
                position += 1

    def _shrink_stuck_segments(self, now: float) -> None:
        free, working = self.pool.free, self.pool.working
        for line in self.queue.lines.copy():
            while line and (job := line[0]).segment and now - job.eligible >= job.rules.stuck_after:
                choice = smaller_segment(
                    job.nodes, job.segment, free, working, job.rules.min_segment
                )
                if choice is None or not self._within_quota(job):
                    break
                job.segment = choice.size
                self._start_first(line, self.pool, (), now)
