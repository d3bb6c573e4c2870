"""Why a job waits, in plain words: the limit, reservation, topology or jobs ahead."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from logisched import Client, Status
from logisched.model.errors import UnknownJob
from logisched.model.reasons import HELD_STATES, explain_reason
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.segments import free_and_working
from logisched.model.states import State
from logisched.model.units import format_duration
from logisched.slurm import admin, waiting
from logisched.slurm.hostlist import compress
from logisched.slurm.ids import JobId
from logisched.slurm.nodes import read_nodes
from logisched.slurm.shell import Shell
from logisched.slurm.squeue import read_queue

_NAMED = 5  # jobs or racks, before the rest are only counted
_FOR_GOOD_SECONDS = 10 * 365 * 86400
_RESOURCES = {"gres": "gres/", "cpu": "cpu", "node": "node", "mem": "mem", "billing": "billing"}
_CEILINGS = ("GrpTRES", "MaxTRESPA", "MaxTRESPU")
_UNITS = {"gres/gpu": "GPU", "cpu": "CPU", "node": "node", "mem": "megabyte"}


@dataclass(frozen=True)
class Explanation:
    """Why a job is not running. Times are epoch seconds."""

    id: str
    state: State
    summary: str
    reason: str = ""  # Slurm's word
    blocked: bool = False  # waiting alone will never start it
    details: list[str] = field(default_factory=list)
    jobs_ahead: list[str] = field(default_factory=list)
    expected_start: float | None = None

    def __str__(self) -> str:
        lines = [f"Job {self.id} {self.summary}", *(f"  {detail}" for detail in self.details)]
        if self.expected_start:
            lines.append(f"Slurm expects to start it by {_clock(self.expected_start)}.")
        elif self.state == State.PENDING and not self.blocked:
            lines.append("Slurm has no estimate of its start yet.")
        return "\n".join(lines)


def explain(client: Client, job_id: str) -> Explanation:
    """Explain anybody's job. Without Slurm's commands at hand, it gives only the reason."""
    JobId.parse(job_id)
    own = None
    if "+" not in job_id:  # our record is of a whole job, and not of one component
        with suppress(UnknownJob):
            own = client.job(job_id)
    slurm_id = own.slurm_id if own else job_id
    shell = client.shell
    if shell and not JobId.parse(slurm_id).cluster:
        queue = read_queue(shell)
        for job in queue:
            if job.state == State.PENDING and _covers(job.id, slurm_id):
                return _Wait(shell, job, queue, own.request if own else None).explanation(job_id)
        if running := next((job for job in queue if _covers(job.id, slurm_id)), None):
            return _in_brief(job_id, running)
    return _in_brief(job_id, (own or client.job(job_id)).status())


def _in_brief(job_id: str, job: JobRecord | Status) -> Explanation:
    if job.state not in (State.PENDING, *HELD_STATES):
        return Explanation(job_id, job.state, f"is not waiting: it is {job.state}.")
    plain = explain_reason(job.reason)
    summary = f"{'is blocked' if plain.blocked else 'waits'}: {plain.text}."
    return Explanation(job_id, job.state, summary, job.reason, plain.blocked)


def _clock(moment: float) -> str:
    """A moment on the caller's clock, and how far off it is."""
    shown = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(moment))
    ahead = round(moment - time.time())
    return f"{shown} (in {format_duration(ahead)})" if ahead > 0 else shown


def _covers(row_id: str, wanted_id: str) -> bool:
    row, wanted = JobId.parse(row_id), JobId.parse(wanted_id)
    if "+" in wanted_id:  # one component of a heterogeneous job
        return row_id == wanted_id
    tasks = (asked.start in held for asked in wanted.tasks for held in row.tasks)
    return row.number == wanted.number and (not wanted.tasks or any(tasks))


