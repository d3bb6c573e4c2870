"""A Request as the attributes of pyslurm's JobSubmitDescription."""

import re
from typing import Any

from logisched.model.errors import Unsupported
from logisched.model.request import Request
from logisched.slurm.description import Description, describe, job_environment, umask
from logisched.slurm.shell import clean_environment

_UNSET = 2**32 - 2
_ATTRIBUTES = {
    **{
        name: name
        for name in (
            *("account", "array", "begin_time", "comment", "constraints", "cpus_per_task"),
            *("deadline", "extra", "excluded_nodes", "kill_on_node_fail", "licenses", "mail_user"),
            *("mcs_label", "memory_per_cpu", "memory_per_node", "name", "network", "nice", "qos"),
            *("required_nodes", "segment_size", "standard_error", "standard_output"),
            *("temporary_disk_per_node", "time_limit", "wait_all_nodes", "wckey"),
        )
    },
    "batch_features": "batch_constraints",
    "contiguous": "requires_contiguous_nodes",
    "current_working_directory": "working_directory",
    "dependency": "dependencies",
    "minimum_cpus": "min_cpus_per_node",  # which pyslurm sends as the total
    "partition": "partitions",
    "requeue": "is_requeueable",
    "reservation": "reservations",
    "standard_input": "standard_in",
    "tasks": "ntasks",
    "tasks_per_core": "ntasks_per_core",
    "tasks_per_node": "ntasks_per_node",
    "tasks_per_socket": "ntasks_per_socket",
    "time_minimum": "time_limit_min",
}
_RESOURCES = {
    "tres_per_job": "gpus",
    "tres_per_node": "gres_per_node",
    "tres_per_socket": "gpus_per_socket",
    "cpus_per_tres": "cpus_per_gpu",
}
_FLAGS = {
    "GRES_BINDING_DISABLED": ("gres_binding", "disable-binding"),
    "GRES_BINDING_ENFORCED": ("gres_binding", "enforce-binding"),
    "KILL_INVALID_DEPENDENCY": ("kill_on_invalid_dependency", True),
    "PREFER_MINIMUM_NODE_COUNT": ("use_min_nodes", True),
    "SPREAD_JOB": ("spreads_over_nodes", True),
}
_SENDABLE = {
    *_ATTRIBUTES, *_RESOURCES, *_FLAGS, "flags", "hold", "mail_type", "memory_per_tres",
    "open_mode", "shared", "minimum_nodes", "maximum_nodes",
    "kill_warning_flags", "kill_warning_signal", "kill_warning_delay",
}  # fmt: skip


def to_attributes(request: Request) -> dict[str, Any]:
    """Everything in the request, or `Unsupported`."""
    if request.components:
        raise Unsupported("pyslurm cannot submit a heterogeneous job. The other backends can.")
    [job] = describe(request, "pyslurm", _SENDABLE.__contains__)
    if job.get("shared") == ["topo"]:
        raise Unsupported("pyslurm cannot express --exclusive=topo. The other backends can.")
    if 0 in (job.get("memory_per_node"), job.get("memory_per_cpu")):
        raise Unsupported("pyslurm cannot express --mem=0. The other backends can.")
    given = clean_environment() if request.environment is None else request.environment
    return {
        **{name: job[field] for field, name in _ATTRIBUTES.items() if field in job},
        **{name: _counts(job[field]) for field, name in _RESOURCES.items() if field in job},
        **dict(_FLAGS[flag] for flag in job["flags"] if flag in _FLAGS),
        "nodes": f"{job.get('minimum_nodes', _UNSET)}-{job.get('maximum_nodes', _UNSET)}",
        "priority": 0 if job.get("hold") else None,
        "memory_per_gpu": job.get("memory_per_tres", "").rpartition(":")[2],
        "log_files_open_mode": "".join(job.get("open_mode", ())).lower(),
        "resource_sharing": "".join(job.get("shared", ())).replace("none", "exclusive"),
        "mail_types": [_mail_type(word) for word in job.get("mail_type", ())],
        "signal": _signal(job) if "kill_warning_signal" in job else None,
        "profile_types": iter(()),  # any false value would switch every kind of profiling on
        "environment": job_environment({**given, **umask()}, job),
        "script": request.script,
    }


def _counts(tres: str) -> dict[str, int]:
    """`gres/gpu:a100:2,gres/nic` is two of `gpu:a100` and one of `nic`."""
    entries = re.findall(r"gres/([^,]+?)(?::(\d{1,18}))?(?:,|$)", tres)
    return {name: int(count or 1) for name, count in entries}


def _mail_type(word: str) -> str:
    return word.replace("=100%", "_LIMIT").replace("=", "_LIMIT_").removesuffix("%")


def _signal(job: Description) -> dict[str, object]:
    return {
        "signal": job["kill_warning_signal"],
        "time": str(job["kill_warning_delay"]),  # it would take the number 0 for 60
        "batch_only": "BATCH_JOB" in job["kill_warning_flags"],
        "allow_reservation_overlap": "RESERVATION_JOB" in job["kill_warning_flags"],
    }
