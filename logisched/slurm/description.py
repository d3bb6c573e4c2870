"""sbatch's options as the job description that slurmctld takes, for backends without sbatch.

The fields have slurmrestd's names.
"""

import math
import os
import posixpath
import re
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from logisched.model.errors import InputError, Unsupported
from logisched.model.request import Request
from logisched.model.units import mebibytes, parse_duration
from logisched.slurm.hostlist import expand
from logisched.slurm.options import Options, to_options

Description = dict[str, Any]

_MAIL = {"TIME_LIMIT": "TIME=100%", "INVALID_DEPEND": "INVALID_DEPENDENCY"} | {
    f"TIME_LIMIT_{percent}": f"TIME={percent}%" for percent in (50, 80, 90)
}
# By Linux's numbers, whatever the caller runs on.
_SIGNALS = {
    "HUP": 1, "INT": 2, "QUIT": 3, "ABRT": 6, "KILL": 9, "USR1": 10, "USR2": 12, "PIPE": 13,
    "ALRM": 14, "TERM": 15, "CHLD": 17, "CONT": 18, "STOP": 19, "TSTP": 20, "URG": 23, "XCPU": 24,
}  # fmt: skip
_ALL_MAIL = ("BEGIN", "END", "FAIL", "REQUEUE", "STAGE_OUT", "INVALID_DEPEND")


def _count(text: str) -> int:
    if not 0 <= (count := int(text)) < 2**31:
        raise ValueError(text)
    return count


def _small_count(text: str) -> int:
    if (count := _count(text)) >= 0xFFFE:  # Slurm would wrap it around
        raise ValueError(text)
    return count


