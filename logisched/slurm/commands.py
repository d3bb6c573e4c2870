"""The backend that speaks through sbatch, squeue, sacct, scancel and scontrol."""

import re
import time
from collections.abc import Collection, Mapping

from logisched.model.cluster import ClusterFacts, Node, Topology
from logisched.model.errors import MayHaveArrived, Refused, Unavailable
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.slurm.answers import tagged
from logisched.slurm.facts import read_facts
from logisched.slurm.ids import by_cluster, chunks, on_cluster
from logisched.slurm.options import dependency_text, from_now, to_arguments
from logisched.slurm.shell import MOVED_ON, Shell, checked, output
from logisched.slurm.watching import SACCT, SQUEUE, parse_sacct, parse_squeue


class CommandBackend:
    """Slurm's own commands, on this machine or behind SSH."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def submit(self, request: Request) -> str:
        reply = self._shell.run(
            ["sbatch", "--parsable", *to_arguments(request)],
            stdin=request.script,
            environment=request.environment,
        )
        # Sites wrap sbatch: banners surround the id, and the exit code may be lost.
        if ids := re.findall(r"^(\d+)(?:;([\w.-]+))?\s*$", checked(reply), re.MULTILINE):
            return on_cluster(*ids[-1])
        if "error" in (reply.stderr + reply.stdout).lower():
            checked(reply._replace(code=1))
        raise MayHaveArrived(f"sbatch printed no job id: {reply.stdout.strip()!r}")

    def jobs(self, ids: Collection[str]) -> list[JobRecord]:
        records = []
        for cluster, numbers in by_cluster(ids).items():
            # The controller answers for one job or one user; a list of ids loads every job.
            which = f"--jobs={numbers[0]}" if len(numbers) == 1 else "--me"
            records += parse_squeue(self._unless_gone(*SQUEUE, which, *_at(cluster)), cluster)
        return records

    def history(self, ids: Collection[str], since: float) -> list[JobRecord]:
        # With --jobs and no window, sacct also finds jobs that never became eligible.
        records = []
        for cluster, numbers in by_cluster(ids).items():
            for chunk in chunks(numbers):
                reply = self._shell.run([*SACCT, "--jobs=" + ",".join(chunk), *_at(cluster)])
                if "accounting storage is disabled" in reply.stderr + reply.stdout:
                    return []
                records += parse_sacct(checked(reply), cluster)
        recent = [record for record in records if (record.submit or time.time()) >= since]
        return sorted(recent, key=lambda record: record.submit or 0)

    def find(self, token: str, since: float) -> list[str]:
        return tagged(self._mine(), token)

    def cancel(self, ids: Collection[str], *, only_pending: bool = False) -> None:
        only = ["--state=PENDING"] if only_pending else []
        for cluster, numbers in by_cluster(ids).items():
            for chunk in chunks(numbers):
                self._unless_gone("scancel", "--quiet", *only, *_at(cluster), *chunk)

    def release(self, job_id: str) -> None:
        self._scontrol(job_id, "update", "JobId={}", "StartTime=now")
        self._scontrol(job_id, "release", "{}")

    def defer(self, job_id: str, begin: float) -> None:
        self._scontrol(job_id, "update", "JobId={}", f"StartTime={from_now(begin)}")

    def depend(self, job_id: str, dependencies: Mapping[str, tuple[str, ...]]) -> None:
        self._scontrol(job_id, "update", "JobId={}", f"Dependency={dependency_text(dependencies)}")

    def facts(self) -> ClusterFacts:
        return read_facts(self._shell)

    def nodes(self) -> list[Node]:
        from logisched.slurm.nodes import read_nodes

        return read_nodes(self._shell)

    def topology(self) -> Topology:
        from logisched.slurm.topology import parse_topology

        try:
            return parse_topology(output(self._shell, "scontrol", "show", "topology"))
        except Refused:  # some releases call it an error to have none
            return Topology()

    def own_queue(self) -> list[JobRecord]:
        return [job for job in self._mine() if not job.state.final]

    def queue(self, *, ended: bool = False) -> list[JobRecord]:
        from logisched.slurm.squeue import read_queue

        return read_queue(self._shell, ended=ended)

    def accounting(self, since: float, until: float) -> list[JobRecord]:
        from logisched.slurm.sacct import read_accounting

        return read_accounting(self._shell, since, until)

    def close(self) -> None:
        pass

    def _mine(self) -> list[JobRecord]:
        return parse_squeue(self._unless_gone(*SQUEUE, "--me"))

    def _scontrol(self, job_id: str, *words: str) -> None:
        local_id, _, cluster = job_id.partition("@")
        self._unless_gone("scontrol", *_at(cluster), *(word.format(local_id) for word in words))

    def _unless_gone(self, *argv: str) -> str:
        """Run a command for which a job that has moved on is no error."""
        reply = self._shell.run(argv)
        complaints = (reply.stderr if reply.code else "").splitlines()
        if complaints and all(map(MOVED_ON.search, complaints)):
            return reply.stdout
        if not reply.code and "slurm_load" in reply.stderr:
            raise Unavailable(reply.stderr.strip())
        return checked(reply)


def _at(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
