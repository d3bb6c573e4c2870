"""The backend that calls libslurm through pyslurm."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from logisched.model.errors import ConfigError, InputError, QueueFull, Refused, Unsupported, extra
from logisched.model.records import JobRecord
from logisched.model.request import Request
from logisched.model.states import State
from logisched.slurm.answers import exit_code, job_id, may_be_a_full_queue
from logisched.slurm.commands import CommandBackend
from logisched.slurm.pyslurm.attributes import to_attributes
from logisched.slurm.shell import LocalShell, clean_environment, failure, output

_calling = threading.Lock()


class PyslurmBackend(CommandBackend):
    """Submits and polls without starting a process.

    The rest stays with Slurm's commands. pyslurm cannot read blocks, QoS limits or a job's earlier
    attempts, and it cancels one job a call.
    """

    def __init__(self) -> None:
        super().__init__(LocalShell())

    def submit(self, request: Request) -> str:
        attributes = {"working_directory": str(Path.cwd()), **to_attributes(request)}
        try:
            with _libslurm() as pyslurm, _without_enclosing_job(pyslurm):
                return str(_exact_description(pyslurm)(**attributes).submit())
        except Refused as error:
            if may_be_a_full_queue(error, request, lambda: bool(self.own_queue())):
                raise QueueFull(str(error)) from None
            raise

    def jobs(self, ids: Collection[str]) -> list[JobRecord]:
        if any("@" in one for one in ids):
            return super().jobs(ids)
        wanted = set(ids)
        with _libslurm() as pyslurm:
            records = [
                _record(job)
                for job in pyslurm.Jobs.load().values()
                if str(job.array_id or job.heterogeneous_id or job.id) in wanted
            ]
        # libslurm cuts a long array expression short, and squeue can be told not to.
        return super().jobs(ids) if any("..." in record.id for record in records) else records


@contextmanager
def _libslurm() -> Iterator[Any]:
    """pyslurm, for one thread at a time, with its errors as ours."""
    with _calling:
        pyslurm = _load()
        try:
            yield pyslurm
        except pyslurm.RPCError as error:
            raise failure(error.msg) from error
        except UnicodeError as error:
            raise InputError("pyslurm can send only UTF-8 text") from error
        except (ValueError, OverflowError) as error:
            raise Unsupported(f"pyslurm cannot express this job: {error}") from error


@cache
def _load() -> Any:
    if not find_spec("pyslurm"):
        with extra("pyslurm"):
            raise ImportError("pyslurm is not installed")
    # In another process first, because libslurm ends the program if it dislikes the config.
    probe = [sys.executable, "-c", "import pyslurm; print(pyslurm.__version__)"]
    environment = clean_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(probe, capture_output=True, text=True, env=environment)
    installed = _release(output(LocalShell(), "sbatch", "--version"))
    if done.returncode:
        problem = "does not load: " + done.stderr.strip().rpartition("\n")[2]
    elif (built_for := _release(done.stdout)) != installed:
        problem = f"was built for Slurm {built_for}"
    else:
        return import_module("pyslurm")
    raise ConfigError(
        f"pyslurm {problem}. It must be built for this machine's release, {installed}, and be "
        "25.11.1 or later. The sbatch backend works without it."
    )


def _release(text: str) -> str:
    match = re.search(r"(\d+)\.(\d+)\.\d", text)
    return f"{match[1]}.{int(match[2]):02}" if match else "unknown"


@contextmanager
def _without_enclosing_job(pyslurm: Any) -> Iterator[None]:
    """pyslurm would add this process's SLURM_* variables to any environment it is given."""
    module = pyslurm.core.job.submission
    original, module.pyenviron = module.pyenviron, {}
    try:
        yield
    finally:
        module.pyenviron = original


@cache
def _exact_description(pyslurm: Any) -> Any:
    """pyslurm's defaults would ask for exactly one task, where sbatch leaves that to Slurm."""
    return type("Exact", (pyslurm.JobSubmitDescription,), {"_set_defaults": lambda _: None})


def _record(job: Any) -> JobRecord:
    state = State(job.state)
    ran = bool(job.allocated_nodes) and state != State.PENDING
    waiting = job.array_tasks_waiting
    # pyslurm gives None both for task 0 and for what is left of an array after a cancellation.
    left_over = job.id == job.array_id and state == State.CANCELLED and not ran
    tasks = f"[{waiting}]" if waiting else job.array_task_id or (None if left_over else 0)
    return JobRecord(
        id=job_id(job.id, job.array_id, tasks, job.heterogeneous_id),
        state=state,
        name=job.name or "",
        comment=job.comment or "",
        partition=job.partition or "",
        node_list=job.allocated_nodes if ran else "",
        reason=job.state_reason or "",
        submit=job.submit_time,
        start=job.start_time if ran else None,
        end=job.end_time if state.final else None,
        exit_code=exit_code(job.exit_code, job.exit_code_signal) if state.final else None,
        step_exit_code=exit_code(job.derived_exit_code, job.derived_exit_code_signal),
        restarts=job.requeue_count or 0,
    )
