"""One submission, complete and ready for any backend."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    """What to ask of Slurm. A backend only translates it."""

    name: str = ""
    partition: str | None = None
    qos: str | None = None
    account: str | None = None
    reservation: str | None = None
    nice: int | None = None

    nodes: int | None = None
    tasks_per_node: int | None = None
    cpus: int | None = None  # per task
    memory_mib: int | None = None  # per node
    memory_per_gpu_mib: int | None = None
    gpus: int = 0  # over all nodes
    gpu_type: str | None = None
    constraint: str | None = None
    segment: int | None = None
    placement: str | None = None  # spread, consolidated or exclusive

    minutes: int | None = None
    min_minutes: int | None = None
    begin: int | None = None  # epoch seconds
    start_within: int | None = None  # seconds; Slurm ends the job if it is pending for longer
    hold: bool = False
    requeue: bool | None = None
    warn_seconds: int | None = None  # SIGTERM this long before the time limit
    kill_at_once: bool = False  # SIGKILL when it is preempted, where SIGTERM could be ignored
    borrow: bool = False  # may use idle reserved nodes
    dependencies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # afterok: ids
    array: range | None = None

    comment: str | None = None
    workdir: str | None = None
    log: str | None = None  # a Slurm filename pattern
    options: Mapping[str, str | None] = field(default_factory=dict)  # these beat the fields above
    components: tuple["Request", ...] = ()  # the further parts of a heterogeneous job
    notes: tuple[str, ...] = ()  # why it looks as it does, for people

    # These two may hold secrets.
    script: str = field(default="", repr=False)
    environment: Mapping[str, str] | None = field(default=None, repr=False)  # None: the cluster's

    @property
    def ranks(self) -> int:
        """How many copies of the work it starts."""
        parts = (self, *self.components)
        return sum((part.nodes or 1) * (part.tasks_per_node or 1) for part in parts)
