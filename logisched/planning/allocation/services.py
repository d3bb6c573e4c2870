"""Services come first: how many GPUs each holds at each step, and then which."""

from collections.abc import Sequence

from logisched.planning.allocation.grid import Grid, gpu_numbers, highest
from logisched.planning.allocation.plan import Placement, Plan
from logisched.planning.allocation.scenario import Scenario, Service

Counts = list[list[int]]
"""For each service, how many GPUs it holds at each step."""
Holdings = list[list[int]]
"""For each service, which GPUs it holds at each step, as bit masks."""


def service_counts(scenario: Scenario) -> Counts:
    """The fewest GPUs that serve all demand or, where that cannot be, leave the least penalty."""
    counts = [_ramp(service, service.demand) for service in scenario.services]
    if min(batch_capacity(scenario, counts)) >= 0:
        return counts
    from logisched.planning.allocation.solver import servable_demand

    servable = zip(scenario.services, servable_demand(scenario), strict=True)
    return [_ramp(service, demand) for service, demand in servable]


def batch_capacity(scenario: Scenario, counts: Counts) -> list[int]:
    """How many GPUs are left for waiting jobs at each step."""
    return [free - sum(held) for free, *held in zip(scenario.capacity, *counts, strict=True)]


def _ramp(service: Service, demand: Sequence[int]) -> list[int]:
    """Grow ahead of any rise that is steeper than the swap cap."""
    counts = [max(wanted, service.min_gpus) for wanted in demand]
    for step in reversed(range(len(counts) - 1)):
        counts[step] = max(counts[step], counts[step + 1] - service.swap_cap)
    return counts


def assign_gpus(grid: Grid, counts: Counts, taken: int) -> Holdings | None:
    """Thread the services between the jobs, or give None if that would break a swap cap.

    Like an ideal cache, each service prefers the GPUs that jobs will want last, and uses what
    is left of its swap cap to move off the others in time.
    """
    caps = [service.swap_cap for service in grid.scenario.services]
    holdings: Holdings = [[] for _ in counts]
    held = [0] * len(counts)
    for step, tiers in enumerate(_tiers(grid.free_masks(taken))):
        pool = sum(tiers)
        wanted = [curve[step] for curve in counts]
        held = [_best(tiers, mask, count) for mask, count in zip(held, wanted, strict=True)]
        pool -= sum(held)
        spare = []
        for index, count in enumerate(wanted):
            missing = count - held[index].bit_count()
            if step and missing > caps[index]:
                return None
            spare.append(caps[index] - missing)
            added = _best(tiers, pool, missing)
            held[index] |= added
            pool ^= added
        for index, mask in enumerate(held):
            if pool and spare[index] > 0 and mask & ~tiers[0]:
                offered = mask | _best(tiers, pool, spare[index])
                held[index] = _best(tiers, offered, wanted[index], prefer=mask)
                pool = (pool | mask) ^ held[index]
            holdings[index].append(held[index])
    return holdings


def _tiers(free: list[int]) -> list[list[int]]:
    """Each step's free GPUs, grouped by how long they stay free, longest first."""
    by_step = []
    later: list[int] = []
    for mask in reversed(free):
        later = [tier for tier in (*(old & mask for old in later), mask & ~sum(later)) if tier]
        by_step.append(later)
    return by_step[::-1]


def _best(tiers: list[int], among: int, count: int, prefer: int = 0) -> int:
    chosen = 0
    for tier in tiers:
        for group in (tier & among & prefer, tier & among & ~prefer):
            if group:
                chosen |= highest(group, count - chosen.bit_count())
    return chosen


def to_plan(grid: Grid, jobs: Sequence[Placement], holdings: Holdings) -> Plan:
    """The whole plan: running jobs, newly placed jobs and services."""
    services = {
        service.name: [gpu_numbers(mask) for mask in masks]
        for service, masks in zip(grid.scenario.services, holdings, strict=True)
    }
    return Plan([*grid.running, *jobs], services)
