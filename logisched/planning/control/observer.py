"""Looks at the cluster, the services and the jobs that opted in, and makes a snapshot."""

import logging
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from zoneinfo import ZoneInfo

from logisched.model.classes import JobClass, Planned
from logisched.model.cluster import Node
from logisched.model.control import ControlSettings
from logisched.model.errors import ConfigError, Refused, Unavailable, Unsupported
from logisched.model.reasons import explain_reason
from logisched.model.records import JobRecord
from logisched.model.states import State
from logisched.model.units import minutes, seconds
from logisched.planning.control.demand import DemandTracker
from logisched.planning.control.snapshot import Deferred, Running, ServiceState, Snapshot
from logisched.planning.forecast import Durations
from logisched.serving.errors import ServiceNotFound
from logisched.serving.store import Store
from logisched.slurm.hostlist import expand

if TYPE_CHECKING:
    from logisched.client.client import Client
    from logisched.client.job import Job
    from logisched.serving import Service

log = logging.getLogger(__name__)

PAST_RUNS_SECONDS = 14 * 86400


class _Handed(NamedTuple):
    """A pending job that opted in."""

    id: str
    spec: JobClass
    planned: Planned
    record: JobRecord

    def is_deferred(self, now: float) -> bool:
        """Whether only its begin time keeps it. A hold or a requeue is not ours to cut short."""
        unhindered = explain_reason(self.record.reason).kind in ("deferred", "other")
        return unhindered and not self.record.restarts and (self.record.eligible or 0) > now

    def is_queued(self, now: float) -> bool:
        """Whether it is free to start, and lacks only GPUs."""
        kind = explain_reason(self.record.reason).kind
        return kind in ("priority", "resources", "deferred", "other") and not self.is_deferred(now)


class Observer:
    """Reads, and changes nothing."""

    def __init__(self, client: "Client", settings: ControlSettings) -> None:
        self._client, self._settings = client, settings
        self._facts = client.backend.facts()
        if settings.partition not in self._facts.partitions:
            known = ", ".join(self._facts.partitions)
            raise ConfigError(f"[control] partition: {settings.partition!r} is none of {known}")
        zone = client.site.policy.time_zone
        self.trackers = {
            name: DemandTracker(name, settings, ZoneInfo(zone) if zone else None)
            for name in settings.services
        }
        self._durations = Durations()
        self._learnt_at = time.time() - PAST_RUNS_SECONDS

    def look(self, handles: Sequence["Job[Any]"]) -> Snapshot:
        """The state of the pool now. `handles` are the user's jobs."""
        now = time.time()
        self._learn_durations(now)
        pool = self._pool()
        queue = self._client.backend.queue()
        services, replica_ids = self._services(now)
        pending = list(_pending(handles, queue))
        handed = [
            _Handed(job_id, spec, spec.planned, record)
            for job_id, spec, record in pending
            if spec.planned and record.partition == self._settings.partition
        ]
        others = [record for record in queue if _number(record.id) not in replica_ids]
        sizes = {name: sum(node.gpus.values()) for name, node in pool.items()}
        return Snapshot(
            gpus=sum(sizes.values()),
            node_gpus=max(sizes.values()),
            free_by_node=[_free_gpus(node) for node in pool.values()],
            running=list(self._running(others, pool, now)),
            deferred=[self._deferred(job, now) for job in handed if job.is_deferred(now)],
            queued=[job.spec.gpus for job in handed if job.is_queued(now)],
            services=services,
            stuck=[
                job_id
                for job_id, spec, record in pending
                if spec.resegment and now - (record.eligible or now) >= seconds(spec.burst_after)
            ],
        )

    def _pool(self) -> dict[str, Node]:
        partition = self._settings.partition
        nodes = [n for n in self._client.backend.nodes() if partition in n.partitions and n.gpus]
        if not nodes:
            raise ConfigError(f"[control] partition: {partition!r} has no GPUs")
        if not any(node.usable for node in nodes):
            raise Unavailable(f"All GPU nodes of {partition} are down or drained.")
        return {node.name: node for node in nodes if node.usable}

    def _learn_durations(self, now: float) -> None:
        step = self._settings.step.total_seconds()
        if now - self._learnt_at >= step:
            # Time limits will do while there is no accounting.
            with suppress(Refused, Unavailable, Unsupported):
                self._durations.learn(self._client.backend.accounting(self._learnt_at - step, now))
                self._learnt_at = now

    def _services(self, now: float) -> tuple[list[ServiceState], set[str]]:
        states, job_ids = [], set()
        for name, tracker in self.trackers.items():
            try:
                service: Service[Any, Any] = self._client.service(name)
                status = service.status()
            except ServiceNotFound:
                log.warning("The service %s is not running, so no GPUs are kept for it.", name)
                continue
            if not (gpus := status.job_class.gpus):
                raise ConfigError(f"[control.services.{name}]: its replicas use no GPUs")
            states.append(
                tracker.observe(now, status.wanted, status.replicas, gpus, service.history)
            )
            store = Store(self._client.files, self._client.folder, name)
            job_ids |= {_number(job.job_id) for job in store.jobs()}  # also those not yet ready
        return states, job_ids

    def _running(
        self, records: Collection[JobRecord], pool: Mapping[str, Node], now: float
    ) -> Iterator[Running]:
        grace = self._settings.step.total_seconds()
        for record in records:
            if record.gpus and record.node_list:
                nodes = expand(record.node_list)
                if gpus := math.ceil(record.gpus * len(pool.keys() & nodes) / len(nodes)):
                    ending = record.state is State.COMPLETING
                    left = 0.0 if ending else self._durations.seconds_left(record, now, grace)
                    yield Running(record.id, gpus, left)

    def _deferred(self, job: _Handed, now: float) -> Deferred:
        gpus, due = job.spec.gpus, job.record.eligible or now
        return Deferred(
            id=job.id,
            name=job.record.name,
            gpus=gpus,
            min_gpus=min(gpus, max(job.planned.min_gpus or gpus, self._fewest_gpus(job))),
            seconds=self._durations.seconds(job.record._replace(gpus=gpus)),
            priority=job.planned.priority,
            patience=(due - now) / seconds(job.planned.max_wait),
        )

    def _fewest_gpus(self, job: _Handed) -> int:
        """A smaller job needs a longer time limit, which its partition and QoS must allow."""
        spec = job.spec
        if spec.nodes or isinstance(spec.segment, int) or not spec.time:
            return spec.gpus
        limits = self._facts.partitions[job.record.partition], self._facts.qos.get(job.record.qos)
        longest = min((each.minutes for each in limits if each and each.minutes), default=math.inf)
        return math.ceil(spec.gpus * minutes(spec.time) / longest)


def _pending(
    handles: Sequence["Job[Any]"], queue: Sequence[JobRecord]
) -> Iterator[tuple[str, JobClass, JobRecord]]:
    records = {record.id: record for record in queue if record.state is State.PENDING}
    for job in handles:
        if job.spec and (record := records.get(job.slurm_id)):
            yield job.id, job.spec, record


def _number(job_id: str) -> str:
    """An id without the cluster's name, which it carries when the config has several."""
    return job_id.partition("@")[0]


def _free_gpus(node: Node) -> int:
    """A job released onto reserved GPUs would not start now, but at some unplanned time."""
    if "reserved" in node.state:
        return 0
    return sum(node.gpus.values()) - sum(node.gpus_allocated.values())
