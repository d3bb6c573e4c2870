"""The state of each rack, and what would fit in them now."""

from collections.abc import Sequence
from dataclasses import dataclass

from logisched.model.blocks import PREFERRED_SEGMENT
from logisched.model.cluster import Node, Topology
from logisched.model.errors import Unsupported
from logisched.model.segments import free_and_working, is_available


@dataclass(frozen=True)
class RackSurvey:
    """What `logisched racks` shows."""

    racks: dict[str, dict[str, str]]
    """Each rack's nodes: busy, free, kept (idle, but planned or reserved for others) or dead."""
    fits: dict[int, int]
    """For each usual segment size, the most nodes that a job could get now."""


def survey_racks(topology: Topology, nodes: Sequence[Node]) -> RackSurvey:
    """Lay the nodes' states over the blocks. A node that the cluster does not list is dead."""
    if not topology.blocks:
        raise Unsupported(
            "This cluster has no block topology. Name a file of racks with --topology"
        )
    states = {node.name: _state(node) for node in nodes}
    racks = {
        rack: {name: states.get(name, "dead") for name in names}
        for rack, names in topology.blocks.items()
    }
    free, _ = free_and_working(topology, nodes)
    sizes = {1, 2, 4, 8, PREFERRED_SEGMENT, topology.block_size}
    usual = sorted((size for size in sizes if size <= topology.block_size), reverse=True)
    return RackSurvey(racks, {size: free.usable(size) for size in usual})


def _state(node: Node) -> str:
    if not node.usable:
        return "dead"
    if not node.free:
        return "busy"
    return "free" if is_available(node) else "kept"
