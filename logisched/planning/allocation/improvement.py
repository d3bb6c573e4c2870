"""Better plans for as long as there is time: decide steps and sizes first, and GPUs second."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle

from logisched.planning.allocation.annealing import Annealer
from logisched.planning.allocation.heuristic import Packer
from logisched.planning.allocation.placing import place_exactly, place_loosely
from logisched.planning.allocation.plan import Plan, score
from logisched.planning.allocation.services import batch_capacity
from logisched.planning.allocation.slots import Slot, slot_steps, slots
from logisched.planning.allocation.solver import relax

_SLOT_STEPS_PER_SECOND = 150_000  # of budget; a larger problem is thinned to this for the solver
_HEATS = (1.0, 2.0, 0.5, 4.0)
_MOVES_PER_ROUND = 5000
_PLACING_ATTEMPTS = 150
_PLACING_SHARE = 0.15  # of the time left, which a round's annealing must leave
_CLOSE_ENOUGH = 0.9999


def improvements(
    packer: Packer, first: Plan, seconds_left: Callable[[], float], seed: int
) -> Iterator[Plan]:
    """Ever better plans than `first`, until time runs out or the relaxation's value is reached."""
    capacity = batch_capacity(packer.scenario, packer.counts)
    options = _options(packer, capacity, seconds_left())
    prices = relax(options, capacity, seconds_left()) if options else None
    if prices is None or prices.value <= 0:
        return
    annealer, rng = Annealer(options, capacity, prices, seed), random.Random(seed)
    settled = score(packer.scenario, packer.plan([])).value  # running jobs, less any penalty
    best = score(packer.scenario, first).value - settled

    for heat in chain([0.0], cycle(_HEATS)):
        if seconds_left() <= 0 or best >= _CLOSE_ENOUGH * prices.value:
            return
        moves = _MOVES_PER_ROUND if heat else 0  # the first round only rounds the relaxation
        schedules = annealer.search(moves, heat, _leaving_time_to_place(seconds_left))
        worth, placements = place_loosely(packer, schedules[0])
        if worth > best:
            best = worth
            yield packer.plan(placements)
        ranked = [(sum(slot.value for slot in schedule), schedule) for schedule in schedules]
        for _ in range(_PLACING_ATTEMPTS if heat else 0):
            ranked = [pair for pair in ranked if pair[0] > best + 1e-9]
            if not ranked or seconds_left() <= 0:
                break
            # Mostly the best schedules, but those may all share a part that cannot be placed.
            worth, schedule = ranked[int(len(ranked) * rng.random() ** 3)]
            if plan := place_exactly(packer, schedule, rng):
                best = worth
                yield plan


def _options(packer: Packer, capacity: Sequence[int], seconds: float) -> list[Slot]:
    """As many slots as the time allows, less those for which running jobs leave no block."""
    stride = math.ceil(slot_steps(packer.scenario) / max(1.0, _SLOT_STEPS_PER_SECOND * seconds))
    if not 1 <= stride <= packer.scenario.steps:
        return []
    free = packer.grid.free_masks(packer.grid.fixed)
    widest = [max(map(len, f"{mask:b}".split("0"))) for mask in free]
    offered = slots(packer.scenario, capacity, stride)
    return [slot for slot in offered if slot.size <= widest[slot.start]]


def _leaving_time_to_place(seconds_left: Callable[[], float]) -> Callable[[], bool]:
    reserve = _PLACING_SHARE * seconds_left()
    return lambda: seconds_left() <= reserve