def _minutes(text: str) -> int:
    if text.upper() in ("0", "-1", "INFINITE", "UNLIMITED"):
        return 2**32 - 1
    days, _, clock = text.rpartition("-")
    parts = [_count(part) for part in clock.split(":")]
    if not days and len(parts) < 3:  # "5" and "5:30" begin with minutes
        parts.insert(0, 0)
    hours, minutes, seconds = parts + [0] * (3 - len(parts))
    return (_count(days or "0") * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


def _mebibytes(text: str) -> int:
    return int(text) if text.isdecimal() else mebibytes(text)


def _moment(text: str) -> int:
    if relative := re.fullmatch(r"now(?:\+(\d+)([a-z]*))?", text.lower()):
        delay = parse_duration(f"{relative[1] or 0}{relative[2] or 's'}")
        return int(time.time() + delay.total_seconds())
    return int(datetime.fromisoformat(text).timestamp())


def _gpus(text: str) -> str:
    return ",".join(f"gres/gpu:{entry}" for entry in text.split(","))


def _gres(text: str) -> Description:
    entries = [f"gres/{entry.removeprefix('gres/')}" for entry in text.split(",")]
    return {} if text.lower() == "none" else {"tres_per_node": ",".join(entries)}


def _gpus_per_task(text: str) -> Description:
    kind, _, count = _gpus(text).rpartition(":")
    return {"tres_per_task": f"{kind}={_count(count)}", "tres_bind": f"gres/gpu:per_task:{count}"}


def _nodes(text: str) -> Description:
    least, _, most = text.partition("-")
    return {"minimum_nodes": _count(least), "maximum_nodes": _count(most or least)}


def _signal(text: str) -> Description:
    if not (match := re.fullmatch(r"(?:([RB]+):)?(\w+)(?:@(\d+))?", text.upper())):
        raise ValueError(text)
    targets = {"R": "RESERVATION_JOB", "B": "BATCH_JOB"}
    return {
        "kill_warning_flags": [targets[letter] for letter in match[1] or ""],
        "kill_warning_signal": int(_SIGNALS.get(match[2].removeprefix("SIG"), match[2])),
        "kill_warning_delay": _small_count(match[3] or "60"),
    }


def _mail_types(text: str) -> list[str]:
    words = text.upper().replace("ALL", ",".join(_ALL_MAIL)).split(",")
    return [_MAIL.get(word, word) for word in words if word != "NONE"]


def _flag(name: str) -> Description:
    return {"flags": [name]}


_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "account": ("account", str),
    "array": ("array", str),
    "batch": ("batch_features", str),
    "begin": ("begin_time", _moment),
    "chdir": ("current_working_directory", str),
    "comment": ("comment", str),
    "constraint": ("constraints", str),
    "cpus-per-gpu": ("cpus_per_tres", _gpus),
    "cpus-per-task": ("cpus_per_task", _small_count),
    "deadline": ("deadline", _moment),
    "dependency": ("dependency", str),
    "error": ("standard_error", str),
    "exclude": ("excluded_nodes", str),
    "extra": ("extra", str),
    "gpus": ("tres_per_job", _gpus),
    "gpus-per-node": ("tres_per_node", _gpus),
    "gpus-per-socket": ("tres_per_socket", _gpus),
    "input": ("standard_input", str),
    "job-name": ("name", str),
    "licenses": ("licenses", str),
    "mail-type": ("mail_type", _mail_types),
    "mail-user": ("mail_user", str),
    "mcs-label": ("mcs_label", str),
    "mem": ("memory_per_node", _mebibytes),
    "mem-per-cpu": ("memory_per_cpu", _mebibytes),
    "mem-per-gpu": ("memory_per_tres", lambda text: f"gres/gpu:{_mebibytes(text)}"),
    "mincpus": ("minimum_cpus_per_node", _small_count),
    "network": ("network", str),
    "nice": ("nice", int),
    "nodelist": ("required_nodes", str),
    "ntasks": ("tasks", _count),
    "ntasks-per-core": ("tasks_per_core", _small_count),
    "ntasks-per-node": ("tasks_per_node", _small_count),
    "ntasks-per-socket": ("tasks_per_socket", _small_count),
    "open-mode": ("open_mode", lambda text: [text.upper()]),
    "output": ("standard_output", str),
    "partition": ("partition", str),
    "prefer": ("prefer", str),
    "qos": ("qos", str),
    "reservation": ("reservation", str),
    "segment": ("segment_size", _small_count),
    "time": ("time_limit", _minutes),
    "time-min": ("time_minimum", _minutes),
    "tmp": ("temporary_disk_per_node", _mebibytes),
    "wckey": ("wckey", str),
}
_COMPOUND: dict[str, Callable[[str], Description]] = {
    "gpus-per-task": _gpus_per_task,
    "gres": _gres,
    "nodes": _nodes,
    "signal": _signal,
}
_FIXED: dict[tuple[str, str | None], Description] = {
    ("consolidate-segments", None): _flag("CONSOLIDATE_SEGMENTS"),
    ("contiguous", None): {"contiguous": True},
    ("exclusive", None): {"shared": ["none"]},
    ("exclusive", "mcs"): {"shared": ["mcs"]},
    ("exclusive", "topo"): {"shared": ["topo"]},
    ("exclusive", "user"): {"shared": ["user"]},
    ("export", "ALL"): {},
    ("gres-flags", "disable-binding"): _flag("GRES_BINDING_DISABLED"),
    ("gres-flags", "enforce-binding"): _flag("GRES_BINDING_ENFORCED"),
    ("hold", None): {"hold": True},
    ("kill-on-invalid-dep", "no"): _flag("NO_KILL_INVALID_DEPENDENCY"),
    ("kill-on-invalid-dep", "yes"): _flag("KILL_INVALID_DEPENDENCY"),
    ("nice", None): {"nice": 100},
    ("no-kill", None): {"kill_on_node_fail": False},
    ("no-requeue", None): {"requeue": False},
    ("oversubscribe", None): {"shared": ["oversubscribe"]},
    ("requeue", None): {"requeue": True},
    ("spread-job", None): _flag("SPREAD_JOB"),
    ("spread-segments", None): _flag("SPREAD_SEGMENTS"),
    ("use-min-nodes", None): _flag("PREFER_MINIMUM_NODE_COUNT"),
    ("wait-all-nodes", "0"): {"wait_all_nodes": False},
    ("wait-all-nodes", "1"): {"wait_all_nodes": True},
}
# What sbatch carries over from one component of a heterogeneous job to the next
_INHERITED = {
    "account", "batch", "begin", "chdir", "comment", "deadline", "dependency", "error", "exclude",
    "extra", "hold", "input", "job-name", "kill-on-invalid-dep", "mcs-label", "mem", "nice",
    "no-kill", "no-requeue", "open-mode", "output", "prefer", "qos", "requeue", "reservation",
    "signal", "time", "time-min", "wait-all-nodes", "wckey",
}  # fmt: skip
_FOR_MPIRUN = {
    "HYDRA_BOOTSTRAP": "slurm",
    "I_MPI_HYDRA_BOOTSTRAP": "slurm",
    "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--external-launcher",
    "OMPI_MCA_plm_slurm_args": "--external-launcher",
    "PRTE_MCA_plm_slurm_args": "--external-launcher",
}


