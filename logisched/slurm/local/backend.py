"""Submitting to, and asking about, the local spool."""

import getpass
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from logisched.model.cluster import ClusterFacts, Node, Topology
from logisched.model.errors import NeverSent, Unsupported
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.slurm.answers import tagged
from logisched.slurm.files import LocalFiles
from logisched.slurm.ids import JobId
from logisched.slurm.local.spool import ID_BYTES, Spool
from logisched.slurm.shell import clean_environment


class LocalBackend:
    """Keeps time limits, dependencies and begin times, but has no queue, GPUs or preemption."""

    def __init__(self, folder: str) -> None:
        if "{user}" in folder:
            folder = folder.replace("{user}", getpass.getuser())
        self._spool = Spool(Path(LocalFiles().expand(folder), "local-spool"))
        self._launcher: socket.socket | None = None
        self._launching = threading.Lock()

    def submit(self, request: Request) -> str:
        if ignored := request.options.keys() & {"array", "dependency", "begin", "hold", "input"}:
            raise Unsupported(f"The local backend cannot honour --{ignored.pop()}")
        environment = request.environment or clean_environment()
        with self._launching, self._spool.create(request, environment) as (job, lease):
            try:
                self._launcher = self._launcher or _start_launcher(self._spool.path)
                socket.send_fds(self._launcher, [job.id.zfill(ID_BYTES).encode()], [lease])
            except OSError as error:  # the next try starts another
                self._let_go()
                raise NeverSent(f"The job's process could not be started: {error}") from error
        return job.id

    def jobs(self, ids: Collection[str]) -> list[JobRecord]:
        return [record for job_id in ids for record in self._spool[job_id].records()]

    def history(self, ids: Collection[str], since: float) -> list[JobRecord]:
        return []

    def find(self, token: str, since: float) -> list[str]:
        return tagged(self.queue(ended=True), token)

    def cancel(self, ids: Collection[str], *, only_pending: bool = False) -> None:
        for parsed in map(JobId.parse, ids):
            for task in [*map(str, parsed.task_numbers)] or ["all"]:
                self._spool[parsed.number].cancel(task, only_pending=only_pending)

    def release(self, job_id: str) -> None:
        self.defer(job_id, 0)

    def defer(self, job_id: str, begin: float) -> None:
        self._spool[job_id].tell("begin", begin)

    def depend(self, job_id: str, dependencies: Mapping[str, tuple[str, ...]]) -> None:
        self._spool[job_id].tell("dependencies", dict(dependencies))

    def facts(self) -> ClusterFacts:
        return ClusterFacts(release=(0, 0), partitions={}, qos={})

    def nodes(self) -> list[Node]:
        busy = sum(job.cpus or 0 for job in self.queue() if job.start)
        cpus = os.cpu_count() or 1
        return [Node("localhost", ("local",), cpus=cpus, cpus_allocated=min(busy, cpus))]

    def topology(self) -> Topology:
        return Topology()

    def own_queue(self) -> list[JobRecord]:
        return self.queue()

    def queue(self, *, ended: bool = False) -> list[JobRecord]:
        return [row for job in self._spool for row in job.records() if ended or not row.state.final]

    def accounting(self, since: float, until: float) -> list[JobRecord]:
        rows = (row for row in self.queue(ended=True) if row.state.final)
        return [row for row in rows if since <= (row.end or time.time()) <= until]

    def forget(self, age: float) -> None:
        """Drop the jobs that ended at least `age` seconds ago, as a controller would by itself."""
        self._spool.prune(time.time() - age)

    def close(self) -> None:
        with self._launching:
            self._let_go()

    def _let_go(self) -> None:
        if self._launcher:
            self._launcher.close()
        self._launcher = None


def _start_launcher(spool: Path) -> socket.socket:
    """A process that forks a supervisor for each job, which is far cheaper than starting one."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "logisched.slurm.local.supervisor", spool],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name="logisched", daemon=True).start()
    return ours
