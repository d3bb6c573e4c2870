"""What the controller sees in one look at the cluster."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from logisched.model.control import ControlledService


@dataclass(frozen=True)
class Running:
    """A job that holds GPUs of the pool, whoever owns it."""

    id: str
    gpus: int
    seconds_left: float


@dataclass(frozen=True)
class Deferred:
    """A job that was handed to the controller, and waits for it."""

    id: str
    name: str
    gpus: int
    min_gpus: int
    seconds: float
    """Its expected run time on `gpus`."""
    priority: float
    patience: float
    """The share of its `max_wait` that is left."""


@dataclass(frozen=True)
class ServiceState:
    """A service, counted in replicas."""

    name: str
    rules: ControlledService
    replica_gpus: int
    wanted: int
    ready: int
    may_add: int
    """What is left of this step's swap cap."""
    demand: Sequence[int]
    load: float
    """How many replicas the measured requests keep busy."""
    off_forecast: bool = False


@dataclass(frozen=True)
class Snapshot:
    """The pool, its work and its services."""

    gpus: int
    node_gpus: int
    free_by_node: Sequence[int]
    running: Sequence[Running] = ()
    deferred: Sequence[Deferred] = ()
    queued: Sequence[int] = ()
    """The sizes of handed-over jobs that are released or overdue, and wait for GPUs."""
    services: Sequence[ServiceState] = ()
    stuck: Sequence[str] = ()
    """Jobs that would take a smaller segment, and have waited long enough for their own."""

    @property
    def work(self) -> Hashable:
        """Changes whenever a job comes, starts or ends, or the pool does."""
        jobs = frozenset(job.id for job in self.running), frozenset(job.id for job in self.deferred)
        return self.gpus, tuple(self.free_by_node), jobs, tuple(self.queued)

    @property
    def demand(self) -> Hashable:
        """Changes whenever a service needs, or may have, another size."""
        return tuple((s.name, s.demand[0], s.may_add, s.off_forecast) for s in self.services)
