"""The GPU-by-time grid as one integer, so that a few shifts find every place where a job fits."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate

from logisched.planning.allocation.plan import Placement
from logisched.planning.allocation.scenario import BatchJob, Scenario


class Grid:
    """Bit `step * width + gpu` of a set of cells says that the GPU is taken at that step."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._width = scenario.gpus + 1  # a wall after each step keeps blocks from wrapping round
        self._row = (1 << scenario.gpus) - 1
        self._columns = [
            0,
            *accumulate(1 << step * self._width for step in range(scenario.steps)),
        ]
        self._everything = self._columns[-1] * self._row
        self.running: list[Placement] = []
        self.fixed = self._columns[-1] << scenario.gpus
        """The cells that no plan can use: the walls, and those of running jobs."""
        for job in scenario.jobs:
            if block := job.running:
                self.running.append(Placement(job.name, 0, block.first_gpu, block.gpus))
                self.fixed |= self.cells(job, 0, block.first_gpu, block.gpus)

    def cells(self, job: BatchJob, start: int, first_gpu: int, size: int) -> int:
        """The cells that the job takes."""
        column = self._columns[self.scenario.end(job, start, size) - start]
        return ((column << size) - column) << (start * self._width + first_gpu)

    def cells_of(self, holdings: Iterable[Sequence[int]]) -> int:
        """The cells that services take, given each one's GPUs as one bit mask per step."""
        return sum(
            mask << step * self._width for masks in holdings for step, mask in enumerate(masks)
        )

    def free_masks(self, taken: int) -> list[int]:
        """The free GPUs at each step, as bit masks."""
        return [~(taken >> step * self._width) & self._row for step in range(self.scenario.steps)]

    def openings(self, taken: int, job: BatchJob, size: int, start: int) -> int:
        """The first GPU of every block on which the job could start at this step, as a bit mask."""
        return ~self._blocked(taken, job, size, start) & self._row

    def earliest(self, taken: int, job: BatchJob, size: int, after: int) -> tuple[int, int] | None:
        """The earliest step from `after` at which the job fits, and the lowest GPU then."""
        if after >= self.scenario.steps or size > self.scenario.gpus:
            return None
        fits = ~self._blocked(taken, job, size, after) & (self._everything >> after * self._width)
        if not fits:
            return None
        delay, first_gpu = divmod(lowest(fits), self._width)
        return after + delay, first_gpu

    def _blocked(self, taken: int, job: BatchJob, size: int, start: int) -> int:
        """Smear each taken cell over the corners from which the job would reach it."""
        blocked = taken >> start * self._width
        for doubling in range(size.bit_length() - 1):
            blocked |= blocked >> (1 << doubling)
        length, covered = self.scenario.end(job, start, size) - start, 1
        while covered < length:
            more = min(covered, length - covered)
            blocked |= blocked >> more * self._width
            covered += more
        return blocked


def lowest(mask: int) -> int:
    """The number of the lowest bit that is set."""
    return (mask & -mask).bit_length() - 1


def gpu_numbers(mask: int) -> list[int]:
    """The GPUs in a bit mask."""
    return [gpu for gpu, bit in enumerate(reversed(f"{mask:b}")) if bit == "1"]


def highest(mask: int, count: int) -> int:
    """The `count` highest GPUs of a bit mask, or all if it has fewer."""
    if mask.bit_count() <= count:
        return mask
    cut = bisect_left(
        range(mask.bit_length()), True, key=lambda n: (mask >> n).bit_count() <= count
    )
    return mask >> cut << cut
