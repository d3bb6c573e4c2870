"""The counted problem in HiGHS: prices for the search, the bound, and the least shortfall."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

from logisched.model.errors import InputError, extra
from logisched.planning.allocation.scenario import Scenario
from logisched.planning.allocation.slots import Slot, slot_steps, slots

with extra("planning"):
    import highspy
    import numpy as np

MAX_SLOT_STEPS = 20_000_000
_SHORTFALL_SECONDS = 10.0
_LEAST_RELAXATION_SECONDS = 20.0  # without the relaxation, there is no bound at all


@dataclass(frozen=True)
class Relaxation:
    """The optimum when jobs may be split between slots."""

    value: float
    shares: list[float]
    """How much of each slot is used."""
    regrets: list[float]
    """The least that choosing each slot costs against `value`: its reduced cost."""


def relax(options: Sequence[Slot], capacity: Sequence[int], seconds: float) -> Relaxation | None:
    """Solve the linear relaxation, or give None if that takes too long."""
    model = _Model(capacity)
    model.add_slots(options)
    model.highs.setOptionValue("presolve", "off")  # it finds nothing here
    if not model.solve(seconds):
        return None
    solution = model.highs.getSolution()
    regrets = [max(0.0, -dual) for dual in solution.col_dual]
    return Relaxation(model.highs.getObjectiveValue(), list(solution.col_value), regrets)


def counted_optimum(scenario: Scenario, seconds: float) -> float:
    """The best value when GPUs are only counted, or a proven limit on it if time runs out."""
    deadline = time.monotonic() + seconds
    too_large = InputError("The scenario is too large for a bound. Use fewer jobs or longer steps.")
    if slot_steps(scenario) > MAX_SLOT_STEPS:
        raise too_large
    model = _Model(scenario.capacity)
    model.add_services(scenario)
    model.add_slots(list(slots(scenario, scenario.capacity)))
    running = sum(scenario.value(job, 0, job.running.gpus) for job in scenario.jobs if job.running)
    if not model.highs.getNumCol():
        return running
    penalties = sum(service.penalty * sum(service.demand) for service in scenario.services)
    model.highs.changeObjectiveOffset(running - penalties)  # served demand earns its penalty back
    if not model.solve(max(seconds, _LEAST_RELAXATION_SECONDS)):
        raise too_large
    relaxed = model.highs.getObjectiveValue()
    model.require_whole_numbers()
    model.solve(deadline - time.monotonic())
    return float(min(relaxed, model.highs.getInfo().mip_dual_bound))


def servable_demand(scenario: Scenario) -> list[list[int]]:
    """Each service's demand, cut to what can be served at the least total penalty."""
    model = _Model(scenario.capacity)
    served = model.add_services(scenario, least_penalty=1e-3)
    model.require_whole_numbers()
    model.highs.setOptionValue("mip_rel_gap", 0.0)
    model.solve(_SHORTFALL_SECONDS)
    solution = model.highs.getSolution()
    if not solution.value_valid:
        raise InputError("Demand exceeds the GPUs, and there are too many steps to share them out.")
    values = solution.col_value
    return [[round(values[column]) for column in curve] for curve in served]


class _Model:
    """A maximization whose first rows limit the GPUs in use at each step."""

    def __init__(self, capacity: Sequence[int]) -> None:
        self.highs = cast(Any, highspy).Highs()  # only partly typed
        self.highs.silent()
        self.highs.setMaximize()
        for free in capacity:
            self._limit({}, free)

    def add_slots(self, options: Sequence[Slot]) -> None:
        """One column per slot, and one row per job so that it runs at most once."""
        if not options:
            return
        first_job_row = self.highs.getNumRow()
        jobs, sizes, starts, ends, values = map(np.array, zip(*options, strict=True))
        for _ in range(jobs.max() + 1):
            self._limit({}, 1)
        lengths = ends - starts + 1  # a slot's steps, then its job's row
        stops = lengths.cumsum()
        offsets = stops - lengths
        rows = np.arange(stops[-1]) + (starts - offsets).repeat(lengths)
        weights = sizes.repeat(lengths)
        rows[stops - 1], weights[stops - 1] = first_job_row + jobs, 1
        count = len(options)
        lower, upper = np.zeros(count), np.ones(count)
        self.highs.addCols(count, values, lower, upper, len(rows), offsets, rows, weights)

    def add_services(self, scenario: Scenario, least_penalty: float = 0.0) -> list[list[int]]:
        """Columns for the GPUs held and the demand served. Returns the latter."""
        all_served = []
        for service in scenario.services:
            worth, peak = max(service.penalty, least_penalty), service.peak
            held = [self._column(0, service.min_gpus, peak, step) for step in range(scenario.steps)]
            served = [self._column(worth, 0, wanted) for wanted in service.demand]
            for gpus, demand in zip(held, served, strict=True):
                self._limit({demand: 1, gpus: -1}, 0)
            for before, after in pairwise(held):
                self._limit({after: 1, before: -1}, service.swap_cap)
            all_served.append(served)
        return all_served

    def require_whole_numbers(self) -> None:
        count = self.highs.getNumCol()
        self.highs.changeColsIntegrality(count, np.arange(count), np.ones(count, np.uint8))

    def solve(self, seconds: float) -> bool:
        """Whether the optimum was found in time."""
        self.highs.setOptionValue("time_limit", max(0.0, seconds))
        # Ctrl-C cannot reach into HiGHS, but it ends the wait for its thread.
        solving = threading.Thread(target=self.highs.run, name="logisched-solver", daemon=True)
        solving.start()
        solving.join()
        return bool(self.highs.getModelStatus() == highspy.HighsModelStatus.kOptimal)

    def _column(self, worth: float, lower: int, upper: int, step: int | None = None) -> int:
        rows = [] if step is None else [step]
        self.highs.addCol(worth, lower, upper, len(rows), rows, [1] * len(rows))
        return int(self.highs.getNumCol()) - 1

    def _limit(self, terms: dict[int, int], most: int) -> None:
        self.highs.addRow(-highspy.kHighsInf, most, len(terms), list(terms), list(terms.values()))
