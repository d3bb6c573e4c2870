"""What fits in which block, as Slurm's topology/block plugin decides it for whole nodes."""

from collections.abc import Iterable, Iterator

PREFERRED_SEGMENT = 16  # of an 18-node rack, so that two dead nodes do not strand it
SMALL_JOB_SEGMENT = 8

Placement = dict[int, int]
"""How many nodes a job takes from each block, by block index."""


def legal_segments(nodes: int, block_size: int) -> list[int]:
    """The segment sizes that every Slurm release accepts for a job, largest first."""
    return [size for size in range(min(nodes, block_size), 0, -1) if nodes % size == 0]


def fixed_segment(nodes: int, block_size: int) -> int | None:
    """The segment that depends on sizes alone, or None where only single nodes would divide."""
    legal = legal_segments(nodes, block_size)
    if PREFERRED_SEGMENT in legal:
        return PREFERRED_SEGMENT
    limit = SMALL_JOB_SEGMENT if nodes < PREFERRED_SEGMENT else block_size
    return next((size for size in legal if 1 < size <= limit), None)


class FreeBlocks:
    """The free nodes of each block, indexed so that no question has to scan every block."""

    __slots__ = ("_blocks_with", "block_size", "free", "total")

    def __init__(self, free_per_block: Iterable[int], block_size: int) -> None:
        self.free = list(free_per_block)
        self.block_size = block_size
        self.total = sum(self.free)
        # Entry n is a bit set of the blocks that have exactly n free nodes.
        self._blocks_with = [0] * (max([block_size, *self.free]) + 1)
        for block, free in enumerate(self.free):
            self._blocks_with[free] |= 1 << block

    def copy(self) -> "FreeBlocks":
        """An independent copy, for trying things out."""
        other = FreeBlocks((), self.block_size)
        other.free, other.total = self.free.copy(), self.total
        other._blocks_with = self._blocks_with.copy()
        return other

    def add(self, block: int, nodes: int) -> None:
        """Free some nodes of a block, or take them if the count is negative."""
        before = self.free[block]
        after = self.free[block] = before + nodes
        while after >= len(self._blocks_with):
            self._blocks_with.append(0)
        self._blocks_with[before] ^= 1 << block
        self._blocks_with[after] ^= 1 << block
        self.total += nodes

    def usable(self, segment: int) -> int:
        """The largest job that could start now with this segment."""
        usable = 0
        for free in range(segment, len(self._blocks_with)):
            if blocks := self._blocks_with[free]:
                usable += (free - free % segment) * blocks.bit_count()
        return usable

    def fits(self, nodes: int, segment: int | None) -> bool:
        """Whether such a job could start now."""
        if nodes > self.total:
            return False
        if nodes == 1 or segment == 1:
            return nodes % (segment or 1) == 0
        if segment is None:
            return self._place_compactly(nodes) is not None
        return nodes % segment == 0 and self.usable(segment) >= nodes

    def place(self, nodes: int, segment: int | None) -> Placement | None:
        """The nodes that Slurm would take from each block, or None if it would refuse."""
        if nodes > self.total:
            return None
        if segment is None:
            return self._place_compactly(nodes)
        return self._place_segments(nodes, segment) if nodes % segment == 0 else None

    def _place_segments(self, nodes: int, segment: int) -> Placement | None:
        # Slurm takes the tightest block once per segment. A block that it has just used is
        # tighter still, so each block gives all its whole segments before the next is touched.
        placement: Placement = {}
        for block in self._blocks(range(segment, len(self._blocks_with))):
            placement[block] = min(nodes, self.free[block] // segment * segment)
            nodes -= placement[block]
            if not nodes:
                return placement
        return None

    def _place_compactly(self, nodes: int) -> Placement | None:
        # With no segment, a job may span no more blocks than it would on an empty cluster.
        placement: Placement = {}
        levels = len(self._blocks_with)
        emptiest_first = self._blocks(range(levels - 1, 0, -1))
        for _ in range(-(-nodes // self.block_size)):
            for block in self._blocks(range(nodes, levels)):
                if block not in placement:
                    return placement | {block: nodes}
            emptiest = next(emptiest_first, None)
            if emptiest is None:
                break
            placement[emptiest] = self.free[emptiest]
            nodes -= self.free[emptiest]
        return None

    def _blocks(self, free_counts: range) -> Iterator[int]:
        """Blocks in the order of these free counts; Slurm gives ties to the highest index."""
        for free in free_counts:
            blocks = self._blocks_with[free]
            while blocks:
                block = blocks.bit_length() - 1
                yield block
                blocks ^= 1 << block
