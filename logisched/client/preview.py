"""A request to look at, with or without a cluster to check it against."""

import time
from dataclasses import replace

from logisched.client.cluster import Cluster
from logisched.client.record import Record
from logisched.client.requests import describe
from logisched.client.work import Program, Work
from logisched.model.classes import JobClass
from logisched.model.cluster import ClusterFacts, Limits, Node, Topology
from logisched.model.errors import NoSlurm
from logisched.model.request import Request
from logisched.model.units import mebibytes
from logisched.slurm.hostlist import expand

RACK_NODES, NODE_GPUS = 18, 4  # a GB200 NVL72


def preview(cluster: Cluster, spec: JobClass, work: Work) -> Request:
    """The request, without its script and its tag."""
    source = work.source if isinstance(work, Program) else ""
    record = Record("0", time.time(), spec, "command", [], source)
    try:
        request = describe(record, cluster.view or _OnPaper(cluster, spec))
    except NoSlurm:
        paper = _OnPaper(cluster, spec)
        request = describe(record, paper)
        note = f"no Slurm here, so this is unchecked, for racks of {paper.rack} x {NODE_GPUS} GPUs"
        request = replace(request, notes=(note, *request.notes))
    after = {"afterok": spec.after, "afternotok": spec.after_failure, "afterany": spec.after_any}
    waiting = {kind: tuple(map(str, ids)) for kind, ids in after.items() if ids}
    return replace(request, comment=None, dependencies=waiting)


class _OnPaper:
    """An idle cluster that has all that a class asks for, in the racks of the site's policy."""

    def __init__(self, cluster: Cluster, spec: JobClass) -> None:
        self.site = cluster.site
        racks = cluster.site.policy.racks.values()
        self.rack = min((len(expand(nodes)) for nodes in racks), default=RACK_NODES)
        self._parts = [spec, *spec.components]
        self._partitions = tuple(
            name
            for part in self._parts
            for name in f"{part.partition},{part.gpu_partition}".split(",")
        )
        self._names = tuple(map(str, range(self.rack)))

    def facts(self, max_age: float = 0) -> ClusterFacts:
        qos = {(part.qos or "").lower(): Limits() for part in self._parts}
        return ClusterFacts((25, 11), dict.fromkeys(self._partitions, Limits()), qos)

    def nodes(self, max_age: float = 0) -> list[Node]:
        spec = self._parts[0]
        memory = f"gpumem-{-(-mebibytes(spec.gpu_memory or '1G') // 1024)}g"
        gpus = {spec.gpu_type or "": NODE_GPUS}
        features = (memory, *spec.features)
        return [Node(name, self._partitions, features=features, gpus=gpus) for name in self._names]

    def topology(self) -> Topology:
        return Topology({"rack": self._names}, self.rack)
