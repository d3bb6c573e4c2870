"""Submitting to, and asking about, the local spool."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from logisched.model.cluster import ClusterFacts, Node, Topology
from logisched.model.errors import Unsupported
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.tag import Tag
from logisched.slurm.ids import JobId
from logisched.slurm.local.spool import Spool
from logisched.slurm.shell import clean_environment


class LocalBackend:
    """Keeps time limits, dependencies and begin times, but has no queue, GPUs or preemption."""

    def __init__(self, folder: str) -> None:
        self._spool = Spool(Path(folder).expanduser().absolute() / "local-spool")
        self._supervisors: list[subprocess.Popen[bytes]] = []

    def submit(self, request: Request) -> str:
        if ignored := request.options.keys() & {"array", "dependency", "begin", "hold", "input"}:
            raise Unsupported(f"The local backend cannot honour --{ignored.pop()}")
        job = self._spool.create(request)
        self._supervisors = [each for each in self._supervisors if each.poll() is None]
        with job.lease() as lease:
            self._supervisors.append(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "logisched.slurm.local.supervisor", job.path],
                    env=request.environment or clean_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[lease],
                    start_new_session=True,
                )
            )
        return job.id

    def jobs(self, ids: Collection[str]) -> list[JobRecord]:
        return [record for job_id in ids for record in self._spool[job_id].records()]

    def history(self, ids: Collection[str], since: float) -> list[JobRecord]:
        return []

    def find(self, token: str, since: float) -> list[str]:
        tags = {job.id: Tag.parse(job.settings().get("comment", "")) for job in self._spool}
        return [job_id for job_id, tag in tags.items() if tag and tag.token == token]

    def cancel(self, ids: Collection[str], *, only_pending: bool = False) -> None:
        for job_id in ids:
            parsed = JobId.parse(job_id)
            for task in [*map(str, parsed.task_numbers)] or ["all"]:
                self._spool[parsed.number].tell(f"cancel.{task}", json.dumps(not only_pending))

    def release(self, job_id: str) -> None:
        self.defer(job_id, 0)

    def defer(self, job_id: str, begin: float) -> None:
        self._spool[job_id].tell("begin", json.dumps(begin))

    def depend(self, job_id: str, dependencies: Mapping[str, tuple[str, ...]]) -> None:
        self._spool[job_id].tell("dependencies", json.dumps(dependencies))

    def facts(self) -> ClusterFacts:
        return ClusterFacts(release=(0, 0), partitions={}, qos={})

    def nodes(self) -> list[Node]:
        busy = sum(job.cpus or 0 for job in self.queue() if job.start)
        cpus = os.cpu_count() or 1
        return [Node("localhost", ("local",), cpus=cpus, cpus_allocated=min(busy, cpus))]

    def topology(self) -> Topology:
        return Topology()

    def queue(self, *, ended: bool = False) -> list[JobRecord]:
        return [row for job in self._spool for row in job.records() if ended or not row.state.final]

    def accounting(self, since: float, until: float) -> list[JobRecord]:
        rows = (row for job in self._spool for row in job.records() if row.state.final)
        return [row for row in rows if since <= (row.end or time.time()) <= until]

    def close(self) -> None:
        for supervisor in self._supervisors:
            supervisor.poll()
            supervisor.returncode = 0  # it is meant to outlive us, so Popen need not warn
