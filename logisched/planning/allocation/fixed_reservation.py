"""What teams do today: reserve each service's peak all day, and queue jobs for the rest."""

from logisched.planning.allocation.grid import Grid, highest
from logisched.planning.allocation.plan import Placement, Plan
from logisched.planning.allocation.scenario import BatchJob, Scenario
from logisched.planning.allocation.services import Holdings, to_plan


def fifo(scenario: Scenario) -> Plan:
    """Jobs start strictly in the scenario's order, each on the first block that comes free."""
    grid = Grid(scenario)
    reserved = _reserve_peaks(grid)
    taken = grid.fixed | grid.cells_of(reserved)
    placements: list[Placement] = []
    for job, size in _at_largest_size(scenario):
        after = max(job.arrival, placements[-1].start if placements else 0)
        if not (found := grid.earliest(taken, job, size, after)):
            break
        taken |= grid.cells(job, *found, size)
        placements.append(Placement(job.name, *found, size))
    return to_plan(grid, placements, reserved)


def backfill(scenario: Scenario) -> Plan:
    """Jobs queue by priority, and one may jump ahead if that delays none before it.

    As in Slurm, only jobs that have arrived are known, and each arrival reopens the queue.
    """
    grid = Grid(scenario)
    reserved = _reserve_peaks(grid)
    started = grid.fixed | grid.cells_of(reserved)
    queue = sorted(
        _at_largest_size(scenario), key=lambda pair: (-pair[0].priority, pair[0].arrival)
    )
    arrivals = sorted({job.arrival for job, _ in queue})
    placements: dict[str, Placement] = {}
    for now, next_arrival in zip(arrivals, [*arrivals[1:], scenario.steps], strict=False):
        promised = started
        queued = [pair for pair in queue if pair[0].arrival <= now]
        queued = [pair for pair in queued if pair[0].name not in placements]
        for index, (job, size) in enumerate(queued):
            time_to_look = index.bit_count() == 1  # ever more seldom, since looking costs too
            if time_to_look and not _any_starts(grid, promised, queued[index:], now, next_arrival):
                break
            if found := grid.earliest(promised, job, size, now):
                cells = grid.cells(job, *found, size)
                promised |= cells
                if found[0] < next_arrival:
                    started |= cells
                    placements[job.name] = Placement(job.name, *found, size)
    return to_plan(grid, list(placements.values()), reserved)


def _any_starts(
    grid: Grid, taken: int, queued: list[tuple[BatchJob, int]], after: int, before: int
) -> bool:
    """Whether any job could start in time. The shortest of each size answers for the others."""
    shortest = {size: job for job, size in sorted(queued, key=lambda pair: -pair[0].work)}
    openings = (grid.earliest(taken, job, size, after) for size, job in shortest.items())
    return any(start < before for start, _ in filter(None, openings))


def _at_largest_size(scenario: Scenario) -> list[tuple[BatchJob, int]]:
    """A job that fits the unreserved GPUs at no size is refused, so it blocks nobody."""
    room = scenario.gpus - sum(service.peak for service in scenario.services)
    fitting = ((job, [size for size in job.sizes if size <= room]) for job in scenario.waiting)
    return [(job, sizes[-1]) for job, sizes in fitting if sizes]


def _reserve_peaks(grid: Grid) -> Holdings:
    """The highest free GPUs. If the peaks do not all fit, earlier services are served first."""
    free = grid.free_masks(grid.fixed)[0]
    spare = free.bit_count() - sum(service.min_gpus for service in grid.scenario.services)
    holdings = []
    for service in grid.scenario.services:
        above_minimum = min(spare, service.peak - service.min_gpus)
        held = highest(free, service.min_gpus + above_minimum)
        spare -= above_minimum
        free ^= held
        holdings.append([held] * grid.scenario.steps)
    return holdings
