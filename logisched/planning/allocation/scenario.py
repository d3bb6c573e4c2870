"""What is to be planned: a row of GPUs, services with demand curves, and batch jobs."""

import json
import textwrap
from collections import Counter
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from logisched.model.base import Settings, explain
from logisched.model.control import MAX_STEPS
from logisched.model.errors import InputError
from logisched.user_files import read_bytes

MAX_GPUS = 32_000  # the annealer counts them in 15 bits
MAX_JOBS = 5000
MAX_SERVICES = 32
MAX_GPU_STEPS = 1_000_000
MAX_FILE_BYTES = 10 * 2**20

Name = Annotated[str, Field(min_length=1, max_length=200)]
Count = Annotated[int, Field(ge=0, le=10**9)]
PositiveCount = Annotated[int, Field(ge=1, le=10**9)]
Weight = Annotated[float, Field(ge=0, le=1e9)]


@lru_cache
def powers_of_two(least: int, most: int) -> tuple[int, ...]:
    """The powers of two within a range, smallest first."""
    return tuple(2**power for power in range((least - 1).bit_length(), most.bit_length()))


class Block(Settings):
    """A contiguous run of GPUs."""

    first_gpu: Count
    gpus: PositiveCount


class Service(Settings):
    """A real-time service, and the GPUs that it wants at each step."""

    name: Name
    demand: tuple[Count, ...] = Field(max_length=MAX_STEPS, fail_fast=True)
    min_gpus: Count
    swap_cap: Count
    penalty: Weight

    @property
    def peak(self) -> int:
        """The most that it ever wants, and so the most that it may hold."""
        return max(self.demand)


class BatchJob(Settings):
    """A job of `work` GPU-steps that can run at any power of two within its range."""

    name: Name
    arrival: Count
    work: Annotated[float, Field(gt=0, le=1e12)]
    min_gpus: PositiveCount
    max_gpus: PositiveCount
    priority: Weight
    running: Block | None = None

    @property
    def sizes(self) -> tuple[int, ...]:
        """The sizes that it may start at, smallest first."""
        return powers_of_two(self.min_gpus, self.max_gpus)

    def steps_at(self, size: int) -> int:
        """How many steps it holds a block of this size."""
        return int(-(-self.work // size))


class Scenario(Settings):
    """One planning problem. A scenario that has no valid plan cannot be built."""

    model_config = ConfigDict(extra="ignore")  # safe here, where a misspelt key is a missing one

    version: Literal[1] = 1
    gpus: int = Field(ge=1, le=MAX_GPUS)
    steps: int = Field(ge=1, le=MAX_STEPS)
    step_minutes: float = Field(gt=0, le=1e6)
    decay: float = Field(gt=0, le=1)
    services: tuple[Service, ...] = Field(max_length=MAX_SERVICES, fail_fast=True)
    jobs: tuple[BatchJob, ...] = Field(max_length=MAX_JOBS, fail_fast=True)

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if conflicts := _conflicts(self):
            raise ValueError("; ".join(conflicts[:5]))
        return self

    @cached_property
    def waiting(self) -> tuple[BatchJob, ...]:
        """The jobs whose start and size are still open."""
        return tuple(job for job in self.jobs if job.running is None)

    @cached_property
    def capacity(self) -> tuple[int, ...]:
        """At each step, how many GPUs the running jobs leave free."""
        change = [self.gpus] + [0] * self.steps
        for job in self.jobs:
            if job.running:
                change[0] -= job.running.gpus
                change[self.end(job, 0, job.running.gpus)] += job.running.gpus
        return tuple(accumulate(change[:-1]))

    def end(self, job: BatchJob, start: int, size: int) -> int:
        """The first step at which the job no longer holds its block."""
        return min(self.steps, start + job.steps_at(size))

    def value(self, job: BatchJob, start: int, size: int) -> float:
        """What the job earns within the horizon. Its last step may be only partly used."""
        full_until = min(self.steps, start + int(job.work // size))
        earned = size * (self._weight_before[full_until] - self._weight_before[start])
        if full_until < self.steps:
            earned += job.work % size * self.decay**full_until
        return job.priority * earned

    @cached_property
    def _weight_before(self) -> list[float]:
        return [0.0, *accumulate(self.decay**step for step in range(self.steps))]


def load_scenario(path: Path | str) -> Scenario:
    """Read a scenario from a JSON file."""
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        document = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON in UTF-8: {error}") from None
    try:
        return Scenario.model_validate(document)
    except ValidationError as error:
        raise InputError(textwrap.shorten(f"{path}: {explain(error)}", 800)) from None


def _conflicts(scenario: Scenario) -> list[str]:
    found = []
    if scenario.gpus * scenario.steps > MAX_GPU_STEPS:
        found.append(f"gpus times steps is over the limit of {MAX_GPU_STEPS:,}")
    for kind, parts in (("jobs", scenario.jobs), ("services", scenario.services)):
        names = Counter(part.name for part in parts)
        found += [
            f"{count} {kind} are named {name!r}" for name, count in names.items() if count > 1
        ]
    for service in scenario.services:
        if len(service.demand) != scenario.steps:
            found.append(
                f"service {service.name!r} has {len(service.demand)} demand values "
                f"for {scenario.steps} steps"
            )
        elif service.min_gpus > service.peak:
            found.append(
                f"service {service.name!r} must hold min_gpus {service.min_gpus}, "
                f"but may not hold more than its peak demand of {service.peak}"
            )
    found += [
        f"job {job.name!r} has min_gpus {job.min_gpus} above its max_gpus {job.max_gpus}"
        for job in scenario.jobs
        if job.min_gpus > job.max_gpus
    ]
    return found or _running_conflicts(scenario) or _minimum_conflicts(scenario)


def _running_conflicts(scenario: Scenario) -> list[str]:
    found = []
    spans = []
    for job in scenario.jobs:
        if not (block := job.running):
            continue
        last = block.first_gpu + block.gpus - 1
        spans.append((block.first_gpu, last, job.name))
        if block.gpus not in job.sizes:
            found.append(
                f"running job {job.name!r} holds {block.gpus} GPUs, which is not "
                f"a power of two from {job.min_gpus} to {job.max_gpus}"
            )
        if last >= scenario.gpus:
            found.append(
                f"running job {job.name!r} holds GPU {last}, but the last is {scenario.gpus - 1}"
            )
        if job.arrival:
            found.append(f"job {job.name!r} is running, but arrives only at step {job.arrival}")
    for (_, last, lower), (first, _, upper) in pairwise(sorted(spans)):
        if first <= last:
            found.append(f"running jobs {lower!r} and {upper!r} both hold GPU {first}")
    return found


def _minimum_conflicts(scenario: Scenario) -> list[str]:
    needed = sum(service.min_gpus for service in scenario.services)
    if needed <= scenario.capacity[0]:  # running jobs only end, so step 0 is the tightest
        return []
    minimums = ", ".join(f"{service.name!r} {service.min_gpus}" for service in scenario.services)
    running = ", ".join(repr(job.name) for job in scenario.jobs if job.running)
    supply = f"running jobs ({running}) leave {scenario.capacity[0]} of" if running else "there are"
    return [f"the services' min_gpus add up to {needed} ({minimums}), but {supply} {scenario.gpus}"]
