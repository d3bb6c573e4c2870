"""The clock of a simulation: arrivals, ends, requeues, failures and repairs."""

import heapq
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, count, groupby
from typing import Any

from logisched.model.blocks import fixed_segment
from logisched.model.states import State
from logisched.planning.load import DAY, LoadJob
from logisched.planning.simulation.jobs import Attempt, SimJob
from logisched.planning.simulation.pool import Pool
from logisched.planning.simulation.scenario import Machines, Resource, Scenario
from logisched.planning.simulation.scheduler import Reserved, Scheduler, SegmentPolicy


@dataclass
class History:
    """What happened on one kind of node."""

    machines: Machines
    attempts: list[Attempt] = field(default_factory=list)
    refused: int = 0
    dead_node_seconds: float = 0
    idle_node_seconds: float = 0


class Engine:
    """Runs the jobs for one kind of node until the last has ended."""

    def __init__(
        self, scenario: Scenario, resource: Resource, policy: SegmentPolicy, seconds: float
    ) -> None:
        self._scenario, self._seconds = scenario, seconds
        self._machines = machines = scenario.machines(resource, seconds)
        self._rules_for = cache(scenario.rules_for)
        self._history = History(machines)
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._order = count()
        self._next_backfill = 0.0
        self._rack_of = machines.rack_of
        self._pool_of: dict[int, Pool] = {}
        reserved = [
            Reserved(self._new_pool(nodes), calendar)
            for calendar, nodes in machines.reservations.items()
        ]
        general = self._new_pool([n for n in range(len(self._rack_of)) if n not in self._pool_of])
        self._pools = [general, *(kept.pool for kept in reserved)]
        self._scheduler = Scheduler(
            general, reserved, machines.quotas, policy, self._start, self._evict
        )

    def run(self, load: Sequence[tuple[int, LoadJob]]) -> History:
        """Run numbered jobs, given in the order of their submission."""
        self._plan_failures()
        for booked in chain(*self._machines.reservations):
            for edge in (booked.start, booked.end):
                if 0 < edge <= self._seconds + DAY:
                    self._wake_at(edge)
        arrivals = iter(load)

        def arrive(numbered: tuple[int, LoadJob] | None) -> None:
            if numbered:
                self._submit(*numbered)
            if following := next(arrivals, None):
                self._at(following[1].submit, arrive, following)

        arrive(None)
        events = self._events
        while events:
            tick = math.ceil(events[0][0])  # slurmctld's scheduler wakes once a second
            self._count_idle_until(tick)
            while events and events[0][0] <= tick:
                self._now, _, handle, subject = heapq.heappop(events)
                handle(subject)
            self._now = tick
            self._schedule()
        self._count_idle_until(self._seconds)
        self._history.refused += sum(map(len, self._scheduler.queue.lines))
        return self._history

    def _new_pool(self, nodes: Sequence[int]) -> Pool:
        pool = Pool(nodes, self._machines, self._scenario.site.policy.preempt_first == "youngest")
        self._pool_of |= dict.fromkeys(nodes, pool)
        return pool

    def _at(self, moment: float, handle: Callable[[Any], None], subject: object = None) -> None:
        heapq.heappush(self._events, (moment, next(self._order), handle, subject))

    def _wake_at(self, moment: float) -> None:
        """Have the scheduler look again, even if nothing else happens then."""
        self._at(moment, lambda _: None)

    def _count_idle_until(self, moment: float) -> None:
        if (elapsed := min(moment, self._seconds) - self._now) > 0:
            for pool in self._pools:
                self._history.idle_node_seconds += elapsed * pool.free.total

    def _schedule(self) -> None:
        self._scheduler.schedule(self._now)
        interval = self._scenario.backfill_interval
        if not interval or not self._scheduler.queue.lines:
            return
        if self._now % interval == 0:
            self._scheduler.backfill(self._now)
        elif self._next_backfill < self._now:  # a pass is worth making only after a change
            self._next_backfill = (self._now // interval + 1) * interval
            self._wake_at(self._next_backfill)

    def _submit(self, number: int, spec: LoadJob) -> None:
        size, per_node = spec.gpus or spec.cpus, self._machines.slots
        nodes, block_size = -(-size // per_node), self._machines.block_size
        segment = fixed_segment(nodes, block_size) if nodes > 1 else 1
        job = SimJob(
            id=number,
            spec=spec,
            rules=self._rules_for(spec.job_class),
            nodes=nodes,
            slots=min(size, per_node),
            racks=-(-nodes // (segment or block_size)),
            limit=spec.limit,
            remaining=spec.duration,
            submit=self._now,
            eligible=self._now,
        )
        if not self._scheduler.submit(job):
            self._history.refused += 1
        elif job.segment and job.nodes > 1 and self._scheduler.policy == "adaptive":
            self._wake_at(self._now + job.rules.stuck_after)

    def _start(self, job: SimJob, pool: Pool, nodes: list[int], start: float) -> None:
        by_rack = [(rack, list(part)) for rack, part in groupby(nodes, self._rack_of.__getitem__)]
        split = len(by_rack) > job.racks
        speed = self._speed(split)
        attempt = Attempt(
            job,
            nodes,
            by_rack,
            submit=job.submit,
            eligible=job.eligible,
            start=start,
            end=start + job.remaining / speed,
            deadline=start + job.limit / speed,
            split=split,
            kept=job.remaining,
        )
        pool.occupy(attempt)
        self._scheduler.held_by_team[job.spec.team] += job.nodes * job.slots
        self._history.attempts.append(attempt)
        self._at(attempt.end, self._finish, attempt)

    def _speed(self, split: bool) -> float:
        return 1 - self._scenario.split_slowdown if split else 1

    def _finish(self, attempt: Attempt) -> None:
        if attempt.state is State.RUNNING:
            self._leave(attempt, State.COMPLETED)

    def _leave(self, attempt: Attempt, state: State) -> None:
        job = attempt.job
        attempt.state = state
        self._pool_of[attempt.nodes[0]].vacate(attempt)
        self._scheduler.held_by_team[job.spec.team] -= job.nodes * job.slots

    def _evict(self, attempt: Attempt, state: State, moment: float) -> None:
        job = attempt.job
        self._leave(attempt, state)
        attempt.end = max(attempt.start, min(attempt.end, moment))
        done = (attempt.end - attempt.start) * self._speed(attempt.split)
        if not job.spec.checkpoint:
            attempt.kept = 0
        elif state is State.PREEMPTED and job.rules.grace:
            attempt.kept = done  # it was warned, and saved its work
        else:
            attempt.kept = done - done % job.spec.checkpoint
        job.remaining = max(0, job.remaining - attempt.kept)
        if job.rules.requeue:
            delay = self._scenario.site.policy.requeue_delay.total_seconds()
            job.submit, job.eligible = attempt.end, attempt.end + delay + 1
            self._at(job.eligible, self._scheduler.queue.add, job)

    def _plan_failures(self) -> None:
        """Draw every outage now, so that all policies meet the same ones."""
        down, repair = self._scenario.down_share, self._scenario.repair_seconds
        if down < 1e-12:
            return
        rng = random.Random(self._scenario.seed)
        between = repair * (1 - down) / down
        for node in range(len(self._rack_of)):
            fails = 0 if rng.random() < down else rng.expovariate(1 / between)
            while fails < self._seconds:
                repaired = fails + rng.expovariate(1 / repair)
                self._at(fails, self._fail, node)
                self._at(repaired, self._repair, node)
                self._history.dead_node_seconds += min(repaired, self._seconds) - fails
                fails = repaired + rng.expovariate(1 / between)

    def _fail(self, node: int) -> None:
        pool = self._pool_of[node]
        for attempt in pool.on_node[node].copy():
            self._evict(attempt, State.NODE_FAIL, self._now)
        pool.withhold([node])
        pool.working.add(self._rack_of[node], -1)

    def _repair(self, node: int) -> None:
        pool = self._pool_of[node]
        pool.restore({node: pool.slots})
        pool.working.add(self._rack_of[node], 1)
