"""Choosing a job's segment, for submission, for replacement and in the simulator."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from logisched.model.blocks import PREFERRED_SEGMENT, FreeBlocks, fixed_segment, legal_segments
from logisched.model.cluster import Node, Topology
from logisched.model.errors import InputError, Unsupported

_FIRST_RELEASE = {"exclusive": (24, 5), "spread": (25, 11), "consolidated": (25, 11)}
_SEGMENTS_SINCE = (24, 5)
_SEGMENTS_ABOVE_BLOCK_SIZE_SINCE = (25, 11)


@dataclass(frozen=True, slots=True)
class SegmentChoice:
    """A segment size, or None for no segment, and why it was chosen."""

    size: int | None
    reason: str


def choose_segment(
    nodes: int,
    rule: int | Literal["fixed", "adaptive"],
    topology: Topology,
    release: tuple[int, int],
    read_nodes: Callable[[], Iterable[Node]],
    minimum: int = 1,
) -> SegmentChoice:
    """A segment that is legal on this cluster. Only the adaptive rule calls `read_nodes`."""
    if not topology.blocks or release < _SEGMENTS_SINCE:
        return SegmentChoice(None, "no segment: the cluster has no block topology to use one on")
    if isinstance(rule, int):
        _check_stated(nodes, rule, topology.block_size, release, minimum)
        return SegmentChoice(rule, f"segment {rule}, as asked")
    if rule == "adaptive":
        return adaptive_segment(nodes, *free_and_working(topology, read_nodes()), minimum)
    size = preferred_segment(nodes, topology.block_size, minimum)
    if size is None:
        return _no_segment(nodes, topology.block_size)
    return SegmentChoice(size, f"segment {size}: the fixed rule's choice for {nodes} nodes")


def check_placement(placement: str, topology: Topology, release: tuple[int, int]) -> None:
    """Refuse a placement that this cluster would reject or silently ignore."""
    if not topology.blocks:
        raise Unsupported(f"placement={placement!r} needs a cluster with block topology")
    if release < (first := _FIRST_RELEASE[placement]):
        raise Unsupported(
            f"placement={placement!r} needs Slurm {first[0]}.{first[1]:02} or later,"
            f" and this cluster runs {release[0]}.{release[1]:02}"
        )


def is_available(node: Node, *, count_planned: bool = False) -> bool:
    """Whether a new job could have the whole node now.

    Backfill keeps `planned` nodes for waiting jobs, so they count only if no other job is waiting.
    """
    kept = "reserved" in node.state or ("planned" in node.state and not count_planned)
    return node.free and not kept


def free_and_working(
    topology: Topology, nodes: Iterable[Node], *, count_planned: bool = False
) -> tuple[FreeBlocks, FreeBlocks]:
    """Of these nodes, the ones in each block that a new job could have now, and some day."""
    working = {node.name: node for node in nodes if node.usable}
    free = {n.name for n in working.values() if is_available(n, count_planned=count_planned)}
    blocks = topology.blocks.values()
    return (
        FreeBlocks((len(free.intersection(block)) for block in blocks), topology.block_size),
        FreeBlocks((len(working.keys() & block) for block in blocks), topology.block_size),
    )


def preferred_segment(nodes: int, block_size: int, minimum: int = 1) -> int | None:
    """The fixed rule's segment, raised to the job's minimum if it is below it."""
    return next(iter(_candidates(nodes, block_size, minimum)), None)


def adaptive_segment(
    nodes: int, free: FreeBlocks, working: FreeBlocks, minimum: int = 1
) -> SegmentChoice:
    """The largest segment with which the job can start now or, if none, the one to wait for."""
    sizes = _candidates(nodes, free.block_size, minimum)
    if not sizes:
        return _no_segment(nodes, free.block_size)
    possible = [size for size in sizes if working.fits(nodes, size)] or sizes
    dead = "" if possible[0] == sizes[0] else f"; too many nodes are dead for {sizes[0]}"
    if possible[0] == PREFERRED_SEGMENT:
        return SegmentChoice(
            possible[0], f"segment 16: a job of {nodes} nodes waits for whole racks"
        )
    for size in possible:
        if free.fits(nodes, size):
            why = f"the largest that fits the {free.total} free nodes"
            return SegmentChoice(size, f"segment {size}: {why}{dead}")
    why = "no smaller one would start it now either"
    return SegmentChoice(possible[0], f"segment {possible[0]}: {why}{dead}")


def smaller_segment(
    nodes: int, segment: int, free: FreeBlocks, working: FreeBlocks, minimum: int = 1
) -> SegmentChoice | None:
    """The smaller segment with which a stuck job would start now, if there is one."""
    if nodes > free.total or free.fits(nodes, segment):
        return None
    choice = adaptive_segment(nodes, free, working, minimum)
    helps = choice.size is not None and choice.size < segment and free.fits(nodes, choice.size)
    return choice if helps else None


@lru_cache(maxsize=4096)
def _candidates(nodes: int, block_size: int, minimum: int) -> tuple[int, ...]:
    """The sizes worth trying, best first: the fixed rule's, then the smaller ones."""
    legal = legal_segments(nodes, block_size)
    allowed = [size for size in legal if size >= min(minimum, nodes)]
    if not allowed:
        raise InputError(
            f"min_segment={minimum} cannot be met: the largest segment that divides {nodes} nodes"
            f" and fits a block of {block_size} is {legal[0]}"
        )
    best = fixed_segment(nodes, block_size)
    if best is None:  # with no segment, Slurm keeps the job in as few blocks as it can
        return () if allowed[-1] == 1 else (allowed[0],)
    return tuple(size for size in allowed if size <= best) or (allowed[-1],)


def _no_segment(nodes: int, block_size: int) -> SegmentChoice:
    why = "it has one node" if nodes == 1 else f"none suits {nodes} nodes in blocks of {block_size}"
    return SegmentChoice(None, f"no segment: {why}")


def _check_stated(
    nodes: int, segment: int, block_size: int, release: tuple[int, int], minimum: int
) -> None:
    if nodes % segment:
        problem = f"does not divide the job's {nodes} nodes"
    elif segment > block_size and release < _SEGMENTS_ABOVE_BLOCK_SIZE_SINCE:
        problem = f"is larger than this cluster's blocks of {block_size}"
    elif segment < min(minimum, nodes):
        problem = f"is below min_segment={minimum}"
    else:
        return
    legal = ", ".join(str(size) for size in legal_segments(nodes, block_size))
    raise InputError(f"segment={segment} {problem}. Slurm would accept {legal}")
