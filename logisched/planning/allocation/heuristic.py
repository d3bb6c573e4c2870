"""The fast plan: services take the highest GPUs, and jobs are packed greedily under them."""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from logisched.planning.allocation.grid import Grid
from logisched.planning.allocation.plan import Placement, Plan
from logisched.planning.allocation.scenario import BatchJob, Scenario
from logisched.planning.allocation.services import assign_gpus, service_counts, to_plan

# Small scenarios get several orders and large ones a single order, for about the same effort.
_JOBS_TO_PACK = 720
_MOST_ORDERS = 24


class Wish(NamedTuple):
    """A job to pack, at one of `sizes`, no earlier than `after`."""

    job: BatchJob
    sizes: Sequence[int]
    after: int


class Packer:
    """Packs jobs around services that are already placed, which always gives a valid plan."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.grid = Grid(scenario)
        self.counts = service_counts(scenario)
        holdings = assign_gpus(self.grid, self.counts, self.grid.fixed)
        assert holdings is not None  # running jobs only end, so no service has to move
        self._holdings = holdings
        self._taken = self.grid.fixed | self.grid.cells_of(holdings)

    def pack(self, wishes: Iterable[Wish]) -> tuple[float, list[Placement]]:
        """Give each job in turn its most valuable opening. Returns their value and places."""
        taken, total, placements = self._taken, 0.0, []
        for job, sizes, after in wishes:
            openings = [
                (self.scenario.value(job, found[0], size), size, *found)
                for size in sizes
                if (found := self.grid.earliest(taken, job, size, after))
            ]
            if openings:
                value, size, start, first_gpu = max(openings)
                taken |= self.grid.cells(job, start, first_gpu, size)
                total += value
                placements.append(Placement(job.name, start, first_gpu, size))
        return total, placements

    def plan(self, placements: Sequence[Placement]) -> Plan:
        """The plan for placements that came from `pack`."""
        return to_plan(self.grid, placements, self._holdings)


def quick_plan(packer: Packer) -> Plan:
    """The best of a few packing orders. The same scenario always gives the same plan."""
    jobs = packer.scenario.waiting
    rng = random.Random(0)
    orders = [_order(jobs, rng, size_weight=0.1, noise=0.0)]
    for _ in range(min(_MOST_ORDERS, _JOBS_TO_PACK // (len(jobs) + 1))):
        orders.append(_order(jobs, rng, size_weight=rng.uniform(0, 0.8), noise=0.6))
    _, placements = max(map(packer.pack, orders), key=lambda packed: packed[0])
    return packer.plan(placements)


def _order(
    jobs: Sequence[BatchJob], rng: random.Random, size_weight: float, noise: float
) -> list[Wish]:
    """High priorities first. Wide jobs get a head start, since small ones fit anywhere later."""

    def urgency(job: BatchJob) -> float:
        return float(job.priority * job.min_gpus**size_weight * (1 + noise * rng.random()))

    return [Wish(job, job.sizes, job.arrival) for job in sorted(jobs, key=urgency, reverse=True)]
