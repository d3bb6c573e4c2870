"""The control loop: look, plan when something has changed, and act on the plan's first step."""

import logging
import textwrap
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from logisched.model.control import ControlSettings
from logisched.model.errors import ConfigError, LogischedError, SlurmError, StorageError, UnknownJob
from logisched.model.units import minutes
from logisched.planning.control.decision import Decision, decide
from logisched.planning.control.lease import AnotherController, Lease
from logisched.planning.control.observer import Observer
from logisched.planning.control.snapshot import ServiceState, Snapshot
from logisched.serving.errors import ServiceError

if TYPE_CHECKING:
    from logisched.client.client import Client
    from logisched.client.job import Job
    from logisched.serving import Service

log = logging.getLogger(__name__)

_LEASE_MARGIN_SECONDS = 60.0
_PASSING_TROUBLE = (SlurmError, StorageError, ServiceError, UnknownJob)

_Act = Callable[[], bool]
"""Does one action, and says whether it took effect."""


@dataclass(frozen=True)
class ServiceUse:
    """A service's GPUs in one round."""

    planned_gpus: int
    actual_gpus: int
    demand_gpus: float
    unmet_gpus: float


@dataclass(frozen=True)
class Round:
    """What the controller saw, planned and did in one look."""

    at: float
    replanned: str | None
    """Why it planned again, if it did."""
    actions: Sequence[str]
    pool_gpus: int
    deferred_jobs: int
    batch_planned_gpus: int
    batch_actual_gpus: int
    services: Mapping[str, ServiceUse]

    def as_dict(self) -> dict[str, Any]:
        """As JSON data."""
        return {"version": 1, **asdict(self)}


class _Planned(NamedTuple):
    at: float
    snapshot: Snapshot
    decision: Decision


