"""The allocator's entry points. No plan leaves here unchecked."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from logisched.model.errors import InputError
from logisched.planning.allocation import fixed_reservation
from logisched.planning.allocation.checker import violations
from logisched.planning.allocation.heuristic import Packer, quick_plan
from logisched.planning.allocation.plan import Plan, Score, score
from logisched.planning.allocation.scenario import BatchJob, Scenario

DEFAULT_BUDGET = 2.0


@dataclass(frozen=True)
class Allocation:
    """A checked plan for a scenario, and its score."""

    scenario: Scenario
    plan: Plan
    score: Score

    @property
    def left_out(self) -> dict[str, str]:
        """The jobs that do not start within the horizon, each with the reason."""
        placed = {job.name for job in self.plan.jobs}
        jobs = (job for job in self.scenario.jobs if job.name not in placed)
        return {job.name: _why_left_out(self.scenario, job) for job in jobs}

    def gap(self, bound: float) -> float:
        """How far the value lies below an upper bound, as a share of that bound."""
        return max(0.0, bound - self.score.value) / (abs(bound) or 1.0)

    def as_dict(self) -> dict[str, Any]:
        """The plan and its measures, as JSON data."""
        return {
            "version": 1,
            **self.plan.as_dict(),
            **self.score.as_dict(),
            "shortfall": self.score.shortfall,
            "left_out": self.left_out,
        }


def allocate(
    scenario: Scenario,
    budget: float = DEFAULT_BUDGET,
    *,
    seed: int = 0,
    on_plan: Callable[[Allocation], object] | None = None,
) -> Allocation:
    """Plan services and jobs together, improving for `budget` seconds; 0 is the heuristic alone.

    `on_plan` gets the first plan at once, and then each better one.
    """
    if not 0 <= budget < math.inf:
        raise InputError(f"The budget must be zero or more seconds, not {budget}.")
    began = time.monotonic()

    def offer(plan: Plan) -> Allocation:
        allocation = _checked(scenario, plan)
        if on_plan:
            on_plan(allocation)
        return allocation

    packer = Packer(scenario)
    best = offer(quick_plan(packer))
    deadline = began + budget - (time.monotonic() - began)  # the last plan costs as much again
    if time.monotonic() < deadline:
        from logisched.planning.allocation.improvement import improvements

        for plan in improvements(packer, best.plan, lambda: deadline - time.monotonic(), seed):
            best = offer(plan)
    return best


def upper_bound(scenario: Scenario, seconds: float = 20.0) -> float:
    """A value that no plan exceeds: the optimum when GPUs are only counted.

    If proving that optimum takes over `seconds`, the result is a little higher, and still a bound.
    """
    from logisched.planning.allocation.solver import counted_optimum

    return counted_optimum(scenario, seconds)


def baselines(scenario: Scenario) -> dict[str, Allocation]:
    """The plans of FIFO and of priority with backfill, both under a fixed peak reservation."""
    return {
        "fifo": _checked(scenario, fixed_reservation.fifo(scenario)),
        "backfill": _checked(scenario, fixed_reservation.backfill(scenario)),
    }


def _checked(scenario: Scenario, plan: Plan) -> Allocation:
    if broken := violations(scenario, plan):
        raise AssertionError(f"A planner made an invalid plan: {broken[0]}")
    return Allocation(scenario, plan, score(scenario, plan))


def _why_left_out(scenario: Scenario, job: BatchJob) -> str:
    if not job.sizes:
        return f"no power of two lies between {job.min_gpus} and {job.max_gpus} GPUs"
    room = scenario.gpus - sum(service.min_gpus for service in scenario.services)
    if job.sizes[0] > room:
        return f"it needs {job.sizes[0]} GPUs, and services never leave more than {room}"
    if job.arrival >= scenario.steps:
        return "it arrives after the horizon"
    return "other work has the GPUs"
