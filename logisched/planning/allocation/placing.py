"""From a counted schedule to GPUs: a block for each job, and a way through for each service."""

import random
from collections.abc import Sequence

from logisched.planning.allocation.grid import lowest
from logisched.planning.allocation.heuristic import Packer, Wish
from logisched.planning.allocation.plan import Placement, Plan
from logisched.planning.allocation.services import assign_gpus, to_plan
from logisched.planning.allocation.slots import Slot

_TRIES_PER_ORDER = 6


def place_exactly(packer: Packer, schedule: Sequence[Slot], rng: random.Random) -> Plan | None:
    """One random attempt at a plan that keeps every slot. Most schedules need a few attempts."""
    grid, jobs = packer.grid, packer.scenario.waiting
    width, length = rng.random(), rng.random()
    order = sorted(
        schedule,
        key=lambda slot: (
            -(slot.size**width * (slot.end - slot.start) ** length * (1 + rng.random()))
        ),
    )
    from_the_top = rng.choice((0.0, 0.2, 0.5))
    for _ in range(_TRIES_PER_ORDER):
        taken, placements = grid.fixed, []
        for slot in order:
            job = jobs[slot.job]
            if not (openings := grid.openings(taken, job, slot.size, slot.start)):
                order.remove(slot)  # the job that did not fit chooses early next time
                order.insert(rng.randrange(3), slot)
                break
            gpu = openings.bit_length() - 1 if rng.random() < from_the_top else lowest(openings)
            taken |= grid.cells(job, slot.start, gpu, slot.size)
            placements.append(Placement(job.name, slot.start, gpu, slot.size))
        else:
            holdings = assign_gpus(grid, packer.counts, taken)
            return None if holdings is None else to_plan(grid, placements, holdings)
    return None


def place_loosely(packer: Packer, schedule: Sequence[Slot]) -> tuple[float, list[Placement]]:
    """A packing near the schedule: its jobs in its order, and then others in the gaps."""
    jobs = packer.scenario.waiting
    in_order = sorted(schedule, key=lambda slot: (slot.start, -slot.end))
    wishes = [Wish(jobs[slot.job], [slot.size], jobs[slot.job].arrival) for slot in in_order]
    scheduled = {slot.job for slot in schedule}
    others = [job for index, job in enumerate(jobs) if index not in scheduled]
    others.sort(key=lambda job: -job.priority)
    wishes += [Wish(job, job.sizes, job.arrival) for job in others]
    return packer.pack(wishes)