def describe(request: Request, backend: str, can_send: Callable[[str], bool]) -> list[Description]:
    """The request and its components. `can_send` judges the name of each field and flag."""
    jobs = []
    options: Options = {}
    for part in (request, *request.components):
        options = {name: options[name] for name in options if name in _INHERITED} | to_options(part)
        jobs.append(_describe(options, backend, can_send))
    return jobs


def _describe(options: Options, backend: str, can_send: Callable[[str], bool]) -> Description:
    job: Description = {"name": "sbatch", "flags": []}
    for name, value in options.items():
        fields = _translate(name, value)
        if fields is None or not all(map(can_send, [*fields, *fields.get("flags", ())])):
            option = f"--{name}" if value is None else f"--{name}={value}"
            raise Unsupported(
                f"{backend} cannot express {option}. The sbatch and ssh backends can."
            )
        for field, setting in fields.items():
            if field == "tres_per_node" and field in job:
                setting = f"{job[field]},{setting}"
            job[field] = job["flags"] + setting if field == "flags" else setting
    if len({"memory_per_node", "memory_per_cpu", "memory_per_tres"} & job.keys()) > 1:
        raise InputError("--mem, --mem-per-cpu and --mem-per-gpu exclude each other")
    _derive_counts(job)
    for stream in job.keys() & {"standard_input", "standard_output", "standard_error"}:
        job[stream] = posixpath.join(job.get("current_working_directory", ""), job[stream])
    return job


def job_environment(given: Mapping[str, str], job: Description) -> dict[str, str]:
    """The given variables, and those by which sbatch passes its options on to srun and MPI."""
    for_srun = {
        "SLURM_SUBMIT_DIR": job.get("current_working_directory"),
        "SLURM_CPUS_PER_TASK": job.get("cpus_per_task"),
        "SLURM_NTASKS": job.get("tasks"),
        "SLURM_NTASKS_PER_NODE": job.get("tasks_per_node"),
        "SLURM_NTASKS_PER_CORE": job.get("tasks_per_core"),
        "SLURM_NTASKS_PER_SOCKET": job.get("tasks_per_socket"),
        "SLURM_TRES_PER_TASK": job.get("tres_per_task"),
    }
    return {**_FOR_MPIRUN, **given} | {
        name: str(value) for name, value in for_srun.items() if value
    }


@cache
def umask() -> dict[str, str]:
    """How sbatch hands the caller's umask to a job, which would otherwise get slurmd's."""
    os.umask(mask := os.umask(0o077))
    return {"SLURM_UMASK": f"{mask:04o}"}


def _translate(name: str, value: str | None) -> Description | None:
    if value is None or (name, value) in _FIXED:
        return _FIXED.get((name, value))
    try:
        if name in _FIELDS:
            field, convert = _FIELDS[name]
            return {field: convert(value)}
        return _COMPOUND[name](value) if name in _COMPOUND else None
    except (ValueError, OverflowError):
        return None


def _derive_counts(job: Description) -> None:
    """What sbatch works out itself, and the controller does not."""
    cpus, per_node = job.get("cpus_per_task"), job.get("tasks_per_node")
    if "required_nodes" in job:
        job.setdefault("minimum_nodes", len(set(expand(job["required_nodes"]))))
    if tasks := job.get("tasks"):
        job["flags"].append("EXACT_TASK_COUNT_REQUESTED")
        for bound in job.keys() & {"minimum_nodes", "maximum_nodes"}:
            job[bound] = min(job[bound], tasks)
        if per_node:
            job.setdefault("minimum_nodes", math.ceil(tasks / per_node))
    elif job.get("maximum_nodes") in (None, job.get("minimum_nodes")):
        tasks = job.get("minimum_nodes", 1) * (per_node or 1)
    job["minimum_cpus"] = (tasks or 1) * (cpus or 1)
    if cpus:
        job["flags"].append("EXACT_CPU_COUNT_REQUESTED")
        job["minimum_cpus_per_node"] = max(cpus, job.get("minimum_cpus_per_node", 0))
        job["tres_per_task"] = ",".join(filter(None, [f"cpu={cpus}", job.get("tres_per_task")]))
