"""A set of nodes, and the attempts that hold them."""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from logisched.model.blocks import FreeBlocks
from logisched.planning.simulation.jobs import Attempt, SimJob
from logisched.planning.simulation.scenario import Machines


class Pool:
    """Whole nodes go where Slurm's blocks put them; a part of one goes to the fullest that fits."""

    def __init__(self, nodes: Iterable[int], machines: Machines, youngest_first: bool) -> None:
        self.slots = slots = machines.slots
        self.rack_of = rack_of = machines.rack_of
        self._youngest_first = youngest_first
        self.idle: list[list[int]] = [[] for _ in range(max(rack_of, default=0) + 1)]
        for node in sorted(nodes, reverse=True):
            self.idle[rack_of[node]].append(node)
        self.free = FreeBlocks(map(len, self.idle), machines.block_size)
        self.working = self.free.copy()
        self.installed = self.free.copy()
        self.room = [slots] * len(rack_of)
        self.on_node: dict[int, list[Attempt]] = defaultdict(list)
        self._shared: list[dict[int, None]] = [{} for _ in range(slots)]  # by their free slots
        self._by_deadline: list[tuple[float, int, Attempt]] = []
        self._by_qos: dict[str, dict[int, dict[Attempt, None]]] = defaultdict(
            lambda: defaultdict(dict)
        )

    def fits(self, job: SimJob) -> bool:
        """Whether the job could start now."""
        if job.nodes > 1:
            return self.free.fits(job.nodes, job.segment)
        return self.free.total > 0 or self.shares(job)

    def shares(self, job: SimJob) -> bool:
        """Whether the job fits on a node that is partly used."""
        return any(self._shared[job.slots :])

    def idle_nodes(self) -> set[int]:
        """The nodes that nothing uses."""
        return set(chain.from_iterable(self.idle))

    def choose(self, job: SimJob) -> list[int] | None:
        """The nodes on which the job would start now."""
        for shared in self._shared[job.slots :]:
            if shared:
                return [next(reversed(shared))]
        placement = self.free.place(job.nodes, job.segment)
        if placement is None:
            return None
        return [node for rack, count in placement.items() for node in self.idle[rack][-count:]]

    def occupy(self, attempt: Attempt) -> None:
        """Give an attempt its nodes."""
        job = attempt.job
        self._change_room(attempt.nodes, -job.slots)
        insort(self._by_deadline, (attempt.deadline, job.id, attempt))
        self._by_qos[job.rules.qos][job.nodes][attempt] = None
        for node in attempt.nodes:
            self.on_node[node].append(attempt)

    def vacate(self, attempt: Attempt) -> None:
        """Take an attempt's nodes back."""
        job = attempt.job
        self._change_room(attempt.nodes, job.slots)
        del self._by_deadline[bisect_left(self._by_deadline, (attempt.deadline, job.id))]
        del self._by_qos[job.rules.qos][job.nodes][attempt]
        for node in attempt.nodes:
            self.on_node[node].remove(attempt)

    def withhold(self, nodes: Iterable[int]) -> dict[int, int]:
        """Keep what is free on these nodes from all jobs. `restore` takes the result."""
        withheld = {node: self.room[node] for node in nodes if self.room[node]}
        for node, room in withheld.items():
            self._change_room([node], -room)
        return withheld

    def restore(self, withheld: dict[int, int]) -> None:
        """Undo `withhold`."""
        for node, room in withheld.items():
            self._change_room([node], room)

    def by_deadline(self) -> Iterator[Attempt]:
        """The running attempts, in the order in which their time limits run out."""
        return (attempt for _, _, attempt in self._by_deadline)

    def preemptable(self, qos_names: Sequence[str]) -> Iterator[Attempt]:
        """Victims in Slurm's order: by QoS, node count and job id, or else the youngest first."""
        if self._youngest_first:
            groups = [reversed(same) for qos in qos_names for same in self._by_qos[qos].values()]
            yield from heapq.merge(*groups, key=lambda attempt: -attempt.start)
            return
        for qos in qos_names:
            by_size = self._by_qos[qos]
            for size in sorted(by_size):
                yield from sorted(by_size[size], key=lambda attempt: attempt.job.id)

    def _change_room(self, nodes: list[int], change: int) -> None:
        for node in nodes:
            before = self.room[node]
            after = self.room[node] = before + change
            rack = self.rack_of[node]
            if before == self.slots:
                self.idle[rack].remove(node)
                self.free.add(rack, -1)
            elif before:
                del self._shared[before][node]
            if after == self.slots:
                self.idle[rack].append(node)
                self.free.add(rack, 1)
            elif after:
                self._shared[after][node] = None


class Outlook:
    """A pool as it will be while some of its attempts leave, one after another."""

    def __init__(self, pool: Pool, leaving: Iterator[Attempt]) -> None:
        self.left: list[Attempt] = []
        self._pool, self._leaving = pool, leaving
        self._free = pool.free.copy()
        self._room: dict[int, int] = {}
        self._vacated: dict[int, list[int]] = defaultdict(list)
        self._given: set[int] = set()

    def place(self, job: SimJob, *, idle_first: bool) -> list[int] | None:
        """Let attempts leave until the job fits, and give it its nodes for good."""
        placement = self._free.place(job.nodes, job.segment)
        if placement is None:
            if shared_node := self._wait_for_room(job):
                return shared_node
            placement = self._free.place(job.nodes, job.segment)
        if placement is None:
            return None
        nodes: list[int] = []
        for rack, count in placement.items():
            idle, vacated = self._pool.idle[rack], self._vacated[rack]
            both = idle + vacated if idle_first else vacated + idle
            nodes += [node for node in both if node not in self._given][:count]
            self._free.add(rack, -count)
        self._given.update(nodes)
        return nodes

    def _wait_for_room(self, job: SimJob) -> list[int] | None:
        """Stop when the job fits. Returns a node if it is only part of one that it needs."""
        # This loop is where a simulation spends most of its time.
        pool, free, room = self._pool, self._free, self._room
        segment = job.segment or 1
        for attempt in self._leaving:
            self.left.append(attempt)
            if attempt.job.slots < pool.slots:
                node = attempt.nodes[0]
                room[node] = room.get(node, pool.room[node]) + attempt.job.slots
                if room[node] < job.slots:
                    continue
                if room[node] < pool.slots:
                    room[node] -= job.slots
                    return [node]
            new_segment = False
            for rack, nodes in attempt.by_rack:
                self._vacated[rack] += nodes
                free.add(rack, len(nodes))
                new_segment = new_segment or free.free[rack] % segment < len(nodes)
            if new_segment and free.fits(job.nodes, job.segment):
                break
        return None
