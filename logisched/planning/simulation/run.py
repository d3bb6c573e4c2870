"""Running a load through a scenario."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from logisched.model.errors import InputError
from logisched.planning.load import DAY, MAX_DAYS, MAX_JOBS, LoadJob, Stream, generate_for_cluster
from logisched.planning.mixes import MIXES
from logisched.planning.simulation.engine import Engine
from logisched.planning.simulation.outcome import Outcome
from logisched.planning.simulation.scenario import Scenario
from logisched.planning.simulation.scheduler import SegmentPolicy
from logisched.policy.layout import tier_of

POLICIES: tuple[SegmentPolicy, ...] = get_args(SegmentPolicy)
_JOBS_PER_RACK_DAY = 50
_LONGEST = 1000 * 365 * DAY  # traces use 2**31 or 2**32 seconds for no limit


def policies_named(names: Sequence[str]) -> list[SegmentPolicy]:
    """The policies with these names, each once. One entry may hold several, between commas."""
    known: dict[str, SegmentPolicy] = {policy: policy for policy in POLICIES}
    words = dict.fromkeys(word.strip().lower() for name in names for word in name.split(","))
    if unknown := [word for word in words if word not in known]:
        raise InputError(f"There is no policy {unknown[0]!r}. The policies are: {', '.join(known)}")
    return [known[word] for word in words]


def simulate(
    scenario: Scenario, load: Sequence[LoadJob], policy: str, seconds: float | None = None
) -> Outcome:
    """Run every job to its end. Occupancy is taken over `seconds`, or up to the last arrival."""
    named = policies_named([policy])[0]
    numbered = list(enumerate(sorted(load, key=lambda job: job.submit), 1))
    if seconds is None:
        seconds = max((job.submit for job in load), default=0)
        seconds = seconds or max((job.duration for job in load), default=0)
    _check_size(len(load), seconds)
    if not all(0 <= job.duration <= _LONGEST and (job.time_limit or 0) <= _LONGEST for job in load):
        raise InputError("a job's duration and time limit must be from 0 to 1,000 years")
    gpu_jobs = [(number, job) for number, job in numbered if job.gpus]
    cpu_jobs = [(number, job) for number, job in numbered if not job.gpus]
    gpu = Engine(scenario, "gpu", named, seconds).run(gpu_jobs)
    cpu = Engine(scenario, "cpu", "blind", seconds).run(cpu_jobs)
    return Outcome(scenario, seconds, len(load), gpu, cpu)


def mixed_load(
    scenario: Scenario, mix: str, jobs: int | None, seconds: float, utilization: float = 1.1
) -> list[LoadJob]:
    """A built-in mix, from the scenario's seed, that asks for this share of its cluster."""
    if mix not in MIXES:
        raise InputError(f"There is no mix {mix!r}. The mixes are: {', '.join(MIXES)}")
    if not 0 < utilization <= 10:
        raise InputError("the load must be above 0, and at most 10 times what the cluster serves")
    _check_size(jobs or 1, seconds)
    jobs = jobs or min(
        MAX_JOBS, math.ceil(_JOBS_PER_RACK_DAY * len(scenario.racks.blocks) * seconds / DAY)
    )
    streams = [_for_site(stream, scenario) for stream in MIXES[mix]]
    streams = [stream for stream in streams if stream.gpus or scenario.capacity("cpu")]
    return generate_for_cluster(
        streams,
        jobs,
        seconds,
        scenario.seed,
        gpus=scenario.capacity("gpu"),
        cpus=scenario.capacity("cpu"),
        utilization=utilization,
    )


def _for_site(stream: Stream, scenario: Scenario) -> Stream:
    """The stream with the site's teams, and no job above half the cluster."""
    job = scenario.site.job_class(stream.job_class)
    teams = scenario.site.policy.teams.items()
    allowed = [name for name, team in teams if not team.tiers or tier_of(job) in team.tiers]
    most = max(scenario.capacity("gpu") // 2, min(stream.gpus, default=0))
    return replace(
        stream,
        gpus={size: weight for size, weight in stream.gpus.items() if size <= most},
        teams=[job.account.lower()] if job.account else allowed or stream.teams,
    )


def _check_size(jobs: int, seconds: float) -> None:
    if not (0 < jobs <= MAX_JOBS and 0 < seconds <= MAX_DAYS * DAY):
        raise InputError(f"a simulation takes 1 to {MAX_JOBS:,} jobs over at most {MAX_DAYS} days")
