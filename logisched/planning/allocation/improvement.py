"""Better plans for as long as there is time: decide steps and sizes first, and GPUs second."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from logisched.planning.allocation.annealing import Annealer
from logisched.planning.allocation.heuristic import Packer
from logisched.planning.allocation.placing import place_exactly, place_loosely
from logisched.planning.allocation.plan import Plan
from logisched.planning.allocation.services import batch_capacity
from logisched.planning.allocation.slots import Slot, slot_steps, slots
from logisched.planning.allocation.solver import relax

_SLOT_STEPS_PER_SECOND = 3_000_000  # what the solver can take in; larger problems are not begun
_HEATS = (1.0, 2.0, 0.5, 4.0)
_MOVES_PER_ROUND = 5000
_PLACING_ATTEMPTS = 150
_CLOSE_ENOUGH = 0.9999


def improvements(
    packer: Packer, first: Plan, seconds_left: Callable[[], float], seed: int
) -> Iterator[Plan]:
    """Ever better plans than `first`, until time runs out or no better one can exist."""
    scenario, rng = packer.scenario, random.Random(seed)
    if slot_steps(scenario) > _SLOT_STEPS_PER_SECOND * seconds_left():
        return
    capacity = batch_capacity(scenario, packer.counts)
    options = list(_placeable(packer, slots(scenario, capacity)))
    prices = relax(options, capacity, seconds_left()) if options else None
    if prices is None or prices.value <= 0:
        return
    annealer = Annealer(options, capacity, prices, seed)
    waiting = {job.name: job for job in scenario.waiting}

    def value(plan: Plan) -> float:
        new = (placed for placed in plan.jobs if placed.name in waiting)
        return sum(scenario.value(waiting[job.name], job.start, job.gpus) for job in new)

    def expired() -> bool:
        return seconds_left() <= 0

    best = value(first)
    for round_ in count():
        if expired() or best >= _CLOSE_ENOUGH * prices.value:
            return
        # The first round only rounds the relaxation, and each later one leaves time to place.
        reserve = 0.15 * seconds_left()
        schedules = annealer.search(
            moves=_MOVES_PER_ROUND if round_ else 0,
            heat=_HEATS[round_ % len(_HEATS)],
            expired=lambda: seconds_left() <= reserve,  # noqa: B023 (used within this round)
        )
        if value(plan := place_loosely(packer, schedules[0])) > best:
            best = value(plan)
            yield plan
        for _ in range(_PLACING_ATTEMPTS if round_ else 5):
            schedules = [slots for slots in schedules if _worth(slots) > best + 1e-9]
            if not schedules or expired():
                break
            # Mostly the best schedules, but those may all share a part that cannot be placed.
            schedule = schedules[int(len(schedules) * rng.random() ** 3)]
            if exact := place_exactly(packer, schedule, rng):
                best = value(exact)
                yield exact


def _placeable(packer: Packer, options: Iterator[Slot]) -> Iterator[Slot]:
    """Leave out the slots for which the running jobs leave no contiguous block."""
    widest = [
        max(map(len, f"{mask:b}".split("0"))) for mask in packer.grid.free_masks(packer.grid.fixed)
    ]
    return (slot for slot in options if slot.size <= widest[slot.start])


def _worth(schedule: Sequence[Slot]) -> float:
    return sum(slot.value for slot in schedule)
