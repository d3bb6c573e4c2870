"""The backend that calls libslurm through pyslurm."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from logisched.model.errors import ConfigError, InputError, QueueFull, Refused, Unsupported, extra
from logisched.model.request import Request
from logisched.slurm.answers import may_be_a_full_queue
from logisched.slurm.commands import CommandBackend
from logisched.slurm.pyslurm.attributes import to_attributes
from logisched.slurm.shell import LocalShell, clean_environment, failure, output

_calling = threading.Lock()


class PyslurmBackend(CommandBackend):
    """Submits without starting a process.

    The rest stays with Slurm's commands. pyslurm cannot read blocks, QoS limits or a job's earlier
    attempts, it cancels one job a call, and to poll it would load everyone's jobs.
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
