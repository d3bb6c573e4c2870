"""The adaptive segment rule, shared by submission, replacement and the simulator."""

from dataclasses import dataclass

from logisched.model.blocks import PREFERRED_SEGMENT, FreeBlocks, fixed_segment, legal_segments
from logisched.model.errors import LogischedError


@dataclass(frozen=True, slots=True)
class SegmentChoice:
    """A segment size, or None for no segment, and why it was chosen."""

    size: int | None
    reason: str


def adaptive_segment(
    nodes: int, free: FreeBlocks, working: FreeBlocks, minimum: int | None = None
) -> SegmentChoice:
    """Choose a segment from the nodes that are free now and those that work at all."""
    sizes = _candidates(nodes, free.block_size, minimum)
    if not sizes:
        return SegmentChoice(None, f"no segment: none divides {nodes} nodes and fits a block")
    possible = [size for size in sizes if working.fits(nodes, size)] or sizes[-1:]
    note = "" if possible[0] == sizes[0] else f"; too few working nodes form {sizes[0]}s"
    if possible[0] == PREFERRED_SEGMENT:
        return SegmentChoice(PREFERRED_SEGMENT, "segments of 16 are worth waiting for")
    for size in possible:
        if free.fits(nodes, size):
            return SegmentChoice(size, f"segment {size} is the largest that can start now{note}")
    return SegmentChoice(possible[0], f"no segment can start now, so it waits for the best{note}")


def smaller_segment(
    nodes: int, segment: int, free: FreeBlocks, working: FreeBlocks, minimum: int | None = None
) -> SegmentChoice | None:
    """The smaller segment with which a stuck job would start now, if there is one."""
    choice = adaptive_segment(nodes, free, working, minimum)
    helps = choice.size is not None and choice.size < segment and free.fits(nodes, choice.size)
    return choice if helps and not free.fits(nodes, segment) else None


def _candidates(nodes: int, block_size: int, minimum: int | None) -> list[int]:
    """The sizes worth trying, best first: the fixed rule's, then smaller ones."""
    legal = legal_segments(nodes, block_size)
    if minimum and minimum > legal[0]:
        raise LogischedError(
            f"min_segment={minimum} cannot be met: the largest segment that divides {nodes} nodes"
            f" and fits a block of {block_size} is {legal[0]}"
        )
    allowed = [size for size in legal if size >= (minimum or 2)]
    best = fixed_segment(nodes, block_size) or block_size
    return [size for size in allowed if size <= best] or allowed[-1:]
