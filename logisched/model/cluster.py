"""What a cluster is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Node:
    """One node, listed once however many partitions hold it."""

    name: str
    partitions: tuple[str, ...] = ()
    state: str = "idle"  # Slurm's words, in lower case
    usable: bool = True  # False if it takes no new work: down, drained or not responding
    features: tuple[str, ...] = ()
    cpus: int = 0
    cpus_allocated: int = 0
    memory_mib: int = 0
    memory_allocated_mib: int = 0
    gpus: Mapping[str, int] = field(default_factory=dict)  # by type; "" where it has none
    gpus_allocated: Mapping[str, int] = field(default_factory=dict)

    @property
    def free(self) -> bool:
        """Whether a job could have all of it now."""
        return self.usable and not self.cpus_allocated


@dataclass(frozen=True, slots=True)
class Topology:
    """The cluster's blocks (racks). It has none without `topology/block`."""

    blocks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    block_size: int = 0


@dataclass(frozen=True, slots=True)
class Limits:
    """What a partition or a QoS allows one user. None is no limit."""

    minutes: int | None = None
    queued_jobs: int | None = None


@dataclass(frozen=True, slots=True)
class ClusterFacts:
    """What submission must know, and what rarely changes."""

    release: tuple[int, int]  # (24, 11)
    partitions: Mapping[str, Limits]
    qos: Mapping[str, Limits]  # empty without accounting
    max_array_size: int = 1001
    preempts: bool = True
    min_job_age: int = 0  # for at least this many seconds, the controller remembers an ended job
