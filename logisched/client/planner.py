"""From a job class and a cluster's facts to a Request."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Protocol

from logisched.model.classes import JobClass
from logisched.model.cluster import ClusterFacts, Limits, Node, Topology
from logisched.model.errors import ConfigError, InputError
from logisched.model.request import Request
from logisched.model.segments import check_placement, choose_segment
from logisched.model.site import Site
from logisched.model.units import mebibytes, minutes, seconds

GPU_MEMORY_FEATURE = r"gpumem-(\d+)g"


class ClusterView(Protocol):
    """What planning may ask. It asks only for what the job needs."""

    @property
    def site(self) -> Site: ...
    def facts(self, max_age: float = ...) -> ClusterFacts: ...
    def nodes(self, max_age: float = ...) -> list[Node]: ...
    def topology(self) -> Topology: ...


def plan(spec: JobClass, cluster: ClusterView | None, requested: float) -> Request:
    """The request for a resolved class. With no cluster, nothing is checked or laid out."""
    wants_gpu = spec.gpu_type or spec.gpu_memory or spec.memory_per_gpu
    gpus = spec.gpus or int(bool(wants_gpu))
    limit = minutes(spec.time) if spec.time else None
    least = minutes(spec.min_time) if spec.min_time else None
    request = Request(
        name=spec.name or spec.label,
        partition=(gpus and spec.gpu_partition) or spec.partition,
        qos=spec.qos,
        account=spec.account,
        reservation=spec.reservation,
        nice=spec.nice,
        nodes=spec.nodes,
        cpus=spec.cpus,
        memory_mib=mebibytes(spec.memory) if spec.memory else None,
        memory_per_gpu_mib=mebibytes(spec.memory_per_gpu) if spec.memory_per_gpu else None,
        gpus=gpus,
        gpu_type=spec.gpu_type,
        constraint="&".join(spec.features),
        placement=spec.placement,
        minutes=limit,
        min_minutes=least if least and limit and least < limit else None,
        begin=_begin(spec, requested),
        requeue=spec.requeue,
        borrow=spec.borrow,
        components=tuple(plan(part, cluster, requested) for part in spec.components),
    )
    if cluster:
        if spec.requeue and not spec.save_time and cluster.site.policy.kills_at_once(spec.qos):
            request = replace(request, kill_at_once=True)
        request = _within_limits(request, spec, cluster)
        request = _segmented(_on_gpu_nodes(request, spec, cluster), spec, cluster)
    if (request.nodes or 1) * spec.tasks_per_node > 1:
        request = replace(request, nodes=request.nodes or 1, tasks_per_node=spec.tasks_per_node)
    return request


def limits(request: Request, facts: ClusterFacts) -> Limits:
    """What a request's QoS and the most generous of its partitions both allow."""
    partitions = [facts.partitions.get(name) for name in (request.partition or "").split(",")]
    longest = max((each and each.minutes) or math.inf for each in partitions)
    qos = _qos_limits(request, facts)
    most = min(longest, qos.minutes or math.inf)
    return replace(qos, minutes=None if most == math.inf else int(most))


def _qos_limits(request: Request, facts: ClusterFacts) -> Limits:
    return facts.qos.get((request.qos or "").lower(), Limits())


