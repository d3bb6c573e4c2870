"""What the nodes hold right now: allocated, idle and unusable capacity, and fragmentation."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from logisched.model.cluster import Node, Topology
from logisched.model.segments import free_and_working

RESOURCES = ("gpu", "cpu", "memory")  # memory in GiB


@dataclass(frozen=True)
class Capacity:
    """One resource of some nodes. What is free on a node that takes no work is not idle."""

    allocated: float
    idle: float
    unusable: float

    @property
    def installed(self) -> float:
        """All of it, usable or not."""
        return self.allocated + self.idle + self.unusable

    @property
    def ratio(self) -> float | None:
        """The allocated share of what can be used."""
        usable = self.allocated + self.idle
        return self.allocated / usable if usable else None


@dataclass(frozen=True)
class Fragmentation:
    """Free nodes per block, and how many of them jobs of each segment size could use."""

    free_nodes: dict[str, int]
    usable_nodes: dict[int, int]


@dataclass(frozen=True)
class Hardware:
    """The nodes' state at one moment."""

    resources: dict[str, Capacity]
    partitions: dict[str, dict[str, Capacity]]
    gpu_types: dict[str, Capacity]
    fragmentation: Fragmentation | None


def survey(nodes: Sequence[Node], topology: Topology) -> Hardware:
    """Add up the nodes."""
    members: dict[str, list[Node]] = {}
    for node in nodes:
        for partition in node.partitions:
            members.setdefault(partition, []).append(node)
    return Hardware(
        resources=capacities(nodes),
        partitions={name: capacities(members[name]) for name in sorted(members)},
        gpu_types={
            kind: _capacity(
                (n.usable, n.gpus_allocated.get(kind, 0), n.gpus.get(kind, 0)) for n in nodes
            )
            for kind in sorted({kind for node in nodes for kind in node.gpus if kind})
        },
        fragmentation=_fragmentation(nodes, topology),
    )


def capacities(nodes: Sequence[Node]) -> dict[str, Capacity]:
    """Each resource that these nodes have any of."""
    found = {
        "gpu": _capacity(
            (n.usable, sum(n.gpus_allocated.values()), sum(n.gpus.values())) for n in nodes
        ),
        "cpu": _capacity((n.usable, n.cpus_allocated, n.cpus) for n in nodes),
        "memory": _capacity(
            (n.usable, n.memory_allocated_mib / 1024, n.memory_mib / 1024) for n in nodes
        ),
    }
    return {resource: capacity for resource, capacity in found.items() if capacity.installed}


def _capacity(amounts: Iterable[tuple[bool, float, float]]) -> Capacity:
    allocated = idle = unusable = 0.0
    for (usable, taken, installed), nodes in Counter(amounts).items():
        allocated += taken * nodes
        if usable:
            idle += max(installed - taken, 0) * nodes
        else:
            unusable += max(installed - taken, 0) * nodes
    return Capacity(allocated, idle, unusable)


def _fragmentation(nodes: Sequence[Node], topology: Topology) -> Fragmentation | None:
    if not topology.blocks:
        return None
    free, _ = free_and_working(topology, nodes, count_planned=True)
    largest = topology.block_size
    sizes = sorted({largest, *(2**power for power in range(largest.bit_length()))} - {0})
    per_block = dict(zip(topology.blocks, free.free, strict=True))
    return Fragmentation(per_block, {size: free.usable(size) for size in sizes})
