"""Running Slurm's commands, so that their output does not depend on the user's set-up."""

import errno
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from logisched.model.errors import (
    MayHaveArrived,
    NeverSent,
    NoSlurm,
    QueueFull,
    Refused,
    SlurmError,
)

READING = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
"""Makes commands print epoch seconds and whole array expressions."""

MOVED_ON = re.compile("Invalid job id|already complet|already finished|no longer pending", re.I)
"""What Slurm says when a job has started, ended or been forgotten since we last looked."""

_STEERING = (
    "SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_",
    "SCONTROL_", "SACCTMGR_", "LOGISCHED_JOB_",
)  # fmt: skip
_NEEDED = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET")
_OF_AN_ALLOCATION = re.compile(
    r"(CUDA|ROCR|HIP)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$|ZE_AFFINITY_MASK$|TMPDIR$|PMIX?_"
    r"|(LOCAL_)?(RANK|WORLD_SIZE)$|MASTER_(ADDR|PORT)$"
)
_NEVER_SENT = re.compile(
    r"Unable to contact slurm controller \(connect|Connection refused"
    r"|temporarily|rate limit|RPC rate|try again|in standby mode"
    r"|persistent connection|Munge (en|de)code|Unable to create job record"
    r"|nodes are busy|ports are in use|Unable to connect to database"
    r"|Slurmctld\(.* is DOWN",  # `scontrol show config` ends with a ping
    re.IGNORECASE,
)
_MAY_HAVE_ARRIVED = re.compile(
    r"timed out|Zero Bytes|Unable to contact|Connection reset|Broken pipe|not connected"
    r"|(connection|send|receive|shutdown) failure|Unexpected (message|missing socket)"
    r"|Header lengths are longer|Unable to process .* file descriptor"
    r"|Problem talking to the database|Insane message|Protocol authentication",
    re.IGNORECASE,
)


class Reply(NamedTuple):
    """How a command ended."""

    code: int
    stdout: str
    stderr: str


class Shell(Protocol):
    """Somewhere that Slurm's commands can run."""

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str = "",
        environment: Mapping[str, str] | None = None,
        timeout: float = 180,
    ) -> Reply:
        """Run a command in exactly `environment`, or else in a clean one with `READING` set."""


class LocalShell:
    """This machine."""

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str = "",
        environment: Mapping[str, str] | None = None,
        timeout: float = 180,
    ) -> Reply:
        if environment is None:
            environment = clean_environment() | READING
        try:
            done = subprocess.run(
                [program(argv[0]), *argv[1:]],
                input=os.fsencode(stdin),
                env=environment,
                capture_output=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise MayHaveArrived(f"{argv[0]} gave no answer in {timeout:g} s") from None
        except OSError as error:
            if error.errno == errno.E2BIG:
                raise Refused(
                    f"{argv[0]} cannot be started with so large an environment or command line"
                ) from error
            raise NeverSent(f"{argv[0]} could not be started: {error}") from error
        stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        return Reply(done.returncode, stdout, stderr)


def program(name: str) -> str:
    """The full path of one of Slurm's commands."""
    return _program(name, os.environ.get("PATH"))


@lru_cache(maxsize=64)
def _program(name: str, path: str | None) -> str:
    if found := shutil.which(name, path=path):
        return found
    raise NoSlurm(
        f"{name} is not on PATH. Run this on a login node, set up the rest or ssh backend in "
        "logisched.toml, or choose the local backend to run without Slurm."
    )


def clean_environment(source: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The caller's variables, less those that steer Slurm or belong to an enclosing job."""
    inside_a_job = "SLURM_JOB_ID" in source
    return {
        name: value
        for name, value in source.items()
        if name in _NEEDED
        or not (name.startswith(_STEERING) or (inside_a_job and _OF_AN_ALLOCATION.match(name)))
    }


def failure(message: str) -> SlurmError:
    """The error that one of Slurm's messages stands for."""
    if re.search(r"Max\w*Submit|GrpSubmit", message):
        return QueueFull(message)
    if _MAY_HAVE_ARRIVED.search(message) and "(connect failure)" not in message:
        return MayHaveArrived(message)
    return NeverSent(message) if _NEVER_SENT.search(message) else Refused(message)


def checked(reply: Reply) -> str:
    """The output of a command that succeeded."""
    if reply.code < 0 or 128 < reply.code <= 128 + 64:  # scancel has higher codes of its own
        raise MayHaveArrived(f"A Slurm command was killed. {reply.stderr}".strip())
    if reply.code:
        raise failure(reply.stderr.strip() or reply.stdout.strip() or f"exit code {reply.code}")
    return reply.stdout


def output(shell: Shell, *argv: str) -> str:
    """Run a command and return what it printed, or raise the `SlurmError` that fits."""
    return checked(shell.run(argv))
