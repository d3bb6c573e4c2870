"""The detached processes that play Slurm: one for each local job, and one that forks those."""

import math
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from logisched.model.states import State
from logisched.runtime.layout import MAX_RESUMES, RESUME_LATER
from logisched.slurm.ids import JobId
from logisched.slurm.local.spool import ID_BYTES, Spool, SpooledJob
from logisched.slurm.logs import log_path

TICK, SLOWEST_TICK = 0.05, 1
KILL_WAIT = 10


class Task:
    """A job, or one task of an array."""

    def __init__(self, job: SpooledJob, number: int) -> None:
        self.job, self.number, self.settings = job, number, job.settings()
        self.progress: dict[str, object] = {}

    def supervise(self) -> None:
        """See it through from pending to a final state."""
        try:
            state = self._wait_for_turn()
            for restarts in range(MAX_RESUMES + 1):
                if state not in (State.PENDING, State.REQUEUED):
                    break
                state = self._run(restarts)
            self._report(state, end=time.time())
        except OSError as error:
            self._report(State.FAILED, end=time.time(), reason=str(error))

    def _wait_for_turn(self) -> State:
        latest = self.settings["submit"] + (self.settings["start_within"] or math.inf)
        while not self.job.is_cancelled(self.number, pending=True):
            met = self._dependencies_met()
            if met is False:
                break
            if time.time() > latest:
                return State.DEADLINE
            if met and time.time() >= self.job.told("begin", 0):
                return State.PENDING
            self._report(State.PENDING, reason="BeginTime" if met else "Dependency")
            time.sleep(min(max(TICK, (time.time() - self.settings["submit"]) / 50), SLOWEST_TICK))
        return State.CANCELLED

    def _dependencies_met(self) -> bool | None:
        """None while that is still open."""
        met: bool | None = True
        for kind, parent in self.job.dependencies():
            rows = Spool(self.job.path.parent)[JobId.parse(parent).number].records()
            states = [row.state for row in rows if "_" not in parent or row.id == parent]
            succeeded = all(state == State.COMPLETED for state in states)
            if not all(state.final for state in states):
                met = None
            elif kind != "afterany" and succeeded != (kind == "afterok"):
                return False
        return met

    def _run(self, restarts: int) -> State:
        now = time.time()
        end = now + 60 * (self.settings["minutes"] or 10**6)
        warning = end - (self.settings["warn_seconds"] or 0)
        with self._start(restarts, end) as process:
            eligible = self.progress.get("eligible", max(self.settings["submit"], now - TICK))
            self._report(State.RUNNING, start=now, eligible=eligible, restarts=restarts, reason="")
            ending = None
            while not ending and not _has_ended(process, TICK):
                if self.job.is_cancelled(self.number, pending=False):
                    ending = State.CANCELLED
                elif time.time() > end:
                    ending = State.TIMEOUT
                elif time.time() > warning:
                    warning = math.inf
                    subprocess.run(["pkill", "-TERM", "-P", str(process.pid)], check=False)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
                _has_ended(process, KILL_WAIT)
                os.killpg(process.pid, signal.SIGKILL)
        code = process.returncode
        self.progress["exit_code"] = code if code >= 0 else 128 - code
        if (
            not ending
            and code == RESUME_LATER
            and self.settings["requeue"]
            and restarts < MAX_RESUMES
        ):
            return State.REQUEUED
        return ending or (State.FAILED if code else State.COMPLETED)

    def _start(self, restarts: int, end: float) -> subprocess.Popen[bytes]:
        task = self.number if self.settings["tasks"] else None
        slurm = {
            "JOB_ID": self.job.id,
            "JOB_NAME": self.settings["name"],
            "JOB_END_TIME": int(end),
            "RESTART_COUNT": restarts,
            "CPUS_PER_TASK": self.settings["cpus"],
            "NTASKS": self.settings["ranks"],
            **({"GPUS_ON_NODE": self.settings["gpus"]} if self.settings["gpus"] else {}),
            **({} if task is None else {"ARRAY_JOB_ID": self.job.id, "ARRAY_TASK_ID": task}),
        }
        variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        log = log_path(self.settings["log"], self.job.id, task, self.settings["name"])
        with Path(log).open("ab") as output:
            return subprocess.Popen(
                ["bash", self.job.path / "script"],
                env={**os.environ, **variables, "MASTER_ADDR": "127.0.0.1"},
                stdout=output,
                stderr=output,
                process_group=0,
            )

    def _report(self, state: State, **news: object) -> None:
        if (progress := self.progress | news | {"state": state}) != self.progress:
            self.progress = progress
            self.job.report(self.number, progress)


def _has_ended(process: subprocess.Popen[bytes], timeout: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(timeout)
    return process.returncode is not None


def supervise(job: SpooledJob) -> None:
    """Run a job's tasks in its environment, as many at once as there are CPUs."""
    os.environ.clear()
    os.environ.update(job.told("environment", {}))
    (job.path / "environment").unlink(missing_ok=True)  # it and the script may hold secrets
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for number in range(job.settings()["tasks"] or 1):
            pool.submit(Task(job, number).supervise)
    (job.path / "script").unlink()


def launch(spool: Spool) -> None:
    """Fork a supervisor for each id and lease that arrive on standard input, until it closes."""
    os.chdir("/")  # the caller's directory may go away
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which reaps them
    orders = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while True:
        job_id, leases, _, _ = socket.recv_fds(orders, ID_BYTES, 1)
        if not leases:
            return
        if os.fork() == 0:
            orders.close()
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            supervise(spool[str(int(job_id))])
            os._exit(0)  # the interpreter's own exit would cost more than a short job
        os.close(leases[0])


if __name__ == "__main__":
    launch(Spool(Path(sys.argv[1])))
