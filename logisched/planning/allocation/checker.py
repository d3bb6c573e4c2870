"""The five constraints, checked GPU by GPU. It shares no logic with the planners on purpose."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from logisched.planning.allocation.plan import Placement, Plan
from logisched.planning.allocation.scenario import BatchJob, Scenario, Service


def violations(scenario: Scenario, plan: Plan) -> list[str]:
    """Every way in which the plan breaks the rules. Empty for a valid plan."""
    if found := list(_name_violations(scenario, plan)):
        return found
    jobs = {job.name: job for job in scenario.jobs}
    used: list[list[int]] = [[] for _ in range(scenario.steps)]
    for placed in plan.jobs:
        job = jobs[placed.name]
        if broken := list(_job_violations(scenario, job, placed)):
            found += broken
            continue
        for gpus in used[placed.start : placed.start + math.ceil(job.work / placed.gpus)]:
            gpus.extend(range(placed.first_gpu, placed.first_gpu + placed.gpus))
    for service in scenario.services:
        holdings = plan.services[service.name]
        found += _service_violations(scenario, service, holdings)
        for gpus, held in zip(used, holdings, strict=False):
            gpus.extend(held)
    for step, gpus in enumerate(used):
        if len(set(gpus)) < len(gpus):
            found.append(f"GPU {Counter(gpus).most_common(1)[0][0]} is used twice at step {step}")
    return found


def _name_violations(scenario: Scenario, plan: Plan) -> Iterator[str]:
    placed = Counter(job.name for job in plan.jobs)
    for name in sorted(placed.keys() - {job.name for job in scenario.jobs}):
        yield f"job {name!r} is not in the scenario"
    for job in scenario.jobs:
        if placed[job.name] > 1:
            yield f"job {job.name!r} is placed more than once"
        if job.running and not placed[job.name]:
            yield f"running job {job.name!r} is left out"
    for name in sorted(plan.services.keys() ^ {service.name for service in scenario.services}):
        yield f"service {name!r} is in only one of the plan and the scenario"


def _job_violations(scenario: Scenario, job: BatchJob, placed: Placement) -> Iterator[str]:
    if not job.min_gpus <= placed.gpus <= job.max_gpus:
        yield f"job {job.name!r} has {placed.gpus} GPUs, outside its range"
    if placed.gpus.bit_count() != 1:
        yield f"job {job.name!r} has {placed.gpus} GPUs, not a power of two"
    if not job.arrival <= placed.start < scenario.steps:
        yield f"job {job.name!r} starts before its arrival or after the horizon"
    if not 0 <= placed.first_gpu <= scenario.gpus - placed.gpus:
        yield f"job {job.name!r} holds GPUs that do not exist"
    if (block := job.running) and placed != Placement(job.name, 0, block.first_gpu, block.gpus):
        yield f"running job {job.name!r} does not keep its block"


def _service_violations(
    scenario: Scenario, service: Service, holdings: Sequence[Sequence[int]]
) -> Iterator[str]:
    if len(holdings) != scenario.steps:
        yield f"service {service.name!r} has {len(holdings)} steps, not {scenario.steps}"
    peak = max(service.demand)
    for step, held in enumerate(holdings):
        if held and not 0 <= min(held) <= max(held) < scenario.gpus:
            yield f"service {service.name!r} holds GPUs that do not exist at step {step}"
        if not service.min_gpus <= len(held) <= peak:
            yield f"service {service.name!r} holds {len(held)} GPUs at step {step}, out of range"
        if step and len(set(held).difference(holdings[step - 1])) > service.swap_cap:
            yield f"service {service.name!r} takes more than its swap cap at step {step}"
