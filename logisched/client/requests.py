"""From a record to the complete Request that runs it."""

import time
from dataclasses import replace
from pathlib import PurePosixPath

from logisched.client.cluster import Cluster
from logisched.client.overrides import absorb, gpu_options, override
from logisched.client.planner import ClusterView, limits, plan
from logisched.client.record import Record
from logisched.model.classes import JobClass
from logisched.model.errors import InputError, StorageError
from logisched.model.request import Request
from logisched.model.units import seconds
from logisched.runtime import layout
from logisched.slurm.directives import parse_directives
from logisched.slurm.launch import Launch
from logisched.slurm.logs import pattern_in
from logisched.slurm.options import Options
from logisched.slurm.script import render
from logisched.slurm.shell import clean_environment


def describe(record: Record, view: ClusterView | None) -> Request:
    """What the work asks of Slurm. This reads no folder and writes none."""
    directives, *further = parse_directives(record.source)
    spec, options = absorb(record.spec, directives)
    if further and spec.components:
        raise InputError("Give components in the script or in the class, not both")
    if record.items and "array" in options:
        raise InputError("map makes its own array, so the options cannot set one")
    request = plan(spec, view, record.requested)
    parts = [
        *(_component(part, {}, view, record) for part in spec.components),
        *(_component(_identity_of(spec, lines), lines, view, record) for lines in further),
    ]
    late = record.deadline if spec.if_late == "end" else None
    warned = spec.save_time if record.kind != "function" else None  # functions watch the clock
    request = replace(
        request,
        minutes=_time_for_pack(request, record.pack, view),
        start_within=None if late is None else max(1, round(late - time.time())),
        warn_seconds=round(seconds(warned)) if warned else None,
        array=range(record.tasks) if record.items else None,
        comment=str(record.tag),
        workdir=spec.workdir,
        log=spec.log,
        components=tuple(parts),
    )
    return override(request, spec, options)


def complete(request: Request, record: Record, cluster: Cluster, generation: int = 0) -> Request:
    """Add the batch script, the log and the environment."""
    spec, folder = record.spec, cluster.folder_on_nodes(record.token)
    deadline = record.deadline
    known = {
        "LOGISCHED_JOB_DEADLINE": deadline and f"{deadline:.3f}",
        "LOGISCHED_JOB_TIME": 60 * (request.min_minutes or request.minutes or 0),
        "LOGISCHED_JOB_SAVE_TIME": spec.save_time and seconds(spec.save_time),
    }
    parts = (replace(request, components=()), *request.components)
    launch = Launch(
        kind=record.kind,
        argv=record.argv,
        folder=folder,
        blobs=record.blobs,
        source=record.source,
        generation=generation,
        env={name: str(value) for name, value in known.items() if value}
        | cluster.inheritance()
        | dict(spec.env),
        setup=spec.setup,
        workdir=request.workdir if (request.workdir or "").startswith("/") else None,
        checksums=record.checksums,
        container=spec.container,
        gpus=bool(request.gpus or gpu_options(request.options)),
        many_tasks=request.ranks > 1,
        shapes=[(part.ranks, part.cpus or 1) for part in parts],
        resumable=spec.requeue,
        signalled=spec.requeue or bool(request.warn_seconds),
        make_folder=not cluster.access.shares_files,
        slurm=not cluster.is_local,
    )
    environment = request.environment
    if environment is None and cluster.access.on_cluster:
        environment = cluster.store.environment(record.token) or clean_environment()
    return replace(request, script=render(launch), log=record.log, environment=environment)


def log_pattern(request: Request, record: Record, cluster: Cluster) -> str | None:
    """Where a job's output goes."""
    if not cluster.access.shares_files:
        return request.log
    if request.log:
        return pattern_in(request.workdir or cluster.files.expand("~"), request.log)
    name = f"{layout.LOG}.%a" if request.array or "array" in request.options else layout.LOG
    return pattern_in(cluster.store.folder(record.token), name)


def make_log_folders(request: Request, cluster: Cluster) -> None:
    """Slurm fails a job without a word if it cannot open its log."""
    for pattern in (
        (request.log, request.options.get("error")) if cluster.access.shares_files else ()
    ):
        if not pattern:
            continue
        whole = pattern_in(request.workdir or cluster.files.expand("~"), pattern)
        folder = str(PurePosixPath(whole).parent)
        if "%" not in folder.replace("%%", "") and folder != "/dev":
            cluster.files.make_folder(folder := folder.replace("%%", "%"))
            if not cluster.files.writable(folder):
                raise StorageError(f"The log folder {folder} is not writable")


def _component(spec: JobClass, lines: Options, view: ClusterView | None, record: Record) -> Request:
    spec, options = absorb(spec, lines)
    request = replace(plan(spec, view, record.requested), comment=str(record.tag))
    return override(request, spec, options)


def _identity_of(spec: JobClass, lines: Options) -> JobClass:
    """A script's further components keep the class's priority, and may choose a partition."""
    kept = ("qos", "account", "time", "requeue", *([] if "partition" in lines else ["partition"]))
    return JobClass.model_construct(
        set(), class_name=spec.label, **{name: getattr(spec, name) for name in kept}
    )


def _time_for_pack(request: Request, pack: int, view: ClusterView | None) -> int | None:
    """A map's `time` is for one item."""
    if pack == 1 or not request.minutes:
        return request.minutes
    most = limits(request, view.facts()).minutes if view else None
    return min(request.minutes * pack, most or 365 * 1440)
