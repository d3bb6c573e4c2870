"""From a snapshot to a scenario, and from its plan to what must happen now. No I/O."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from logisched.model.base import explain
from logisched.model.control import ControlSettings
from logisched.model.errors import ConfigError
from logisched.planning.allocation import Allocation, BatchJob, Block, Scenario, Service, allocate
from logisched.planning.allocation.scenario import MAX_JOBS, powers_of_two
from logisched.planning.control.snapshot import Deferred, ServiceState, Snapshot

_LEAST_PATIENCE = 0.02  # so waiting raises a priority at most fifty-fold


@dataclass(frozen=True)
class Start:
    """A deferred job's planned start."""

    job: Deferred
    step: int
    gpus: int


@dataclass(frozen=True)
class Decision:
    """A plan, and its first step in Slurm's terms."""

    allocation: Allocation
    replicas: Mapping[str, int]
    schedule: Sequence[Start]
    releases: Sequence[Start]


def decide(snapshot: Snapshot, settings: ControlSettings) -> Decision:
    """Plan the horizon, and say which services to resize and which jobs to release."""
    try:
        scenario = _scenario(snapshot, settings)
    except ValidationError as error:
        raise ConfigError(f"[control] is too large to plan: {explain(error)}") from None
    allocation = allocate(scenario, settings.budget.total_seconds())
    deferred = {job.id: job for job in snapshot.deferred}
    schedule = [
        Start(job, placed.start, min(job.gpus, placed.gpus))
        for placed in allocation.plan.in_order
        if (job := deferred.get(placed.name))
    ]
    releases = list(_releases(snapshot, schedule))
    return Decision(allocation, _replicas(snapshot, allocation), schedule, releases)


def _scenario(snapshot: Snapshot, settings: ControlSettings) -> Scenario:
    """The allocator's view of a snapshot. It always has a valid plan."""
    running = list(_running_jobs(snapshot, settings))
    urgent_first = sorted(snapshot.deferred, key=_aged_priority, reverse=True)
    waiting = [_waiting_job(job, snapshot, settings) for job in urgent_first]
    return Scenario(
        gpus=snapshot.gpus,
        steps=settings.steps,
        step_minutes=settings.step.total_seconds() / 60,
        decay=settings.decay,
        services=tuple(map(_service, snapshot.services)),
        jobs=(*running, *waiting)[:MAX_JOBS],
    )


def _service(state: ServiceState) -> Service:
    cap, gpus = state.rules.swap_cap, state.replica_gpus
    reachable = (
        min(replicas, state.wanted + state.may_add + cap * step)
        for step, replicas in enumerate(state.demand)
    )
    return Service(
        name=state.name,
        demand=tuple(gpus * replicas for replicas in reachable),
        min_gpus=0,  # the minimum is part of the demand, so that a full pool is only a shortfall
        swap_cap=gpus * cap,
        penalty=state.rules.penalty,
    )


def _running_jobs(snapshot: Snapshot, settings: ControlSettings) -> Iterator[BatchJob]:
    """Running work as blocks, the longest lowest, so that the free GPUs are always in one piece."""
    gpus_by_length: dict[int, int] = {}
    for job in snapshot.running:
        steps = _steps(job.seconds_left, settings)
        gpus_by_length[steps] = gpus_by_length.get(steps, 0) + job.gpus
    edge = 0
    for steps, gpus in sorted(gpus_by_length.items(), reverse=True):
        gpus = min(gpus, snapshot.gpus - edge)
        for size in (power for power in powers_of_two(1, gpus) if power & gpus):
            yield BatchJob(
                name=f"running at {edge}",
                arrival=0,
                work=size * steps,
                min_gpus=size,
                max_gpus=size,
                priority=0,
                running=Block(first_gpu=edge, gpus=size),
            )
            edge += size


def _waiting_job(job: Deferred, snapshot: Snapshot, settings: ControlSettings) -> BatchJob:
    # With no power of two in its range, it gets the next larger block, and runs at its own size.
    sizes = powers_of_two(job.min_gpus, job.gpus) or (1 << job.gpus.bit_length(),)
    fit_now = [n for n in sizes if _take(snapshot, snapshot.free_by_node, min(n, job.gpus))]
    # Where the free GPUs would do for a larger size but lie scattered, that size is not offered.
    scattered = any(n not in fit_now and n <= sum(snapshot.free_by_node) for n in sizes)
    if math.isinf(job.seconds):
        work = float(sizes[-1] * settings.steps)
    else:
        work = max(job.gpus, sizes[-1]) * job.seconds / settings.step.total_seconds()
    return BatchJob(
        name=job.id,
        arrival=0 if fit_now else 1,
        work=work,
        min_gpus=sizes[0],
        max_gpus=fit_now[-1] if fit_now and scattered else sizes[-1],
        priority=min(1e9, _aged_priority(job)),
    )


def _aged_priority(job: Deferred) -> float:
    return job.priority / max(_LEAST_PATIENCE, job.patience)


def _steps(seconds: float, settings: ControlSettings) -> int:
    return max(1, math.ceil(min(settings.steps, seconds / settings.step.total_seconds())))


def _replicas(snapshot: Snapshot, allocation: Allocation) -> dict[str, int]:
    held = allocation.plan.services
    replicas = {
        state.name: max(state.rules.min_replicas, len(held[state.name][0]) // state.replica_gpus)
        for state in snapshot.services
    }
    # The dearest service that is short queues its replicas anyway, to get the next free GPUs.
    short = [s for s in snapshot.services if 0 in allocation.score.shortfall.get(s.name, ())]
    if short:
        dearest = max(short, key=lambda state: state.rules.penalty)
        most = min(dearest.wanted + dearest.may_add, snapshot.gpus // dearest.replica_gpus)
        replicas[dearest.name] = max(replicas[dearest.name], min(dearest.demand[0], most))
    return replicas


def _releases(snapshot: Snapshot, schedule: Sequence[Start]) -> Iterator[Start]:
    """The jobs planned for now that Slurm can start now. None may pass one that is queued."""
    most_room = snapshot.gpus - sum(s.replica_gpus * min(s.demand) for s in snapshot.services)
    if any(gpus <= most_room for gpus in snapshot.queued):
        return
    free = snapshot.free_by_node
    for start in schedule:
        if start.step:
            return
        if left := _take(snapshot, free, start.gpus):
            free = left
            yield start


def _take(snapshot: Snapshot, free: Sequence[int], gpus: int) -> list[int] | None:
    """What is free once a job has the tightest of the fewest nodes; None if it does not fit."""
    nodes = math.ceil(gpus / snapshot.node_gpus)
    each = math.ceil(gpus / nodes)
    roomy = sorted(count for count in free if count >= each)
    if len(roomy) < nodes:
        return None
    cramped = [count for count in free if count < each]
    return [*cramped, *(count - each for count in roomy[:nodes]), *roomy[nodes:]]
