"""A Request in sbatch's spelling, which every backend starts from."""

import os
import shlex
import time
from collections.abc import Mapping

from logisched.model.errors import InputError
from logisched.model.request import Request

Options = dict[str, str | None]
"""sbatch's long options, without the dashes. A flag's value is None."""

MAX_WORD = 2**17 - 1  # bytes in one argument or variable, on Linux
_SHORT_TEXTS = dict.fromkeys(("job-name", "comment", "constraint", "extra"), 1024)  # Slurm's limit
_PLACEMENT: dict[str | None, Options] = {
    None: {},
    "spread": {"spread-segments": None},
    "consolidated": {"consolidate-segments": None},
    "exclusive": {"exclusive": "topo"},
}


def to_options(request: Request) -> Options:
    """The options of one request. Each of its `components` has its own."""
    values = {
        "job-name": request.name,
        "partition": request.partition,
        "qos": request.qos,
        "account": request.account,
        "reservation": request.reservation,
        "nice": request.nice,
        "nodes": request.nodes,
        "ntasks-per-node": request.tasks_per_node,
        "cpus-per-task": request.cpus,
        "mem": request.memory_mib and f"{request.memory_mib}M",
        "mem-per-gpu": request.memory_per_gpu_mib and f"{request.memory_per_gpu_mib}M",
        **_gpus(request),
        "constraint": request.constraint,
        "segment": request.segment,
        "time": request.minutes,
        "time-min": request.min_minutes,
        "begin": request.begin and from_now(request.begin),
        "deadline": _deadline(request),
        "signal": _signal(request),
        "dependency": dependency_text(request.dependencies),
        "kill-on-invalid-dep": request.dependencies and "yes",
        "array": request.array and f"{request.array[0]}-{request.array[-1]}",
        "comment": request.comment,
        "chdir": request.workdir,
        "output": request.log,
        "open-mode": request.log and "append",  # a requeue keeps the earlier attempts' output
    }
    flags = {
        "hold": request.hold,
        "requeue": request.requeue,
        "no-requeue": request.requeue is False,
    }
    options = {
        **{name: str(value) for name, value in values.items() if value},
        **{name: None for name, wanted in flags.items() if wanted},
        **_PLACEMENT[request.placement],
        **request.options,
    }
    for name, value in options.items():
        check_text(value or "", _SHORT_TEXTS.get(name, MAX_WORD - len(name) - 3), f"--{name}")
    return options


def check_text(text: str, most: int, what: str) -> None:
    """Refuse what Slurm would cut short, or refuse without naming it."""
    try:
        size = len(os.fsencode(text))
    except UnicodeError:
        raise InputError(f"{what} is not valid Unicode") from None
    if size > most:
        raise InputError(f"{what} takes {size:,} bytes, and the limit is {most:,}")
    if "\0" in text:
        raise InputError(f"{what} cannot hold a NUL character")


def to_arguments(request: Request) -> list[str]:
    """The command-line arguments of a request and its components."""
    arguments = [
        f"--{name}" if value is None else f"--{name}={value}"
        for name, value in to_options(request).items()
    ]
    for component in request.components:
        arguments += [":", *to_arguments(component)]
    return arguments


def sbatch_call(request: Request) -> str:
    """The request as a person would type it."""
    return shlex.join(["sbatch", *to_arguments(request)])


def dependency_text(dependencies: Mapping[str, tuple[str, ...]]) -> str:
    """`afterok:1:2,afterany:3`."""
    return ",".join(
        ":".join([kind, *(job_id.partition("@")[0] for job_id in ids)])
        for kind, ids in dependencies.items()
        if ids
    )


def from_now(moment: float) -> str:
    """A time that means the same in every time zone: `now+N`, in seconds."""
    return f"now+{max(0, round(moment - time.time()))}"


def _gpus(request: Request) -> Options:
    if not request.gpus:
        return {}
    kind = f"{request.gpu_type}:" if request.gpu_type else ""
    each, uneven = divmod(request.gpus, request.nodes or 1)
    return {"gpus": f"{kind}{request.gpus}"} if uneven else {"gres": f"gpu:{kind}{each}"}


def _deadline(request: Request) -> str | None:
    # Slurm's deadline is for the end of the shortest allowed run, and ours for its start.
    if request.start_within is None:
        return None
    return f"now+{request.start_within + 60 * (request.min_minutes or request.minutes or 0)}"


def _signal(request: Request) -> str | None:
    if not (request.borrow or request.warn_seconds or request.kill_at_once):
        return None
    signal = "KILL" if request.kill_at_once else "TERM"  # @0 is sent at preemption alone
    return f"{'R:' if request.borrow else ''}{signal}@{request.warn_seconds or 0}"