class Controller:
    """Scales services and releases deferred jobs. A new one carries on from what it sees."""

    def __init__(
        self, client: "Client", settings: ControlSettings | None = None, *, dry_run: bool = False
    ) -> None:
        self._client, self._dry_run = client, dry_run
        self.settings = settings or client.site.control
        self._observer = Observer(client, self.settings)
        self._check_qos()
        pause = 2 * (self.settings.interval + self.settings.budget).total_seconds()
        self._lease = Lease(client.files, f"{client.folder}/control", pause + _LEASE_MARGIN_SECONDS)
        self._planned: _Planned | None = None
        self._failed = False
        self._left_deferred: list[str] = []

    def __enter__(self) -> Self:
        self._hold_lease()
        return self

    def __exit__(self, *_: object) -> None:
        if self._left_deferred and not self._dry_run:
            log.warning(
                "These jobs stay deferred until a controller runs, or until their max_wait: %s",
                textwrap.shorten(" ".join(self._left_deferred), 400),
            )
        with suppress(LogischedError):  # it runs out by itself
            self._lease.give_up()

    @property
    def decision(self) -> Decision | None:
        """The latest plan."""
        return self._planned.decision if self._planned else None

    def run(self, stop: threading.Event | None = None) -> Iterator[Round | None]:
        """Do a round at each interval until stopped. One that fails is logged, and gives None."""
        stop = stop or threading.Event()
        while not stop.is_set():
            due = time.monotonic() + self.settings.interval.total_seconds()
            try:
                result = self.step()
            except _PASSING_TROUBLE as error:
                log.warning("This round is skipped: %s", error)
                result = None
            yield result
            stop.wait(due - time.monotonic())

    def step(self) -> Round:
        """Do one round."""
        self._hold_lease()
        now = time.time()
        handles = {job.id: job for job in self._client.jobs()}
        snapshot = self._observer.look(list(handles.values()))
        self._left_deferred = [job.id for job in snapshot.deferred]
        actions = {}
        if reason := self._reason_to_plan(now, snapshot):
            self._planned = _Planned(now, snapshot, decide(snapshot, self.settings))
            actions = self._actions(self._planned, handles)
        adjust = {f"give {job} a smaller segment": handles[job].resegment for job in snapshot.stuck}
        done = list(actions) if self._dry_run else self._carry_out(actions | adjust)
        assert self._planned is not None
        return _round(now, reason, done, snapshot, self._planned)

    def _reason_to_plan(self, now: float, snapshot: Snapshot) -> str | None:
        if self._planned is None:
            return "start"
        before = self._planned.snapshot
        was_off = {service.name for service in before.services if service.off_forecast}
        reasons = {
            "demand left the forecast": any(
                service.off_forecast and service.name not in was_off
                for service in snapshot.services
            ),
            "jobs or GPUs changed": snapshot.work != before.work,
            "demand changed": snapshot.demand != before.demand,
            "a step passed": now - self._planned.at >= self.settings.step.total_seconds(),
            "an action failed": self._failed,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def _actions(self, planned: _Planned, handles: Mapping[str, "Job[Any]"]) -> dict[str, _Act]:
        """Services first, so that their replicas are ahead of the jobs in Slurm's queue."""
        actions: dict[str, _Act] = {}
        for service in planned.snapshot.services:
            replicas = planned.decision.replicas[service.name]
            # A scaling that failed half-way has changed what is wanted, but started no replica.
            if replicas != service.wanted or (self._failed and service.ready < replicas):
                words = f"scale {service.name} from {service.wanted} to {replicas}"
                actions[words] = partial(self._scale, service, replicas)
        for start in planned.decision.releases:
            words = f"release {start.job.id} on {start.gpus} GPUs"
            actions[words] = partial(self._release, handles[start.job.id], start.gpus)
        return actions

    def _carry_out(self, actions: Mapping[str, _Act]) -> list[str]:
        """Name the actions that took effect. One that fails does not stop the others."""
        done, self._failed = [], False
        for words, act in actions.items():
            try:
                self._lease.hold()
                if act():
                    done.append(words)
            except AnotherController:
                raise
            except LogischedError as error:
                log.warning("Could not %s: %s", words, error)
                self._failed = True
        return done

    def _scale(self, state: ServiceState, replicas: int) -> bool:
        service: Service[Any, Any] = self._client.service(state.name)
        if replicas > state.wanted:
            self._observer.trackers[state.name].grew(time.time(), replicas - state.wanted)
        never_preempts = service.status().job_class.but(qos=self.settings.qos)
        service.scale(replicas, wait=False, job_class=never_preempts)
        return True

    def _release(self, job: "Job[Any]", gpus: int) -> bool:
        if (spec := job.spec) and spec.time and gpus != spec.gpus:
            longer = timedelta(minutes=minutes(spec.time)) * spec.gpus / gpus
            if not job.replace(gpus=gpus, time=longer):
                return False  # it started, or was cancelled, first
        job.release()
        self._left_deferred.remove(job.id)
        return True

    def _hold_lease(self) -> None:
        if not self._dry_run:
            self._lease.hold()

    def _check_qos(self) -> None:
        qos, known = self.settings.qos, self._client.backend.facts().qos
        if not self.settings.services:
            return
        if (tier := self._client.site.policy.tiers.get(qos.lower())) and tier.preempts:
            raise ConfigError(
                f"[control] qos: {qos!r} preempts {', '.join(tier.preempts)}, "
                "but added replicas may take only free GPUs"
            )
        if qos and qos.lower() not in known:
            raise ConfigError(
                f"[control] qos: the cluster has no QoS {qos!r}. Run `logisched policy apply`, "
                'name one that preempts nobody, or write "" for a cluster that has none'
            )


def _round(
    now: float, reason: str | None, actions: list[str], snapshot: Snapshot, planned: _Planned
) -> Round:
    services = {
        service.name: ServiceUse(
            planned_gpus=service.replica_gpus * planned.decision.replicas[service.name],
            actual_gpus=service.replica_gpus * service.ready,
            demand_gpus=service.replica_gpus * service.load,
            unmet_gpus=service.replica_gpus * max(0.0, service.load - service.ready),
        )
        for service in snapshot.services
    }
    starting = sum(start.gpus for start in planned.decision.schedule if start.step == 0)
    return Round(
        at=now,
        replanned=reason,
        actions=actions,
        pool_gpus=snapshot.gpus,
        deferred_jobs=len(snapshot.deferred),
        batch_planned_gpus=starting + sum(job.gpus for job in planned.snapshot.running),
        batch_actual_gpus=sum(job.gpus for job in snapshot.running),
        services=services,
    )
