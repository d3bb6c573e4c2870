"""A plan, and what it is worth."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from logisched.planning.allocation.scenario import Scenario


@dataclass(frozen=True)
class Placement:
    """When a job starts, and on which block."""

    name: str
    start: int
    first_gpu: int
    gpus: int


@dataclass(frozen=True)
class Plan:
    """The jobs that run, and the GPUs that each service holds at each step."""

    jobs: Sequence[Placement]
    services: Mapping[str, Sequence[Sequence[int]]]

    @property
    def in_order(self) -> list[Placement]:
        """The jobs by start, and the widest first among those that start together."""
        return sorted(self.jobs, key=lambda job: (job.start, -job.gpus, job.first_gpu))

    def as_dict(self) -> dict[str, Any]:
        """The plan as JSON data."""
        return {"jobs": [asdict(job) for job in self.in_order], "services": dict(self.services)}


@dataclass(frozen=True)
class Score:
    """A plan's value, its utilization from 0 to 1, and the demand that it leaves unmet."""

    value: float
    utilization: float
    shortfall: Mapping[str, Mapping[int, int]]
    """Service, then step, to the GPUs that are missing. Empty when all demand is met."""

    @property
    def unmet(self) -> int:
        """Unmet demand, in GPU-steps."""
        return sum(sum(steps.values()) for steps in self.shortfall.values())

    def as_dict(self) -> dict[str, float]:
        """The totals, as JSON data."""
        return {"value": self.value, "utilization": self.utilization, "unmet": self.unmet}


def score(scenario: Scenario, plan: Plan) -> Score:
    """Measure a valid plan."""
    jobs = {job.name: job for job in scenario.jobs}
    value = useful = 0.0
    for placed in plan.jobs:
        job = jobs[placed.name]
        value += scenario.value(job, placed.start, placed.gpus)
        useful += min(job.work, placed.gpus * (scenario.steps - placed.start))
    shortfall = {}
    for service in scenario.services:
        pairs = enumerate(zip(service.demand, plan.services[service.name], strict=True))
        missing = {step: want - len(held) for step, (want, held) in pairs if want > len(held)}
        value -= service.penalty * sum(missing.values())
        useful += sum(service.demand) - sum(missing.values())
        if missing:
            shortfall[service.name] = missing
    return Score(value, useful / (scenario.gpus * scenario.steps), shortfall)