class _Wait:
    """One pending job, and all that stands in its way. This asks the controller alone."""

    def __init__(
        self, shell: Shell, job: JobRecord, queue: list[JobRecord], request: Request | None
    ) -> None:
        # Only our own request tells whether a job may borrow and, before Slurm 25.05, its segment.
        self._shell, self._job, self._queue, self._request = shell, job, queue, request
        self._partitions = admin.read_partitions(shell)
        self._standings = waiting.read_standings(shell)
        self._kind = explain_reason(job.reason).kind
        self._standing = self._standings.get(job.id, waiting.Standing())
        own = set(job.partition.split(","))
        self._nodes = [node for node in read_nodes(shell) if own.intersection(node.partitions)]
        self._competing = {partition for node in self._nodes for partition in node.partitions}
        self._needs_nodes = self._kind in ("priority", "resources", "nodes", "reservation", "other")
        self._ahead = self._jobs_ahead() if self._needs_nodes else []
        self._limits = self._limits_behind_it()

    def explanation(self, job_id: str) -> Explanation:
        brief = _in_brief(job_id, self._job)
        if any(map(self._exceeds, self._limits)):  # Slurm words this like a wait for others to end
            summary = "is blocked: it alone asks for more than a ceiling allows."
            brief = replace(brief, summary=summary, blocked=True)
        return replace(
            brief,
            details=list(self._details()),
            jobs_ahead=[other.id for other in self._ahead],
            expected_start=None if brief.blocked else self._standing.expected_start,
        )

    def _details(self) -> Iterator[str]:
        job = self._job
        if job.reason.startswith("Partition") and self._kind == "impossible":
            partition = self._partitions.get(job.partition, {})
            bounds = (f"{key}={partition.get(key)}" for key in ("MaxTime", "MinNodes", "MaxNodes"))
            yield f"Partition {job.partition} has {', '.join(bounds)}. {self._asks()}"
        elif self._kind in ("limit", "impossible"):
            yield from map(_describe, self._limits)
            yield self._asks()
        if self._standing.dependency:
            yield f"It depends on {self._standing.dependency}."
        if self._kind == "deferred" and job.eligible:
            yield f"It may start from {_clock(job.eligible)}."
        if self._needs_nodes:
            yield from self._reservations()
            yield from self._capacity()
            yield from self._topology()
        if self._ahead:
            count = sum(other.count for other in self._ahead)
            first = [f"{o.id} ({o.user}{o.qos and f', QoS {o.qos}'})" for o in self._ahead]
            yield f"{_counted(count, 'job')} ahead of it for the same nodes: {_some(first)}."

    def _jobs_ahead(self) -> list[JobRecord]:
        rivals = (
            other
            for other in self._queue
            if other.id in self._standings
            and self._competing.intersection(other.partition.split(","))
            and explain_reason(other.reason).kind in ("priority", "resources", "nodes", "other")
        )
        own_turn = self._turn(self._job)
        return sorted((other for other in rivals if self._turn(other) < own_turn), key=self._turn)

    def _turn(self, job: JobRecord) -> tuple[int, int, int]:
        """Slurm's order of scheduling: the smallest goes first."""
        partitions = (self._partitions.get(name, {}) for name in job.partition.split(","))
        tier = max(int(partition.get("PriorityTier", 0)) for partition in partitions)
        priority = self._standings.get(job.id, self._standing).priority
        return -tier, -priority, int(JobId.parse(job.id).number)

    def _limits_behind_it(self) -> list[waiting.Limit]:
        job, reason = self._job, self._job.reason.lower()
        if not reason.startswith(("assoc", "qos", "max")):
            return []
        qos_names = (self._partitions.get(job.partition, {}).get("QoS", ""), job.qos)
        accounts = waiting.read_accounts(self._shell, job.user)
        limits = accounts.limits(job.account, job.partition, *qos_names)
        return [limit for limit in limits if _is_behind(limit, reason)]

    def _exceeds(self, limit: waiting.Limit) -> bool:
        job = self._job
        asked = {"gres/gpu": job.gpus, "cpu": job.cpus, "node": job.nodes}.get(limit.resource)
        return limit.name in _CEILINGS and limit.value < (asked or 0)

    def _asks(self) -> str:
        job = self._job
        sizes = {"node": job.nodes, "CPU": job.cpus, "GPU": job.gpus}
        asked = ", ".join(_counted(count, unit) for unit, count in sizes.items() if count)
        length = f" for {format_duration(job.time_limit)}" if job.time_limit else ""
        return f"It asks for {asked}{length}."

    def _reservations(self) -> Iterator[str]:
        reservations = admin.read_reservations(self._shell)
        if own := reservations.get(self._standing.reservation):
            yield f"Its reservation {own.name} has {_counted(len(own.nodes), 'node')} {_span(own)}."
            return
        names = {node.name for node in self._nodes}
        would_end = time.time() + (self._job.time_limit or float("inf"))
        in_the_way = [
            each
            for each in sorted(reservations.values(), key=lambda each: each.end)
            if each.nodes & names
            and each.end.timestamp() > time.time()
            and (each.start is None or each.start.timestamp() < would_end)
            and not self._may_use(each)
        ]
        for each in in_the_way[:_NAMED]:
            nodes = compress(sorted(each.nodes & names))
            yield f"The reservation {each.name} keeps {nodes} from it {_span(each)}."

    def _may_use(self, reservation: admin.Reservation) -> bool:
        borrows = bool(reservation.lend_seconds and self._request and self._request.borrow)
        job = self._job
        return borrows or (
            bool(reservation.accounts or reservation.users)
            and _lets_in(reservation.accounts, job.account)
            and _lets_in(reservation.users, job.user)
        )

    def _capacity(self) -> Iterator[str]:
        usable = [node for node in self._nodes if node.usable]
        free = [
            _counted(sum(node.free for node in usable), "whole node"),
            _counted(sum(node.cpus - node.cpus_allocated for node in usable), "CPU"),
        ]
        if self._job.gpus:
            gpus = (Counter(node.gpus) - Counter(node.gpus_allocated) for node in usable)
            free.append(_counted(sum(each.total() for each in gpus), "GPU"))
        yield f"{self._asks()} Unused in {self._job.partition}: {', '.join(free)}."
        if dead := [node.name for node in self._nodes if not node.usable]:
            yield f"Down or drained: {compress(dead)}."

    def _topology(self) -> Iterator[str]:
        topology = admin.read_blocks(self._shell, admin.read_config(self._shell))
        size, segment = self._job.nodes or 1, self._request.segment if self._request else None
        if not topology or not topology.blocks:
            return
        # Nodes that backfill has promised may well be promised to this very job.
        nodes = (replace(node, state=node.state.replace("planned", "")) for node in self._nodes)
        free, _ = free_and_working(topology, nodes)
        if free.total >= size and not free.fits(size, segment):
            counts = zip(topology.blocks, free.free, strict=True)
            spread = _some([f"{count} in {name}" for name, count in counts if count])
            racks = _counted(-(-size // topology.block_size), "rack")
            need = f"segments of {segment} nodes in one rack" if segment else f"to fit in {racks}"
            yield f"Enough nodes are free, but in the wrong racks ({spread}): it needs {need}."


def _lets_in(names: frozenset[str], name: str) -> bool:
    """A reservation lists either those who may use it or, each with a minus, those who may not."""
    return name in names or (f"-{name}" not in names and all(one[0] == "-" for one in names))


def _is_behind(limit: waiting.Limit, reason: str) -> bool:
    """Whether a reason, such as `assocgrpgres` or `qosmaxjobsperuserlimit`, can mean this limit."""
    name = limit.name.lower()
    if reason.startswith("assoc") == ("QoS" in limit.owner) or ("grp" in reason) != ("grp" in name):
        return False
    for word, resource in _RESOURCES.items():
        if word in reason.replace("pernode", ""):
            return limit.resource.startswith(resource)
    return ("wall" if "wall" in reason else "jobs") in name


def _describe(limit: waiting.Limit) -> str:
    unit = _UNITS.get(limit.resource, limit.resource) or "job"
    if "Wall" in limit.name or "Mins" in limit.name:
        unit = f"{unit}-minute" if limit.resource else "minute"
    used = "" if limit.used is None else f", with {limit.used} in use"
    return f"The limit {limit.name} of {limit.owner} is {_counted(limit.value, unit)}{used}."


def _span(reservation: admin.Reservation) -> str:
    start = f"from {_clock(reservation.start.timestamp())} " if reservation.start else ""
    if reservation.end.timestamp() > time.time() + _FOR_GOOD_SECONDS:
        return f"{start}for good"
    return f"{start}until {_clock(reservation.end.timestamp())}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _some(items: list[str]) -> str:
    return ", ".join(items[:_NAMED]) + (" and more" if len(items) > _NAMED else "")
