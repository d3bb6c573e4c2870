"""Laying `#SBATCH` lines and further options over a class. They beat its defaults alone."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from logisched.model.classes import JobClass
from logisched.model.errors import InputError
from logisched.model.request import Request
from logisched.slurm.directives import long_name, parse_time_limit
from logisched.slurm.options import Options, to_options

# By option: the class's fields that it competes with, and the Request's that it displaces.
_RIVALS = {
    option: (fields.split(), displaced.split())
    for options, fields, displaced in [
        ("partition", "partition", "partition"),
        ("qos", "qos", "qos"),
        ("account", "account", "account"),
        ("reservation", "reservation", "reservation"),
        ("nice", "nice", "nice"),
        ("nodes", "nodes", "nodes"),
        ("ntasks ntasks-per-node ntasks-per-gpu", "tasks_per_node", "tasks_per_node"),
        ("cpus-per-task cpus-per-gpu", "cpus", "cpus"),
        ("mem mem-per-cpu mem-per-gpu", "memory memory_per_gpu", "memory_mib memory_per_gpu_mib"),
        ("gres gpus gpus-per-node gpus-per-task gpus-per-socket", "gpus gpu_type", "gpus"),
        ("constraint", "features gpu_memory", "constraint"),
        ("segment", "segment", "segment"),
        ("time", "time", "minutes min_minutes"),
        ("time-min", "min_time", "min_minutes"),
        ("begin", "begin planned", "begin"),
        ("deadline", "if_late", "start_within"),
        ("requeue no-requeue", "requeue", "requeue"),
        ("signal", "save_time borrow", "warn_seconds borrow kill_at_once"),
        ("dependency", "after after_failure after_any", ""),
    ]
    for option in options.split()
}
_PROMISED = ("partition", "qos", "account", "reservation")  # a class's priority rests on these
_AS_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "job-name": ("name", str),
    "output": ("log", str),
    "chdir": ("workdir", str),
    "nodes": ("nodes", lambda text: text.isdecimal() and int(text)),
    "cpus-per-task": ("cpus", lambda text: text.isdecimal() and int(text)),
    "time": ("time", parse_time_limit),
}
_NOT_A_JOB = {"wrap", "wait", "test-only", "parsable", "quiet", "help", "usage", "version"}


def absorb(spec: JobClass, directives: Options) -> tuple[JobClass, Options]:
    """Move the options that logisched must understand into the class, and return the rest."""
    if not (directives or spec.options):
        return spec, {}
    stated = {
        long_name(name.removeprefix("--").replace("_", "-")): None if value is True else str(value)
        for name, value in spec.options.items()
        if value is not False
    }
    for name in directives.keys() & stated.keys():
        if directives[name] != stated[name]:
            raise _clash(name, directives[name], "options")
    options = directives | stated
    if refused := options.keys() & _NOT_A_JOB:
        raise InputError(f"--{refused.pop()} changes what sbatch does, so a job cannot carry it")

    fields: dict[str, Any] = {}
    for name, (field, read) in _AS_FIELDS.items():
        if value := read(options.get(name) or ""):
            if field in spec.model_fields_set and getattr(spec, field) != value:
                raise _clash(name, options[name], field)
            fields[field] = value
            del options[name]
    if "output" in directives and not re.search("%[jJA]", fields.get("log", "")):
        options.setdefault("open-mode", "truncate")  # as sbatch would, for a name that jobs share
    if "time" in fields and "min_time" not in spec.model_fields_set:
        fields["min_time"] = None
    if spec.gpu_partition and gpu_options(options):
        fields["partition"] = spec.gpu_partition
    return spec.model_copy(update=fields), options


def override(request: Request, spec: JobClass, options: Options) -> Request:
    """Add options to a planned request, unless they contradict what was asked for."""
    if not options:
        return request
    planned, options, displaced = to_options(request), dict(options), set()
    if "comment" in options:
        options["comment"] = f"{request.comment or ''} {options['comment']}".strip()
    for name, value in options.items():
        if name == "gres" and name not in gpu_options(options):
            options[name] = ",".join(filter(None, [planned.get(name), value]))
        elif name in _RIVALS and (name not in planned or planned[name] != value):
            fields, rivals = _RIVALS[name]
            for field in fields:
                if field in spec.model_fields_set or (field in _PROMISED and getattr(spec, field)):
                    raise _clash(name, value, field)
            displaced.update(rivals)
    return replace(request, **{name: getattr(Request, name) for name in displaced}, options=options)


def gpu_options(options: Mapping[str, str | None]) -> list[str]:
    """The names of those that ask for GPUs."""
    return [
        name
        for name, value in options.items()
        if name.startswith("gpus") or (name == "gres" and "gpu" in (value or ""))
    ]


def _clash(name: str, value: str | None, field: str) -> InputError:
    option = f"--{name}" if value is None else f"--{name}={value}"
    return InputError(f"{option} clashes with the job class's {field}. Set it in one place.")