def candidates(request: Request, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that have a request's partition, features and GPU type."""
    partitions = set((request.partition or "").split(","))
    needs = [set(need.strip("()").split("|")) for need in (request.constraint or "").split("&")]
    return [
        node
        for node in nodes
        if (not request.partition or partitions.intersection(node.partitions))
        and (not request.constraint or all(need.intersection(node.features) for need in needs))
        and (not request.gpus or _gpus_of(node, request.gpu_type))
    ]


def _begin(spec: JobClass, requested: float) -> int | None:
    begin = spec.planned.max_wait if spec.planned else spec.begin
    if begin is None:
        return None
    return round(begin.timestamp() if isinstance(begin, datetime) else requested + seconds(begin))


def _within_limits(request: Request, spec: JobClass, cluster: ClusterView) -> Request:
    # Slurm may drop an unknown QoS without a word, and the job would lose its priority.
    if _missing(request, cluster.facts()) and (problem := _missing(request, cluster.facts(0))):
        raise ConfigError(
            f"The class {spec.label!r} needs {problem} Name one that you may use under "
            f"[classes.{spec.label}] in logisched.toml (`logisched init` writes that for you), or "
            "ask an administrator to set the cluster up with `logisched policy`."
        )
    if request.borrow and not cluster.facts().preempts:  # Slurm lends only what it can take back
        request = replace(request, borrow=False)
    most = limits(request, cluster.facts()).minutes
    if not most or (request.minutes or 0) <= most:
        return request
    if "time" in spec.model_fields_set and (request.min_minutes or most + 1) > most:
        # A QoS may lift its partition's limit, by a flag that the controller does not show.
        if (request.minutes or 0) <= (_qos_limits(request, cluster.facts()).minutes or 0):
            return request
        raise InputError(f"time is {request.minutes} minutes; its partition or QoS allows {most}")
    return replace(request, minutes=most, min_minutes=min(request.min_minutes or 0, most) or None)


def _missing(request: Request, facts: ClusterFacts) -> str | None:
    for name in request.partition.split(",") if request.partition else ():
        if name not in facts.partitions:
            return f"the partition {name!r}, and this cluster has {', '.join(facts.partitions)}."
    if request.qos and request.qos.lower() not in facts.qos:
        known = ", ".join(facts.qos) or 'none (qos = "" runs it without one)'
        return f"the QoS {request.qos!r}, and this cluster has {known}."
    return None


def _on_gpu_nodes(request: Request, spec: JobClass, cluster: ClusterView) -> Request:
    whole_nodes = request.gpus and (spec.nodes or 1) > 1 and "gpus" not in spec.model_fields_set
    if not (whole_nodes or spec.gpu_memory or (request.gpus > 1 and not spec.nodes)):
        return request
    if spec.gpu_memory:
        enough = _gpu_memory_features(spec.gpu_memory, candidates(request, cluster.nodes()))
        request = replace(request, constraint="&".join([enough, *spec.features]))
    nodes = candidates(request, cluster.nodes())
    if not nodes:
        wanted = " ".join(filter(None, [request.gpu_type, "GPUs", request.constraint]))
        raise InputError(f"No node in the partition {request.partition} has {wanted}")
    per_node = max(_gpus_of(node, request.gpu_type) for node in nodes)
    count = spec.nodes or -(-request.gpus // per_node)
    return replace(request, nodes=count, gpus=count * per_node if whole_nodes else request.gpus)


def _gpu_memory_features(least: str, nodes: list[Node]) -> str:
    sizes = {
        feature: int(match[1]) * 1024
        for node in nodes
        for feature in node.features
        if (match := re.fullmatch(GPU_MEMORY_FEATURE, feature))
    }
    enough = sorted(feature for feature, size in sizes.items() if size >= mebibytes(least))
    if not enough:
        known = ", ".join(sorted(sizes)) or "no node has a feature such as gpumem-80g; use gpu_type"
        raise InputError(f"No GPU here is known to have {least} of memory: {known}")
    return enough[0] if len(enough) == 1 else f"({'|'.join(enough)})"


def _segmented(request: Request, spec: JobClass, cluster: ClusterView) -> Request:
    if spec.placement:
        check_placement(spec.placement, cluster.topology(), cluster.facts().release)
    if spec.segment is None or not request.nodes or request.nodes == 1:
        return request
    choice = choose_segment(
        request.nodes,
        spec.segment,
        cluster.topology(),
        cluster.facts().release,
        lambda: candidates(request, cluster.nodes(max_age=1)),
        spec.min_segment or 1,
    )
    return replace(request, segment=choice.size, notes=(choice.reason,))


def _gpus_of(node: Node, gpu_type: str | None) -> int:
    return node.gpus.get(gpu_type, 0) if gpu_type else sum(node.gpus.values())
