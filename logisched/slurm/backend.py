"""The narrow interface that every way into Slurm implements."""

from collections.abc import Collection, Mapping
from typing import Protocol

from logisched.model.cluster import ClusterFacts, Node, Topology
from logisched.model.records import JobRecord
from logisched.model.request import Request


class Backend(Protocol):
    """Translates, and nothing else: it neither retries nor caches. Threads may share one.

    Every call raises `Refused` (for good), `NeverSent` or `MayHaveArrived` (for now).
    """

    def submit(self, request: Request) -> str:
        """Send one request and return its job id. A full per-user queue is `QueueFull`."""

    def jobs(self, ids: Collection[str]) -> list[JobRecord]:
        """What the controller knows of these jobs, in a few calls however many they are.

        The ids are plain: `12` stands for every task or component of job 12. A forgotten job is
        left out, and others of the caller's may be included. The state is required; the exit
        codes, reason, comment and times are wanted where that is cheap, and for ended jobs.
        """

    def history(self, ids: Collection[str], since: float) -> list[JobRecord]:
        """What accounting holds of these jobs, oldest attempt first; nothing without it."""

    def find(self, token: str, since: float) -> list[str]:
        """The plain ids of the caller's jobs, submitted since then, whose tag has this token."""

    def cancel(self, ids: Collection[str], *, only_pending: bool = False) -> None:
        """Cancel jobs or array tasks. One that has ended, or is unknown, is no error."""

    def release(self, job_id: str) -> None:
        """Let a pending job start: lift its hold and its begin time."""

    def defer(self, job_id: str, begin: float) -> None:
        """Move a pending job's begin time."""

    def depend(self, job_id: str, dependencies: Mapping[str, tuple[str, ...]]) -> None:
        """Replace a pending job's dependencies."""

    def facts(self) -> ClusterFacts:
        """The release, partitions, QoS and limits."""

    def nodes(self) -> list[Node]:
        """Every node, hidden partitions included."""

    def topology(self) -> Topology:
        """The blocks, if there are any."""

    def own_queue(self) -> list[JobRecord]:
        """The caller's pending and running jobs, with their comments."""

    def queue(self, *, ended: bool = False) -> list[JobRecord]:
        """Everyone's pending and running jobs, and with `ended`, all that the controller has."""

    def accounting(self, since: float, until: float) -> list[JobRecord]:
        """Everyone's attempts in this window. It may include some from outside."""

    def close(self) -> None:
        """Let go of connections. Jobs carry on."""
