"""The counted problem: a job needs only enough free GPUs, wherever they are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from logisched.planning.allocation.scenario import Scenario


class Slot(NamedTuple):
    """One way to run a job: its size and steps, but not yet its GPUs."""

    job: int
    """An index into the scenario's waiting jobs."""
    size: int
    start: int
    end: int
    value: float


def slots(scenario: Scenario, capacity: Sequence[int], stride: int = 1) -> Iterator[Slot]:
    """Every way to run a waiting job within the GPUs that are free at each step.

    With a `stride`, only every so many starts are offered.
    """
    for index, job in enumerate(scenario.waiting):
        for size in job.sizes:
            for start in range(job.arrival, scenario.steps, stride):
                end = scenario.end(job, start, size)
                if min(capacity[start:end]) >= size:
                    yield Slot(index, size, start, end, scenario.value(job, start, size))


def slot_steps(scenario: Scenario) -> int:
    """An upper limit on the steps of all slots together, which is the solver's problem size."""
    return sum(
        max(0, scenario.steps - job.arrival) * scenario.end(job, 0, size)
        for job in scenario.waiting
        for size in job.sizes
    )
